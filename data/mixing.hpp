// Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019): each image of a batch takes in some of its neighbour.
#pragma once

#include <spool/data/dataset.hpp>

namespace spool::data {

struct MixingOptions {
  int64_t classes = 0;
  /// Each is the alpha of the Beta(alpha, alpha) distribution of an image's own share, or 0 for none. With both, each
  /// batch gets one of the two.
  double mixup = 0, cutmix = 0;
};

/// For images (H, W, C) with int64 labels. As in torchvision, a batch has one share and one box, and each image is
/// mixed with the one before it. The targets become probabilities (N, classes).
DatasetPointer mixed(DatasetPointer images, const MixingOptions& options);

}  // namespace spool::data
