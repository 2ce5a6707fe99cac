// Classifier: a trained image model with its preprocessing, for use in another program.
#pragma once

#include <spool/inference/image_weights.hpp>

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

struct ClassifierOptions {
  nn::ImageModels models = {};  // beside the built-in ones, for a file that holds a network of your own
  Device device = Device::cpu();
  Precision precision = Precision::fp32;
  std::string model = {};  // for weights from elsewhere that do not name their architecture
  std::optional<data::Preprocessing> preprocessing = {};  // in place of the file's; needed for a graph that states none
};

/// It gives the bits of `spool predict`. Several threads may use one at once, and copies share the weights.
class Classifier {
 public:
  /// From any file that `image_weights` takes, or from its bytes, which need not outlive
  /// the call.
  explicit Classifier(const std::string& path, const ClassifierOptions& options = {});
  Classifier(const void* bytes, size_t size, const ClassifierOptions& options = {});
  /// From a network as it is, on its own device. This puts it in evaluation mode.
  Classifier(std::shared_ptr<nn::Layer> network, ClassifierInfo info, Precision precision = Precision::fp32);
  // A move copies, and so leaves no empty one behind.
  Classifier(const Classifier&) = default;
  Classifier& operator=(const Classifier&) = default;

  const ClassifierInfo& info() const { return info_; }

  /// The `count` likeliest classes, best first.
  std::vector<Prediction> classify(const Pixels& picture, int64_t count = 5) const;
  /// It is inline, so that only a program that calls it links the decoders.
  std::vector<Prediction> classify_file(const std::string& path, int64_t count = 5) const {
    return classify_crops({data::read_image(path, info_.preprocessing)}, count)[0];
  }
  /// Of every class for each picture: (pictures, classes). Several pictures at once are faster.
  Tensor probabilities(const std::vector<Pixels>& pictures) const;

  /// For pictures that `data::read_image` or `data::crop_image` has prepared by `info().preprocessing`.
  std::vector<std::vector<Prediction>> classify_crops(const Tensors& crops, int64_t count = 5) const;
  /// A batch of normalised images (N, H, W, C), as a loader gives it.
  Tensor batch(const std::vector<Pixels>& pictures) const;
  Tensor batch_of_crops(const Tensors& crops) const;
  /// These take such a batch, and give their results on the CPU. (N, classes):
  Tensor log_probabilities(const Tensor& images) const;
  /// (N): the numbers that a regression predicts.
  Tensor values(const Tensor& images) const;
  /// (N, width): what the last layer reads. The weights need not have that layer.
  Tensor features(const Tensor& images) const;

 private:
  Classifier(const ModelFile& file, const ClassifierOptions& options);
  Classifier(const std::string& path, const ImageWeights& weights, const ClassifierOptions& options);
  Tensor outputs(const Tensor& images) const;

  ClassifierInfo info_;
  std::shared_ptr<nn::Layer> network_;
  Device device_ = Device::cpu();
  Precision precision_;
};

/// The `count` likeliest of one picture's classes, best first.
std::vector<Prediction> likeliest(const float* probabilities, const std::vector<std::string>& labels, int64_t count);

/// Runs the network. The result's `layer` is null unless the network ends in a dense layer.
nn::Dense::Call last_layer_call(nn::Layer& network, const Variable& images);

}  // namespace spool
