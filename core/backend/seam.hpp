// Private: the kernel seam. Everything that a device must be able to do, as plain functions on addresses and sizes.
// Shapes are checked and outputs allocated above it. CUDA, and each instruction set of the CPU, fills one table.
//
// Every kernel adds in an order that its sizes alone decide, never the thread count or timing. In the CPU's forward
// kernels that order is the same for any number of rows, so that a sample's result does not depend on its batch.
#pragma once

#include <cstdint>
#include <spool/core/elementwise.hpp>
#include <spool/core/precision.hpp>

/// Code that the instruction sets share must be inlined: the linker could hand an AVX-512 copy to the whole program.
#define SPOOL_INLINE __attribute__((always_inline))

namespace spool::cpu {
class KeptPanels;
}

namespace spool::seam {

SPOOL_INLINE constexpr int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
SPOOL_INLINE constexpr int64_t max(int64_t a, int64_t b) { return a < b ? b : a; }
SPOOL_INLINE constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
SPOOL_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

/// Numbers that are stored as float32 or in 16 bits. A kernel computes with them in float32.
struct In {
  const void* address = nullptr;
  DType dtype = DType::float32;

  SPOOL_INLINE const float* floats() const { return static_cast<const float*>(address); }
};

struct Out {
  void* address = nullptr;
  DType dtype = DType::float32;

  SPOOL_INLINE constexpr operator In() const { return {address, dtype}; }
};

/// A loop nest over two arrays, with their steps in elements. A step of 0 repeats a value.
struct Walk {
  int rank = 0;
  int64_t sizes[8] = {}, first[8] = {}, second[8] = {};
};

/// An array seen as (outer, length, inner), where `length` is the axis of interest.
struct Axis {
  int64_t outer, length, inner;
};

/// Deeper sums of bytes could overflow 32 bits, so they are made in float32.
constexpr int64_t deepest_int8 = 1 << 17;

/// `batch` products (rows, depth) x (depth, columns). A transposed operand is stored the other way round.
struct Matmul {
  int64_t batch, rows, depth, columns;
  bool transpose_a, transpose_b;
  Precision precision = Precision::fp32;  // to which the operands are rounded
  bool b_is_weights = false;              // so it may pay a device to keep a copy in its own form
  cpu::KeptPanels* kept = nullptr;        // where the CPU keeps that, if it may
};

/// A window that slides over (batch, height, width, channels) and yields (batch, out_height, out_width, filters).
/// Weights are (kernel_height, kernel_width, channels / groups, filters).
struct Window {
  int64_t batch, height, width, channels, out_height, out_width, filters;
  int64_t kernel_height, kernel_width, stride_height, stride_width, padding_height, padding_width;
  int64_t dilation_height = 1, dilation_width = 1, groups = 1;
};

struct Pooling : Window {
  bool count_padding;  // in an average
};

/// An axis of an array (outer, length, inner) gets `out_length` positions. Position i reads at i * scale + shift: the
/// nearest pixel below that or, if `linear`, the two around it.
struct Resampling : Axis {
  int64_t out_length;
  float scale, shift;
  bool linear;
};

struct Convolution : Window {
  Precision precision;
  cpu::KeptPanels* kept = nullptr;
};

/// y = (x - mean) / sqrt(variance + epsilon) * weight + bias, then + residual, then the activation, over
/// (rows, channels).
struct BatchNorm {
  int64_t rows, channels;
  In x;
  const float *moments, *weight, *bias;
  float epsilon;
  Activation activation;
};

/// Each row of x is normalised by its own mean and variance.
struct LayerNorm {
  int64_t rows, columns;
  In x;
  const float* weight;
  float epsilon;
  bool centred;  // else the mean counts as 0, and there is no bias
};

/// The bytes of a row of a ReLU's mask, which has a bit for each channel: whether its output was above 0.
SPOOL_INLINE constexpr int64_t mask_bytes(int64_t channels) { return 2 * divide_up(channels, 16); }

/// What happens to a product's output while it is in cache.
struct Epilogue {
  bool add = false;             // add to what is there, instead of replacing it
  const float* bias = nullptr;  // per column
  bool relu = false;
  float* moments = nullptr;         // receives each column's mean, then each column's biased variance
  const BatchNorm* norm = nullptr;  // then this, whose x is the output, with `residual`
  In residual = {};
};

/// The mean over the rows whose label is not `ignore`.
struct CrossEntropy {
  int64_t rows, classes;
  In logits;
  const int64_t* labels;
  int64_t ignore;
  float smoothing;
  bool each;  // row has its own loss, and its own gradient of that
};

/// `count` indices into a table (rows, columns).
struct Lookup {
  int64_t count, rows, columns;
  const int64_t* indices;
  bool distinct;  // no row is named twice
};

/// An LSTM or GRU over packed sequences: step t has the rows of the `running[t]` longest, and the steps follow each
/// other. Gates are (rows, 4 or 3 * hidden). States are (batch + rows, hidden), and begin with the initial ones.
struct Recurrence {
  bool lstm;
  int64_t batch, hidden, steps;
  const int64_t* running;  // on the host
  const float* weights;    // (gates * hidden, hidden)
  Precision precision;
  cpu::KeptPanels* kept = nullptr;
};

/// Of the gates' input terms and recurrent terms, which for an LSTM may be one array, and of the states.
struct RecurrenceGradients {
  float *gates, *products, *hiddens, *cells;
};

/// Where the heads of some sequences lie. A sequence begins at its start times `start_step`.
template <class Numbers>
struct Heads {
  Numbers first;
  int64_t start_step, head_step, position_step;
};

/// softmax(scale queries keys^T + bias) values, for each head of each sequence.
struct Attention {
  int64_t sequences, heads, key_heads, channels, value_channels, most_queries, most_keys;
  const int64_t *query_starts, *key_starts, *key_rows;  // as in Sequences; with rows, the keys and values are float32
  Heads<In> queries, keys, values;
  Heads<const float*> bias;  // may be null; here a sequence's start is its number
  float scale;
  bool causal;
};

struct AttentionGradients {
  Heads<Out> queries, keys, values;
  float* scores;  // (sequences, heads, most_queries, most_keys), or null
};

/// The learning rate *base * scale. `base` is on the host, where a captured step reads it again for each replay.
struct Rate {
  const double* base;
  double scale;
};

/// An optimizer's step changes nothing if `proceed` is given and points to 0.
struct Sgd {
  Rate rate;
  float momentum, weight_decay;
  bool nesterov;
  const float* proceed;
};

/// `weight_decay` * w is added to the gradient, and w is multiplied by 1 - rate * `decoupled_decay`.
struct Adam {
  Rate rate;
  double beta1, beta2, decoupled_decay;
  float epsilon, weight_decay;
  const float* proceed;
  int64_t* steps;  // counts this one
};

/// running = running * keep + the batch's moment * take, where that moment is finite.
struct Following {
  float keep_mean, take_mean, keep_variance, take_variance;
  int64_t* batches;  // on the host; counts this one
};

enum class Reduction { sum, max };
enum class Distribution { uniform, normal };

struct Kernels {
  void (*clear)(void* out, int64_t bytes);
  void (*fill)(float* out, int64_t size, float value);
  /// out[i] = offset + scale * (number i of the stream `key`).
  void (*random)(Distribution, uint64_t key, float offset, float scale, float* out, int64_t size);
  void (*copy)(const Walk&, int64_t element_bytes, const void* first, void* second);
  void (*convert)(int64_t size, DType, const void* from, DType, void* to);
  /// `out` is contiguous and may be an operand. A null `second` stands for `constant`.
  void (*map)(detail::Function, const Walk&, In first, In second, float constant, Out out);
  void (*map_integers)(detail::Function, const Walk&, const int64_t* first, const int64_t* second, int64_t* out);
  void (*reduce)(Reduction, const Axis&, In x, float* out);
  /// out = pixels * scale + shift; `line` has each channel's scale, then each channel's shift.
  void (*scale_pixels)(int64_t size, int64_t channels, const uint8_t* pixels, const float* line, float* out);

  void (*matmul)(const Matmul&, In a, In b, const Epilogue&, Out out);
  void (*convolve)(const Convolution&, In x, In weights, const Epilogue&, Out y);
  void (*convolve_input_gradient)(const Convolution&, In dy, In weights, bool add, Out dx);
  void (*convolve_weight_gradient)(const Convolution&, In x, In dy, float* dweights);

  void (*moments)(int64_t rows, int64_t channels, In x, float* moments);
  void (*follow_moments)(const Following&, int64_t channels, const float* moments, float* mean, float* variance);
  /// In these two, all that has the shape of x has its dtype. `mask`, if given, receives the ReLU's.
  void (*batch_norm)(const BatchNorm&, In residual, Out y, uint8_t* mask);
  /// `mask` is given if a residual came before a ReLU; dy is then masked in place, which makes it the residual's
  /// gradient. `dx` may be null, or dy itself.
  void (*batch_norm_gradient)(const BatchNorm&, bool batch_moments, const uint8_t* mask, Out dy, float* dweight,
                              float* dbias, Out dx);
  /// `statistics` receives each row's mean and inverse deviation. `dparameters` is the weight's gradient, then the
  /// bias's.
  void (*layer_norm)(const LayerNorm&, const float* bias, Out y, float* statistics);
  void (*layer_norm_gradient)(const LayerNorm&, const float* statistics, In dy, float* dparameters, Out dx);

  /// `winners`, if given, receives each maximum's position in its window.
  void (*max_pool)(const Window&, In x, Out y, Out winners);
  void (*max_pool_gradient)(const Window&, In dy, In winners, Out dx);
  /// A kernel of size 0 is adaptive: the windows divide the image evenly.
  void (*average_pool)(const Pooling&, In x, Out y);
  void (*average_pool_gradient)(const Pooling&, In dy, Out dx);
  /// With `gradient`, it goes from dy to dx.
  void (*resample)(const Resampling&, bool gradient, In from, Out to);

  void (*softmax)(int64_t rows, int64_t columns, bool logarithm, In x, float* y);
  /// `totals` receives each row's log of the sum of exponentials, then the number of rows that count.
  void (*cross_entropy)(const CrossEntropy&, float* loss, float* totals);
  void (*cross_entropy_gradient)(const CrossEntropy&, const float* totals, const float* dloss, Out dlogits);

  /// out[i] = table[indices[i]], or zeros for the index -1; and table[indices[i]] += rows[i].
  void (*take_rows)(const Lookup&, In table, float* out);
  void (*add_rows)(const Lookup&, In rows, Out table);
  /// `gates` comes with the input terms, and leaves with the gates' values. A GRU keeps its candidate's recurrent term
  /// in `cells`.
  void (*recur)(const Recurrence&, const float* bias, float* gates, float* hiddens, float* cells);
  /// The states' gradients come with what reaches them directly, and leave complete.
  void (*recur_gradient)(const Recurrence&, const float* gates, const float* hiddens, const float* cells,
                         const RecurrenceGradients&);

  /// Divides by *scale in place, and sets *finite to 0 if a number is not.
  void (*unscale)(int64_t size, const float* scale, float* gradient, float* finite);
  /// `velocity` is null without momentum.
  void (*sgd)(const Sgd&, int64_t size, const float* gradient, float* velocity, float* weights);
  void (*adam)(const Adam&, int64_t size, const float* gradient, float* mean, float* square, float* weights);

  // The CPU alone has the rest.
  void (*attend)(const Attention&, const Heads<Out>& y) = nullptr;
  void (*attend_gradient)(const Attention&, const Heads<In>& dy, const AttentionGradients&) = nullptr;
  /// Every thread takes rounds of multiply-adds in its registers. Returns their FLOPs.
  double (*spin)(Precision, int64_t rounds) = nullptr;
};

/// The table for the best instruction set that this processor has.
const Kernels& cpu_kernels();

}  // namespace spool::seam
