// Turns the flags of a classifier's recipe, such as --augment, into the library's options.
#pragma once

#include <spool/apps/cli/settings.hpp>
#include <spool/data/images.hpp>

namespace spool::app {

/// Obeys --augment and --crop-scale. `small` pictures are padded and cropped, unless --crop-scale is given.
void augment(data::Images& images, const ImageSettings& flags, bool small);

/// samples / (classes * count) for each class, as scikit-learn has it. A class without samples weighs nothing.
Tensor balanced_weights(const std::vector<int64_t>& counts);

/// The share of right guesses. Against mixed targets, a guess counts for its class's probability.
Tensor accuracy_of(const Tensor& logits, const Tensor& targets);

}  // namespace spool::app
