// Private: how well a classifier does on some images, and where it goes wrong.
#pragma once

#include <spool/inference/classifier.hpp>
#include <spool/tasks/splits.hpp>

namespace spool::tasks {

/// The scores are "accuracy", "top5" and "balanced_accuracy", which is the mean recall of the classes that have images.
/// With `balanced`, that one comes first, and so chooses the best weights.
HeldOut scored_images(const std::shared_ptr<const data::Images>& images, const Selection& selection,
                      const ClassifierInfo& info, bool balanced);

}  // namespace spool::tasks
