// Classifier: a trained image model with its preprocessing, for use in another program.
#pragma once

#include <spool/inference/model_file.hpp>

namespace spool {

enum class PixelOrder { rgb, bgr, rgba, bgra, grey };

/// The caller's picture, of any size, with a byte for each channel. It is only read, and only during the call.
struct Pixels {
  const void* data = nullptr;  // the top row
  int64_t width = 0, height = 0;
  int64_t stride = 0;  // bytes from a row to the one below, negative if stored bottom-up; 0 for rows with no gaps
  PixelOrder order = PixelOrder::rgb;
};

struct Prediction {
  int64_t index;
  std::string label;
  float probability;
};

/// It computes on the CPU, with the bits of `spool predict`. Several threads may use one at once, and copies share the
/// weights.
class Classifier {
 public:
  /// From a file that `spool train` or `save_model` wrote, or from its bytes, which need not outlive the call.
  explicit Classifier(const std::string& path);
  Classifier(const void* bytes, size_t size);
  // A move copies, and so leaves no empty one behind.
  Classifier(const Classifier&) = default;
  Classifier& operator=(const Classifier&) = default;

  const ClassifierInfo& info() const { return info_; }

  /// The `count` likeliest classes, best first.
  std::vector<Prediction> classify(const Pixels& picture, int64_t count = 5) const;
  std::vector<Prediction> classify_file(const std::string& path, int64_t count = 5) const;
  /// Of every class for each picture: (pictures, classes). Several pictures at once are faster.
  Tensor probabilities(const std::vector<Pixels>& pictures) const;

 private:
  Classifier(const std::string& name, const TensorFile& file);
  Tensor evaluate(const Tensors& crops) const;

  ClassifierInfo info_;
  std::shared_ptr<nn::Module> network_;
};

namespace detail {
std::vector<Prediction> likeliest(const float* probabilities, const std::vector<std::string>& labels, int64_t count);
}

}  // namespace spool
