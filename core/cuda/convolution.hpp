// Products and convolutions. cuBLAS and cuDNN do the arithmetic; the bias, the ReLU and the statistics follow it.
#pragma once

#include <spool/core/cuda/normalization.hpp>
#include <spool/core/cuda/products.hpp>
#include <spool/core/cuda/staging.hpp>

namespace spool::cuda {

template <int N>
void add_bias(int64_t rows, int64_t columns, const Epilogue& epilogue, Out y) {
  for_each(rows * columns / N, [=] __device__(int64_t i) {
    Vector<N> values = load<N>(y, i * N);
    const Vector<N> bias = epilogue.bias != nullptr ? load<N>({epilogue.bias}, i * N % columns) : Vector<N>{};
    each<N>([&](int k) { values[k] = epilogue.relu ? relu(values[k] + bias[k]) : values[k] + bias[k]; });
    store(y, i * N, values);
  });
}

inline void finish(int64_t rows, int64_t columns, const Epilogue& epilogue, Out y) {
  if (epilogue.bias != nullptr || epilogue.relu)
    (columns % 8 == 0 ? add_bias<8> : add_bias<1>)(rows, columns, epilogue, y);
  if (epilogue.moments != nullptr) moments(rows, columns, y, epilogue.moments);
  if (epilogue.norm != nullptr) batch_norm(*epilogue.norm, epilogue.residual, y, nullptr);
}

/// A product's second operand, or a kept copy of it in the dtype that is needed.
inline In second_operand(const Matmul& sizes, In b, DType dtype) {
  const int64_t size = sizes.batch * sizes.depth * sizes.columns;
  if (b.dtype == dtype || size == 0) return b;
  auto& kept = per_gpu<KeptWeights>();
  const WeightLayout layout = WeightLayout::flat(size, dtype);
  KeptWeights::Copy* copy = sizes.b_is_weights ? &kept.find_or_add(b, layout) : kept.find(b.address, layout);
  return copy != nullptr ? In{use_copy(*copy), dtype} : b;
}

inline void matmul(const Matmul& sizes, In a, In b, const Epilogue& epilogue, Out out) {
  const DType dtype = stored_as(sizes.precision);
  const int64_t rows = sizes.batch * sizes.rows, depth = sizes.depth, columns = sizes.columns;
  const Staged left(rows, {a, depth}, dtype, depth);
  const Staged right(sizes.batch * depth, {second_operand(sizes, b, dtype), columns}, dtype, columns);
  const Staged result(rows, {out, columns}, out.dtype == dtype ? dtype : DType::float32, columns);
  run_product(sizes, left.fetch(), right.fetch(), epilogue.add && !result.is_copy(), result.numbers());
  result.deliver(epilogue.add);
  finish(rows, columns, epilogue, out);
}

/// One pass of a convolution, over as many images as its plan takes at once.
class ConvolutionPiece {
 public:
  ConvolutionPiece(Pass pass, const Convolution& w, int64_t first)
      : pass_(pass), w_(w), first_(first), planned_(as_planned(w, pass)) {
    planned_.window.batch = min(planned_.window.batch, w.batch - first);
  }

  /// The first image of the next piece.
  int64_t end() const { return first_ + planned_.window.batch; }
  WeightLayout layout() const { return {w_, planned_, stored_as(w_.precision)}; }

  /// The pass says which of the three is written. The weights are in their layout.
  void run(In x, const void* weights, In y, bool add) const {
    const Window& planned = planned_.window;
    const DType dtype = layout().dtype;
    const int64_t pixels = planned.height * planned.width, out_pixels = w_.out_height * w_.out_width;
    const Scratch folded(planned_.folded() ? planned.batch * pixels * planned.channels * size_of(dtype) : 0);
    if (planned_.folded()) fold_images(w_, planned_, x, first_, {folded.address(), dtype});
    const Table images =
        planned_.folded() ? Table({folded.address(), dtype}, planned.channels) : Table(x, w_.channels, first_ * pixels);
    const Staged input(planned.batch * pixels, images, dtype, planned.channels);
    const Staged output(planned.batch * out_pixels, {y, w_.filters, first_ * out_pixels}, dtype, planned.filters);
    if (pass_ != Pass::input_gradient) input.fetch();
    if (pass_ != Pass::forward) output.fetch();
    const Staged& result = pass_ == Pass::forward ? output : input;
    run_convolution({planned, pass_, w_.precision, add && !result.is_copy()}, input.numbers().address, weights,
                    output.numbers().address);
    if (pass_ != Pass::weight_gradient) result.deliver(add);
  }

 private:
  Pass pass_;
  Convolution w_;
  int64_t first_;
  Planned planned_;
};

/// to = or += the transpose of `from`. Weights with groups are small and not padded, so that is all they need.
inline void transpose(int64_t rows, int64_t columns, In from, Out to, bool add) {
  for_each(rows * columns, [=] __device__(int64_t i) {
    write(to, i, read(from, i % rows * columns + i / rows) + (add ? read(to, i) : 0));
  });
}

inline int64_t depth_of(const Window& w) { return w.kernel_height * w.kernel_width * w.channels / w.groups; }

/// The forward pass or the input's gradient.
inline void apply_weights(Pass pass, const Convolution& w, In x, In weights, In y, bool add) {
  const DType dtype = stored_as(w.precision);
  const Scratch turned(w.groups > 1 ? depth_of(w) * w.filters * size_of(dtype) : 0);
  if (w.groups > 1) transpose(depth_of(w), w.filters, weights, {turned.address(), dtype}, false);
  for (int64_t first = 0; first < w.batch;) {
    const ConvolutionPiece piece(pass, w, first);
    piece.run(x,
              w.groups > 1 ? turned.address() : use_copy(per_gpu<KeptWeights>().find_or_add(weights, piece.layout())),
              y, add);
    first = piece.end();
  }
}

inline void convolve(const Convolution& w, In x, In weights, const Epilogue& epilogue, Out y) {
  apply_weights(Pass::forward, w, x, weights, y, epilogue.add);
  finish(w.batch * w.out_height * w.out_width, w.filters, epilogue, y);
}

inline void convolve_input_gradient(const Convolution& w, In dy, In weights, bool add, Out dx) {
  apply_weights(Pass::input_gradient, w, dx, weights, dy, add);
}

/// Nothing in the backward pass waits for this. Arithmetic bounds it, and memory bounds batch norm, so it runs beside
/// that.
inline void convolve_weight_gradient(const Convolution& w, In x, In dy, float* dweights) {
  for (int64_t first = 0; first < w.batch;) {
    const ConvolutionPiece piece(Pass::weight_gradient, w, first);
    const WeightLayout layout = piece.layout();
    const Scratch theirs(layout.size() * size_of(layout.dtype));
    if (w.groups > 1) {
      piece.run(x, theirs.address(), dy, false);
      transpose(w.filters, depth_of(w), {theirs.address(), layout.dtype}, {dweights}, first > 0);
    } else {
      overlap({x.address, dy.address}, [&] { piece.run(x, theirs.address(), dy, false); });
      announce(device(), dweights, Use::write);  // the piece before this one may have a job waiting
      add_job(TurnJob<true>::of(layout, {dweights}, theirs.address(), first > 0),
              {.reads = {theirs.address()}, .writes = {dweights}});
    }
    first = piece.end();
  }
}

}  // namespace spool::cuda
