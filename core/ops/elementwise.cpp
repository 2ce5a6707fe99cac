// The shape rules of elementwise functions.
#include <spool/core/backend/integer_math.hpp>
#include <spool/core/backend/launch.hpp>
#include <spool/core/layer_math.hpp>
#include <spool/core/math.hpp>
#include <spool/core/ops/walk.hpp>

namespace spool {

using namespace detail;  // NOLINT(google-build-using-namespace)
using seam::Kernels;

namespace {

const char* name_of(Function function) {
#define SPOOL_UNARY(name, ...) #name, #name "_gradient",
#define SPOOL_BINARY(name, ...) #name,
  constexpr std::array names{SPOOL_UNARY_FUNCTIONS(SPOOL_UNARY) SPOOL_BINARY_FUNCTIONS(SPOOL_BINARY)};
#undef SPOOL_UNARY
#undef SPOOL_BINARY
  return names.at(static_cast<size_t>(function));
}

Tensor reuse_or_allocate(const Tensor& x, const Shape& shape, DType dtype) {
  return x.unique() && x.shape() == shape && x.dtype() == dtype ? x : Tensor::empty(shape, dtype, x.device());
}

/// Floats of two kinds meet in float32, but a scalar follows the other operand.
DType common_dtype(const Tensor& x, const Tensor& y) {
  if (x.dtype() == y.dtype()) return x.dtype();
  return (x.rank() == 0) == (y.rank() == 0) ? DType::float32 : x.rank() == 0 ? y.dtype() : x.dtype();
}

bool stays_whole(Function function, const Tensor& x, const Tensor& y) {
  return is_integer(x.dtype()) && is_integer(y.dtype()) && seam::apply(function, 0, 0).defined;
}

/// Integers that meet floats become floats of that kind.
Tensor as_floats(Tensor x, const Tensor& other) {
  if (!is_integer(x.dtype())) return x;
  return x.to(is_float(other.dtype()) && other.rank() > 0 ? other.dtype() : DType::float32);
}

void map_into(Function function, const Tensor& x, const Tensor& y, Tensor& out) {
  const Shape& shape = out.shape();
  const seam::Walk walk = make_walk(shape, broadcast_steps(x.shape(), shape), broadcast_steps(y.shape(), shape));
  if (stays_whole(function, x, y)) {
    return launch(name_of(function), out, 0, &Kernels::map_integers, function, walk, input<int64_t>(x.to(DType::int64)),
                  input<int64_t>(y.to(DType::int64)), output<int64_t>(out));
  }
  launch(name_of(function), out, 0, &Kernels::map, function, walk, input(x), input(as_floats(y, x)), 0.0F, output(out));
}

void map_into(Function function, const Tensor& x, float y, Tensor& out) {
  const seam::Walk walk{.rank = 1, .sizes = {x.size()}, .first = {1}, .second = {0}};
  launch(name_of(function), out, 0, &Kernels::map, function, walk, input(x), seam::In{}, y, output(out));
}

}  // namespace

Tensor detail::map(Function function, Tensor x, const Tensor& y) {  // NOLINT(performance-unnecessary-value-param)
  const auto shape = broadcast(x.shape(), y.shape());
  require(shape.has_value(), name_of(function), "the shapes ", x.shape(), " and ", y.shape(),
          " do not broadcast: from the last axis on, sizes must be equal or 1.");
  const bool whole = stays_whole(function, x, y);
  if (!whole) x = as_floats(std::move(x), y);
  const DType dtype = whole ? DType::int64 : is_integer(y.dtype()) ? x.dtype() : common_dtype(x, y);
  Tensor out = reuse_or_allocate(x, *shape, dtype);
  map_into(function, x, y, out);
  return out;
}

Tensor detail::map(Function function, Tensor x) {
  return stays_whole(function, x, x) ? map(function, x, x) : map(function, std::move(x), 0);
}

Tensor detail::map(Function function, Tensor x, float y) {
  x = as_floats(std::move(x), {});
  Tensor out = reuse_or_allocate(x, x.shape(), x.dtype());
  map_into(function, x, y, out);
  return out;
}

Tensor& detail::update(Function function, Tensor& x, const Tensor& y) {
  require(broadcast(x.shape(), y.shape()) == x.shape(), name_of(function), y.shape(), " does not broadcast to ",
          x.shape(), ".");
  map_into(function, x, y, x);
  return x;
}

Tensor& detail::update(Function function, Tensor& x, float y) {
  map_into(function, x, y, x);
  return x;
}

Tensor detail::scalar_beside(const Tensor& x, double number, bool whole) {
  if (!whole || !is_integer(x.dtype())) return Tensor::full({}, static_cast<float>(number), x.device());
  return Tensor::from<int64_t>({}, {static_cast<int64_t>(number)}).to(x.device());
}

Tensor clamp(Tensor x, float low, float high) {
  return map(Function::minimum, map(Function::maximum, std::move(x), low), high);
}

// Each side is masked by a comparison, not by a product, so that a NaN which is not chosen has no effect.
Tensor where(const Tensor& condition, const OrNumber<Tensor>& chosen, const OrNumber<Tensor>& other) {
  const Tensor& like = chosen.value.defined() ? chosen.value : other.value.defined() ? other.value : condition;
  const Tensor open = condition.dtype() == like.dtype()
                          ? condition
                          : map(Function::not_equal, condition, scalar_beside(condition, 0, true)).to(like.dtype());
  return map(Function::only_if, chosen.beside(like), open) + map(Function::unless, other.beside(like), open);
}

Tensor detail::normalize_pixels(const Tensor& pixels, const std::vector<float>& mean,
                                const std::vector<float>& deviation) {
  const int64_t channels = pixels.shape()[-1];
  require(std::ssize(mean) == channels && std::ssize(deviation) == channels, "normalize", "the pixels ", pixels.shape(),
          " need ", channels, " means and deviations, not ", mean.size(), " and ", deviation.size(), ".");
  std::vector<float> line(2 * channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    line[channel] = 1 / (255 * deviation[channel]);
    line[channels + channel] = -mean[channel] / deviation[channel];
  }
  Tensor result = Tensor::empty(pixels.shape(), DType::float32, pixels.device());
  launch("normalize", result, 0, &Kernels::scale_pixels, pixels.size(), channels, input<uint8_t>(pixels),
         input<float>(Tensor::from({2, channels}, line).to(pixels.device())), output<float>(result));
  return result;
}

}  // namespace spool
