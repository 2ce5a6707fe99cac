// Private: the scores of an image model's outputs.
#pragma once

#include <spool/tasks/image_targets.hpp>
#include <spool/tasks/splits.hpp>

namespace spool::tasks {

/// Some images of one split, with their right answers.
struct ImageSet {
  std::shared_ptr<const Answered> images;
  Selection selection;
};

/// Hands over a network's outputs (rows, outputs) for these images.
using TakeOutputs = std::function<void(const Tensor& outputs, const std::vector<int64_t>& indices)>;

/// Runs `outputs` on each batch of the images, and gives each worker all results.
void for_outputs(const std::shared_ptr<const Answered>& images, const std::vector<int64_t>& indices,
                 const Scoring& scoring, const std::function<Tensor(const Tensor&)>& outputs, const TakeOutputs& take);

/// Of what `produce` hands over. docs/images.md defines the scores. With `balanced`, a classifier's first score is its
/// balanced accuracy.
Evaluation judge(const Answered& images, bool balanced, const std::function<void(const TakeOutputs&)>& produce);

HeldOut scored_images(const ImageSet& set, bool balanced);

}  // namespace spool::tasks
