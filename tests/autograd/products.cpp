// Products in int8 and bf16, held to the last bit that they store. In bf16, the operands are bfloat16 already, so the
// only rounding is that of the result. The sizes cross every cut of the loop nests: blocks, strips, slices, slabs and
// chunks.
#include <array>
#include <cmath>
#include <spool/autograd/layer_ops.hpp>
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

namespace {

/// x times the weights' transpose, by docs/cpu.md's rules for int8.
Tensor in_bytes(const Tensor& x, const Tensor& weights) {
  const int64_t rows = x.shape()[0], depth = x.shape()[1], columns = weights.shape()[0];
  std::vector<float> left = x.to_vector(), right = weights.to_vector(), row_sizes, out;
  for (float* row = left.data(); row < left.data() + left.size(); row += depth) {
    const float low = std::max(-*std::min_element(row, row + depth), 0.0F),
                range = low + std::max(*std::max_element(row, row + depth), 0.0F), levels = 255 / range;
    for (int64_t k = 0; k < depth; ++k) row[k] = std::min(std::rint(row[k] * levels), 255 - std::rint(low * levels));
    row_sizes.push_back(range / 255);
  }
  out.resize(rows * columns);
  for (int64_t c = 0; c < columns; ++c) {
    float* own = &right[c * depth];
    float range = 0;
    for (int64_t k = 0; k < depth; k += k % 16 == 14 ? 18 : 2) {
      for (const float sign : {1.0F, -1.0F}) {
        const auto part = [&](int64_t at) { return at < depth ? std::max(sign * own[at], 0.0F) : 0; };
        range = std::max(range, (part(k) + part(k + 16)) + (part(k + 1) + part(k + 17)));
      }
    }
    for (int64_t k = 0; k < depth; ++k) own[k] = std::rint(own[k] * (126 / range));
    for (int64_t r = 0; r < rows; ++r) {
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += left[r * depth + k] * own[k];
      out[r * columns + c] = static_cast<float>(sum) * (row_sizes[r] * (range / 126));
    }
  }
  return Tensor::from({rows, columns}, out);
}

}  // namespace

TEST_CASE("in int8, a dense layer has the bits of a plain loop over integers, on every instruction set") {
  for (int seed = 0; seed < 30; ++seed) {
    Random random(seed);
    set_seed(seed);
    int64_t sizes[] = {any_size(random, 100), any_size(random, 100), any_size(random, 200)};
    sizes[seed % 3] = 300 + random.below(seed % 3 == 2 ? 5000 : 300);
    const int64_t rows = sizes[0], columns = sizes[1], depth = sizes[2];
    INFO(rows, " x ", depth, " x ", columns);
    const float shift = seed % 5 == 0 ? 50 : 0;  // all products are then nearly the largest
    const Tensor x = normal({rows, depth}) + shift, weights = normal({columns, depth}) - shift;
    const Tensor exact = matmul(x, weights, {.transpose_b = true});
    const PrecisionScope scope(Precision::int8);
    const Tensor found = detail::dense(x, weights, {}, false, DType::float32);
    CHECK(largest_difference(found, in_bytes(x, weights)) == 0);
    CHECK(largest_difference(found, exact) < 0.05 * max(abs(exact)).item());
  }
}

TEST_CASE("in int8, a wide 1x1 convolution is a dense layer, a row of zeros gives zeros, and a NaN shows") {
  const Tensor x = normal({2, 9, 9, 70}), weights = normal({80, 70});
  const PrecisionScope scope(Precision::int8);
  const auto dense = [&](const Tensor& rows) { return detail::dense(rows, weights, {}, false, DType::float32); };
  CHECK(same_bits(conv2d(x, transpose(weights, 0, 1).reshape({1, 1, 70, 80})).value(), dense(x)));
  CHECK(max(abs(dense(x * 0))).item() == 0);
  for (const float bad : {NAN, INFINITY})
    CHECK(std::isnan(sum(dense(where(equal(arange(70), 33), Tensor::full({}, bad), x))).item()));
}
