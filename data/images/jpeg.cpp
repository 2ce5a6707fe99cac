// JPEG through libjpeg-turbo, which can skip what lies outside a crop, and scale within the inverse DCT.
#include <spool/data/images/decode.hpp>

// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <csetjmp>
#include <cstring>

namespace spool::data {

struct Jpeg::State {
  jpeg_decompress_struct info{};
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{};
  std::jmp_buf exit{};
  char message[JMSG_LENGTH_MAX] = "it has over 500 scans";

  ~State() { jpeg_destroy_decompress(&info); }

  static State& of(j_common_ptr info) { return *static_cast<State*>(info->client_data); }

  static void on_error(j_common_ptr info) {
    info->err->format_message(info, of(info).message);
    std::longjmp(of(info).exit, 1);
  }

  /// The library would fill in grey for what is missing. Its other warnings, such as of stray bytes, do no harm.
  static void on_message(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    if (level < 0 &&
        (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
      on_error(info);
  }

  static void on_progress(j_common_ptr info) {
    if (of(info).info.input_scan_number > 500) std::longjmp(of(info).exit, 1);
  }

  /// An error jumps out of `calls`, so they may own nothing.
  template <class Calls>
  void guard(const Calls& calls) {
    if (setjmp(exit) != 0) throw Error(detail::text("it is damaged (", message, ")"));
    calls();
  }
};

Jpeg::Jpeg(std::string_view bytes) : state_(std::make_unique<State>()) {
  jpeg_decompress_struct& info = state_->info;
  info.err = jpeg_std_error(&state_->errors);
  info.client_data = state_.get();
  state_->errors.error_exit = State::on_error;
  state_->errors.emit_message = State::on_message;
  state_->progress.progress_monitor = State::on_progress;
  state_->guard([&] {
    jpeg_create_decompress(&info);
    info.progress = &state_->progress;
    jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&info, TRUE);
  });
}

Jpeg::~Jpeg() = default;

Extent Jpeg::size() const { return {state_->info.image_height, state_->info.image_width}; }

Tensor Jpeg::decode(const Box& part, int shrink, int64_t channels) {
  jpeg_decompress_struct& info = state_->info;
  const bool inks = info.num_components == 4;
  info.out_color_space = inks ? JCS_CMYK : channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  info.scale_denom = shrink;
  const int64_t top = part.top / shrink, left = part.left / shrink;
  const int64_t height = (part.top + part.height - 1) / shrink + 1 - top,
                width = (part.left + part.width - 1) / shrink + 1 - left;
  Tensor pixels = Tensor::empty({height, width, channels}, DType::uint8, Device::cpu());
  auto* to = pixels.mutable_data<uint8_t>();
  std::vector<uint8_t> line(4 * size().width);
  state_->guard([&] {
    jpeg_start_decompress(&info);
    // The colours at a crop's edge are interpolated from its neighbours, so those come too.
    auto first = static_cast<JDIMENSION>(std::max<int64_t>(left - 2, 0));
    JDIMENSION count = static_cast<JDIMENSION>(std::min<int64_t>(left + width + 2, info.output_width)) - first;
    if (count < info.output_width) jpeg_crop_scanline(&info, &first, &count);
    if (top > 0) jpeg_skip_scanlines(&info, top);
    for (int64_t y = 0; y < height; ++y) {
      JSAMPROW row = line.data();
      jpeg_read_scanlines(&info, &row, 1);
      const uint8_t* from = row + (left - first) * info.output_components;
      if (!inks) to = std::copy_n(from, width * channels, to);
      for (int64_t x = 0; inks && x < width; ++x, from += 4) {  // Adobe stores each ink as 255 minus its amount
        const auto light = [&](int ink) { return (from[ink] * from[3] + 127) / 255; };
        for (int c = 0; c < channels; ++c)
          *to++ = channels == 3 ? light(c) : (77 * light(0) + 150 * light(1) + 29 * light(2)) >> 8;
      }
    }
  });
  return pixels;
}

}  // namespace spool::data
