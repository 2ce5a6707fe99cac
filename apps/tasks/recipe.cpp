#include <spool/apps/tasks/recipe.hpp>

#include <numeric>
#include <spool/autograd/selection_ops.hpp>

namespace spool::app {

void augment(data::Images& images, const ImageSettings& flags, bool small) {
  const auto has = [&](const char* word) { return std::count(flags.augment.begin(), flags.augment.end(), word) > 0; };
  if (has("none") && flags.augment.size() > 1) throw Error("--augment none goes with no other choice.");
  const bool crops = has("crop") || has("standard");
  const std::vector<double>& scale = flags.crop_scale;
  if (!scale.empty() && !crops) throw Error("--crop-scale needs crop among the choices of --augment.");
  if (scale.size() > 2 || !std::is_sorted(scale.begin(), scale.end()))
    throw Error("--crop-scale takes the least area and the most, as in 0.5,1.");
  images.augmentation = !crops                   ? data::Augmentation::none
                        : small && scale.empty() ? data::Augmentation::padded_crop
                                                 : data::Augmentation::resized_crop;
  images.variations = {.flip = has("flip") || has("standard"), .trivial = has("trivial"), .erase = has("erase")};
  if (!scale.empty()) images.variations.least_area = scale[0];
  if (scale.size() == 2) images.variations.most_area = scale[1];
}

Tensor balanced_weights(const std::vector<int64_t>& counts) {
  const double samples = std::accumulate(counts.begin(), counts.end(), 0.0);
  const int64_t classes = std::ssize(counts) - std::count(counts.begin(), counts.end(), 0);
  std::vector<float> weights;
  weights.reserve(counts.size());
  for (const int64_t count : counts)
    weights.push_back(count > 0 ? static_cast<float>(samples / static_cast<double>(classes * count)) : 0);
  return Tensor::from({std::ssize(weights)}, weights);
}

Tensor accuracy_of(const Tensor& logits, const Tensor& targets) {
  const Tensor guesses = argmax(logits, 1);
  return mean(targets.rank() == 1 ? equal(guesses, targets) : sum(one_hot(guesses, logits.shape()[1]) * targets, 1));
}

}  // namespace spool::app
