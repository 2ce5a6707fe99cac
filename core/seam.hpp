// Private: the kernel seam. Everything that a device must be able to do, as plain functions on addresses and sizes.
// Shapes are checked and outputs allocated above it. Each instruction set of the CPU fills one table.
//
// Every kernel adds in an order that its sizes alone decide, never the thread count or timing. In the forward
// kernels that order is the same for any number of rows, so that a sample's result does not depend on its batch.
#pragma once

#include <cstdint>
#include <spool/core/elementwise.hpp>

namespace spool::seam {

/// A loop nest over two arrays, with their steps in elements. A step of 0 repeats a value.
struct Walk {
  int rank = 0;
  int64_t sizes[8] = {}, first[8] = {}, second[8] = {};
};

/// An array seen as (outer, length, inner), where `length` is the axis of interest.
struct Axis {
  int64_t outer, length, inner;
};

/// `batch` products (rows, depth) x (depth, columns). A transposed operand is stored the other way round.
struct Matmul {
  int64_t batch, rows, depth, columns;
  bool transpose_a, transpose_b;
};

/// A window that slides over (batch, height, width, channels) and yields (batch, out_height, out_width, filters).
/// Weights are (kernel_height, kernel_width, channels, filters).
struct Window {
  int64_t batch, height, width, channels, out_height, out_width, filters;
  int64_t kernel_height, kernel_width, stride_height, stride_width, padding_height, padding_width;
};

/// What happens to a product's output while it is in cache.
struct Epilogue {
  bool add = false;             // add to what is there, instead of replacing it
  const float* bias = nullptr;  // per column
  bool relu = false;
  float* moments = nullptr;  // receives each column's mean, then each column's biased variance
};

/// y = (x - mean) / sqrt(variance + epsilon) * weight + bias, then + residual, then ReLU, over (rows, channels).
struct BatchNorm {
  int64_t rows, channels;
  const float *x, *moments, *weight, *bias;
  float epsilon;
  bool relu;
};

/// The mean over the rows whose label is not `ignore`.
struct CrossEntropy {
  int64_t rows, classes;
  const float* logits;
  const int64_t* labels;
  int64_t ignore;
  float smoothing;
};

/// An LSTM or GRU over packed sequences: step t has the rows of the `running[t]` longest, and the steps follow each
/// other. Gates are (rows, 4 or 3 * hidden). States are (batch + rows, hidden), and begin with the initial ones.
struct Recurrence {
  bool lstm;
  int64_t batch, hidden, steps;
  const int64_t* running;  // on the host
  const float* weights;    // (gates * hidden, hidden)
};

/// Of the gates' input terms and recurrent terms, which for an LSTM may be one array, and of the states.
struct RecurrenceGradients {
  float *gates, *products, *hiddens, *cells;
};

struct Sgd {
  float learning_rate, momentum, weight_decay;
  bool nesterov;
};

/// w = w * shrink - step_size * m / (sqrt(v) / correction + epsilon), with `weight_decay` * w added to the gradient.
struct Adam {
  float step_size, correction, one_minus_beta1, beta2, one_minus_beta2, epsilon, weight_decay, shrink;
};

enum class Reduction { sum, max };
enum class Distribution { uniform, normal };

struct Kernels {
  void (*fill)(float* out, int64_t size, float value);
  /// out[i] = offset + scale * (number i of the stream `key`).
  void (*random)(Distribution, uint64_t key, float offset, float scale, float* out, int64_t size);
  void (*copy)(const Walk&, int64_t element_bytes, const void* first, void* second);
  /// `out` is contiguous and may be an operand. A null `second` stands for `constant`.
  void (*map)(detail::Function, const Walk&, const float* first, const float* second, float constant, float* out);
  void (*reduce)(Reduction, const Axis&, const float* x, float* out);
  /// out = pixels * scale + shift, both per channel.
  void (*scale_pixels)(int64_t size, int64_t channels, const uint8_t* pixels, const float* scale, const float* shift,
                       float* out);

  void (*matmul)(const Matmul&, const float* a, const float* b, const Epilogue&, float* out);
  void (*convolve)(const Window&, const float* x, const float* weights, const Epilogue&, float* y);
  void (*convolve_input_gradient)(const Window&, const float* dy, const float* weights, bool add, float* dx);
  void (*convolve_weight_gradient)(const Window&, const float* x, const float* dy, float* dweights);

  void (*moments)(int64_t rows, int64_t channels, const float* x, float* moments);
  void (*batch_norm)(const BatchNorm&, const float* residual, float* y);
  /// `y` is given if a residual came before a ReLU; dy is then masked in place, which makes it the residual's
  /// gradient. `sums` receives the bias's gradient, then the weight's. `dx` may be null, or dy itself.
  void (*batch_norm_gradient)(const BatchNorm&, bool batch_moments, const float* y, float* dy, float* sums, float* dx);

  /// `winners`, if given, receives each maximum's position in its window.
  void (*max_pool)(const Window&, const float* x, float* y, float* winners);
  void (*max_pool_gradient)(const Window&, const float* dy, const float* winners, float* dx);
  /// A kernel of size 0 is adaptive: the windows divide the image evenly.
  void (*average_pool)(const Window&, const float* x, float* y);
  void (*average_pool_gradient)(const Window&, const float* dy, float* dx);

  void (*softmax)(int64_t rows, int64_t columns, bool logarithm, const float* x, float* y);
  /// `totals` receives each row's log of the sum of exponentials, then the number of rows that count.
  void (*cross_entropy)(const CrossEntropy&, float* loss, float* totals);
  void (*cross_entropy_gradient)(const CrossEntropy&, const float* totals, const float* dloss, float* dlogits);

  /// out[i] = table[indices[i]], or zeros for the index -1; and table[indices[i]] += rows[i].
  void (*take_rows)(int64_t count, int64_t columns, const int64_t* indices, const float* table, float* out);
  void (*add_rows)(int64_t count, int64_t columns, const int64_t* indices, const float* rows, float* table);
  /// `gates` comes with the input terms, and leaves with the gates' values. A GRU keeps its candidate's recurrent term
  /// in `cells`.
  void (*recur)(const Recurrence&, const float* bias, float* gates, float* hiddens, float* cells);
  /// The states' gradients come with what reaches them directly, and leave complete.
  void (*recur_gradient)(const Recurrence&, const float* gates, const float* hiddens, const float* cells,
                         const RecurrenceGradients&);

  /// `velocity` is null without momentum.
  void (*sgd)(const Sgd&, int64_t size, const float* gradient, float* velocity, float* weights);
  void (*adam)(const Adam&, int64_t size, const float* gradient, float* mean, float* square, float* weights);
};

/// The table for the best instruction set that this processor has.
const Kernels& cpu_kernels();

}  // namespace spool::seam
