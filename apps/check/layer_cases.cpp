// The cases of dense layers, convolutions, norms, pooling and resizing.
#include <cmath>
#include <spool/apps/check/draws.hpp>
#include <spool/autograd/layer_ops.hpp>

namespace spool::app {
namespace {

Array activated(const Array& y, Activation activation) {
  return ref::map(y, [=](double x) {
    switch (activation) {
      case Activation::relu: return std::max(x, 0.0);
      case Activation::relu6: return std::clamp(x, 0.0, 6.0);
      case Activation::silu: return x / (1 + std::exp(-x));
      case Activation::hard_swish: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
      default: return x;
    }
  });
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
  return {{x, {kernel.height, kernel.width, x[3] / options.groups, filters}, {filters}},
          [=](const Variables& in) {
            const Variable y = conv2d(in[0], in[1], in[2], options);
            return twice ? y + mean(in[0]) : y;
          },
          [=](const Arrays& in) {
            const ref::Sliding sliding{options.stride, options.padding, options.padding_after.value_or(options.padding),
                                       options.dilation};
            const Array y = activated(ref::add(ref::conv2d(in[0], in[1], sliding), in[2]), options.activation);
            return twice ? ref::add(y, ref::mean(ref::flat(in[0]), 0)) : y;
          }};
}

Instance any_convolution(Random& random) {
  const Extent kernel = coin(random) ? any_extent(random, 1, 5) : pick(random, {1, 3, 7}),
               padding = any_extent(random, 0, 3);
  const Extent stride = any_extent(random, 1, 3);
  // Winograd's sums in bf16 are not exact, so one near 0 could open a ReLU that float32 closes.
  const bool winograd = kernel.height == 3 && kernel.width == 3 && stride.height * stride.width == 1;
  const ConvolutionOptions options{stride, padding, coin(random) && !winograd ? Activation::relu : Activation::none};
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

Instance normalization(Random& random, const Shape& x, Activation choice) {
  const Activation activation = choice == Activation::relu && !coin(random) ? Activation::none : choice;
  // After a residual, hard swish reads a rounded sum, which may lie on the other side of a kink.
  const bool residual = coin(random) && activation != Activation::hard_swish, own = random.below(3) > 0;
  const Tensor mean = uniform({x[-1]}, -1, 1, random.next_key()),
               variance = uniform({x[-1]}, 0.5F, 2, random.next_key());
  Instance instance{
      {x, {x[-1]}, {x[-1]}},
      [=](const Variables& in) {
        const NormalizationOptions options{.residual = residual ? in[3] : Variable(), .activation = activation};
        const Device device = in[0].value().device();
        return own ? batch_norm(in[0], in[1], in[2], options)
                   : batch_norm(in[0], in[1], in[2], mean.to(device), variance.to(device), options);
      },
      [=](const Arrays& in) {
        Array y = own ? ref::standardize(in[0])
                      : ref::map(ref::map(in[0], {mean.shape(), mean.to_vector<double>()}, std::minus()),
                                 {mean.shape(), variance.to_vector<double>()},
                                 [](double value, double spread) { return value / std::sqrt(spread + 1e-5); });
        y = ref::add(ref::map(y, in[1], std::multiplies()), in[2]);
        if (residual) y = ref::add(y, in[3]);
        return activated(y, activation);
      }};
  if (residual) instance.shapes.push_back(x);
  return instance;
}

Instance pooling(Random& random, bool maximum) {
  const Extent kernel = any_extent(random, 1, 4);
  const PoolOptions options{kernel,
                            any_extent(random, 1, 3),
                            {between(random, 0, kernel.height / 2), between(random, 0, kernel.width / 2)},
                            coin(random),
                            coin(random)};
  return {{any_images(random, kernel)},
          [=](const Variables& in) { return maximum ? max_pool(in[0], options) : average_pool(in[0], options); },
          [=](const Arrays& in) {
            return ref::pool(in[0], kernel, {options.stride, options.padding},
                             {maximum, options.ceil_mode, options.count_include_pad});
          }};
}

Instance adaptive_pooling(Random& random) {
  const Extent size = any_extent(random, 1, 7);
  return {{any_images(random)},
          [=](const Variables& in) { return adaptive_average_pool(in[0], size); },
          [=](const Arrays& in) { return ref::adaptive_average_pool(in[0], size); }};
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
  return {{{between(random, 1, 3), pick(random, {1, 5, 400}), size}, {size}, {size}},
          [](const Variables& in) { return layer_norm(in[0], in[1], in[2]); },
          [](const Arrays& in) {
            const Array centred = ref::map(in[0], ref::mean(in[0], -1), std::minus());
            const Array variance = ref::mean(ref::map(centred, centred, std::multiplies()), -1);
            const Array unit = ref::map(centred, variance, [](double x, double v) { return x / std::sqrt(v + 1e-5); });
            return ref::add(ref::map(unit, in[1], std::multiplies()), in[2]);
          }};
}

Instance spread_convolution(Random& random, int64_t groups, int64_t inputs, int64_t outputs) {
  const Extent kernel = coin(random) ? any_extent(random, 1, 4) : pick(random, {3, 3, 5});
  const ConvolutionOptions options{
      .stride = coin(random) ? 1 : any_extent(random, 1, 4),
      .padding = any_extent(random, 0, 3),
      .activation = random.below(4) == 0 ? Activation::silu : Activation::none,
      .dilation = groups > 1 && coin(random) ? 1 : any_extent(random, 1, 3),
      .groups = groups,
      .padding_after = random.below(3) == 0 ? std::optional(any_extent(random, 0, 2)) : std::nullopt};
  Shape x = any_images(
      random, {(kernel.height - 1) * options.dilation.height + 1, (kernel.width - 1) * options.dilation.width + 1});
  x[3] = groups * inputs;
  return convolution(x, groups * outputs, kernel, options, coin(random));
}

Instance dilated_convolution(Random& random) {
  const int64_t inputs = any_channels(random), outputs = any_channels(random);
  return spread_convolution(random, 1, inputs, outputs);
}

Instance grouped_convolution(Random& random) {
  if (random.below(8) == 0)
    return convolution({3, 33, 35, 32}, 32, 3, {.padding = 1, .groups = 8}, true);  // several chunks
  const int64_t groups = pick(random, {2, 3, 8}), inputs = pick(random, {1, 3, 4, 17}),
                outputs = pick(random, {2, 4, 16});
  return spread_convolution(random, groups, inputs, outputs);
}

Instance depthwise_convolution(Random& random) {
  if (random.below(8) == 0)
    return convolution({3, 41, 38, 40}, 40, 3, {.stride = between(random, 1, 2), .padding = 1, .groups = 40}, true);
  return spread_convolution(random, pick(random, {2, 7, 16, 33, 70}), 1, 1);
}

Instance line_convolution(Random& random) {
  const int64_t kernel = between(random, 1, 4), dilation = between(random, 1, 4), length = between(random, 1, 30);
  const int64_t inputs = any_channels(random), outputs = any_channels(random), reach = dilation * (kernel - 1);
  return {{{2, length, inputs}, {kernel, inputs, outputs}},
          [=](const Variables& in) {
            return conv1d(in[0], in[1], {}, {.padding = reach, .dilation = dilation, .padding_after = 0});
          },
          [=](const Arrays& in) {
            const Array y =
                ref::conv2d({{2, 1, length, inputs}, in[0].values}, {{1, kernel, inputs, outputs}, in[1].values},
                            {.padding = {0, reach}, .padding_after = 0, .dilation = dilation});
            return Array{{2, length, outputs}, y.values};
          }};
}

Instance group_normalization(Random& random) {
  const int64_t groups = between(random, 1, 3), size = pick(random, {1, 4, 9});
  Shape x = any_images(random, 3);
  x[3] = groups * size;
  return {{x, {x[3]}, {x[3]}},
          [=](const Variables& in) { return group_norm(in[0], groups, in[1], in[2]); },
          [=](const Arrays& in) {
            const Array parts{{x[0], x[1] * x[2], groups, size}, in[0].values};
            const auto mean_of = [](const Array& values) { return ref::mean(ref::mean(values, 1), 3); };
            const Array centred = ref::map(parts, mean_of(parts), std::minus());
            const Array unit = ref::map(centred, mean_of(ref::map(centred, centred, std::multiplies())),
                                        [](double value, double spread) { return value / std::sqrt(spread + 1e-5); });
            return ref::add(ref::map({x, unit.values}, in[1], std::multiplies()), in[2]);
          }};
}

Instance resizing(Random& random) {
  const Extent size = any_extent(random, 1, 23);
  const bool linear = random.below(3) > 0, corners = linear && coin(random);
  const ResizeOptions options{linear ? ResizeOptions::Mode::bilinear : ResizeOptions::Mode::nearest, corners};
  return {{any_images(random)},
          [=](const Variables& in) { return resize(in[0], size, options); },
          [=](const Arrays& in) {
            return ref::resize(ref::resize(in[0], 1, size.height, linear, corners), 2, size.width, linear, corners);
          }};
}

}  // namespace

std::vector<OpCase> layer_cases() {
  return {
      {"dense", 12, dense_layer},
      {"conv2d", 60, any_convolution},
      {"conv2d by Winograd", 24, winograd_convolution},
      {"large conv2d", 14, large_convolution},
      {"batch_norm", 24, [](Random& random) { return normalization(random, any_images(random, 2), Activation::relu); }},
      {"batch_norm with activations", 24,
       [](Random& random) {
         const auto activation = static_cast<Activation>(between(random, 2, 4));
         return normalization(random, any_images(random, 2), activation);
       }},
      {"batch_norm of rows", 6,
       [](Random& random) {
         return normalization(random, {pick(random, {5, 3000}), any_channels(random)}, Activation::none);
       }},
      {"conv_transpose2d", 30, transposed_convolution},
      {"layer_norm", 8, row_normalization},
      {"max_pool", 20, [](Random& random) { return pooling(random, true); }},
      {"average_pool", 20, [](Random& random) { return pooling(random, false); }},
      {"adaptive_average_pool", 12, adaptive_pooling},
      {"dilated conv2d", 30, dilated_convolution},
      {"conv2d with groups", 30, grouped_convolution},
      {"depthwise conv2d", 40, depthwise_convolution},
      {"conv1d", 8, line_convolution},
      {"group_norm", 8, group_normalization},
      {"resize", 20, resizing},
  };
}

}  // namespace spool::app
