#include <spool/apps/check/op_cases.hpp>

#include <cmath>
#include <spool/autograd/sequence_ops.hpp>
#include <spool/nn/loss.hpp>

namespace spool::app {
namespace {

namespace ref = reference;
using ref::Array;

int64_t pick(Random& random, const std::vector<int64_t>& choices) { return choices[random.below(std::ssize(choices))]; }
int64_t between(Random& random, int64_t low, int64_t high) { return low + random.below(high - low + 1); }
bool coin(Random& random) { return random.below(2) == 1; }
int64_t any_channels(Random& random) { return pick(random, {1, 2, 3, 7, 8, 16, 17, 24, 33, 64, 70}); }
int any_axis(Random& random, const Shape& shape) {
  return static_cast<int>(between(random, -shape.rank(), shape.rank() - 1));
}
Extent any_extent(Random& random, int64_t low, int64_t high) {
  return {between(random, low, high), between(random, low, high)};
}

/// Mostly small sizes, with one that may span several packets or chunks.
Shape any_shape(Random& random, int64_t least_rank = 1) {
  Shape shape;
  for (int64_t rank = between(random, least_rank, 4); rank > 0; --rank) shape.push_back(pick(random, {1, 2, 3, 5}));
  shape[any_axis(random, shape)] = pick(random, {1, 4, 16, 17, 37, 300, shape.elements() < 10 ? 5000 : 64});
  return shape;
}

/// A shape that broadcasts to `shape`.
Shape thinned(Random& random, const Shape& shape) {
  Shape result = shape.part(coin(random) ? 0 : static_cast<int>(between(random, 0, shape.rank())), shape.rank());
  for (int axis = 0; axis < result.rank(); ++axis) result[axis] = random.below(3) == 0 ? 1 : result[axis];
  return result;
}

Shape any_images(Random& random, Extent least = 1) {
  return {between(random, 1, 3), least.height + random.below(11), least.width + random.below(11), any_channels(random)};
}

Array without_axis(Array x, int axis) {
  Shape shape;
  for (int i = 0; i < x.shape.rank(); ++i) {
    if (i != x.shape.position(axis)) shape.push_back(x.shape[i]);
  }
  return {shape, std::move(x.values)};
}

OpCase unary(const char* name, Variable (*op)(const Variable&), double (*function)(double), float low = -4) {
  return {name, 4, [=](Random& random) {
            return Instance{{any_shape(random)},
                            [=](const Variables& in) { return op(in[0]); },
                            [=](const Arrays& in) { return ref::map(in[0], function); },
                            low,
                            4};
          }};
}

template <class Function>
OpCase binary(const char* name, Function function, float low = -2) {
  return {name, 16, [=](Random& random) {
            const Shape shape = any_shape(random);
            return Instance{{thinned(random, shape), thinned(random, shape)},
                            [=](const Variables& in) { return function(in[0], in[1]); },
                            [=](const Arrays& in) { return ref::map(in[0], in[1], function); },
                            low,
                            2};
          }};
}

OpCase reduction(const char* name, Variable (*op)(const Variable&, int, ReduceOptions),
                 Variable (*whole)(const Variable&), Array (*naive)(const Array&, int)) {
  return {name, 24, [=](Random& random) {
            const Shape shape = any_shape(random);
            const int axis = any_axis(random, shape);
            const bool keep = coin(random), all = random.below(4) == 0;
            return Instance{{shape},
                            [=](const Variables& in) { return all ? whole(in[0]) : op(in[0], axis, {keep}); },
                            [=](const Arrays& in) {
                              return all    ? without_axis(naive(ref::flat(in[0]), 0), 0)
                                     : keep ? naive(in[0], axis)
                                            : without_axis(naive(in[0], axis), axis);
                            }};
          }};
}

Instance product(Random& random, const Shape& leading, int64_t rows, int64_t depth, int64_t columns) {
  const MatmulOptions options{coin(random), coin(random)};
  const auto operand = [&](int64_t height, int64_t width, bool turned) {
    Shape shape = thinned(random, leading);
    for (const int64_t size : {turned ? width : height, turned ? height : width}) shape.push_back(size);
    return shape;
  };
  return {{operand(rows, depth, options.transpose_a), operand(depth, columns, options.transpose_b)},
          [=](const Variables& in) { return matmul(in[0], in[1], options); },
          [=](const Arrays& in) {
            return ref::matmul(options.transpose_a ? ref::swap_last_axes(in[0]) : in[0],
                               options.transpose_b ? ref::swap_last_axes(in[1]) : in[1]);
          }};
}

Instance small_product(Random& random) {
  return product(random, coin(random) ? Shape{2, 3} : Shape(), between(random, 1, 30), any_channels(random),
                 any_channels(random));
}

Instance large_product(Random& random) {
  Shape sizes{pick(random, {1, 13, 97}), pick(random, {5, 65, 130}), pick(random, {48, 100})};
  sizes[any_axis(random, sizes)] = pick(random, {290, 600, 2100});
  return product(random, {}, sizes[0], sizes[1], sizes[2]);
}

Instance dense_layer(Random& random) {
  const int64_t inputs = any_channels(random), outputs = any_channels(random);
  const bool relu = coin(random);
  return {{{between(random, 1, 3), between(random, 1, 9), inputs}, {outputs, inputs}, {outputs}},
          [=](const Variables& in) { return dense(in[0], in[1], in[2], relu ? Activation::relu : Activation::none); },
          [=](const Arrays& in) {
            const Array y = ref::add(ref::matmul(in[0], ref::swap_last_axes(in[1])), in[2]);
            return relu ? ref::relu(y) : y;
          }};
}

/// The input is used twice, so that the convolution adds its gradient to one that is there.
Instance convolution(const Shape& x, int64_t filters, Extent kernel, ConvolutionOptions options, bool twice) {
  return {{x, {kernel.height, kernel.width, x[3], filters}, {filters}},
          [=](const Variables& in) {
            const Variable y = conv2d(in[0], in[1], in[2], options);
            return twice ? y + mean(in[0]) : y;
          },
          [=](const Arrays& in) {
            Array y = ref::add(ref::conv2d(in[0], in[1], options.stride, options.padding), in[2]);
            if (options.activation == Activation::relu) y = ref::relu(y);
            return twice ? ref::add(y, ref::mean(ref::flat(in[0]), 0)) : y;
          }};
}

Instance any_convolution(Random& random) {
  const Extent kernel = coin(random) ? any_extent(random, 1, 5) : pick(random, {1, 3, 7}),
               padding = any_extent(random, 0, 3);
  const ConvolutionOptions options{any_extent(random, 1, 3), padding,
                                   coin(random) ? Activation::relu : Activation::none};
  const Shape x = any_images(random, {std::max<int64_t>(kernel.height - 2 * padding.height, 1),
                                      std::max<int64_t>(kernel.width - 2 * padding.width, 1)});
  const int64_t filters = any_channels(random);
  return convolution(x, filters, kernel, options, coin(random));
}

Instance winograd_convolution(Random& random) {
  Shape x = any_images(random, 3);
  x[3] = pick(random, {8, 16, 19, 32, 70});
  const int64_t filters = pick(random, {8, 16, 21, 48, 67});
  const Extent padding = any_extent(random, 0, 2);
  return convolution(x, filters, 3, {.padding = padding}, coin(random));
}

/// Sizes that take several blocks, slices, strips and chunks in each pass.
Instance large_convolution(Random& random) {
  const std::vector<Instance> all{convolution({3, 30, 27, 16}, 16, 3, {.padding = 1}, true),
                                  convolution({9, 13, 14, 72}, 66, 3, {.padding = 1}, false),
                                  convolution({2, 25, 25, 300}, 20, 1, {}, true),
                                  convolution({1, 23, 23, 20}, 290, 1, {}, false),
                                  convolution({1, 21, 19, 130}, 40, 3, {2, 1}, true),
                                  convolution({2, 49, 47, 3}, 24, 7, {2, 3}, false)};
  return all[random.below(std::ssize(all))];
}

Instance normalization(Random& random, const Shape& x, bool may_relu) {
  const bool relu = may_relu && coin(random), residual = coin(random), own = random.below(3) > 0;
  const Tensor mean = uniform({x[-1]}, -1, 1, random.next_key()),
               variance = uniform({x[-1]}, 0.5F, 2, random.next_key());
  Instance instance{{x, {x[-1]}, {x[-1]}},
                    [=](const Variables& in) {
                      const NormalizationOptions options{.residual = residual ? in[3] : Variable(),
                                                         .activation = relu ? Activation::relu : Activation::none};
                      const Device device = in[0].value().device();
                      return own ? batch_norm(in[0], in[1], in[2], options)
                                 : batch_norm(in[0], in[1], in[2], mean.to(device), variance.to(device), options);
                    },
                    [=](const Arrays& in) {
                      Array y =
                          own ? ref::standardize(in[0])
                              : ref::map(ref::map(in[0], {mean.shape(), mean.to_vector<double>()}, std::minus()),
                                         {mean.shape(), variance.to_vector<double>()},
                                         [](double value, double spread) { return value / std::sqrt(spread + 1e-5); });
                      y = ref::add(ref::map(y, in[1], std::multiplies()), in[2]);
                      if (residual) y = ref::add(y, in[3]);
                      return relu ? ref::relu(y) : y;
                    }};
  if (residual) instance.shapes.push_back(x);
  return instance;
}

Instance pooling(Random& random, bool maximum) {
  const Extent kernel = any_extent(random, 1, 4);
  const PoolOptions options{
      kernel, any_extent(random, 1, 3), {between(random, 0, kernel.height / 2), between(random, 0, kernel.width / 2)}};
  return {{any_images(random, kernel)},
          [=](const Variables& in) { return maximum ? max_pool(in[0], options) : average_pool(in[0], options); },
          [=](const Arrays& in) { return ref::pool(in[0], kernel, options.stride, options.padding, maximum); }};
}

Instance adaptive_pooling(Random& random) {
  const Extent size = any_extent(random, 1, 7);
  return {{any_images(random)},
          [=](const Variables& in) { return adaptive_average_pool(in[0], size); },
          [=](const Arrays& in) { return ref::adaptive_average_pool(in[0], size); }};
}

Instance permutation(Random& random) {
  const Shape shape = any_shape(random);
  const std::vector<int64_t> order = random.permutation(shape.rank());
  const std::vector<int> axes(order.begin(), order.end());
  return {{shape},
          [=](const Variables& in) { return permute(in[0], axes); },
          [=](const Arrays& in) { return ref::permute(in[0], axes); }};
}

Instance slicing(Random& random) {
  Shape shape = any_shape(random);
  const Shape whole = shape;
  const int axis = any_axis(random, shape);
  const int64_t start = random.below(shape[axis]), stop = between(random, start + 1, shape[axis]),
                step = between(random, 1, 3);
  const int64_t written_start = coin(random) ? start : start - shape[axis];
  shape[axis] = (stop - start - 1) / step + 1;
  return {{whole},
          [=](const Variables& in) { return slice(in[0], axis, written_start, stop, step); },
          [=](const Arrays& in) {
            return ref::tabulate(shape, [&](Shape index) {
              index[axis] = start + step * index[axis];
              return in[0].at(index);
            });
          }};
}

/// Two tensors joined, with zeros before and after.
Instance joining(Random& random) {
  const Shape first = any_shape(random);
  const int axis = any_axis(random, first);
  const int64_t before = random.below(3), after = random.below(3);
  Shape second = first;
  Shape both = first;
  both[axis] += before + after + (second[axis] = between(random, 1, 4));
  return {{first, second},
          [=](const Variables& in) { return pad(concatenate(in, axis), axis, before, after); },
          [=](const Arrays& in) {
            return ref::tabulate(both, [&](Shape index) {
              index[axis] -= before;
              for (const Array& part : in) {
                if (0 <= index[axis] && index[axis] < part.shape[axis]) return part.at(index);
                index[axis] -= part.shape[axis];
              }
              return 0.0;
            });
          }};
}

Array smoothed_loss(const Array& logits, const Array& target, double smoothing) {
  const double spread = smoothing / static_cast<double>(logits.shape[-1]);
  return ref::sum(ref::map(ref::log_softmax(logits), target,
                           [=](double log, double p) { return -log * (p * (1 - smoothing) + spread); }),
                  -1);
}

Instance loss_of_labels(Random& random) {
  const Shape shape = any_shape(random, 2), rows = shape.part(0, shape.rank() - 1);
  const float smoothing = coin(random) ? 0.1F : 0;
  std::vector<int64_t> labels(rows.elements());
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = i > 0 && random.below(4) == 0 ? -100 : random.below(shape[-1]);
  return {{shape},
          [=](const Variables& in) {
            return cross_entropy(in[0], Tensor::from(rows, labels).to(in[0].value().device()),
                                 {.label_smoothing = smoothing});
          },
          [=](const Arrays& in) {
            const Array logits{{rows.elements(), shape[-1]}, in[0].values};
            const Array target = ref::tabulate(
                logits.shape, [&](const Shape& index) { return labels[index[0]] == index[1] ? 1.0 : 0.0; });
            const Array losses = smoothed_loss(logits, target, smoothing);
            double total = 0;
            for (size_t i = 0; i < labels.size(); ++i) total += labels[i] < 0 ? 0 : losses.values[i];
            return Array{
                {}, {total / static_cast<double>(std::ssize(labels) - std::count(labels.begin(), labels.end(), -100))}};
          }};
}

Instance loss_of_probabilities(Random& random) {
  const Shape shape = any_shape(random, 2);
  return {{shape, shape},
          [](const Variables& in) { return cross_entropy(in[0], in[1], {.label_smoothing = 0.25F}); },
          [](const Arrays& in) { return without_axis(ref::mean(ref::flat(smoothed_loss(in[0], in[1], 0.25)), 0), 0); },
          0,
          1};
}

Instance squared_error(Random& random) {
  const Shape shape = any_shape(random);
  return {{shape, shape},
          [](const Variables& in) { return mean_squared_error(in[0], in[1]); },
          [](const Arrays& in) {
            return without_axis(
                ref::mean(ref::flat(ref::map(in[0], in[1], [](double a, double b) { return (a - b) * (a - b); })), 0),
                0);
          }};
}

Instance lookup(Random& random) {
  const Shape table{between(random, 1, 9), pick(random, {1, 17, 300})};
  std::vector<int64_t> indices(pick(random, {1, 5, 200}));
  for (int64_t& index : indices) index = between(random, -1, table[0] - 1);
  return {{table},
          [=](const Variables& in) {
            return embedding(in[0], Tensor::from({std::ssize(indices)}, indices).to(in[0].value().device()));
          },
          [=](const Arrays& in) {
            return ref::tabulate({std::ssize(indices), table[1]}, [&](const Shape& at) {
              return indices[at[0]] < 0 ? 0 : in[0].at({indices[at[0]], at[1]});
            });
          }};
}

Instance masked_attention(Random& random) {
  const int64_t batch = between(random, 1, 3), keys = between(random, 1, 20), channels = any_channels(random);
  const Array mask =
      ref::tabulate({batch, 1, keys}, [&](const Shape& at) { return at[2] == 0 || coin(random) ? 1.0 : 0.0; });
  return {{{batch, between(random, 1, 9), channels}, {batch, keys, channels}, {batch, keys, any_channels(random)}},
          [=](const Variables& in) {
            return attention(
                in[0], in[1], in[2],
                {Tensor::from(mask.shape, mask.values).to(DType::float32).to(in[0].value().device()), 0.25F});
          },
          [=](const Arrays& in) {
            const Array weights = ref::map(ref::matmul(in[0], ref::swap_last_axes(in[1])), mask,
                                           [](double score, double open) { return open * std::exp(score / 4); });
            return ref::matmul(ref::map(weights, ref::sum(weights, -1), std::divides()), in[2]);
          }};
}

Instance recurrence(Random& random, int64_t gates) {
  const int64_t batch = pick(random, {1, 3, 7, 100}), steps = between(random, 1, 5), channels = between(random, 1, 9);
  const int64_t hidden = batch > 3 ? pick(random, {1, 5, 8, 17, 24}) : pick(random, {16, 70, 136, 270});
  const bool reverse = coin(random);
  std::vector<int64_t> lengths(batch);
  for (int64_t& length : lengths) length = between(random, 0, steps);
  lengths[random.below(batch)] = steps;
  Instance instance{{{batch, steps, channels},
                     {gates * hidden, channels},
                     {gates * hidden, hidden},
                     {gates * hidden},
                     {gates * hidden},
                     {batch, hidden}},
                    [=](const Variables& in) {
                      RecurrentState state{in[5], gates == 4 ? in[6] : Variable()};
                      const Variable y = recurrent(in[0], lengths, {in[1], in[2], in[3], in[4]}, reverse, state);
                      const Variable last = reshape(state.hidden, {batch, 1, -1});
                      return concatenate({y, last, gates == 4 ? reshape(state.cell, last.shape()) : last * 0.0F}, 1);
                    },
                    [=](const Arrays& in) { return ref::recurrent(in, lengths, reverse); },
                    -0.4F,
                    0.4F};
  if (gates == 4) instance.shapes.push_back({batch, hidden});
  return instance;
}

OpCase of_one(const char* name, Variable (*op)(const Variable&), Array (*naive)(const Array&)) {
  return {name, 10, [=](Random& random) {
            return Instance{{any_shape(random, 2)},
                            [=](const Variables& in) { return op(in[0]); },
                            [=](const Arrays& in) { return naive(in[0]); }};
          }};
}

Instance transposed_convolution(Random& random) {
  const Extent kernel = coin(random) ? 3 : any_extent(random, 1, 4), stride = any_extent(random, 1, 3);
  const TransposedConvolutionOptions options{
      stride,
      {random.below((kernel.height + 1) / 2), random.below((kernel.width + 1) / 2)},
      {random.below(stride.height), random.below(stride.width)}};
  const Shape x{between(random, 1, 2), between(random, 1, 5), between(random, 1, 5), pick(random, {1, 3, 8, 17})};
  const int64_t outputs = pick(random, {1, 3, 8, 20});
  return {{x, {kernel.height, kernel.width, outputs, x[3]}, {outputs}},
          [=](const Variables& in) { return conv_transpose2d(in[0], in[1], in[2], options); },
          [=](const Arrays& in) {
            return ref::add(ref::conv_transpose2d(in[0], in[1], stride, options.padding, options.output_padding),
                            in[2]);
          }};
}

Instance row_normalization(Random& random) {
  const int64_t size = pick(random, {7, 16, 70});
  return {{{between(random, 1, 3), between(random, 1, 5), size}, {size}, {size}},
          [](const Variables& in) { return layer_norm(in[0], in[1], in[2]); },
          [](const Arrays& in) {
            const Array centred = ref::map(in[0], ref::mean(in[0], -1), std::minus());
            const Array variance = ref::mean(ref::map(centred, centred, std::multiplies()), -1);
            const Array unit = ref::map(centred, variance, [](double x, double v) { return x / std::sqrt(v + 1e-5); });
            return ref::add(ref::map(unit, in[1], std::multiplies()), in[2]);
          }};
}

Instance binary_loss(Random& random) {
  const Shape shape{between(random, 1, 9), any_channels(random)};
  const bool logits = coin(random);
  return {{shape, shape},
          [=](const Variables& in) {
            return (logits ? binary_cross_entropy_with_logits : binary_cross_entropy)(in[0], in[1]);
          },
          [=](const Arrays& in) {
            const auto loss = [=](double x, double target) {
              const double p = logits ? 1 / (1 + std::exp(-x)) : x;
              return -target * std::log(p) - (1 - target) * std::log(1 - p);
            };
            return without_axis(ref::mean(ref::flat(ref::map(in[0], in[1], loss)), 0), 0);
          },
          logits ? -3 : 0.1F,
          0.9F};
}

}  // namespace

std::vector<OpCase> op_cases() {
  return {
      unary("negate", negate, [](double x) { return -x; }),
      unary("abs", abs, [](double x) { return std::abs(x); }),
      unary("square", square, [](double x) { return x * x; }),
      unary(
          "sqrt", sqrt, [](double x) { return std::sqrt(x); }, 0.1F),
      unary("exp", exp, [](double x) { return std::exp(x); }),
      unary(
          "log", log, [](double x) { return std::log(x); }, 0.1F),
      unary("relu", relu, [](double x) { return std::max(x, 0.0); }),
      unary("sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }),
      unary("tanh", tanh, [](double x) { return std::tanh(x); }),
      unary("silu", silu, [](double x) { return x / (1 + std::exp(-x)); }),
      unary("softplus", softplus, [](double x) { return std::log1p(std::exp(x)); }),
      unary("gelu", gelu, [](double x) { return x * (1 + std::erf(x / std::sqrt(2))) / 2; }),
      unary(
          "leaky_relu", [](const Variable& x) { return leaky_relu(x, 0.25F); },
          [](double x) { return std::max(x, x / 4); }),
      binary("add", std::plus()),
      binary("subtract", std::minus()),
      binary("multiply", std::multiplies()),
      binary("divide", std::divides(), 0.5F),
      binary("numbers", [](const auto& a, const auto& b) { return (2.0F - a) * 3.0F + 1.0F / (b + 4.0F); }),
      reduction("sum", sum, sum, ref::sum),
      reduction("mean", mean, mean, ref::mean),
      reduction("max", max, max, ref::max),
      of_one(
          "transpose", [](const Variable& x) { return transpose(x); }, ref::swap_last_axes),
      of_one(
          "reshape", [](const Variable& x) { return reshape(x, {-1}); }, ref::flat),
      of_one("log_softmax", log_softmax, ref::log_softmax),
      of_one("softmax", softmax,
             [](const Array& x) { return ref::map(ref::log_softmax(x), [](double log) { return std::exp(log); }); }),
      {"permute", 12, permutation},
      {"slice", 20, slicing},
      {"concatenate and pad", 12, joining},
      {"matmul", 40, small_product},
      {"large matmul", 16, large_product},
      {"dense", 12, dense_layer},
      {"conv2d", 60, any_convolution},
      {"conv2d by Winograd", 24, winograd_convolution},
      {"large conv2d", 14, large_convolution},
      {"batch_norm", 24, [](Random& random) { return normalization(random, any_images(random, 2), true); }},
      {"batch_norm of rows", 6,
       [](Random& random) {
         return normalization(random, {pick(random, {5, 3000}), any_channels(random)}, false);
       }},
      {"conv_transpose2d", 30, transposed_convolution},
      {"layer_norm", 8, row_normalization},
      {"binary cross-entropy", 12, binary_loss},
      {"max_pool", 20, [](Random& random) { return pooling(random, true); }},
      {"average_pool", 20, [](Random& random) { return pooling(random, false); }},
      {"adaptive_average_pool", 12, adaptive_pooling},
      {"cross_entropy of labels", 16, loss_of_labels},
      {"cross_entropy of probabilities", 6, loss_of_probabilities},
      {"mean_squared_error", 6, squared_error},
      {"embedding", 10, lookup},
      {"attention", 10, masked_attention},
      {"lstm", 12, [](Random& random) { return recurrence(random, 4); }},
      {"gru", 12, [](Random& random) { return recurrence(random, 3); }},
  };
}

}  // namespace spool::app
