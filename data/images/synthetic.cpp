// Noise that is tinted by class.
#include <spool/core/backend/random_bits.hpp>
#include <spool/data/formats/image_source.hpp>

namespace spool::data {

using detail::require;

namespace {

class Synthetic : public ImageSource {
 public:
  explicit Synthetic(const SyntheticOptions& options) : options_(options) {
    require(options.count > 0 && options.classes > 0 && (options.channels == 1 || options.channels == 3),
            "synthetic_images", "the count and the classes must be positive, and the channels 1 or 3.");
    path = "synthetic";
    numbered = true;
    names = {numbered_classes(0, options.classes - 1), 0};
    natural = Preprocessing{.size = options.size, .crop_fraction = 1};
    if (options.channels == 1) natural->mean = natural->deviation = {0.5F};
    natural->check();
  }

  int64_t size() const override { return options_.count; }
  int64_t label(int64_t index) const override {
    return static_cast<int64_t>(detail::random_bits(0, index) % options_.classes);
  }

  Tensor crop(int64_t index, const Preprocessing& preprocessing, const Augmentation& augmentation,
              Random& random) const override {
    const int64_t channels = preprocessing.channels();
    Tensor picture = Tensor::empty({options_.size.height, options_.size.width, channels}, DType::uint8, Device::cpu());
    const uint64_t noise = detail::random_bits(1, index), tint = detail::random_bits(2, label(index));
    auto* to = picture.mutable_data<uint8_t>();
    for (int64_t pixel = 0, count = picture.size() / channels; pixel < count; ++pixel) {
      const uint64_t bytes = (detail::random_bits(noise, pixel) & 0x7f7f7f) + (tint & 0x7f7f7f);
      for (int64_t channel = 0; channel < channels; ++channel) *to++ = static_cast<uint8_t>(bytes >> (8 * channel));
    }
    return crop_image(picture, preprocessing, augmentation, random);
  }

 private:
  SyntheticOptions options_;
};

}  // namespace

std::shared_ptr<Images> synthetic_images(const SyntheticOptions& options) {
  return std::make_shared<Images>(std::make_shared<Synthetic>(options));
}

}  // namespace spool::data
