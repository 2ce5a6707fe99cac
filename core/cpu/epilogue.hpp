// What is done to a block of a product's output while it is still in cache: bias, ReLU, and batch statistics or a
// whole batch norm.
//
// Each block gives its columns' means and squared deviations, taken around its first row, and the blocks are merged
// in order in double precision. E[x^2] - E[x]^2 in float32 would fail where the mean is large.
#pragma once

#include <spool/core/cpu/packet.hpp>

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
  Packet centre(const float* x, int64_t c, int64_t n) const { return load(x, n) - load(mean + c, n); }
  Packet apply(Packet centred, int64_t c, int64_t n) const {
    return madd(centred, load(scale + c, n), load(bias + c, n));
  }
};

class Finisher {
 public:
  /// For an output of `blocks` blocks of rows.
  Finisher(const Epilogue& epilogue, int64_t blocks, int64_t columns)
      : epilogue_(epilogue),
        blocks_(epilogue.moments != nullptr ? blocks : 0),
        columns_(columns),
        partial_(blocks_ * 2 * columns),
        counts_(blocks_),
        scales_(epilogue.norm != nullptr ? columns : 0),
        affine_(epilogue.norm != nullptr ? *epilogue.norm : BatchNorm{}, scales_) {}

  /// Changes `width` columns of a block, from `column` on.
  void activate(float* const* rows, int64_t count, int64_t column, int64_t width) const {
    if (epilogue_.bias == nullptr && !epilogue_.relu) return;
    for (int64_t row = 0; row < count; ++row) {
      for_packets(width, [y = rows[row] + column, column, epilogue = epilogue_](int64_t i, int64_t n) {
        Packet x = load(y + i, n);
        if (epilogue.bias != nullptr) x += load(epilogue.bias + column + i, n);
        store(y + i, epilogue.relu ? relu(x) : x, n);
      });
    }
  }

  void normalize(float* const* rows, int64_t count, int64_t column, int64_t width) const {
    if (epilogue_.norm == nullptr) return;
    for (int64_t row = 0; row < count; ++row) {
      float* y = rows[row] + column;
      const float* residual = epilogue_.residual.floats() != nullptr
                                  ? epilogue_.residual.floats() + (y - epilogue_.norm->x.floats())
                                  : nullptr;
      for_packets(width, [=, affine = affine_, rectify = epilogue_.norm->relu](int64_t i, int64_t n) SPOOL_INLINE {
        Packet value = affine.apply(affine.centre(y + i, column + i, n), column + i, n);
        if (residual != nullptr) value += load(residual + i, n);
        store(y + i, rectify ? relu(value) : value, n);
      });
    }
  }

  void measure(int64_t block, const float* const* rows, int64_t count, int64_t column, int64_t width) const {
    if (blocks_ == 0) return;
    if (column == 0) counts_[block] = static_cast<float>(count);
    float* means = partial_ + block * 2 * columns_;
    for_packets(width, [&](int64_t i, int64_t n) SPOOL_INLINE {
      const Packet shift = load(rows[0] + column + i, n);
      Packet sums[2] = {};  // two chains hide the latency of an addition
      Packet squares[2] = {};
      const auto take = [&](int64_t row, int chain) SPOOL_INLINE {
        const Packet x = load(rows[row] + column + i, n) - shift;
        sums[chain] += x;
        squares[chain] = madd(x, x, squares[chain]);
      };
      for (int64_t row = count % 2; row < count; row += 2) {  // the first row adds nothing
        take(row, 0);
        take(row + 1, 1);
      }
      const Packet sum = sums[0] + sums[1], mean = sum / static_cast<float>(count);
      store(means + column + i, shift + mean, n);
      store(means + columns_ + column + i, relu(squares[0] + squares[1] - mean * sum), n);
    });
  }

  void finish(int64_t block, float* const* rows, int64_t count, int64_t column, int64_t width) const {
    activate(rows, count, column, width);
    normalize(rows, count, column, width);
    measure(block, rows, count, column, width);
  }

  /// After the last block, writes the moments.
  void merge() const {
    if (blocks_ == 0) return;
    parallel_rows(divide_up(columns_, cache_line), blocks_ * cache_line, [&](int64_t strip, int64_t end) {
      for (; strip < end; ++strip) merge_strip(strip * cache_line, min(cache_line, columns_ - strip * cache_line));
    });
  }

 private:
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
  int64_t blocks_, columns_;
  Scratch<> partial_, counts_, scales_;
  Affine affine_;
};

}  // namespace spool::cpu::SPOOL_ISA
