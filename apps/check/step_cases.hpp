// What `spool check` computes beside the table of ops: the other parts of a training step, and whole steps.
#pragma once

#include <spool/nn/models/image_models.hpp>

namespace spool::app {

struct StepCase {
  std::string name;
  std::function<Tensors()> run;      // on the current device
  std::array<double, 4> tolerances;  // of the relative error, in the order of Precision
  bool compares_bits = false;        // which --autotune gives up
};

/// Only the training steps of `model`, or with "" the parts and every model.
std::vector<StepCase> step_cases(const nn::ImageModels& models, const std::string& model);

}  // namespace spool::app
