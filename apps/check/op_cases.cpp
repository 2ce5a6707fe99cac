#include <spool/apps/check/op_cases.hpp>

#include <cmath>
#include <spool/apps/check/draws.hpp>
#include <spool/autograd/composed_ops.hpp>
#include <spool/autograd/selection_ops.hpp>

namespace spool::app {
namespace {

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

OpCase of_one(const char* name, Variable (*op)(const Variable&), Array (*naive)(const Array&)) {
  return {name, 10, [=](Random& random) {
            return Instance{{any_shape(random, 2)},
                            [=](const Variables& in) { return op(in[0]); },
                            [=](const Arrays& in) { return naive(in[0]); }};
          }};
}

OpCase of_two(const char* name, Variable (*op)(const Variable&, const Variable&), double (*function)(double, double),
              float low = -2) {
  return {name, 8, [=](Random& random) {
            const Shape shape = any_shape(random);
            return Instance{{thinned(random, shape), thinned(random, shape)},
                            [=](const Variables& in) { return op(in[0], in[1]); },
                            [=](const Arrays& in) { return ref::map(in[0], in[1], function); },
                            low,
                            2};
          }};
}

Variable comparisons(const Variable& a, const Variable& b) {
  return a * (a < b) + b * (2 * (a >= 1) + 4 * (b <= a) + 8 * (b > -1) + 16 * equal(a, a) + 32 * not_equal(b, 3));
}
double compared(double a, double b) {
  return (a < b ? a : 0) + b * ((a >= 1 ? 2 : 0) + (b <= a ? 4 : 0) + (b > -1 ? 8 : 0) + 48);
}

Instance over_axes(Random& random) {
  const Shape shape = any_shape(random, 3);
  const int first = static_cast<int>(random.below(shape.rank() - 1));
  const std::vector<int> axes{-1, first};
  const auto both = [=](Array (*naive)(const Array&, int), const Array& x) { return naive(naive(x, -1), first); };
  const int64_t kind = random.below(3);
  return {
      {shape},
      [=](const Variables& in) {
        return kind == 0 ? sum(in[0], axes) : kind == 1 ? mean(in[0], axes) : variance(in[0], axes, {.correction = 0});
      },
      [=](const Arrays& in) {
        const Array centred = ref::map(in[0], both(ref::mean, in[0]), std::minus());
        const Array result =
            both(kind == 0 ? ref::sum : ref::mean, kind == 2 ? ref::map(centred, centred, std::multiplies()) : in[0]);
        return without_axis(without_axis(result, -1), first);
      }};
}

/// An op along any axis of one input.
OpCase along_axis(const char* name, Variable (*op)(const Variable&, int), Array (*naive)(const Array&, int)) {
  return {name, 8, [=](Random& random) {
            const Shape shape = any_shape(random);
            const int axis = any_axis(random, shape);
            return Instance{{shape},
                            [=](const Variables& in) { return op(in[0], axis); },
                            [=](const Arrays& in) { return naive(in[0], axis); }};
          }};
}

Array softmax_along(const Array& x, int axis) {
  const Array powers = ref::map(x, [](double value) { return std::exp(value); });
  return ref::map(powers, ref::sum(powers, axis), std::divides());
}

Array flipped(const Array& x, int axis) {
  return ref::tabulate(x.shape, [&](Shape at) {
    at[axis] = x.shape[axis] - 1 - at[axis];
    return x.at(at);
  });
}

/// The three largest along an axis, or as many as there are.
Array largest(const Array& x, int axis) {
  Shape shape = x.shape;
  shape[axis] = std::min<int64_t>(shape[axis], 3);
  return ref::tabulate(shape, [&](const Shape& at) {
    std::vector<double> line(x.shape[axis]);
    Shape other = at;
    for (other[axis] = 0; other[axis] < x.shape[axis]; ++other[axis]) line[other[axis]] = x.at(other);
    std::sort(line.rbegin(), line.rend());
    return line[at[axis]];
  });
}

/// Gathers, and adds what it has gathered back in, times the second input.
Instance gathering(Random& random) {
  const Shape shape{between(random, 1, 4), between(random, 1, 9), pick(random, {1, 5, 17})};
  const int axis = any_axis(random, shape);
  Shape picks{between(random, 1, shape[0]), between(random, 1, shape[1]), shape[2]};
  picks[axis] = between(random, 1, 7);
  const Array indices =
      ref::tabulate(picks, [&](const Shape&) { return static_cast<double>(random.below(shape[axis])); });
  return {{shape, picks},
          [=](const Variables& in) {
            const Tensor places = beside(in[0], indices, DType::int32);
            return scatter_add(in[0], axis, places, gather(in[0], axis, places) * in[1]);
          },
          [=](const Arrays& in) {
            Array sums = in[0];
            ref::tabulate(picks, [&](const Shape& at) {
              Shape to = at;
              to[axis] = static_cast<int64_t>(indices.at(at));
              return sums.values[(to[0] * shape[1] + to[1]) * shape[2] + to[2]] += in[0].at(to) * in[1].at(at);
            });
            return sums;
          }};
}

/// The first and the last of three parts change places.
Instance stacking(Random& random) {
  const int64_t rows = between(random, 1, 5), size = any_channels(random);
  return {{{rows, 3 * size}},
          [](const Variables& in) {
            const Variables parts = split(in[0], 1, 3);
            return stack({parts[2], parts[0]}, -2);
          },
          [=](const Arrays& in) {
            return ref::tabulate({rows, 2, size}, [&](const Shape& at) {
              return in[0].at({at[0], (1 - at[1]) * 2 * size + at[2]});
            });
          }};
}

Instance integers(Random& random) {
  const Shape shape{between(random, 1, 30), between(random, 2, 9)};
  return {{shape},
          [=](const Variables& in) {
            const DeviceScope here(in[0].value().device());
            const Tensor rows = arange(shape[0]),
                         labels = (floor_divide(7 - rows * 5, 2) + maximum(rows, 4)) % shape[1];
            return broadcast_to(in[0] * one_hot(labels, shape[1]), {2, shape[0], shape[1]});
          },
          [=](const Arrays& in) {
            return ref::tabulate({2, shape[0], shape[1]}, [&](const Shape& at) {
              const auto whole = static_cast<int64_t>(std::floor(static_cast<double>(7 - at[1] * 5) / 2)) +
                                 std::max<int64_t>(at[1], 4);
              return (whole - at[2]) % shape[1] == 0 ? in[0].at(at) : 0;
            });
          }};
}

std::vector<OpCase> general_cases() {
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
      unary(
          "relu6", [](const Variable& x) { return relu6(x * 2); },
          [](double x) { return std::clamp(2 * x, 0.0, 6.0); }),
      unary("hard_swish", hard_swish, [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }),
      unary("hard_sigmoid", hard_sigmoid, [](double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }),
      unary("gelu_tanh", gelu_tanh,
            [](double x) { return x * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2; }),
      unary("sin", sin, [](double x) { return std::sin(x); }),
      unary("cos", cos, [](double x) { return std::cos(x); }),
      unary("erf", erf, [](double x) { return std::erf(x); }),
      unary(
          "clamp", [](const Variable& x) { return clamp(x, -1, 2); },
          [](double x) { return std::clamp(x, -1.0, 2.0); }),
      unary(
          "cube", [](const Variable& x) { return pow(x, 3); }, [](double x) { return x * x * x; }),
      of_two(
          "pow", [](const Variable& a, const Variable& b) { return pow(a, b); },
          [](double a, double b) { return std::pow(a, b); }, 0.25F),
      of_two(
          "minimum", [](const Variable& a, const Variable& b) { return minimum(a, b); },
          [](double a, double b) { return std::min(a, b); }),
      of_two(
          "maximum", [](const Variable& a, const Variable& b) { return maximum(a, b); },
          [](double a, double b) { return std::max(a, b); }),
      of_two(
          "where", [](const Variable& a, const Variable& b) { return where(a > 0, a, b); },
          [](double a, double b) { return a > 0 ? a : b; }),
      of_two("comparisons", comparisons, compared),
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
      {"several axes", 12, over_axes},
      along_axis(
          "min", [](const Variable& x, int axis) { return min(x, axis, {.keep_axis = true}); },
          [](const Array& x, int axis) { return ref::map(ref::max(ref::map(x, std::negate()), axis), std::negate()); }),
      along_axis(
          "argmax",
          [](const Variable& x, int axis) { return gather(x, axis, argmax(x.value(), axis, {.keep_axis = true})); },
          ref::max),
      along_axis(
          "top_k",
          [](const Variable& x, int axis) { return top_k(x, std::min<int64_t>(x.shape()[axis], 3), axis).values; },
          largest),
      along_axis(
          "softmax along an axis", [](const Variable& x, int axis) { return softmax(x, axis); }, softmax_along),
      along_axis("flip", flip, flipped),
      {"gather and scatter_add", 12, gathering},
      {"split and stack", 4, stacking},
      {"integers and one_hot", 6, integers},
      {"permute", 12, permutation},
      {"slice", 20, slicing},
      {"concatenate and pad", 12, joining},
      {"matmul", 40, small_product},
      {"large matmul", 16, large_product},
  };
}

}  // namespace

std::vector<OpCase> op_cases() {
  std::vector<OpCase> all;
  for (const auto part : {general_cases, layer_cases, loss_cases, sequence_cases}) {
    for (const OpCase& one : part()) all.push_back(one);
  }
  return all;
}

}  // namespace spool::app
