// Private: where an image task starts: its model's row, its weights, and how it prepares pictures.
#pragma once

#include <spool/tasks/classification.hpp>

namespace spool::tasks {

struct ImageStart {
  /// Reads the task's weights. If its model is an ONNX file and it has no others, that file becomes its weights.
  ImageStart(Task& task, const ImageOptions& images);

  nn::ImageModels table;
  /// Without weights, only the row and its `info` mean anything. The tensors are left with the task's Weights.
  ImageWeights found;
  bool has_weights = false, has_head = false, by_default = false;

  /// `stored` are the images to train on or to score, if there are any.
  data::Preprocessing preprocessing(const Task& task, const ImageOptions& images, const data::Images* stored) const;

  /// Sets how the task loads its weights into a network for the classes of `info`.
  void plan_loading(Task& task, const ClassifierInfo& info) const;
  /// For a pretrained network whose last layer can be fitted on features.
  std::optional<Recipe> tuning(const Task& task, const ImageOptions& images) const;
};

}  // namespace spool::tasks
