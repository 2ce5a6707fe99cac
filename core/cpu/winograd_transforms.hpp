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
  SPOOL_UNROLL for (int x = 0; x < M::in; ++x) {
    SPOOL_UNROLL for (int y = 0; y < M::in; ++y) from[y] = read(y * M::in + x);
    M::apply(from, to);
    SPOOL_UNROLL for (int y = 0; y < M::out; ++y) half[y][x] = to[y];
  }
  SPOOL_UNROLL for (int y = 0; y < M::out; ++y) {
    M::apply(half[y], to);
    SPOOL_UNROLL for (int x = 0; x < M::out; ++x) write(y * M::out + x, to[x]);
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

/// Stores a packet of `row` from its `column` on. In a pair of rows, the even one must come first.
template <Cells Kind>
SPOOL_INLINE inline void store_cells(float* row, int64_t column, bool odd, Packet value) {
  if constexpr (Kind == Cells::floats) store(row + column, value);
  if constexpr (Kind == Cells::columns) store(reinterpret_cast<Bfloat16*>(row) + column, value);
  if constexpr (Kind == Cells::rows) {
    const Bits half = zero_extend(narrow(value));
    store(row + column, packet_of(odd ? bits_of(load(row + column)) | half << 16 : half));
  }
}

/// The output of a convolution, cut into tiles of 4x4 pixels.
struct Tiles {
  const Window w;
  const int64_t down, across, count;

  explicit Tiles(const Window& window)
      : w(window), down(divide_up(w.out_height, 4)), across(divide_up(w.out_width, 4)), count(w.batch * down * across) {
    note_flops(2.0 * 36 * static_cast<double>(count * w.channels * w.filters));
  }

  /// Calls body(pixel, band) for what a tile reads (Size 6) or yields (Size 4). pixel(i) is the address of its pixel i,
  /// or `outside` beyond the image, and `band` the distance to the tile below, which is worth prefetching.
  template <int Size, class Float, class Body>
  SPOOL_INLINE void with_pixels(int64_t tile, Float* data, Float* outside, const Body& body) const {
    constexpr bool input = Size == 6;
    const int64_t height = input ? w.height : w.out_height, width = input ? w.width : w.out_width;
    const int64_t channels = input ? w.channels : w.filters, line = tile / across, image = line / down;
    const int64_t top = (line - image * down) * 4 - (input ? w.padding_height : 0);
    const int64_t left = (tile - line * across) * 4 - (input ? w.padding_width : 0);
    const int64_t corner = ((image * height + top) * width + left) * channels, row = width * channels;
    const auto at = [=](int i) SPOOL_INLINE { return data + (corner + i / Size * row + i % Size * channels); };
    if (top >= 0 && left >= 0 && top + Size <= height && left + Size <= width) return body(at, 4 * row);
    const auto inside = [](int64_t start, int64_t size) {  // a bit for each of the positions from `start` on
      return ((1 << min(Size, size - start)) - 1) & -(1 << max(-start, 0));
    };
    body([=, rows = inside(top, height), columns = inside(left, width)](int i)
             SPOOL_INLINE { return (rows >> (i / Size) & columns >> (i % Size) & 1) != 0 ? at(i) : outside; },
         4 * row);
  }

  /// Transforms a tile of the input (M is Bt) or of the output's gradient (A) into a row of the 36 planes. If the form
  /// has pairs, the data is bfloat16, and they are of this `Kind`.
  template <class M, Cells Kind>
  void spread(Form form, int64_t tile, In data, const void* zeros, float* row, bool odd, const Planes& planes) const {
    if (form.pairs())
      return spread_as<M, Kind>(tile, static_cast<const Bfloat16*>(data.address), zeros, row, odd, planes);
    with_type(data, [&](const auto* numbers) { spread_as<M, Cells::floats>(tile, numbers, zeros, row, odd, planes); });
  }
  template <class M, Cells Kind, class T>
  __attribute__((noinline)) void spread_as(int64_t tile, const T* data, const void* zeros, float* row, bool odd,
                                           const Planes& planes) const {
    const auto body = [=, this, to = planes](const auto& pixel, int64_t band) SPOOL_INLINE {
      for_packets(M::in == 6 ? w.channels : w.filters, [&](int64_t c, int64_t n) SPOOL_INLINE {
        const auto read = [&](int i) SPOOL_INLINE {
          if (M::in == 4 || (i / 6 >= 2 && i % 6 >= 1 && i % 6 <= 4)) __builtin_prefetch(pixel(i) + c + band, 0, 2);
          return load(pixel(i) + c, n);
        };
        transform<M>(read, [&, at = to.offset(c)](int i, Packet value)
                               SPOOL_INLINE { store_cells<Kind>(row + i * to.step, at, odd, value); });
      });
    };
    with_pixels<M::in>(tile, data, static_cast<const T*>(zeros), body);
  }

  /// Transforms the columns from `first` up to `last` of a row of the 36 planes back into a tile of `y`. Lists its
  /// pixels' offsets at `listed`, and returns the list's end.
  template <class T>
  __attribute__((noinline)) int64_t* collect(int64_t tile, const float* row, int64_t plane_step, int64_t first,
                                             int64_t last, bool add, T* y, T* discard, int64_t* listed) const {
    with_pixels<4>(tile, y, discard, [=, &listed](const auto& pixel, int64_t band) SPOOL_INLINE {
      for_packets(last - first, [&](int64_t offset, int64_t n) SPOOL_INLINE {
        const int64_t c = first + offset;
        const auto write = [&](int i, Packet value) SPOOL_INLINE {
          __builtin_prefetch(pixel(i) + c + band, 1, 2);
          store(pixel(i) + c, add ? load(pixel(i) + c, n) + value : value, n);
        };
        transform<At>([&](int i) SPOOL_INLINE { return load(row + i * plane_step + c); }, write);
      });
      SPOOL_UNROLL for (int i = 0; i < 16; ++i) {
        if (pixel(i) != discard) *listed++ = pixel(i) - y;
      }
    });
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
  for (int64_t r = 0; r < rows; ++r) {
    float* cells = to + (Kind == Cells::rows ? r / 2 : r) * width;
    for (int64_t c = 0; c < width; c += lanes) {
      transform<G>([&](int i) SPOOL_INLINE { return load(g[i] + r * width + c); },
                   [&](int i, Packet value)
                       SPOOL_INLINE { store_cells<Kind>(cells + i * step, c, r % 2 != 0, value); });
    }
  }
}

}  // namespace spool::cpu::SPOOL_ISA::winograd
