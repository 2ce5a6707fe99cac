// The loop nest of weight gradients: out = left^T x right, a sum over the rows of both. It serves every tile.
//
// A task owns a rectangle of the output, which stays in L2, and a chunk of the rows. It copies a slab of those at a
// time into buffers whose strides suit the cache, and fetches the next slab while it multiplies. With AVX-512 the
// tile reads from L2 in any case, so a matrix with short rows is not copied.
#pragma once

#include <spool/core/cpu/patches.hpp>
#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA {

/// Writes the transpose of `rows` x `columns` floats.
inline void transpose(const float* from, int64_t from_step, int64_t rows, int64_t columns, float* to, int64_t to_step) {
  for_packets(columns, [&](int64_t c, int64_t width) SPOOL_INLINE {
    for_packets(rows, [&](int64_t r, int64_t height) SPOOL_INLINE {
      Eigen::internal::PacketBlock<Packet, lanes> block;
      SPOOL_UNROLL for (int64_t i = 0; i < lanes; ++i) block.packet[i] =
          i < height ? load(from + (r + i) * from_step + c, width) : zero;
      Eigen::internal::ptranspose(block);
      SPOOL_UNROLL for (int64_t i = 0; i < lanes; ++i) {
        if (i < width) store(to + (c + i) * to_step + r, block.packet[i], height);
      }
    });
  });
}

class ColumnProduct {
 public:
  // AMX needs its left operand transposed, which is slow, so the narrower of the two goes there.
  ColumnProduct(Form form, const Patches& a, const Patches& b)
      : form_(form),
        turned_(form.amx() && a.columns() > b.columns()),
        left_(turned_ ? b : a),
        right_(turned_ ? a : b),
        rows_(left_.columns()),
        columns_(right_.columns()),
        depth_(left_.rows()),
        width_(form.width(columns_)) {
    // A large output makes enough tasks by itself, and partial sums of it would cost a pass over memory each.
    // With AVX2 the copies are a tenth of the time, so larger rectangles pay, though they overflow L2.
    const bool large = !form.pairs() && lanes <= 8;
    const int64_t most_columns = form.amx() ? 576 : large ? 512 : 256, tallest = large ? most_rows : 288;
    const int64_t parts = divide_up(rows_, tallest) * divide_up(columns_, most_columns);
    const int64_t least = form.amx()   ? max(1024, 40 * rows_ * columns_ / max(rows_ + columns_, 1))
                          : parts >= 8 ? 8192
                                       : 1024;
    chunk_ = even_part(depth_, max(least, divide_up(depth_ * parts, 64)), form.depth_unit());
    chunks_ = max(1, divide_up(depth_, chunk_));
    if (!form.pairs() && !large && columns_ % lanes == 0 && columns_ <= 768) right_in_place_ = right_.plain_floats();
    if (right_in_place_ != nullptr && rows_ * columns_ <= 256 * 256) left_in_place_ = left_.plain_floats();
    // Without a copy, a short slab keeps the tile close behind the fetches.
    const int64_t most_steps = left_in_place_ != nullptr ? 64
                               : large                   ? 192
                               : !form.amx()             ? 256 * form.per_cell()
                               : rows_ + columns_ > 192  ? 384
                                                         : 96;
    slab_ = even_part(chunk_, most_steps, form.depth_unit());

    // These cuts change no bit, so they follow the number of threads.
    strip_columns_ = shared_part(columns_, most_columns, width_,
                                 chunks_ * divide_up(rows_, form.amx() ? tallest
                                                            : large    ? 192
                                                                       : 96));
    block_rows_ = shared_part(rows_, tallest, form.row_unit(), chunks_ * divide_up(columns_, strip_columns_));
    left_step_ = odd_stride(block_rows_ + lanes);
    turned_step_ = odd_stride(form.cells(slab_));
    sums_step_ = odd_stride(strip_columns_);
  }

  void run(float* out) const {
    const int64_t blocks = divide_up(rows_, block_rows_), strips = divide_up(columns_, strip_columns_);
    const int64_t cells = form_.cells(slab_), tasks = chunks_ * blocks * strips;
    const int threads = static_cast<int>(min(usable_threads(), tasks));
    const int64_t left_size = (form_.amx() ? Amx::side : cells) * left_step_;
    const int64_t turned_size = form_.amx() ? block_rows_ * turned_step_ : 0;
    const int64_t panels_size = divide_up(strip_columns_, width_) * odd_stride(cells * width_);
    const int64_t spare_size = Patches::spare_rows * odd_stride(max(block_rows_, strip_columns_) + lanes);
    const int64_t sums_size = form_.pairs() ? block_rows_ * sums_step_ : 0;
    const int64_t space = left_size + turned_size + panels_size + spare_size + sums_size;
    const Scratch<> spaces(threads * space);

    sum_of_chunks(chunks_, rows_ * columns_, out, [&](float* results) {
      parallel_for(tasks, threads, [&](int64_t index, int thread) {
        const int64_t chunk = index / (blocks * strips), row = index / strips % blocks * block_rows_;
        const int64_t column = index % strips * strip_columns_;
        float *left = spaces + thread * space, *turned = left + left_size, *panels = turned + turned_size;
        float *spare = panels + panels_size, *sums = spare + spare_size;
        sum_chunk({chunk, row, min(block_rows_, rows_ - row), column, min(strip_columns_, columns_ - column), left,
                   turned, panels, spare, sums},
                  results + chunk * rows_ * columns_);
      });
    });
  }

 private:
  static constexpr int64_t most_rows = 384;

  struct Task {
    int64_t chunk, row, rows, column, columns;
    float *left, *turned;  // a slab of the left as it comes, and as AMX takes it
    float *panels, *spare;
    float* sums;  // the tiles for pairs keep them here between slabs
  };

  void pack_left(const Task& task, int64_t first, int64_t steps) const {
    const Panels copy{task.left, left_step_, 0};
    if (!form_.amx()) return left_.pack(form_, first, steps, task.row, task.rows, task.spare, copy);
    for (int64_t done = 0; done < steps; done += form_.depth_unit()) {
      const int64_t piece = min(form_.depth_unit(), steps - done);
      left_.pack(form_, first + done, piece, task.row, task.rows, task.spare, copy);
      pad_depth(form_, piece, task.rows, copy);
      transpose(task.left, left_step_, Amx::side, task.rows, task.turned + done / 2, turned_step_);
    }
  }

  void sum_chunk(const Task& task, float* result) const {
    const auto result_row = [&](int64_t r) { return result + (task.row + r) * columns_ + task.column; };
    const float* from[most_rows];
    float* to[most_rows];
    int64_t result_rows[most_rows];
    for (int64_t r = 0; r < (form_.pairs() ? block_rows_ : task.rows); ++r) {
      from[r] = form_.amx()                 ? task.turned + r * turned_step_
                : left_in_place_ != nullptr ? left_in_place_ + task.row + r
                                            : task.left + r;
      result_rows[r] = r * columns_;
      to[r] = form_.pairs() ? task.sums + r * sums_step_ : result_row(r);
    }
    const int64_t begin = task.chunk * chunk_, end = min(depth_, begin + chunk_);
    for (int64_t first = begin; first < max(end, 1); first += slab_) {  // an empty product has one slab
      const int64_t steps = min(slab_, end - first);
      const Panels panels{task.panels, width_, odd_stride(form_.cells(steps) * width_)};
      if (left_in_place_ == nullptr) pack_left(task, first, steps);
      if (right_in_place_ == nullptr) right_.pack(form_, first, steps, task.column, task.columns, task.spare, panels);
      pad_depth(form_, steps, task.columns, panels);

      Fetcher fetcher;
      Product product{.rows = task.rows,
                      .columns = task.columns,
                      .depth = form_.cells(steps),
                      .left = from,
                      .left_step = left_step_,
                      .right = panels.first,
                      .right_step = width_,
                      .panel_step = panels.step,
                      .width = width_,
                      .out = to,
                      .add = !form_.pairs() && first > begin,
                      .resume = form_.pairs() && first > begin,
                      .result = {form_.tile == Tile::dot && first + slab_ >= end ? result_row(0) : nullptr},
                      .result_rows = result_rows,
                      .fetcher = &fetcher};
      if (left_in_place_ != nullptr) product.left_offset = first * rows_, product.left_step = rows_;
      if (right_in_place_ != nullptr) {
        product.right = right_in_place_ + first * columns_ + task.column;
        product.right_step = columns_, product.panel_step = width_;
      }
      const Ahead next = right_.ahead(first + steps, slab_, task.column, task.columns);
      fetcher.add(left_.ahead(first + steps, slab_, task.row, task.rows));
      form_.amx() ? fetcher.add(next) : product.fetch(next);
      fetcher.spread_over(form_.fetches(task.rows, task.columns, steps, 1));
      form_.multiply(product);
    }
    if (turned_)
      return transpose(task.sums, sums_step_, task.rows, task.columns, result + task.column * rows_ + task.row, rows_);
    for (int64_t r = 0; r < task.rows && form_.amx(); ++r) copy_numbers({to[r]}, {result_row(r)}, task.columns);
  }

  Form form_;
  bool turned_;  // the operands have changed places, so the sums are the output's transpose
  Patches left_, right_;
  const float *left_in_place_ = nullptr, *right_in_place_ = nullptr;
  int64_t rows_, columns_, depth_, width_;
  int64_t chunk_ = 0, chunks_ = 0, slab_ = 0, block_rows_ = 0, strip_columns_ = 0;
  int64_t left_step_ = 0, turned_step_ = 0, sums_step_ = 0;
};

}  // namespace spool::cpu::SPOOL_ISA
