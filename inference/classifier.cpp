#include <spool/inference/classifier.hpp>

#include <numeric>
#include <spool/core/wording.hpp>
#include <utility>

namespace spool {
namespace {

/// uint8 (H, W, channels), as from decoding a PNG file of these pixels.
Tensor copy_pixels(const Pixels& picture, const data::Preprocessing& preprocessing) {
  const PixelOrder order = picture.order;
  const int64_t step = order == PixelOrder::grey ? 1 : order == PixelOrder::rgb || order == PixelOrder::bgr ? 3 : 4;
  const int64_t width = picture.width, height = picture.height;
  detail::require(picture.data != nullptr && width > 0 && height > 0 && width <= (1 << 28) / height, "Classifier",
                  "the picture is ", width, " by ", height, picture.data == nullptr ? " at a null pointer" : "",
                  ", but must have from 1 to 2^28 pixels.");
  const int64_t stride = picture.stride != 0 ? picture.stride : width * step;
  detail::require(stride >= width * step || stride <= -width * step, "Classifier", "a row of ", width, " pixels takes ",
                  width * step, " bytes, but the stride is ", stride, ". Give it in bytes, not pixels.");
  const int64_t green = step == 1 ? 0 : 1, red = order == PixelOrder::bgr || order == PixelOrder::bgra ? 2 : 0,
                blue = 2 * green - red;

  Tensor pixels = Tensor::empty({height, width, 4}, DType::uint8, Device::cpu());
  auto* to = pixels.mutable_data<uint8_t>();
  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* from = static_cast<const uint8_t*>(picture.data) + y * stride;
    for (int64_t x = 0; x < width; ++x, from += step) {
      for (const int64_t channel : {red, green, blue}) *to++ = from[channel];
      *to++ = step == 4 ? from[3] : 255;
    }
  }
  return detail::flatten_alpha(pixels, preprocessing);
}

ClassifierInfo info_of(const std::string& path, const ImageWeights& weights, const ClassifierOptions& options) {
  detail::require(weights.preparation != ImageWeights::Preparation::unknown || options.preprocessing, path,
                  "it does not say how pictures are prepared. Give `preprocessing`.");
  ClassifierInfo info = weights.info;
  info.preprocessing = options.preprocessing.value_or(info.preprocessing);
  return info;
}

std::shared_ptr<nn::Layer> restore(const std::string& path, const ImageWeights& weights,
                                   const ClassifierOptions& options) {
  const ClassifierInfo info = info_of(path, weights, options);
  const auto make = [&] {
    return weights.row.make(
        {.classes = info.outputs(), .channels = info.preprocessing.channels(), .size = info.preprocessing.size});
  };
  NamedTensors tensors = weights.tensors_for(info.preprocessing.size);
  if (info.head == ClassifierInfo::Head::none) {
    const DeviceScope shapes_only(Device::meta());
    const Random before = generator();
    for (const auto& [name, tensor] : make()->state()) {
      if (name.starts_with(weights.row.traits.head + "."))
        tensors[name] = Tensor::zeros(tensor.shape(), tensor.dtype(), Device::cpu());
    }
    generator() = before;
  }
  const std::shared_ptr<nn::Module> network =
      detail::restore_network(path, std::move(tensors), options.device, false, make);
  network->pack_weights();
  return std::static_pointer_cast<nn::Layer>(network);
}

}  // namespace

Classifier::Classifier(const std::string& path, const ClassifierOptions& options)
    : Classifier(ModelFile(path), options) {}
Classifier::Classifier(const void* bytes, size_t size, const ClassifierOptions& options)
    : Classifier(ModelFile(bytes, size), options) {}
Classifier::Classifier(const ModelFile& file, const ClassifierOptions& options)
    : Classifier(file.path, image_weights(file, options.model, nn::image_models(options.models)), options) {}

Classifier::Classifier(const std::string& path, const ImageWeights& weights, const ClassifierOptions& options)
    : Classifier(restore(path, weights, options), info_of(path, weights, options), options.precision) {}

Classifier::Classifier(std::shared_ptr<nn::Layer> network, ClassifierInfo info, Precision precision)
    : info_(std::move(info)), network_(std::move(network)), precision_(precision) {
  detail::require(network_ != nullptr, "Classifier", "the network is null.");
  info_.preprocessing.check();
  network_->eval();
  if (const Parameters parameters = network_->parameters(); !parameters.empty())
    device_ = parameters[0].value().device();
  detail::require(supports(device_, precision), "Classifier", device_, " cannot compute in ", precision, ".");
}

std::vector<Prediction> likeliest(const float* probabilities, const std::vector<std::string>& labels, int64_t count) {
  detail::require(count > 0, "Classifier", "ask for at least one class, not ", count, ".");
  std::vector<int64_t> order(labels.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return probabilities[a] > probabilities[b]; });
  std::vector<Prediction> top(std::min<size_t>(count, order.size()));
  for (size_t i = 0; i < top.size(); ++i) top[i] = {order[i], labels[order[i]], probabilities[order[i]]};
  return top;
}

nn::Dense::Call last_layer_call(nn::Layer& network, const Variable& images) {
  struct Tapping {
    nn::Dense::Call call = {}, *outer = std::exchange(nn::Dense::tap, &call);
    ~Tapping() { nn::Dense::tap = outer; }
  } tapping;
  const Variable result = network(images);
  const bool is_last = tapping.call.layer != nullptr &&
                       detail::sharing(tapping.call.output.value()).storage == detail::sharing(result.value()).storage;
  return is_last ? tapping.call : nn::Dense::Call();
}

Tensor Classifier::features(const Tensor& images) const {
  const NoRecord no_record;
  const DeviceScope here(device_);
  const PrecisionScope scope(precision_);
  const nn::Dense::Call call = last_layer_call(*network_, images.to(device_));
  detail::require(call.layer != nullptr, info_.model, "it does not end in a dense layer, so it has no features.");
  return call.input.value().to(DType::float32).to(Device::cpu());
}

Tensor Classifier::outputs(const Tensor& images) const {
  detail::require(info_.head != ClassifierInfo::Head::none, info_.model,
                  "its weights have no last layer, so it gives only features. Train one first.");
  const NoRecord no_record;
  const DeviceScope here(device_);
  const PrecisionScope scope(precision_);
  const Tensor result = (*network_)(images.to(device_)).value();
  detail::require(result.shape() == Shape{images.shape()[0], info_.outputs()}, "Classifier", info_.model, " gives ",
                  result.shape(), " for the images ", images.shape(), ", but there are ", info_.classes.size(),
                  " classes.");
  return result.to(DType::float32).to(Device::cpu());
}

Tensor Classifier::log_probabilities(const Tensor& images) const {
  detail::require(info_.head != ClassifierInfo::Head::value, info_.model,
                  "it predicts a number, and no class. Use `values`.");
  const Tensor logits = info_.head == ClassifierInfo::Head::one_logit ? pad(outputs(images), 1, 1, 0) : outputs(images);
  return info_.head == ClassifierInfo::Head::sigmoid ? -softplus(-logits) : log_softmax(logits);
}

Tensor Classifier::values(const Tensor& images) const {
  detail::require(info_.head == ClassifierInfo::Head::value, info_.model, "it was not trained to predict a number.");
  return outputs(images).reshape({-1}) * static_cast<float>(info_.value_deviation) +
         static_cast<float>(info_.value_mean);
}

Tensor Classifier::batch_of_crops(const Tensors& crops) const {
  detail::require(!crops.empty(), "Classifier", "a batch needs a picture.");
  const Shape each = crops[0].shape();
  const Tensor pixels = concatenate(crops, 0).reshape({std::ssize(crops), each[0], each[1], each[2]});
  return data::normalize(pixels.to(device_), info_.preprocessing);
}

Tensor Classifier::batch(const std::vector<Pixels>& pictures) const {
  Tensors crops(pictures.size());
  for (size_t i = 0; i < crops.size(); ++i)
    crops[i] = data::crop_image(copy_pixels(pictures[i], info_.preprocessing), info_.preprocessing);
  return batch_of_crops(crops);
}

Tensor Classifier::probabilities(const std::vector<Pixels>& pictures) const {
  if (pictures.empty()) return Tensor::zeros({0, std::ssize(info_.classes)}, DType::float32, Device::cpu());
  return exp(log_probabilities(batch(pictures)));
}

std::vector<std::vector<Prediction>> Classifier::classify_crops(const Tensors& crops, int64_t count) const {
  if (crops.empty()) return {};
  const Tensor all = exp(log_probabilities(batch_of_crops(crops)));
  std::vector<std::vector<Prediction>> tops(crops.size());
  for (size_t i = 0; i < tops.size(); ++i)
    tops[i] = likeliest(all.data() + i * info_.classes.size(), info_.classes, count);
  return tops;
}

std::vector<Prediction> Classifier::classify(const Pixels& picture, int64_t count) const {
  return likeliest(probabilities({picture}).data(), info_.classes, count);
}

}  // namespace spool
