// Attention as one kernel. A task takes one head of one sequence, and reads it in place. It packs the head's keys and
// values once, and goes through the queries in blocks, whose scores stay in L2 from the first product, through the
// softmax, to the second. The gradient computes each block's weights again.
//
// Keys from a cache meet only a query or two, so they are not packed: each is read once, by a dot product.
#pragma once

#include <spool/core/cpu/packing.hpp>
#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA {

/// out (rows, columns) = or += left (rows, depth) x right. A transposed left is read where it is.
inline void multiply_block(const Matrix& left, const Panels& right, int64_t rows, int64_t depth, int64_t columns,
                           float* out, int64_t out_step, bool add = false) {
  constexpr int64_t rows_in_l1 = 48;
  const float* from[rows_in_l1];
  float* to[rows_in_l1];
  for (int64_t first = 0; first < rows; first += rows_in_l1) {
    const int64_t count = min(rows_in_l1, rows - first);
    for (int64_t r = 0; r < count; ++r)
      from[r] = left.from(first + r, 0).data.floats(), to[r] = out + (first + r) * out_step;
    multiply<Tile::floats>({.rows = count,
                            .columns = columns,
                            .depth = depth,
                            .left = from,
                            .left_step = left.transposed ? left.step : 1,
                            .right = right.first,
                            .right_step = right.width,
                            .panel_step = right.step,
                            .width = right.width,
                            .out = to,
                            .add = add,
                            .streaming = false});
  }
}

inline void scale_row(In from, float factor, Out to, int64_t size) {
  for_packets(size, [=](int64_t i, int64_t n) SPOOL_INLINE { store(to + i, load(from + i, n) * factor, n); });
}

/// One sequence and one head of its keys, with a thread's space.
class AttentionTask {
 public:
  static constexpr int64_t block = 96;  // queries

  /// In floats. The gradient needs three times as much.
  static int64_t space(const Attention& a) {
    return block * odd_stride(a.most_keys) + 2 * (block + room(a.most_keys)) * room(max(a.channels, a.value_channels));
  }

  AttentionTask(const Attention& attention, int64_t sequence, int64_t key_head, float* space)
      : a_(attention),
        sequence_(sequence),
        key_head_(key_head),
        queries_(a_.query_starts[sequence + 1] - a_.query_starts[sequence]),
        keys_(a_.key_starts[sequence + 1] - a_.key_starts[sequence]),
        step_(odd_stride(keys_)),
        free_(space),
        weights_(take(block * step_)),
        scaled_(take(block * a_.channels)),
        sums_(take(block * max(a_.channels, a_.value_channels))) {}

  /// Every `parts`-th block of a head's queries, from `part` on.
  void forward(int64_t head, int64_t part, int64_t parts, const Heads<Out>& y) {
    const bool cached = a_.key_rows != nullptr;
    const int64_t channels = a_.value_channels;
    const Panels keys = cached ? Panels{} : packed(keys_of(a_.keys, true), a_.channels, keys_);
    const Panels values = cached ? Panels{} : packed(keys_of(a_.values), keys_, channels);
    for (int64_t first = part * block; first < queries_; first += parts * block) {
      const int64_t rows = min(block, queries_ - first);
      weigh(head, first, rows, keys);
      cached ? mix_cached(first, rows)
             : multiply_block({{weights_}, step_}, values, rows, seen(first + rows - 1), channels, sums_, channels);
      for (int64_t r = 0; r < rows; ++r)
        scale_row({sums_ + r * channels}, inverses_[r], query_at(y, head, first + r), channels);
    }
  }

  /// With the weights p and d = dy values^T, the scores' gradient is p * (d - sum(p * d)).
  void backward(const Heads<In>& dy, const AttentionGradients& d) {
    const int64_t c = a_.channels, v = a_.value_channels, group = a_.heads / a_.key_heads;
    const Panels turned_keys = packed(keys_of(a_.keys, true), c, keys_), keys = packed(keys_of(a_.keys), keys_, c),
                 turned_values = packed(keys_of(a_.values, true), v, keys_);
    float *dscores = take(block * step_), *dkeys = take(keys_ * (c + v)), *dvalues = dkeys + keys_ * c, *mark = free_;
    clear_numbers({dkeys}, keys_ * (c + v));

    for (int64_t head = key_head_ * group; head < (key_head_ + 1) * group; ++head) {
      for (int64_t first = 0; first < queries_; first += block, free_ = mark) {
        const int64_t rows = min(block, queries_ - first), columns = seen(first + rows - 1);
        weigh(head, first, rows, turned_keys);
        for (int64_t r = 0; r < rows; ++r) copy_numbers(query_at(dy, head, first + r), {sums_ + r * v}, v);
        multiply_block({{sums_}, v}, turned_values, rows, v, columns, dscores, step_);
        for (int64_t r = 0; r < rows; ++r) {
          float *p = weights_ + r * step_, *g = dscores + r * step_;
          const float inverse = inverses_[r];
          const float level =
              inverse * reduce_row<Sum>(columns, [=](int64_t i, int64_t n) { return load(p + i) * load(g + i, n); });
          for (int64_t i = 0; i < columns; i += lanes) {
            store(p + i, load(p + i) * inverse);
            store(g + i, load(p + i) * (load(g + i) - level));
          }
          if (d.scores != nullptr)
            copy_numbers({g}, {d.scores + ((sequence_ * a_.heads + head) * a_.most_queries + first + r) * a_.most_keys},
                         columns);
        }
        multiply_block({{weights_}, step_, true}, packed({{sums_}, v}, rows, v), columns, rows, v, dvalues, v, true);
        multiply_block({{dscores}, step_, true}, packed({{scaled_}, c}, rows, c), columns, rows, c, dkeys, c, true);
        multiply_block({{dscores}, step_}, keys, rows, columns, c, sums_, c);
        for (int64_t r = 0; r < rows; ++r)
          scale_row({sums_ + r * c}, a_.scale, query_at(d.queries, head, first + r), c);
      }
    }
    for (int64_t key = 0; key < keys_; ++key) {
      copy_numbers({dkeys + key * c}, key_at(d.keys, key), c);
      copy_numbers({dvalues + key * v}, key_at(d.values, key), v);
    }
  }

 private:
  /// For so many columns in panels.
  static int64_t room(int64_t columns) { return round_up(columns, tile_packets * lanes) + cache_line; }

  float* take(int64_t floats) { return (free_ += round_up(floats, cache_line)) - round_up(floats, cache_line); }

  Panels packed(const Matrix& from, int64_t rows, int64_t columns) {
    const int64_t width = panel_width(max(columns, 1));
    const Panels panels{take(rows * round_up(columns, width)), width, rows * width};
    pack({}, from, rows, columns, panels);
    return panels;
  }

  template <class Numbers>
  Numbers query_at(const Heads<Numbers>& x, int64_t head, int64_t query) const {
    return x.first + (a_.query_starts[sequence_] * x.start_step + head * x.head_step + query * x.position_step);
  }
  template <class Numbers>
  Numbers key_at(const Heads<Numbers>& x, int64_t key) const {
    const int64_t start = a_.key_starts[sequence_];
    return x.first +
           (key_head_ * x.head_step + (a_.key_rows != nullptr ? a_.key_rows[start + key] * x.position_step
                                                              : start * x.start_step + key * x.position_step));
  }
  Matrix keys_of(const Heads<In>& x, bool transposed = false) const {
    return {key_at(x, 0), x.position_step, transposed};
  }

  /// How many keys a query sees. If there are fewer queries than keys, they are the last ones.
  int64_t seen(int64_t query) const { return a_.causal ? min(keys_, max(keys_ - queries_, 0) + query + 1) : keys_; }

  /// Leaves exp(score - the row's largest) in `weights_`, and 1 over each row's sum in `inverses_`. A query that may
  /// look nowhere gets zeros.
  void weigh(int64_t head, int64_t first, int64_t rows, const Panels& keys) {
    const int64_t c = a_.channels, columns = seen(first + rows - 1);
    for (int64_t r = 0; r < rows; ++r) scale_row(query_at(a_.queries, head, first + r), a_.scale, {scaled_ + r * c}, c);
    a_.key_rows != nullptr ? score_cached(rows, columns)
                           : multiply_block({{scaled_}, c}, keys, rows, c, columns, weights_, step_);

    float peaks[block];
    for (int64_t r = 0; r < rows; ++r) {
      float* row = weights_ + r * step_;
      const int64_t size = seen(first + r), whole = round_up(size, lanes);
      if (const Heads<const float*>& bias = a_.bias; bias.first != nullptr) {
        const float* own =
            bias.first + sequence_ * bias.start_step + head * bias.head_step + (first + r) * bias.position_step;
        for_packets(size, [=](int64_t i, int64_t n) SPOOL_INLINE { store(row + i, load(row + i) + load(own + i, n)); });
      }
      if (size < whole)
        store(row + whole - lanes, first_lanes(load(row + whole - lanes), size % lanes, repeat(-infinity)));
      peaks[r] = peak_of(row, whole);
    }
    for (int64_t r = 0; r < rows; ++r) {  // apart from the loop above, so that short rows overlap
      float* row = weights_ + r * step_;
      const int64_t whole = round_up(seen(first + r), lanes);
      const Packet peak = repeat(peaks[r] == -infinity ? 0 : peaks[r]);
      Packet totals = zero;
      for (int64_t i = 0; i < whole; i += lanes) {
        const Packet weight = exp(load(row + i) - peak);
        store(row + i, weight);
        totals += weight;
      }
      const float total = join_lanes<Sum>(totals);
      inverses_[r] = total == 0 ? 0 : 1 / total;
      if (whole < columns) clear_numbers({row + whole}, columns - whole);
    }
  }

  /// Of whole packets. It may pass over a NaN, which then shows in the weights.
  static float peak_of(const float* row, int64_t size) {
    struct Larger {
      static Packet join(Packet a, Packet b) { return Eigen::internal::pmax(a, b); }
    };
    Packet peak = repeat(-infinity);
    for (int64_t i = 0; i < size; i += lanes) peak = Larger::join(peak, load(row + i));
    return join_lanes<Larger>(peak);
  }

  void score_cached(int64_t rows, int64_t columns) {
    for (int64_t key = 0; key < columns; ++key) {  // the rows are scattered, so the processor cannot foresee them
      for (int64_t c = 0; c < a_.channels; c += cache_line) __builtin_prefetch(key_at(a_.keys, key).floats() + c);
      for (int64_t c = 0; c < a_.value_channels; c += cache_line)
        __builtin_prefetch(key_at(a_.values, key).floats() + c);
    }
    for (int64_t key = 0; key < columns; ++key) {
      const float* numbers = key_at(a_.keys, key).floats();
      for (int64_t r = 0; r < rows; ++r) {
        weights_[r * step_ + key] =
            reduce_row<Sum>(a_.channels, [=, query = scaled_ + r * a_.channels](int64_t i, int64_t n)
                                             SPOOL_INLINE { return load(query + i, n) * load(numbers + i, n); });
      }
    }
  }

  void mix_cached(int64_t first, int64_t rows) {
    const int64_t channels = a_.value_channels;
    clear_numbers({sums_}, rows * channels);
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t key = 0; key < seen(first + r); ++key) {
        for_packets(channels, [weight = weights_[r * step_ + key], value = key_at(a_.values, key).floats(),
                               sum = sums_ + r * channels](int64_t i, int64_t n) SPOOL_INLINE {
          store(sum + i, madd(weight, load(value + i, n), load(sum + i, n)), n);
        });
      }
    }
  }

  const Attention& a_;
  int64_t sequence_, key_head_, queries_, keys_, step_;
  float *free_, *weights_, *scaled_, *sums_;
  float inverses_[block];
};

inline void attend(const Attention& a, const Heads<Out>& y) {
  const int64_t heads = a.sequences * a.heads, space = AttentionTask::space(a);
  const int64_t parts = max(1, min(divide_up(a.most_queries, AttentionTask::block), 2 * usable_threads() / heads));
  const int threads = static_cast<int>(min(usable_threads(), heads * parts));
  const Scratch<> spaces(threads * space);
  parallel_for(heads * parts, threads, [&](int64_t task, int thread) {
    const int64_t head = task / parts % a.heads;
    AttentionTask(a, task / parts / a.heads, head / (a.heads / a.key_heads), spaces + thread * space)
        .forward(head, task % parts, parts, y);
  });
}

/// The heads that share their keys are one task, so that the keys' gradient is summed in order.
inline void attend_gradient(const Attention& a, const Heads<In>& dy, const AttentionGradients& d) {
  const int64_t tasks = a.sequences * a.key_heads, space = 3 * AttentionTask::space(a);
  const int threads = static_cast<int>(min(usable_threads(), tasks));
  const Scratch<> spaces(threads * space);
  parallel_for(tasks, threads, [&](int64_t task, int thread) {
    AttentionTask(a, task / a.key_heads, task % a.key_heads, spaces + thread * space).backward(dy, d);
  });
}

}  // namespace spool::cpu::SPOOL_ISA
