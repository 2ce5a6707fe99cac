// Private: the source of the formats that store raw pixels of one size, with a plane for each channel.
#pragma once

#include <spool/core/io/scratch.hpp>
#include <spool/data/formats/image_source.hpp>

namespace spool::data {

class Planes : public ImageSource {
 public:
  Planes(const std::string& name, const Preprocessing& own) {
    path = name;
    numbered = true;
    natural = own;
  }

  void add(std::string_view pixels, char label) {
    places_.push_back(store_.add(pixels));
    labels_.push_back(static_cast<uint8_t>(label));
  }

  int64_t size() const override { return std::ssize(labels_); }
  int64_t label(int64_t index) const override { return labels_[index]; }

  Tensor crop(int64_t index, const Preprocessing& preprocessing, const Augmentation& augmentation,
              Random& random) const override {
    const int64_t area = natural->size.height * natural->size.width, stored = natural->channels(),
                  channels = preprocessing.channels();
    const std::string bytes = store_.read(places_[index], area * stored);
    const auto* from = reinterpret_cast<const uint8_t*>(bytes.data());
    Tensor picture = Tensor::empty({natural->size.height, natural->size.width, channels}, DType::uint8, Device::cpu());
    auto* to = picture.mutable_data<uint8_t>();
    for (int64_t channel = 0; channel < channels; ++channel) {
      const uint8_t* plane = from + channel % stored * area;
      for (int64_t i = 0; i < area; ++i) {
        to[i * channels + channel] =
            stored > channels ? (77 * from[i] + 150 * from[area + i] + 29 * from[2 * area + i]) >> 8 : plane[i];
      }
    }
    return crop_image(picture, preprocessing, augmentation, random);
  }

 private:
  detail::Store store_;
  std::vector<int64_t> places_;
  std::vector<uint8_t> labels_;
};

}  // namespace spool::data
