// Every sample brings a draw in its target, and a batch goes by its first. So the draws follow from the seed, the epoch
// and the index, as augmentation does, and the host need not wait for the batch's device.
#include <spool/data/mixing.hpp>

#include <cmath>
#include <numbers>
#include <spool/core/math.hpp>

namespace spool::data {
namespace {

/// The logarithm of a draw from Gamma(alpha), by Marsaglia and Tsang (2000). The draw itself may be too small to hold.
double log_of_gamma_draw(double alpha, Random& random) {
  const auto log_of_uniform = [&] { return std::log(1 - random.uniform()); };
  const double boost = log_of_uniform() / alpha, d = alpha + 1 - 1.0 / 3;  // from Gamma(alpha + 1)
  while (true) {
    const double radius = std::sqrt(-2 * log_of_uniform()),
                 z = radius * std::cos(2 * std::numbers::pi * random.uniform());
    const double v = std::pow(1 + z / std::sqrt(9 * d), 3);
    if (v > 0 && log_of_uniform() < z * z / 2 + d * (1 - v + std::log(v))) return std::log(d * v) + boost;
  }
}

double beta_draw(double alpha, Random& random) {
  const double own = log_of_gamma_draw(alpha, random);
  return 1 / (1 + std::exp(log_of_gamma_draw(alpha, random) - own));
}

class Mixed : public Dataset {
 public:
  Mixed(DatasetPointer images, const MixingOptions& options) : images_(std::move(images)), options_(options) {}

  int64_t size() const override { return images_->size(); }

  Sample sample(int64_t index, Random& random) const override {
    const auto [image, label] = images_->sample(index, random);
    detail::require(image.rank() == 3 && label.size() == 1 && is_integer(label.dtype()), "mixed", "a sample is ",
                    image.shape(), " with the target ", label.shape(),
                    ", but must be an image (H, W, C) with a label.");
    const bool cuts = options_.mixup == 0 || (options_.cutmix > 0 && random.below(2) == 1);
    const double other = 1 - beta_draw(cuts ? options_.cutmix : options_.mixup, random);
    std::vector<float> draw{static_cast<float>(label.item<int64_t>()), cuts ? 1 : static_cast<float>(other)};
    for (const int64_t side : {image.shape()[0], image.shape()[1]}) {
      const int64_t middle = random.below(side),
                    reach = cuts ? static_cast<int64_t>(std::sqrt(other) / 2 * static_cast<double>(side)) : side;
      for (const int64_t edge : {middle - reach, middle + reach})
        draw.push_back(static_cast<float>(std::clamp<int64_t>(edge, 0, side)));
    }
    return {image, Tensor::from({std::ssize(draw)}, draw)};
  }

  Batch finish(Batch batch) const override {
    const DeviceScope here(batch.targets.device());
    const Tensor draws = batch.targets;
    const auto first = [&](Column column) { return slice(slice(draws, 0, 0, 1), 1, column, column + 1).reshape({}); };
    batch =
        images_->finish({std::move(batch.inputs), slice(draws, 1, label, label + 1).reshape({-1}).to(DType::int64)});
    const auto between = [&](int axis, Column start, Column stop) {
      const Tensor positions = arange(batch.inputs.shape()[axis]).to(DType::float32);
      const auto from = [&](Column edge) { return detail::map(detail::Function::at_least, positions, first(edge)); };
      return from(start) - from(stop);
    };
    const Tensor shares =
        between(1, top, bottom).reshape({-1, 1, 1}) * between(2, left, right).reshape({-1, 1}) * first(weight);
    return {blended(batch.inputs, shares), blended(one_hot(batch.targets, options_.classes), mean(shares))};
  }

 private:
  /// Of a draw. Within the box, the neighbour has this weight.
  enum Column : int64_t { label, weight, top, bottom, left, right };

  static Tensor blended(const Tensor& x, const Tensor& share) {
    const int64_t last = x.shape()[0] - 1;
    return last == 0 ? x
                     : x * (1 - share) + concatenate({slice(x, 0, last, last + 1), slice(x, 0, 0, last)}, 0) * share;
  }

  DatasetPointer images_;
  MixingOptions options_;
};

}  // namespace

DatasetPointer mixed(DatasetPointer images, const MixingOptions& options) {
  for (const double alpha : {options.mixup, options.cutmix})
    detail::require(alpha == 0 || (1e-6 <= alpha && alpha <= 1e6), "mixed",
                    "an alpha must be 0, or from 1e-6 to 1e6, not ", alpha, ".");
  detail::require(images && 0 < options.classes && options.classes <= 1 << 24, "mixed",
                  "it needs images, and the number of their `classes`.");
  if (options.mixup == 0 && options.cutmix == 0) return images;
  return std::make_shared<Mixed>(std::move(images), options);
}

}  // namespace spool::data
