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
      if (block.sums != nullptr || epilogue_.bias != nullptr || epilogue_.relu || epilogue_.norm != nullptr) {
        const int64_t grouped = block.columns / (4 * lanes) * 4 * lanes;
        if (grouped > 0) change<4>(out, block, 0, grouped);
        for (int64_t i = grouped; i < block.columns; i += lanes)
          change<1>(out, block, i, min(i + lanes, block.columns));
      }
      if (blocks_ == 0) return;
      if (block.streaming) return measure(block, [=](int64_t row) { return block.sums + row * block.sums_step; });
      measure(block, [=](int64_t row) { return out + block.offsets[row] + block.column; });
    });
  }

  bool changes_sums() const {
    return epilogue_.add || epilogue_.bias != nullptr || epilogue_.relu || epilogue_.norm != nullptr;
  }

  /// After the last block, writes the moments.
  void merge() const {
    if (blocks_ == 0) return;
    parallel_rows(divide_up(columns_, cache_line), blocks_ * cache_line, [&](int64_t strip, int64_t end) {
      for (; strip < end; ++strip) merge_strip(strip * cache_line, min(cache_line, columns_ - strip * cache_line));
    });
  }

 private:
  /// Takes a block's columns from `first` up to `last` in groups of N packets, which share the branches.
  template <int N, class T>
  SPOOL_INLINE void change(T* out, const Block block, int64_t first, int64_t last) const {
    const int64_t n = N > 1 ? lanes : last - first;
    const Affine affine = affine_;
    const float* bias = epilogue_.bias;
    const auto* residual = static_cast<const T*>(epilogue_.residual.address);
    const bool add = epilogue_.add, rectify = epilogue_.relu, norm = epilogue_.norm != nullptr;
    const Activation activation = norm ? epilogue_.norm->activation : Activation::none;
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t i = first; i < last; i += N * lanes) {
        const int64_t c = block.column + i, at = block.offsets[row] + c;
        Packet x[N];
        const auto each = [&](const auto& next)
                              SPOOL_INLINE { SPOOL_UNROLL for (int v = 0; v < N; ++v) x[v] = next(x[v], v * lanes); };
        if (block.sums == nullptr) {
          each([&](Packet, int64_t j) { return load(out + at + j, n); });
        } else {
          each([&](Packet, int64_t j) { return load(block.sums + row * block.sums_step + i + j, n); });
          if (add) each([&](Packet y, int64_t j) { return y + load(out + at + j, n); });
        }
        if (bias != nullptr) each([&](Packet y, int64_t j) { return y + load(bias + c + j, n); });
        if (rectify) each([](Packet y, int64_t) { return relu(y); });
        if (norm) each([&](Packet y, int64_t j) { return affine.at(c + j, n)(y); });
        if (residual != nullptr) each([&](Packet y, int64_t j) { return y + load(residual + at + j, n); });
        if (activation != Activation::none)
          each([=](Packet y, int64_t) SPOOL_INLINE { return activate(activation, y); });
        SPOOL_UNROLL for (int v = 0; v < N; ++v) store(out + at + v * lanes, x[v], n, block.streaming);
      }
    }
  }

  /// The statistics are those of the numbers as they are stored.
  template <class Locate>
  void measure(const Block block, const Locate row_at) const {
    if (block.column == 0) counts_[block.number] = static_cast<float>(block.rows);
    float* means = partial_ + block.number * 2 * columns_ + block.column;
    for_packets(block.columns, [&](int64_t i, int64_t n) SPOOL_INLINE {
      const Packet shift = load(row_at(0) + i, n);
      Packet sums[2] = {};  // two chains hide the latency of an addition
      Packet squares[2] = {};
      const auto take = [&](int64_t row, int chain) SPOOL_INLINE {
        const Packet x = load(row_at(row) + i, n) - shift;
        sums[chain] += x;
        squares[chain] = madd(x, x, squares[chain]);
      };
      for (int64_t row = block.rows % 2; row < block.rows; row += 2) {  // the first row adds nothing
        take(row, 0);
        take(row + 1, 1);
      }
      const Packet sum = sums[0] + sums[1], mean = sum / static_cast<float>(block.rows);
      store(means + i, shift + mean, n);
      store(means + columns_ + i, relu(squares[0] + squares[1] - mean * sum), n);
    });
  }

  void merge_strip(int64_t column, int64_t width) const {
    const float* shift = partial_ + column;
    double sums[cache_line] = {};
    double squares[cache_line] = {};
    double rows = 0;
    for (int64_t block = 0; block < blocks_; ++block) {
      const float* means = shift + block * 2 * columns_;
      const double count = counts_[block];
      rows += count;
      for (int64_t i = 0; i < width; ++i) {
        const double offset = static_cast<double>(means[i]) - shift[i];
        sums[i] += count * offset;
        squares[i] += count * offset * offset + means[columns_ + i];
      }
    }
    for (int64_t i = 0; i < width; ++i) {
      const double offset = sums[i] / rows, variance = squares[i] / rows - offset * offset;
      epilogue_.moments[column + i] = static_cast<float>(shift[i] + offset);
      epilogue_.moments[columns_ + column + i] = static_cast<float>(variance < 0 ? 0 : variance);
    }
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
