#include <spool/inference/classifier.hpp>

#include <numeric>
#include <spool/nn/models/image_models.hpp>

namespace spool {
namespace {

/// uint8 (H, W, channels). Grey is weighted as in decoding a PNG file.
Tensor copy_pixels(const Pixels& picture, int64_t channels) {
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

  Tensor pixels = Tensor::empty({height, width, channels}, DType::uint8, Device::cpu());
  auto* to = pixels.mutable_data<uint8_t>();
  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* from = static_cast<const uint8_t*>(picture.data) + y * stride;
    for (int64_t x = 0; x < width; ++x, from += step) {
      if (channels == 1) {
        *to++ = static_cast<uint8_t>((77 * from[red] + 150 * from[green] + 29 * from[blue]) >> 8);
      } else {
        for (const int64_t channel : {red, green, blue}) *to++ = from[channel];
      }
    }
  }
  return pixels;
}

}  // namespace

std::vector<Prediction> detail::likeliest(const float* probabilities, const std::vector<std::string>& labels,
                                          int64_t count) {
  require(count > 0, "Classifier", "ask for at least one class, not ", count, ".");
  std::vector<int64_t> order(labels.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return probabilities[a] > probabilities[b]; });
  std::vector<Prediction> top(std::min<size_t>(count, order.size()));
  for (size_t i = 0; i < top.size(); ++i) top[i] = {order[i], labels[order[i]], probabilities[order[i]]};
  return top;
}

Classifier::Classifier(const std::string& path) : Classifier(path, load_safetensors(path)) {}
Classifier::Classifier(const void* bytes, size_t size) : Classifier("the bytes", load_safetensors(bytes, size)) {}

Classifier::Classifier(const std::string& name, const TensorFile& file)
    : info_(detail::read_classifier_info(name, file.metadata)),
      network_(detail::restore_network(name, file.tensors, [&] {
        return nn::image_model(info_.model,
                               {.classes = std::ssize(info_.classes), .channels = info_.preprocessing.channels()});
      })) {}

Tensor Classifier::evaluate(const Tensors& crops) const {
  const NoRecord no_record;
  const DeviceScope here(Device::cpu());
  if (crops.empty()) return Tensor::zeros({0, std::ssize(info_.classes)});
  const Shape each = crops[0].shape();
  const Tensor images =
      data::normalize(concatenate(crops, 0).reshape({-1, each[0], each[1], each[2]}), info_.preprocessing);
  return exp(log_softmax(static_cast<nn::Layer&>(*network_)(images).value()));
}

Tensor Classifier::probabilities(const std::vector<Pixels>& pictures) const {
  Tensors crops(pictures.size());
  for (size_t i = 0; i < crops.size(); ++i)
    crops[i] = data::crop_image(copy_pixels(pictures[i], info_.preprocessing.channels()), info_.preprocessing);
  return evaluate(crops);
}

std::vector<Prediction> Classifier::classify(const Pixels& picture, int64_t count) const {
  return detail::likeliest(probabilities({picture}).data(), info_.classes, count);
}

std::vector<Prediction> Classifier::classify_file(const std::string& path, int64_t count) const {
  return detail::likeliest(evaluate({data::read_image(path, info_.preprocessing)}).data(), info_.classes, count);
}

}  // namespace spool
