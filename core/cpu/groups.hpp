// Convolutions with groups, as uses of the ordinary ones. A task copies some channels of a few images to where they
// stay in cache, convolves them there, and copies the result out. Groups that are too narrow for a packet are joined
// into bundles, whose weights are zero between different groups.
#pragma once

#include <spool/core/cpu/convolution.hpp>

namespace spool::cpu::SPOOL_ISA::grouped {

/// How a copy writes: with ordinary stores, by adding to what is there, or with streaming stores.
enum class Writing { replace, add, stream };

template <class From, class To>
void copy_columns(int64_t rows, int64_t columns, const From* from, int64_t from_step, To* to, int64_t to_step,
                  Writing writing) {
  const bool add = writing == Writing::add, streaming = writing == Writing::stream;
  // One side is a small array in cache. The other, whose rows are further apart, is the one to prefetch.
  const bool fetch_from = from_step > to_step, fetch_to = !fetch_from && !streaming;
  for (int64_t r = 0; r < rows; ++r, from += from_step, to += to_step) {
    for_packets(columns, [=](int64_t c, int64_t n) SPOOL_INLINE {
      if (fetch_from) __builtin_prefetch(from + 4 * rows_ahead * from_step + c, 0, 2);
      if (fetch_to) __builtin_prefetch(to + 2 * rows_ahead * to_step + c);
      store(to + c, add ? load(to + c, n) + load(from + c, n) : load(from + c, n), n, streaming);
    });
  }
}

/// Copies rows that are so many numbers apart.
inline void copy_columns(int64_t rows, int64_t columns, In from, int64_t from_step, Out to, int64_t to_step,
                         Writing writing = Writing::replace) {
  with_type(from, [&](const auto* source) {
    with_type(to, [&](auto* target) { copy_columns(rows, columns, source, from_step, target, to_step, writing); });
  });
}

/// A bundle's channels of some images of an array, as an array of their own.
class Part {
 public:
  Part(In whole, int64_t channels, int64_t first_row, int64_t rows, int64_t bundle, int64_t width)
      : whole_(Out{const_cast<void*>(whole.address), whole.dtype} + (first_row * channels + bundle * width)),
        channels_(channels),
        rows_(rows),
        width_(width),
        space_(rows * width) {}

  Out numbers() const { return {space_, whole_.dtype}; }
  In fetch() const {
    copy_columns(rows_, width_, whole_, channels_, numbers(), width_);
    return numbers();
  }
  void deliver(Writing writing) const { copy_columns(rows_, width_, numbers(), width_, whole_, channels_, writing); }

 private:
  Out whole_;
  int64_t channels_, rows_, width_;
  Scratch<> space_;
};

class Bundles {
 public:
  explicit Bundles(const Convolution& w) : w_(w), dense_(w) {
    const int64_t narrowest = min(w.channels, w.filters) / w.groups;
    while (joined_ < w.groups && (joined_ * narrowest < cache_line || w.groups % joined_ != 0)) ++joined_;
    count_ = w.groups / joined_;
    dense_.channels /= count_;
    dense_.filters /= count_;
    dense_.groups = 1;
    dense_.kept = nullptr;
    // A task has enough pixels to pay for packing its weights, and there are not many more than 64.
    const int64_t images = max(divide_up(2048, w.out_height * w.out_width), w.batch * count_ / 64);
    dense_.batch = even_part(w.batch, images);
  }

  int64_t chunks() const { return divide_up(w_.batch, dense_.batch); }
  /// The numbers in one bundle's weights, and in those of all.
  int64_t dense_size() const { return w_.kernel_height * w_.kernel_width * dense_.channels * dense_.filters; }
  int64_t all_size() const { return count_ * dense_size(); }

  /// Calls visit(rows, columns, offset, dense offset) for each block of a bundle's weights that is not zero.
  template <class Visit>
  void for_blocks(int64_t bundle, const Visit& visit) const {
    const int64_t rows = w_.channels / w_.groups, columns = w_.filters / w_.groups;
    for (int64_t tap = 0; tap < w_.kernel_height * w_.kernel_width; ++tap) {
      for (int64_t group = 0; group < joined_; ++group) {
        visit(rows, columns, tap * rows * w_.filters + (bundle * joined_ + group) * columns,
              (tap * dense_.channels + group * rows) * dense_.filters + group * columns);
      }
    }
  }

  void spread_weights(In weights, float* all) const {
    parallel_for(count_, [&](int64_t bundle) {
      float* own = all + bundle * dense_size();
      clear_numbers({own}, dense_size());
      for_blocks(bundle, [&](int64_t rows, int64_t columns, int64_t from, int64_t to) {
        copy_columns(rows, columns, weights + from, w_.filters, {own + to}, dense_.filters);
      });
    });
  }

  /// How the parts go to an array of `pixels` x `channels`.
  Writing writing_to(In array, int64_t pixels, int64_t channels) const {
    return suits_streaming(array, pixels * count_, channels / count_) ? Writing::stream : Writing::replace;
  }

  /// Calls task(chunk, bundle, its convolution, its part of x, its part of y).
  template <class Task>
  void for_parts(In x, In y, const Task& task) const {
    parallel_grid(chunks(), count_, [&](int64_t chunk, int64_t bundle) {
      const int64_t first = chunk * dense_.batch, pixels = w_.height * w_.width, outputs = w_.out_height * w_.out_width;
      Convolution own = dense_;
      own.batch = min(dense_.batch, w_.batch - first);
      task(chunk, bundle, own, Part(x, w_.channels, first * pixels, own.batch * pixels, bundle, own.channels),
           Part(y, w_.filters, first * outputs, own.batch * outputs, bundle, own.filters));
    });
  }

 private:
  Convolution w_, dense_;
  int64_t joined_ = 1, count_ = 0;  // groups in a bundle, and bundles
};

inline bool is_needed(const Window& w) { return w.groups > 1 && !depthwise::suits(w); }

inline void forward(const Convolution& w, In x, In weights, const Epilogue& epilogue, Out y) {
  if (!is_needed(w)) return convolve(w, x, weights, epilogue, y);
  const Bundles bundles(w);
  const Scratch<> spread(bundles.all_size());
  bundles.spread_weights(weights, spread);
  const int64_t pixels = w.batch * w.out_height * w.out_width;
  const Writing writing = bundles.writing_to(y, pixels, w.filters);
  bundles.for_parts(x, y, [&](int64_t, int64_t bundle, const Convolution& own, const Part& in, const Part& out) {
    convolve(own, in.fetch(), {spread + bundle * bundles.dense_size()}, {}, out.numbers());
    out.deliver(writing);
  });
  finish_rows(epilogue, y, pixels, w.filters);
}

inline void input_gradient(const Convolution& w, In dy, In weights, bool add, Out dx) {
  if (!is_needed(w)) return convolve_input_gradient(w, dy, weights, add, dx);
  const Bundles bundles(w);
  const Scratch<> spread(bundles.all_size());
  bundles.spread_weights(weights, spread);
  const Writing writing = add ? Writing::add : bundles.writing_to(dx, w.batch * w.height * w.width, w.channels);
  bundles.for_parts(dx, dy, [&](int64_t, int64_t bundle, const Convolution& own, const Part& in, const Part& out) {
    convolve_input_gradient(own, out.fetch(), {spread + bundle * bundles.dense_size()}, false, in.numbers());
    in.deliver(writing);
  });
}

inline void weight_gradient(const Convolution& w, In x, In dy, float* dweights) {
  if (!is_needed(w)) return convolve_weight_gradient(w, x, dy, dweights);
  const Bundles bundles(w);
  const int64_t size = w.kernel_height * w.kernel_width * w.channels / w.groups * w.filters;
  sum_of_chunks(bundles.chunks(), size, dweights, [&](float* results) {
    bundles.for_parts(
        x, dy, [&](int64_t chunk, int64_t bundle, const Convolution& own, const Part& in, const Part& out) {
          const Scratch<> dense(bundles.dense_size());
          convolve_weight_gradient(own, in.fetch(), out.fetch(), dense);
          bundles.for_blocks(bundle, [&](int64_t rows, int64_t columns, int64_t to, int64_t from) {
            copy_columns(rows, columns, {dense + from}, own.filters, {results + chunk * size + to}, w.filters);
          });
        });
  });
}

}  // namespace spool::cpu::SPOOL_ISA::grouped
