// Products in bf16, held to the last bit that they store. The operands are bfloat16 already, so the only rounding is
// that of the result. The sizes cross every cut of the loop nests: blocks, strips, slices, slabs and chunks.
#include <array>
#include <cmath>
#include <spool/core/layer_math.hpp>
#include <spool/core/math.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

Tensor operand(const Shape& shape) { return normal(shape).to(DType::bfloat16).to(DType::float32); }

/// compute(dtype) gives a product whose activations have this dtype. Float32's is checked by the op table.
/// `slack` is a share of the largest number.
void check_rounding(const std::function<Tensor(DType)>& compute, float slack = 2e-5F) {
  const Tensor exact = compute(DType::float32);
  Tensor::full({1 << 20}, NAN);  // for whatever reads scratch space that it has not written
  const PrecisionScope scope(Precision::bf16);
  const Tensor found = compute(DType::bfloat16);
  const float half_a_step = found.dtype() == DType::bfloat16 ? 1.0F / 256 : 0;
  const Tensor excess = abs(found.to(DType::float32) - exact) - half_a_step * abs(exact);
  CHECK(max(excess).item() <= slack * max(abs(exact)).item());
}

/// From 1 to `most`, with every order of magnitude as likely.
int64_t any_size(Random& random, int64_t most) {
  return std::lround(std::pow(static_cast<double>(most), static_cast<double>(random.below(101)) / 100));
}

}  // namespace

TEST_CASE("in bf16, a matrix product is its float32 result, rounded once") {
  for (int seed = 0; seed < 40; ++seed) {
    Random random(seed);
    set_seed(seed);
    int64_t sizes[] = {any_size(random, 330), any_size(random, 330), any_size(random, 70)};
    sizes[seed % 3] = 500 + random.below(1700);
    const int64_t rows = sizes[0], depth = sizes[1], columns = sizes[2];
    const MatmulOptions options{.transpose_a = random.below(2) == 0, .transpose_b = random.below(2) == 0};
    INFO(rows, " x ", depth, " x ", columns, ", seed ", seed);
    const Tensor a = operand(options.transpose_a ? Shape{depth, rows} : Shape{rows, depth});
    const Tensor b = operand(options.transpose_b ? Shape{columns, depth} : Shape{depth, columns});
    for (const bool narrow : {true, false}) {
      check_rounding(
          [&](DType dtype) { return detail::product(a.to(dtype), b, options, narrow ? dtype : DType::float32); });
    }
  }
}

TEST_CASE("in bf16, each pass of a convolution is its float32 result, rounded once") {
  for (int seed = 0; seed < 40; ++seed) {
    Random random(seed);
    set_seed(seed);
    const int64_t kernel = std::array{1, 3, 3, 2, 7}[seed % 5], channels = any_size(random, kernel < 7 ? 200 : 20);
    const int64_t filters = any_size(random, kernel == 1 ? 700 : 100), side = kernel + any_size(random, 24);
    const detail::Sliding sliding{1 + random.below(2), random.below(kernel / 2 + 1)};
    INFO(side, " pixels, ", channels, " to ", filters, " channels, kernel ", kernel, ", seed ", seed);
    const Tensor x = operand({2, side, side + 1, channels}), weight = operand({kernel, kernel, channels, filters});
    const auto forward = [&](DType dtype) { return detail::conv2d(x.to(dtype), weight, {}, sliding, false, nullptr); };
    const Tensor dy = operand(forward(DType::float32).shape()), earlier = operand(x.shape());
    // With AVX-512 BF16, Winograd rounds its transformed operands too.
    const bool transformed = instruction_set().starts_with("avx512_bf16") && kernel == 3 &&
                             sliding.stride.height == 1 && std::min(channels, filters) >= 8;
    const float slack = transformed ? 3e-2F : 2e-5F;
    check_rounding(forward, slack);
    check_rounding(
        [&](DType dtype) {
          const Tensor sum = seed % 2 == 0 ? earlier.to(dtype).clone() : Tensor();
          return detail::conv2d_input_gradient(dy.to(dtype), weight, x.shape(), sliding, sum);
        },
        slack);
    check_rounding(
        [&](DType dtype) { return detail::conv2d_weight_gradient(x.to(dtype), dy.to(dtype), weight.shape(), sliding); },
        slack);
  }
}

TEST_CASE("the ReLU inside a 3x3 convolution gives the bits of a separate one") {
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    const PrecisionScope scope(precision);
    const Tensor x = operand({2, 9, 10, 19}).to(stored_as(precision));
    const Tensor weight = operand({3, 3, 19, 117}), bias = operand({117});
    const auto forward = [&](bool rectify) {
      return detail::conv2d(x, weight, bias, {1, 1}, rectify, nullptr).to(DType::float32);
    };
    CHECK(forward(true).to_vector() == relu(forward(false)).to_vector());
  }
}

TEST_CASE("kernels round to the nearest bf16, ties to the even one, and keep infinity and NaN") {
  constexpr float step = 1.0F / 128, infinity = std::numeric_limits<float>::infinity();
  const Tensor x = Tensor::from({7, 1}, {1, 1, 1, -1, infinity, NAN, 1});
  const Tensor addend = Tensor::from({7, 1}, {step / 2, 1.5F * step, 0.51F * step, -0.49F * step, 0, 0, 3.4e38F});
  const PrecisionScope scope(Precision::bf16);
  for (int64_t i = 0; i < 7; ++i) {
    const Tensor bias = slice(addend, 0, i, i + 1).reshape({1}), one = Tensor::full({1, 1, 1, 1}, 1);
    const Tensor y = detail::conv2d(slice(x, 0, i, i + 1).reshape(one.shape()), one, bias, {1, 0}, false, nullptr);
    const float found = y.to_vector()[0],
                expected = std::array{1.0F, 1 + 2 * step, 1 + step, -1.0F, infinity, NAN, infinity}[i];
    CHECK_MESSAGE((std::isnan(expected) ? std::isnan(found) : found == expected), "case ", i, " gives ", found);
  }
}
