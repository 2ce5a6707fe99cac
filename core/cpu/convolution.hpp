// Convolution of any kernel size, stride and padding, as products whose rows are pixels and whose taps are the
// kernel's positions. 3x3 kernels of stride 1 go to winograd.hpp.
#pragma once

#include <spool/core/cpu/winograd.hpp>

namespace spool::cpu::SPOOL_ISA {

/// Counts through the pixels of (batch, height, width) without dividing at each.
struct Cursor {
  int64_t height, width, image, y, x;

  Cursor(int64_t pixel, int64_t rows, int64_t columns)
      : height(rows), width(columns), image(pixel / columns / rows), y(pixel / columns % rows), x(pixel % columns) {}
  void advance() {
    if (++x < width) return;
    x = 0;
    if (++y < height) return;
    y = 0;
    ++image;
  }
};

/// The input of a convolution, as a row of `depth` floats for each tap of each output pixel.
/// A few channels make poor rows, so such an input is copied with its padding; a line of the kernel is then one tap.
class Patches {
 public:
  Patches(const Window& w, const float* x)
      : w_(w),
        by_lines_(w.channels < 16 && w.kernel_width > 1),
        padded_width_(w.width + 2 * w.padding_width),
        padded_(by_lines_ ? w.batch * w.height * padded_width_ * w.channels : 0),
        zeros_(depth()),
        x_(by_lines_ ? padded_ : x) {
    clear_floats(zeros_, depth());
    if (!by_lines_) return;
    const int64_t margin = w.padding_width * w.channels, size = w.width * w.channels;
    parallel_rows(w.batch * w.height, size, [&](int64_t line, int64_t end) {
      for (float* to = padded_ + line * (size + 2 * margin); line < end; ++line, to += size + 2 * margin) {
        clear_floats(to, margin);
        copy_floats(x + line * size, to + margin, size);
        clear_floats(to + margin + size, margin);
      }
    });
    w_.width = padded_width_;
    w_.padding_width = 0;
  }

  int64_t taps() const { return w_.kernel_height * taps_across(); }
  int64_t depth() const { return w_.channels * (by_lines_ ? w_.kernel_width : 1); }

  /// Calls visit(i, row) with the row of tap `tap` for `count` output pixels, from `first` on.
  template <class Visit>
  SPOOL_INLINE void rows(int64_t tap, int64_t first, int64_t count, const Visit& visit) const {
    const Window w = w_;
    const int64_t down = tap / taps_across() - w.padding_height, across = tap % taps_across() - w.padding_width;
    Cursor at(first, w.out_height, w.out_width);
    for (int64_t i = 0; i < count; ++i, at.advance()) {
      const int64_t y = at.y * w.stride_height + down, x = at.x * w.stride_width + across;
      const bool inside = y >= 0 && y < w.height && x >= 0 && x < w.width;
      visit(i, inside ? x_ + ((at.image * w.height + y) * w.width + x) * w.channels : zeros_);
    }
  }

 private:
  int64_t taps_across() const { return by_lines_ ? 1 : w_.kernel_width; }

  Window w_;
  bool by_lines_;
  int64_t padded_width_;
  Scratch<> padded_, zeros_;
  const float* x_;
};

inline void convolve(const Window& w, const float* x, const float* weights, const Epilogue& epilogue, float* y) {
  const auto taps_of = [&](int64_t depth) {
    return [&, depth](int64_t tap) { return Matrix{weights + tap * depth * w.filters, w.filters, false}; };
  };
  if (winograd::suits(w)) return winograd::convolve(w, x, taps_of(w.channels), epilogue, y);
  const Patches patches(w, x);
  const auto locate = [&](int64_t first, int64_t count, const float** left, float** out) {
    for (int64_t tap = 0; tap < patches.taps(); ++tap) {
      patches.rows(tap, first, count, [to = left + tap * count](int64_t i, const float* row) { to[i] = row; });
    }
    for (int64_t i = 0; i < count; ++i) out[i] = y + (first + i) * w.filters;
  };
  row_product({w.batch * w.out_height * w.out_width, w.filters, patches.taps(), patches.depth()}, locate,
              taps_of(patches.depth()), epilogue);
}

inline void convolve_weight_gradient(const Window& w, const float* x, const float* dy, float* dweights) {
  if (winograd::suits(w)) return winograd::weight_gradient(w, x, dy, dweights);
  const Patches patches(w, x);
  const int64_t depth = patches.depth();
  const auto gather = [&](int64_t first, int64_t count, int64_t row, int64_t rows, float* to, int64_t step) {
    for (int64_t done = 0, size = 0; done < rows; done += size) {
      const int64_t tap = (row + done) / depth, offset = (row + done) % depth;
      size = min(depth - offset, rows - done);
      patches.rows(tap, first, count, [=](int64_t i, const float* from) {
        prefetch_floats(from + offset + rows_ahead * w.stride_width * w.channels, size);
        copy_floats(from + offset, to + i * step + done, size);
      });
    }
    const bool plain = patches.taps() == 1 && w.kernel_width == 1 && w.out_height == w.height && w.out_width == w.width;
    return plain ? Matrix{x, w.channels, false}.ahead(first + count, row, rows) : Ahead{};
  };
  column_product(patches.taps() * depth, w.filters, w.batch * w.out_height * w.out_width, gather, dy, dweights);
}

/// Along one axis, the input pixels `phase`, `phase` + stride, ... all meet the same taps of the kernel: pixel i of
/// them meets tap `first_tap` + j * stride at the output pixel i + `shift` - j.
struct Phase {
  int64_t pixels, first_tap, taps, shift;

  Phase(int64_t phase, int64_t size, int64_t kernel, int64_t stride, int64_t padding)
      : pixels(divide_up(size - phase, stride)),
        first_tap((phase + padding) % stride),
        taps(divide_up(max(kernel - first_tap, 0), stride)),
        shift((phase + padding) / stride) {}
};

/// The gradient of the input is a convolution of dy with the weights flipped and transposed, one per phase of the
/// stride.
inline void convolve_input_gradient(const Window& w, const float* dy, const float* weights, bool add, float* dx) {
  const auto transposed = [&](int64_t tap) { return Matrix{weights + tap * w.channels * w.filters, w.filters, true}; };
  if (winograd::suits(w)) {
    const Window back{
        w.batch, w.out_height,         w.out_width,        w.filters, w.height, w.width, w.channels, 3, 3, 1,
        1,       2 - w.padding_height, 2 - w.padding_width};
    return winograd::convolve(
        back, dy, [&](int64_t tap) { return transposed(8 - tap); }, {.add = add}, dx);
  }
  const Scratch<> zeros(w.filters);
  clear_floats(zeros, w.filters);
  for (int64_t top = 0; top < min(w.stride_height, w.height); ++top) {
    for (int64_t start = 0; start < min(w.stride_width, w.width); ++start) {
      const Phase down(top, w.height, w.kernel_height, w.stride_height, w.padding_height);
      const Phase across(start, w.width, w.kernel_width, w.stride_width, w.padding_width);
      if (down.taps * across.taps == 0 && add) continue;
      const auto locate = [&](int64_t first, int64_t count, const float** left, float** out) {
        Cursor at(first, down.pixels, across.pixels);
        for (int64_t i = 0; i < count; ++i, at.advance()) {
          out[i] =
              dx + ((at.image * w.height + at.y * w.stride_height + top) * w.width + at.x * w.stride_width + start) *
                       w.channels;
          for (int64_t j = 0, y = at.y + down.shift; j < down.taps; ++j, --y) {
            for (int64_t k = 0, x = at.x + across.shift; k < across.taps; ++k, --x) {
              const bool inside = y >= 0 && y < w.out_height && x >= 0 && x < w.out_width;
              left[(j * across.taps + k) * count + i] =
                  inside ? dy + ((at.image * w.out_height + y) * w.out_width + x) * w.filters : zeros;
            }
          }
        }
      };
      const auto right = [&](int64_t tap) {
        return transposed((down.first_tap + tap / across.taps * w.stride_height) * w.kernel_width + across.first_tap +
                          tap % across.taps * w.stride_width);
      };
      const int64_t taps = down.taps * across.taps;
      row_product({w.batch * down.pixels * across.pixels, w.channels, taps, taps > 0 ? w.filters : 0}, locate, right,
                  {.add = add});
    }
  }
}

}  // namespace spool::cpu::SPOOL_ISA
