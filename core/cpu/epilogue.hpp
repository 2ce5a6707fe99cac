// What is done to a block of a product's output while it is still in cache: bias, ReLU, and batch statistics or a
// whole batch norm.
//
// Each block gives its columns' means and squared deviations, taken around its first row, and the blocks are merged
// in order in double precision. E[x^2] - E[x]^2 in float32 would fail where the mean is large.
#pragma once

#include <spool/core/cpu/functions.hpp>

namespace spool::cpu::SPOOL_ISA {

/// y = (x - mean) * scale + bias, per channel.
struct Affine {
  const float *mean, *scale, *bias;

  Affine(const BatchNorm& norm, float* space) : mean(norm.moments), scale(space), bias(norm.bias) {
    for_packets(norm.channels, [&](int64_t c, int64_t n) {
      store(space + c, load(norm.weight + c, n) * inverse_deviation(norm, c, n), n);
    });
  }

  static Packet inverse_deviation(const BatchNorm& norm, int64_t c, int64_t n) {
    return 1.0F / sqrt(load(norm.moments + norm.channels + c, n) + norm.epsilon);
  }

  /// For one packet of channels.
  struct Line {
    Packet mean, scale, bias;
    Packet operator()(Packet x) const { return madd(x - mean, scale, bias); }
  };
  SPOOL_INLINE Line at(int64_t c, int64_t n) const {
    return {load(mean + c, n), load(scale + c, n), load(bias + c, n)};
  }
};

/// Some rows and columns of the output.
struct Block {
  int64_t number;
  const int64_t* offsets;  // of each row's first column
  int64_t rows, column, columns;
  const float* sums = nullptr;  // if they are not in the output yet: its rows are `sums_step` apart
  int64_t sums_step = 0;
  bool streaming = false;  // the sums go to the output unchanged, and past the caches
};

class Finisher {
 public:
  /// For an output of `blocks` blocks of rows.
  Finisher(const Epilogue& epilogue, Out out, int64_t blocks, int64_t columns)
      : epilogue_(epilogue),
        out_(out),
        blocks_(epilogue.moments != nullptr ? blocks : 0),
        columns_(columns),
        partial_(blocks_ * 2 * columns),
        counts_(blocks_),
        scales_(epilogue.norm != nullptr ? columns : 0),
        affine_(epilogue.norm != nullptr ? *epilogue.norm : BatchNorm{}, scales_) {}

  void finish(const Block& block) const {
    with_type(out_, [&](auto* out) {
      int64_t i = 0;
      for (; i + 4 * lanes <= block.columns; i += 4 * lanes) finish_columns<4>(out, block, i, lanes);
      for (; i + 2 * lanes <= block.columns; i += 2 * lanes) finish_columns<2>(out, block, i, lanes);
      for (; i < block.columns; i += lanes) finish_columns<1>(out, block, i, block.columns - i);
    });
  }

  /// Whether anything but `add` changes the sums.
  bool maps_sums() const { return epilogue_.bias != nullptr || epilogue_.relu || epilogue_.norm != nullptr; }

  /// After the last block, writes the moments.
  void merge() const {
    if (blocks_ == 0) return;
    parallel_rows(divide_up(columns_, lanes), blocks_ * lanes, [&](int64_t packet, int64_t end) {
      for (; packet < end; ++packet) merge_packet(packet * lanes, columns_ - packet * lanes);
    });
  }

 private:
  /// N packets of each row from the block's column `first` on, with `n` numbers each. They share the branches.
  template <int N, class T>
  SPOOL_INLINE void finish_columns(T* out, const Block& block, int64_t first, int64_t n) const {
    T* columns = out + block.column + first;
    if (block.sums != nullptr || maps_sums()) change<N>(columns, block, first, n);
    if (blocks_ == 0) return;
    if (block.column + first == 0) counts_[block.number] = static_cast<float>(block.rows);
    float* means = partial_ + block.number * 2 * columns_ + block.column + first;
    // The statistics are those of the stored numbers. Streamed ones have left the cache, so the sums are rounded again.
    const auto stored = [&](int64_t row, int64_t j) SPOOL_INLINE { return load(columns + block.offsets[row] + j, n); };
    const auto streamed = [&](int64_t row, int64_t j) SPOOL_INLINE {
      const Packet sum = load(block.sums + row * block.sums_step + first + j, n);
      return sizeof(T) == sizeof(float) ? sum : packet_of(zero_extend(narrow(sum)) << 16);
    };
    block.streaming ? measure<N>(streamed, block.rows, n, means) : measure<N>(stored, block.rows, n, means);
  }

  template <int N, class T>
  __attribute__((noinline)) void change(T* out, const Block block, int64_t first, int64_t count) const {
    const int64_t n = N > 1 ? lanes : count, c = block.column + first;
    const float* bias = epilogue_.bias;
    const auto* residual = static_cast<const T*>(epilogue_.residual.address);
    const bool add = epilogue_.add, rectify = epilogue_.relu, norm = epilogue_.norm != nullptr;
    const Activation activation = norm ? epilogue_.norm->activation : Activation::none;
    Affine::Line lines[N] = {};
    SPOOL_UNROLL for (int v = 0; v < N; ++v) {
      if (norm) lines[v] = affine_.at(c + v * lanes, n);
    }
    for (int64_t row = 0; row < block.rows; ++row) {
      const int64_t at = block.offsets[row];
      Packet x[N];
      const auto each = [&](const auto& next)
                            SPOOL_INLINE { SPOOL_UNROLL for (int v = 0; v < N; ++v) x[v] = next(x[v], v * lanes); };
      if (block.sums == nullptr) {
        each([&](Packet, int64_t j) { return load(out + at + j, n); });
      } else {
        each([&](Packet, int64_t j) { return load(block.sums + row * block.sums_step + first + j, n); });
        if (add) each([&](Packet y, int64_t j) { return y + load(out + at + j, n); });
      }
      if (bias != nullptr) each([&](Packet y, int64_t j) { return y + load(bias + c + j, n); });
      if (rectify) each([](Packet y, int64_t) { return relu(y); });
      if (norm) each([&](Packet y, int64_t j) { return lines[j / lanes](y); });
      if (residual != nullptr) each([&](Packet y, int64_t j) { return y + load(residual + at + c + j, n); });
      if (activation == Activation::relu) {  // the usual one, without a branch for each packet
        each([](Packet y, int64_t) { return relu(y); });
      } else if (activation != Activation::none) {
        each([=](Packet y, int64_t) SPOOL_INLINE { return activate(activation, y); });
      }
      SPOOL_UNROLL for (int v = 0; v < N; ++v) store(out + at + v * lanes, x[v], n, block.streaming);
    }
  }

  template <int N, class Read>
  SPOOL_INLINE void measure(const Read read, int64_t rows, int64_t n, float* means) const {
    Packet shifts[N];
    Packet sums[N] = {};
    Packet squares[N] = {};
    SPOOL_UNROLL for (int v = 0; v < N; ++v) shifts[v] = read(0, v * lanes);
    for (int64_t row = 1; row < rows; ++row) {
      SPOOL_UNROLL for (int v = 0; v < N; ++v) {
        const Packet x = read(row, v * lanes) - shifts[v];
        sums[v] += x;
        squares[v] = madd(x, x, squares[v]);
      }
    }
    SPOOL_UNROLL for (int v = 0; v < N; ++v) {
      const Packet mean = sums[v] / static_cast<float>(rows);
      store(means + v * lanes, shifts[v] + mean, n);
      store(means + columns_ + v * lanes, relu(squares[v] - mean * sums[v]), n);
    }
  }

  void merge_packet(int64_t column, int64_t n) const {
    using Doubles = double __attribute__((vector_size(2 * sizeof(Packet))));
    const Doubles shift = __builtin_convertvector(load(partial_ + column, n), Doubles);
    Doubles sums{};
    Doubles squares{};
    double rows = 0;
    for (int64_t block = 0; block < blocks_; ++block) {
      const float* means = partial_ + block * 2 * columns_ + column;
      const double count = counts_[block];
      const Doubles offset = __builtin_convertvector(load(means, n), Doubles) - shift;
      rows += count;
      sums += count * offset;
      squares += count * offset * offset + __builtin_convertvector(load(means + columns_, n), Doubles);
    }
    const Doubles offset = sums / rows, variance = squares / rows - offset * offset;
    store(epilogue_.moments + column, __builtin_convertvector(shift + offset, Packet), n);
    store(epilogue_.moments + columns_ + column, relu(__builtin_convertvector(variance, Packet)), n);
  }

  Epilogue epilogue_;
  Out out_;
  int64_t blocks_, columns_;
  Scratch<> partial_, counts_, scales_;
  Affine affine_;
};

/// The epilogue of a whole output that is in memory already.
inline void finish_rows(const Epilogue& epilogue, Out out, int64_t rows, int64_t columns) {
  constexpr int64_t block_rows = 128;
  const Finisher finisher(epilogue, out, divide_up(rows, block_rows), columns);
  parallel_rows(divide_up(rows, block_rows), block_rows * columns, [&](int64_t block, int64_t end) {
    for (; block < end; ++block) {
      const int64_t count = min(block_rows, rows - block * block_rows);
      int64_t offsets[block_rows];
      for (int64_t row = 0; row < count; ++row) offsets[row] = (block * block_rows + row) * columns;
      finisher.finish({block, offsets, count, 0, columns});
    }
  });
  finisher.merge();
}

}  // namespace spool::cpu::SPOOL_ISA
