// The transforms of Winograd's F(4x4, 3x3): its five matrices, and how tiles of an image and kernels go through them to
// 36 planes and back. winograd.hpp has the formulas, and the loops that multiply the planes.
//
// The points of interpolation are 0, +-5/8, +-3/2 and infinity, which give about a quarter of the rounding error of the
// usual 0, +-1, +-2.
#pragma once

#include <spool/core/cpu/product.hpp>

namespace spool::cpu::SPOOL_ISA::winograd {

constexpr float a = 0.625F, a2 = a * a, a3 = a2 * a, b = 1.5F, b2 = b * b, b3 = b2 * b;
constexpr float norm_0 = 1 / (a2 * b2), norm_a = 1 / (2 * a2 * (a2 - b2)), norm_b = 1 / (2 * b2 * (b2 - a2));

// The five matrices, each as a function from `in` packets to `out` packets.
struct Bt {
  static constexpr int in = 6, out = 6;
  SPOOL_INLINE static void apply(const Packet* d, Packet* t) {
    const Packet even_a = madd(-b2, d[2], d[4]), odd_a = madd(-b2, d[1], d[3]);
    const Packet even_b = madd(-a2, d[2], d[4]), odd_b = madd(-a2, d[1], d[3]);
    t[0] = madd(a2 * b2, d[0], madd(-(a2 + b2), d[2], d[4]));
    t[1] = madd(a, odd_a, even_a);
    t[2] = madd(-a, odd_a, even_a);
    t[3] = madd(b, odd_b, even_b);
    t[4] = madd(-b, odd_b, even_b);
    t[5] = madd(a2 * b2, d[1], madd(-(a2 + b2), d[3], d[5]));
  }
};

struct At {
  static constexpr int in = 6, out = 4;
  SPOOL_INLINE static void apply(const Packet* m, Packet* y) {
    const Packet sum_a = m[1] + m[2], difference_a = m[1] - m[2], sum_b = m[3] + m[4], difference_b = m[3] - m[4];
    y[0] = m[0] + sum_a + sum_b;
    y[1] = madd(a, difference_a, b * difference_b);
    y[2] = madd(a2, sum_a, b2 * sum_b);
    y[3] = madd(a3, difference_a, madd(b3, difference_b, m[5]));
  }
};

struct A {
  static constexpr int in = 4, out = 6;
  SPOOL_INLINE static void apply(const Packet* y, Packet* m) {
    const Packet even_a = madd(a2, y[2], y[0]), odd_a = madd(a2, y[3], y[1]);
    const Packet even_b = madd(b2, y[2], y[0]), odd_b = madd(b2, y[3], y[1]);
    m[0] = y[0];
    m[1] = madd(a, odd_a, even_a);
    m[2] = madd(-a, odd_a, even_a);
    m[3] = madd(b, odd_b, even_b);
    m[4] = madd(-b, odd_b, even_b);
    m[5] = y[3];
  }
};

struct G {
  static constexpr int in = 3, out = 6;
  SPOOL_INLINE static void apply(const Packet* g, Packet* u) {
    const Packet even_a = norm_a * madd(a2, g[2], g[0]), even_b = norm_b * madd(b2, g[2], g[0]);
    u[0] = norm_0 * g[0];
    u[1] = madd(norm_a * a, g[1], even_a);
    u[2] = madd(-norm_a * a, g[1], even_a);
    u[3] = madd(norm_b * b, g[1], even_b);
    u[4] = madd(-norm_b * b, g[1], even_b);
    u[5] = g[2];
  }
};

struct Gt {
  static constexpr int in = 6, out = 3;
  SPOOL_INLINE static void apply(const Packet* u, Packet* g) {
    const Packet sum_a = norm_a * (u[1] + u[2]), sum_b = norm_b * (u[3] + u[4]);
    g[0] = madd(norm_0, u[0], sum_a + sum_b);
    g[1] = madd(norm_a * a, u[1] - u[2], norm_b * b * (u[3] - u[4]));
    g[2] = madd(a2, sum_a, madd(b2, sum_b, u[5]));
  }
};

/// M x Mt for a square x of packets, whose cells read(i) gives and write(i, packet) takes, row by row.
template <class M, class Read, class Write>
SPOOL_INLINE inline void transform(const Read& read, const Write& write) {
  Packet half[M::out][M::in];
  Packet from[M::in];
  Packet to[M::out];
  SPOOL_UNROLL for (int64_t x = 0; x < M::in; ++x) {
    SPOOL_UNROLL for (int64_t y = 0; y < M::in; ++y) from[y] = read(y * M::in + x);
    M::apply(from, to);
    SPOOL_UNROLL for (int64_t y = 0; y < M::out; ++y) half[y][x] = to[y];
  }
  SPOOL_UNROLL for (int64_t y = 0; y < M::out; ++y) {
    M::apply(half[y], to);
    SPOOL_UNROLL for (int64_t x = 0; x < M::out; ++x) write(y * M::out + x, to[x]);
  }
}

/// 36 matrices of `rows` x `columns`. Each is stored row by row or, for a product that runs down the columns, in strips
/// of `strip` columns, which is a power of two.
struct Planes {
  int64_t row_step, step, strip_mask, gap;

  Planes(int64_t rows, int64_t columns, int64_t strip = 0)
      : row_step(strip > 0       ? strip
                 : columns <= 64 ? round_up(columns, cache_line)
                                 : odd_stride(columns)),
        step(odd_stride(rows * round_up(columns, row_step))),
        strip_mask(-strip),
        gap(rows - 1) {}
  int64_t size() const { return 36 * step; }
  /// Of a column, from the start of its row.
  int64_t offset(int64_t column) const { return column + (column & strip_mask) * gap; }
};

/// How transformed numbers fill the cells of a plane: as floats, or in pairs of neighbouring columns or rows.
enum class Cells { floats, columns, rows };

/// Transforms the square read(0, i), and for pairs of rows also read(1, i), into `row` of the planes from `column` on.
template <class M, Cells Kind, class Read>
SPOOL_INLINE inline void transform_into(const Read& read, float* row, int64_t column, int64_t plane_step) {
  constexpr bool two = Kind == Cells::rows;
  Packet even[36];
  if constexpr (two) {
    transform<M>([&](int64_t i) SPOOL_INLINE { return read(0, i); },
                 [&](int64_t i, Packet value) SPOOL_INLINE { even[i] = value; });
  }
  const auto write = [&, step = afresh(plane_step)](int64_t i, Packet value) SPOOL_INLINE {
    float* cells = row + i * step;
    if constexpr (Kind == Cells::columns) return store(reinterpret_cast<Bfloat16*>(cells) + column, value);
    store(cells + column, two ? paired(even[i], value) : value);
  };
  transform<M>([&](int64_t i) SPOOL_INLINE { return read(two, i); }, write);
}

/// The output of a convolution, cut into tiles of 4x4 pixels.
struct Tiles {
  const Window w;
  const int64_t down, across, count;

  explicit Tiles(const Window& window)
      : w(window), down(divide_up(w.out_height, 4)), across(divide_up(w.out_width, 4)), count(w.batch * down * across) {
    note_flops(2.0 * 36 * static_cast<double>(count * w.channels * w.filters));
  }

  /// The addresses of the pixels that a tile reads (Size 6) or yields (Size 4), or `outside` for those beyond the
  /// image.
  template <int Size, class T>
  __attribute__((noinline)) void locate(int64_t tile, T* data, T* outside, T** pixels) const {
    constexpr bool input = Size == 6;
    const int64_t height = input ? w.height : w.out_height, width = input ? w.width : w.out_width;
    const int64_t channels = input ? w.channels : w.filters, line = tile / across, image = line / down;
    const int64_t top = (line - image * down) * 4 - (input ? w.padding_height : 0);
    const int64_t left = (tile - line * across) * 4 - (input ? w.padding_width : 0);
    for (int64_t y = top; y < top + Size; ++y) {
      // A negative x is huge as an unsigned number, so one comparison checks both edges.
      const auto limit = static_cast<uint64_t>(y >= 0 && y < height && tile < count ? width : 0);
      const int64_t first = (image * height + y) * width;
      SPOOL_UNROLL for (int64_t x = left; x < left + Size; ++x) {
        *pixels++ = static_cast<uint64_t>(x) < limit ? data + (first + x) * channels : outside;
      }
    }
  }

  /// Transforms a tile of the input (M is Bt) or of the output's gradient (A) into a row of the 36 planes. If the form
  /// has pairs, the data is bfloat16, and they are of this `Kind`. A pair of rows takes the next tile too, or zeros
  /// after the last.
  template <class M, Cells Kind>
  void spread(Form form, int64_t tile, In data, const void* zeros, float* row, const Planes& planes) const {
    if (form.pairs()) return spread_as<M, Kind>(tile, static_cast<const Bfloat16*>(data.address), zeros, row, planes);
    with_type(data, [&](const auto* numbers) { spread_as<M, Cells::floats>(tile, numbers, zeros, row, planes); });
  }
  template <class M, Cells Kind, class T>
  __attribute__((noinline)) void spread_as(int64_t tile, const T* data, const void* zeros, float* row,
                                           const Planes planes) const {
    constexpr bool input = M::in == 6;
    const T* pixels[2][M::in * M::in];
    for (int64_t t = 0; t < (Kind == Cells::rows ? 2 : 1); ++t)
      locate<M::in>(tile + t, data, static_cast<const T*>(zeros), pixels[t]);
    const int64_t channels = input ? w.channels : w.filters, below = 4 * (input ? w.width : w.out_width) * channels;
    for_packets(channels, [&](int64_t c, int64_t n) SPOOL_INLINE {
      const auto read = [&](int64_t t, int64_t i) SPOOL_INLINE {
        if (!input || i >= 12) __builtin_prefetch(pixels[t][i] + c + below, 0, 2);  // what is new to the tile below
        return load(pixels[t][i] + c, n);
      };
      transform_into<M, Kind>(read, row, planes.offset(c), planes.step);
    });
  }

  /// Transforms the columns from `first` up to `last` of a row of the 36 planes back into a tile of `y`. Lists its
  /// pixels' offsets at `listed`, and returns the list's end.
  template <class T>
  __attribute__((noinline)) int64_t* collect(int64_t tile, const float* row, int64_t plane_step, int64_t first,
                                             int64_t last, bool add, T* y, T* discard, int64_t* listed) const {
    T* pixels[16];
    locate<4>(tile, y, discard, pixels);
    for_packets(last - first, [&, below = 4 * w.out_width * w.filters](int64_t offset, int64_t n) SPOOL_INLINE {
      const int64_t c = first + offset;
      const auto write = [&](int64_t i, Packet value) SPOOL_INLINE {
        T* to = pixels[i] + c;
        __builtin_prefetch(to + below, 1, 2);
        store(to, add ? load(to, n) + value : value, n);
      };
      const int64_t step = afresh(plane_step);
      transform<At>([&](int64_t i) SPOOL_INLINE { return load(row + i * step + c); }, write);
    });
    SPOOL_UNROLL for (const T* pixel : pixels) {
      if (pixel != discard) *listed++ = pixel - y;
    }
    return listed;
  }
};

/// G g Gt for `rows` channels from `row` on and one panel of filters, as 36 panels `step` apart.
template <Cells Kind>
void transform_weights(const Weights& taps, int64_t row, int64_t rows, int64_t column, int64_t step, float* to) {
  const int64_t width = panel_width(taps.columns);
  alignas(64) float g[9][cache_line * (tile_packets * lanes + 1)];
  for (int tap = 0; tap < 9; ++tap)
    pack({}, taps.tap(tap).from(row, column), rows, min(width, taps.columns - column), {g[tap], width, 0});
  constexpr int64_t per_cell = Kind == Cells::rows ? 2 : 1;
  for (int64_t r = 0; r < rows; r += per_cell, to += width) {
    for (int64_t c = 0; c < width; c += lanes) {
      const auto read = [&](int64_t down, int64_t i)
                            SPOOL_INLINE { return r + down < rows ? load(g[i] + (r + down) * width + c) : zero; };
      transform_into<G, Kind>(read, to, c, step);
    }
  }
}

}  // namespace spool::cpu::SPOOL_ISA::winograd
