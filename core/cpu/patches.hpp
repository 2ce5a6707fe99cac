// The input of a convolution, seen as a matrix with a row for each output pixel: the patch that the kernel covers
// there. A plain matrix is the case of a 1x1 kernel. The whole of it never exists. A tile reaches its own cells in
// place, through pointers; all else is copied, a few rows at a time.
#pragma once

#include <spool/core/cpu/packing.hpp>

namespace spool::cpu::SPOOL_ISA {

/// Calls visit(i, image, y, x, length) for the runs, each within one line, of `count` pixels from `first` on.
template <class Visit>
SPOOL_INLINE inline void for_runs(int64_t height, int64_t width, int64_t first, int64_t count, const Visit& visit) {
  const int64_t line = first / width;
  int64_t image = line / height;
  int64_t y = line - image * height;
  for (int64_t i = 0, x = first - line * width; i < count; i += width - x, x = 0) {
    visit(i, image, y, x, min(width - x, count - i));
    if (++y == height) y = 0, ++image;
  }
}

/// A row is cut into segments, each of which lies together in the input: the kernel's positions, or its whole lines.
class Patches {
 public:
  /// With `by_lines`, a line of the kernel is a segment, unless dilation spreads it. Each segment is padded to whole
  /// cells of `per_cell` numbers.
  Patches(const Window& w, In x, bool by_lines = true, int64_t per_cell = 1)
      : w_(w),
        x_(x),
        across_(by_lines && w.dilation_width == 1 ? 1 : w.kernel_width),
        segment_(w.channels * w.kernel_width / across_),
        padded_(round_up(segment_, per_cell)),
        plain_(w.kernel_height * w.kernel_width * w.stride_height * w.stride_width == 1 && w.padding_height == 0 &&
               w.padding_width == 0 && w.out_height == w.height && w.out_width == w.width) {
    if (!plain_) return;
    w_.width = w_.out_width = rows();  // one long run
    w_.batch = w_.height = w_.out_height = 1;
  }

  static Window matrix(int64_t rows, int64_t columns) { return {1, 1, rows, columns, 1, rows, 0, 1, 1, 1, 1, 0, 0}; }
  static bool is_matrix(const Window& w) { return w.filters == 0; }

  int64_t rows() const { return w_.batch * w_.out_height * w_.out_width; }
  int64_t segments() const { return w_.kernel_height * across_; }
  int64_t segment() const { return segment_; }
  int64_t padded_segment() const { return padded_; }
  int64_t columns() const { return segments() * padded_; }
  /// The input, if it is the matrix itself and float32. Otherwise null.
  const float* plain_floats() const { return plain_ && x_.dtype == DType::float32 ? x_.floats() : nullptr; }

  /// Where a segment of each of `count` rows begins, or `zeros` for one in the padding.
  template <class Cell>
  void locate(int64_t segment, int64_t first, int64_t count, const Cell* zeros, const Cell** to) const {
    const Window w = w_;
    const auto* input = static_cast<const Cell*>(x_.address);
    const int64_t cells = w.channels * number_bytes(x_) / static_cast<int64_t>(sizeof(Cell));  // of a pixel
    const int64_t down = rows_down(segment), across = columns_across(segment);
    for_runs(w.out_height, w.out_width, first, count, [&](int64_t i, int64_t image, int64_t y, int64_t x, int64_t n) {
      y = y * w.stride_height + down, x = x * w.stride_width + across;
      const int64_t line = (image * w.height + y) * w.width, width = y >= 0 && y < w.height ? w.width : 0;
      // The padding is filled in from both ends of the run, so that the pixels between need no check.
      const Cell** next = to + i;
      const Cell** end = next + n;
      for (; next < end && x < 0; x += w.stride_width) *next++ = zeros;
      while (next < end && x + (end - next - 1) * w.stride_width >= width) *--end = zeros;
      _Pragma("GCC unroll 4") for (int64_t at = (line + x) * cells; next < end; at += w.stride_width * cells) {
        *next++ = input + at;
      }
    });
  }

  /// Copies `size` columns from `column` on of `count` rows, as float32 or bfloat16, to rows that are `step` cells
  /// apart. Columns beyond the last are 0. It may write a packet too far.
  void copy(bool narrow, int64_t first, int64_t count, int64_t column, int64_t size, float* to, int64_t step) const {
    with_type(x_, [&](const auto* x) {
      narrow ? copy(x, first, count, column, size, reinterpret_cast<Bfloat16*>(to), 2 * step)
             : copy(x, first, count, column, size, to, step);
    });
  }

  /// Packs the same part as the right operand of a product, whose sum then runs over the rows. `spare` has room for
  /// `spare_rows` rows.
  static constexpr int64_t spare_rows = 16;
  void pack(Form form, int64_t first, int64_t count, int64_t column, int64_t size, float* spare,
            const Panels& to) const {
    if (plain_) return SPOOL_ISA::pack(form, Matrix{x_, w_.channels}.from(first, column), count, size, to);
    if (!form.pairs() && size + lanes <= to.width) return copy(false, first, count, column, size, to.first, to.width);
    const int64_t step = odd_stride(divide_up(size, form.per_cell()) + lanes);
    const Matrix copied{{spare, form.pairs() ? DType::bfloat16 : DType::float32}, step * form.per_cell()};
    for (int64_t done = 0; done < count; done += spare_rows) {
      const int64_t rows = min(spare_rows, count - done);
      copy(form.pairs(), first + done, rows, column, size, spare, step);
      SPOOL_ISA::pack(form, copied, rows, size, to.below(done / form.per_cell()));
    }
  }

  /// About what `count` rows from `first` on read that the rows before them have not.
  Ahead ahead(int64_t first, int64_t count, int64_t column, int64_t size) const {
    count = min(count, rows() - first);
    if (plain_ || count <= 0) return Matrix{x_, w_.channels}.from(first, column).ahead(count, size);
    const auto last_read = [&](int64_t pixel) {
      const int64_t line = pixel / w_.out_width, y = line % w_.out_height * w_.stride_height - w_.padding_height;
      return (line / w_.out_height * w_.height + y + (w_.kernel_height - 1) * w_.dilation_height) * w_.width +
             pixel % w_.out_width * w_.stride_width;
    };
    const int64_t begin = last_read(first), pixels = last_read(first + count) - begin;
    if (w_.kernel_height < w_.stride_height) return {};  // most of that is skipped
    return Matrix{x_ + begin * w_.channels, 0}.ahead(1, pixels * w_.channels);
  }

 private:
  /// Where a segment lies from its output pixel's place.
  int64_t rows_down(int64_t segment) const { return segment / across_ * w_.dilation_height - w_.padding_height; }
  int64_t columns_across(int64_t segment) const { return segment % across_ * w_.dilation_width - w_.padding_width; }

  template <class From, class To>
  __attribute__((noinline)) void copy(const From* input, int64_t first, int64_t count, int64_t column, int64_t size,
                                      To* rows, int64_t step) const {
    constexpr int64_t run = sizeof(Packet) / sizeof(To);
    const auto put = [](const From* from, To* to, int64_t numbers) SPOOL_INLINE {
      for (; numbers >= run; numbers -= run, from += run, to += run)
        store(reinterpret_cast<float*>(to), cells_along<sizeof(To) == 2>(from, run));
      if (numbers > 0) store(reinterpret_cast<float*>(to), cells_along<sizeof(To) == 2>(from, numbers));
    };
    const auto clear = [](To* to, int64_t numbers) SPOOL_INLINE {
      for (int64_t i = 0; i < numbers; i += run) store(reinterpret_cast<float*>(to + i), zero);
    };
    const Window w = w_;
    const int64_t line_size = w.width * w.channels, stride = w.stride_width * w.channels;
    const int64_t filled = min(size, columns() - column);
    for (int64_t done = 0, piece = 0; done < filled; done += piece) {
      const int64_t segment = (column + done) / padded_, offset = (column + done) % padded_;
      piece = min(padded_ - offset, filled - done);
      const int64_t real = min(piece, segment_ - offset), down = rows_down(segment);
      const int64_t start = columns_across(segment) * w.channels + offset;
      for_runs(w.out_height, w.out_width, first, count,
               [&](int64_t i, int64_t image, int64_t y, int64_t x, int64_t n) SPOOL_INLINE {
                 y = y * w.stride_height + down;
                 const int64_t limit = y >= 0 && y < w.height ? line_size : 0;
                 const From* line = input + (image * w.height + (limit > 0 ? y : 0)) * line_size;
                 To* to = rows + i * step + done;
                 for (int64_t at = x * stride + start; n > 0; --n, at += stride, to += step) {
                   if (at >= 0 && at + real <= limit) {
                     put(line + at, to, real);
                   } else {
                     const int64_t inside = max(at, 0);
                     clear(to, piece);
                     if (inside < min(at + real, limit))
                       put(line + inside, to + inside - at, min(at + real, limit) - inside);
                   }
                 }
               });
    }
    for (int64_t i = 0; i < count && filled < size; ++i) clear(rows + i * step + filled, size - filled);
  }

  Window w_;
  In x_;
  int64_t across_, segment_, padded_;
  bool plain_;
};

}  // namespace spool::cpu::SPOOL_ISA
