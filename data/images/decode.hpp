// Private: from a file's bytes to pixels. `name` opens the errors, which are BadSample.
#pragma once

#include <spool/data/images/transform.hpp>

namespace spool::data {

std::string read_encoded(const std::string& path);
bool begins_like_image(std::string_view bytes);

/// As `crop_image` of the decoded picture. Of a JPEG, a random crop decodes only its part, and no finer than it needs.
Tensor crop_encoded(const std::string& name, std::string_view bytes, const Preprocessing& preprocessing,
                    const Augmentation& augmentation, Random& random);

/// Equal for two files of the same picture. Small pictures are compared by their pixels, so their format does not
/// matter. Large ones would take too long to decode, and are compared by their bytes, without a JPEG's metadata.
uint64_t digest_encoded(const std::string& name, std::string_view bytes);
/// The lowest and the highest level of a picture with 16 bits a channel; nothing for any other.
std::optional<Levels> levels_encoded(const std::string& name, std::string_view bytes);

/// Through libjpeg-turbo. The pixels are as stored, whatever the EXIF orientation.
class Jpeg {
 public:
  /// Reads the header. It throws Error with the cause alone.
  explicit Jpeg(std::string_view bytes);
  ~Jpeg();
  Jpeg(const Jpeg&) = delete;
  Jpeg& operator=(const Jpeg&) = delete;

  Extent size() const;
  /// A part of the picture, made smaller by a factor of 1, 2, 4 or 8. Once.
  Tensor decode(const Box& part, int shrink, int64_t channels);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Through libwebp. These throw Error with the cause alone.
struct Webp {
  static Extent size(std::string_view bytes);
  /// uint8 (H, W, 4).
  static Tensor decode(std::string_view bytes);
};
bool is_webp(std::string_view bytes);

/// What a file says before its pixels.
struct Header {
  int orientation = 1;       // EXIF's, from 1 to 8
  bool deep = false;         // it has 16 bits a channel
  bool opaque = false;       // it is known to have no transparency
  size_t first_scan = 0;     // where a JPEG's pixels begin
  std::string problem = {};  // why it cannot be decoded, if that shows already
};
Header inspect(std::string_view bytes);

}  // namespace spool::data
