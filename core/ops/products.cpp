// The shape rules of matrix products.
#include <spool/core/math.hpp>
#include <spool/core/ops/operands.hpp>
#include <spool/core/ops/walk.hpp>

namespace spool {

using namespace detail;  // NOLINT(google-build-using-namespace)
using seam::Kernels;

Tensor matmul(const Tensor& a, const Tensor& b, MatmulOptions options) {
  return detail::product(a, b, options, detail::product_dtype(a.device()));
}

Tensor detail::product(const Tensor& a, const Tensor& b, MatmulOptions options, DType dtype) {
  require(a.rank() >= 2 && b.rank() >= 2, "matmul", a.shape(), " and ", b.shape(),
          " must both have at least two axes. Reshape a vector to (1, K) or (K, 1).");
  const auto [transpose_a, transpose_b] = options;
  const int64_t rows = a.shape()[transpose_a ? -1 : -2], depth = a.shape()[transpose_a ? -2 : -1];
  const int64_t columns = b.shape()[transpose_b ? -2 : -1], b_depth = b.shape()[transpose_b ? -1 : -2];
  const auto leading = broadcast(a.shape().part(0, a.rank() - 2), b.shape().part(0, b.rank() - 2));
  require(depth == b_depth && leading.has_value(), "matmul", "cannot multiply ", a.shape(),
          transpose_a ? " transposed" : "", " by ", b.shape(), transpose_b ? " transposed" : "",
          ": the shapes must be (..., M, K) and (..., K, N).");
  const auto with_leading = [&](int64_t height, int64_t width) {
    Shape shape = *leading;
    shape.push_back(height);
    shape.push_back(width);
    return shape;
  };
  const auto spread = [&](const Tensor& x) { return broadcast_to(x, with_leading(x.shape()[-2], x.shape()[-1])); };
  const int64_t batch = leading->elements();
  const bool one_product = b.rank() == 2 && !transpose_a;  // all of a's rows meet the same b
  const seam::Matmul sizes{
      one_product ? 1 : batch, one_product ? batch * rows : rows, depth, columns, transpose_a, transpose_b,
      current_precision()};
  Tensor out = Tensor::empty(with_leading(rows, columns), dtype, a.device());
  launch("matmul", out, 2.0 * static_cast<double>(out.size()) * static_cast<double>(depth), &Kernels::matmul, sizes,
         input(spread(a)), input(one_product ? b : spread(b)), seam::Epilogue{}, output(out));
  return out;
}

Tensor detail::dense(const Tensor& x, const Tensor& weight, const Tensor& bias, bool relu, DType dtype) {
  require(weight.rank() == 2, "dense", "the weights are ", weight.shape(), ", but must be (out, in).");
  const int64_t columns = weight.shape()[0], depth = weight.shape()[1];
  require(x.rank() > 0 && x.shape()[-1] == depth, "dense", "the input ", x.shape(), " must end in the ", depth,
          " features that the weights ", weight.shape(), " expect.");
  require_per_channel("dense", "bias", bias, columns);
  Shape shape = x.shape();
  shape[-1] = columns;
  Tensor y = Tensor::empty(shape, dtype, x.device());
  Launch call("dense", y);
  const bool only_panels =
      KernelAccess::lacks_values(weight) && current_precision() == Precision::int8 && x.dtype() == DType::float32;
  call.run(2.0 * static_cast<double>(y.size()) * static_cast<double>(depth), &Kernels::matmul,
           seam::Matmul{1, rows_of(x), depth, columns, false, true, current_precision(), true,
                        KernelAccess::kept_panels(weight)},
           input(x), only_panels ? Operand<const AnyFloat>{nullptr} : input(weight),
           seam::Epilogue{.bias = call.address(optional_input<float>(bias)), .relu = relu}, output(y));
  return y;
}

void detail::keep_only_int8(const Tensor& weights) {
  if (weights.device() != Device::cpu() || weights.shape()[1] > seam::deepest_int8) return;
  const PrecisionScope int8(Precision::int8);
  pack_once(weights);
  dense(Tensor::zeros({1, weights.shape()[1]}, DType::float32, Device::cpu()), weights, {}, false, DType::float32);
  KernelAccess::drop_values(weights);
}

}  // namespace spool
