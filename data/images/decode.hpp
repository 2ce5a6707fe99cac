// Private: from a file's bytes to pixels. `name` opens the errors, which are BadSample.
#pragma once

#include <spool/data/images/transform.hpp>

namespace spool::data {

std::string read_encoded(const std::string& path);
bool begins_like_image(std::string_view bytes);

/// As `crop_image` of the decoded picture. Of a JPEG, a random crop decodes only its part, and no finer than it needs.
Tensor crop_encoded(const std::string& name, std::string_view bytes, const Preprocessing& preprocessing,
                    const Cropping& cropping, Random& random);

/// Through libjpeg-turbo, if this build has it. The pixels are as stored, whatever the EXIF orientation.
class Jpeg {
 public:
  static const bool available;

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

/// Through libwebp, if this build has it. These throw Error with the cause alone.
struct Webp {
  static const bool available;

  static Extent size(std::string_view bytes);
  /// uint8 (H, W, 4).
  static Tensor decode(std::string_view bytes);
};
bool is_webp(std::string_view bytes);

/// What a file says before its pixels.
struct Header {
  int orientation = 1;       // EXIF's, from 1 to 8
  std::string problem = {};  // why it cannot be decoded, if that shows already
};
Header inspect(std::string_view bytes);

}  // namespace spool::data
