// A 3x3 convolution in four stages, each checked against spool and timed on one thread. Usage: convolution_stages
// [ROUNDS]
#include <cstdio>
#include <cstring>
#include <spool/spool.hpp>

namespace {

constexpr int pictures = 4, side = 56, channels = 64, filters = 64;

alignas(64) float x[pictures][side + 2][side + 2][channels];
alignas(64) float w[3][3][channels][filters];
alignas(64) float y[pictures][side][side][filters];

void seven_loops() {
  for (int n = 0; n < pictures; ++n)
    for (int r = 0; r < side; ++r)
      for (int c = 0; c < side; ++c)
        for (int f = 0; f < filters; ++f)
          for (int i = 0; i < 3; ++i)
            for (int j = 0; j < 3; ++j)
              for (int k = 0; k < channels; ++k) y[n][r][c][f] += x[n][r + i][c + j][k] * w[i][j][k][f];
}

void filters_innermost() {
  for (int n = 0; n < pictures; ++n)
    for (int r = 0; r < side; ++r)
      for (int c = 0; c < side; ++c)
        for (int i = 0; i < 3; ++i)
          for (int j = 0; j < 3; ++j)
            for (int k = 0; k < channels; ++k)
              for (int f = 0; f < filters; ++f) y[n][r][c][f] += x[n][r + i][c + j][k] * w[i][j][k][f];
}

#ifdef __AVX512F__
constexpr int lanes = 16, tile_vectors = 4;
#elif defined(__AVX__)
constexpr int lanes = 8, tile_vectors = 2;
#else
constexpr int lanes = 4, tile_vectors = 2;
#endif
constexpr int tile_pixels = 4, vectors = filters / lanes;
using Vector [[gnu::vector_size(lanes * sizeof(float)), gnu::may_alias]] = float;

/// out(pixel, f) += the sum over k of left(pixel, k) * weights(k, f), for a few pixels that lie `step` apart in `left`.
void add_tiles(const float* left, int step, const float* weights, int depth, float* out) {
  for (int first = 0; first < vectors; first += tile_vectors) {
    const Vector* right = reinterpret_cast<const Vector*>(weights) + first;
    Vector sums[tile_pixels][tile_vectors] = {};
    for (int k = 0; k < depth; ++k)
      for (int pixel = 0; pixel < tile_pixels; ++pixel)
        for (int v = 0; v < tile_vectors; ++v) sums[pixel][v] += left[pixel * step + k] * right[k * vectors + v];
    for (int pixel = 0; pixel < tile_pixels; ++pixel)
      for (int v = 0; v < tile_vectors; ++v)
        reinterpret_cast<Vector*>(out)[pixel * vectors + first + v] += sums[pixel][v];
  }
}

/// The three pixels of a row of the window lie side by side, so the loops over j and k are one.
void register_tile() {
  for (int n = 0; n < pictures; ++n)
    for (int r = 0; r < side; ++r)
      for (int i = 0; i < 3; ++i)
        for (int c = 0; c < side; c += tile_pixels)
          add_tiles(x[n][r + i][c], channels, w[i][0][0], 3 * channels, y[n][r][c]);
}

/// Transforms a square of `In` x `In` vectors, get(row, column), along its rows and then along its columns.
template <int In, int Out, class Get, class Transform, class Put>
void both_ways(const Get& get, const Transform& transform, const Put& put) {
  Vector rows[In][Out];
  for (int row = 0; row < In; ++row) transform([&](int column) { return get(row, column); }, rows[row]);
  for (int column = 0; column < Out; ++column) {
    Vector results[Out];
    transform([&](int row) { return rows[row][column]; }, results);
    for (int row = 0; row < Out; ++row) put(row, column) = results[row];
  }
}

Vector& vector_at(float& first) { return reinterpret_cast<Vector&>(first); }

/// F(2x2, 3x3), one row of blocks at a time.
void winograd() {
  constexpr int blocks = side / 2;
  alignas(64) static float weights[4][4][channels][filters];
  alignas(64) static float inputs[4][4][blocks][channels];
  alignas(64) static float products[4][4][blocks][filters];
  const auto of_filter = [](const auto& g, Vector* to) {
    to[0] = g(0), to[1] = (g(0) + g(1) + g(2)) / 2, to[2] = (g(0) - g(1) + g(2)) / 2, to[3] = g(2);
  };
  const auto of_input = [](const auto& d, Vector* to) {
    to[0] = d(0) - d(2), to[1] = d(1) + d(2), to[2] = d(2) - d(1), to[3] = d(1) - d(3);
  };
  const auto of_products = [](const auto& m, Vector* to) { to[0] = m(0) + m(1) + m(2), to[1] = m(1) - m(2) - m(3); };

  for (int k = 0; k < channels; ++k)
    for (int f = 0; f < filters; f += lanes)
      both_ways<3, 4>([&](int i, int j) { return vector_at(w[i][j][k][f]); }, of_filter,
                      [&](int i, int j) -> Vector& { return vector_at(weights[i][j][k][f]); });
  for (int n = 0; n < pictures; ++n) {
    for (int r = 0; r < side; r += 2) {
      for (int b = 0; b < blocks; ++b)
        for (int k = 0; k < channels; k += lanes)
          both_ways<4, 4>([&](int i, int j) { return vector_at(x[n][r + i][2 * b + j][k]); }, of_input,
                          [&](int i, int j) -> Vector& { return vector_at(inputs[i][j][b][k]); });
      std::memset(products, 0, sizeof products);
      for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 4; ++j)
          for (int b = 0; b < blocks; b += tile_pixels)
            add_tiles(inputs[i][j][b], channels, weights[i][j][0], channels, products[i][j][b]);
      for (int b = 0; b < blocks; ++b)
        for (int f = 0; f < filters; f += lanes)
          both_ways<4, 2>([&](int i, int j) { return vector_at(products[i][j][b][f]); }, of_products,
                          [&](int i, int j) -> Vector& { return vector_at(y[n][r + i][2 * b + j][f]); });
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace spool;
  set_thread_count(1);
  const Tensor images = normal({pictures, side + 2, side + 2, channels}), weights = normal({3, 3, channels, filters});
  std::memcpy(x, images.data(), sizeof x);
  std::memcpy(w, weights.data(), sizeof w);
  const auto by_spool = [&] { return conv2d(images, weights).value(); };
  const auto report = [&](const char* name, const std::function<void()>& stage) {
    double least = INFINITY;
    for (int round = 0; round < (argc > 1 ? std::stoi(argv[1]) : 5); ++round) {
      std::memset(y, 0, sizeof y);
      const training::Stopwatch watch;
      stage();
      least = std::min(least, watch.seconds());
    }
    std::printf("%-18s %8.1f ms\n", name, 1e3 * least);
  };
  for (const auto& [name, stage] : {std::pair("seven loops", &seven_loops),
                                    {"filters innermost", &filters_innermost},
                                    {"register tile", &register_tile},
                                    {"Winograd", &winograd}}) {
    report(name, stage);
    Tensor found = Tensor::empty({pictures, side, side, filters});
    std::memcpy(found.mutable_data(), y, sizeof y);
    if (!(max(abs(found - by_spool())).item() < 0.01)) throw Error("that stage's result is wrong.");
  }
  report("spool", by_spool);
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
