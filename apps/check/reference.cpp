#include <spool/apps/check/reference.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace spool::app::reference {
namespace {

Shape broadcast(const Shape& a, const Shape& b) {
  Shape both = a.rank() > b.rank() ? a : b;
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) both[-back] = std::max(a[-back], b[-back]);
  return both;
}

Shape with(Shape index, int axis, int64_t value) {
  index[axis] = value;
  return index;
}

Array fold(const Array& x, int axis, double start, const std::function<double(double, double)>& join) {
  return tabulate(with(x.shape, axis, 1), [&](const Shape& index) {
    double total = start;
    for (int64_t i = 0; i < x.shape[axis]; ++i) total = join(total, x.at(with(index, axis, i)));
    return total;
  });
}

Shape slid(const Shape& x, Extent kernel, Extent stride, Extent padding, int64_t channels) {
  return {x[0], (x[1] + 2 * padding.height - kernel.height) / stride.height + 1,
          (x[2] + 2 * padding.width - kernel.width) / stride.width + 1, channels};
}

/// Calls visit(ky, kx, pixel) for each pixel inside the image of the window at `index`.
template <class Visit>
void for_window(const Array& x, const Shape& index, Extent kernel, Extent stride, Extent padding, const Visit& visit) {
  for (int64_t ky = 0; ky < kernel.height; ++ky) {
    for (int64_t kx = 0; kx < kernel.width; ++kx) {
      const int64_t y = index[1] * stride.height + ky - padding.height,
                    u = index[2] * stride.width + kx - padding.width;
      if (y >= 0 && y < x.shape[1] && u >= 0 && u < x.shape[2])
        visit(ky, kx, &x.values[((index[0] * x.shape[1] + y) * x.shape[2] + u) * x.shape[3]]);
    }
  }
}

}  // namespace

double Array::at(const Shape& index) const {
  int64_t position = 0;
  for (int back = shape.rank(); back > 0; --back)
    position = position * shape[-back] + (shape[-back] == 1 ? 0 : index[-back]);
  return values.at(position);
}

Array tabulate(const Shape& shape, const std::function<double(const Shape&)>& value) {
  Array result{shape, std::vector<double>(shape.elements())};
  Shape index = shape;
  for (int64_t position = 0; position < shape.elements(); ++position) {
    int64_t rest = position;
    for (int axis = shape.rank() - 1; axis >= 0; rest /= shape[axis--]) index[axis] = rest % shape[axis];
    result.values[position] = value(index);
  }
  return result;
}

Array map(const Array& x, const std::function<double(double)>& function) {
  Array result = x;
  for (double& value : result.values) value = function(value);
  return result;
}

Array map(const Array& a, const Array& b, const std::function<double(double, double)>& function) {
  return tabulate(broadcast(a.shape, b.shape), [&](const Shape& index) { return function(a.at(index), b.at(index)); });
}

Array add(const Array& a, const Array& b) { return map(a, b, std::plus()); }
Array relu(const Array& x) {
  return map(x, [](double value) { return std::max(value, 0.0); });
}

Array matmul(const Array& a, const Array& b) {
  const int64_t depth = a.shape[-1], columns = b.shape[-1];
  // Where each row of a, and each matrix of b, begins.
  const auto starts = [](const Shape& shape, int64_t step) {
    return tabulate(shape, [step, next = -step](const Shape&) mutable { return static_cast<double>(next += step); });
  };
  const Array rows = starts(with(a.shape, -1, 1), depth),
              matrices = starts(with(with(b.shape, -1, 1), -2, 1), depth * columns);
  return tabulate(with(broadcast(rows.shape, matrices.shape), -1, columns), [&](const Shape& index) {
    const double* row = &a.values[static_cast<size_t>(rows.at(index))];
    const double* column = &b.values[static_cast<size_t>(matrices.at(index)) + index[-1]];
    double total = 0;
    for (int64_t k = 0; k < depth; ++k) total += row[k] * column[k * columns];
    return total;
  });
}

Array permute(const Array& x, const std::vector<int>& axes) {
  Shape shape;
  for (const int axis : axes) shape.push_back(x.shape[axis]);
  return tabulate(shape, [&](const Shape& index) {
    Shape from = index;
    for (int i = 0; i < index.rank(); ++i) from[axes[i]] = index[i];
    return x.at(from);
  });
}

Array swap_last_axes(const Array& x) {
  std::vector<int> axes(x.shape.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[axes.size() - 1], axes[axes.size() - 2]);
  return permute(x, axes);
}

Array sum(const Array& x, int axis) { return fold(x, axis, 0, std::plus()); }
Array mean(const Array& x, int axis) {
  return map(sum(x, axis), [&](double total) { return total / static_cast<double>(x.shape[axis]); });
}
Array max(const Array& x, int axis) {
  return fold(x, axis, -HUGE_VAL, [](double a, double b) { return std::max(a, b); });
}
Array flat(const Array& x) { return {{x.shape.elements()}, x.values}; }

Array log_softmax(const Array& x) {
  return map(x, sum(map(x, [](double value) { return std::exp(value); }), -1),
             [](double value, double total) { return value - std::log(total); });
}

Array conv2d(const Array& x, const Array& weight, Extent stride, Extent padding) {
  const Extent kernel{weight.shape[0], weight.shape[1]};
  const int64_t channels = weight.shape[2], filters = weight.shape[3];
  return tabulate(slid(x.shape, kernel, stride, padding, filters), [&](const Shape& index) {
    double total = 0;
    for_window(x, index, kernel, stride, padding, [&](int64_t ky, int64_t kx, const double* pixel) {
      const double* weights = &weight.values[(ky * kernel.width + kx) * channels * filters + index[3]];
      for (int64_t c = 0; c < channels; ++c) total += pixel[c] * weights[c * filters];
    });
    return total;
  });
}

Array conv_transpose2d(const Array& x, const Array& weight, Extent stride, Extent padding, Extent extra) {
  const Shape shape{x.shape[0], (x.shape[1] - 1) * stride.height - 2 * padding.height + weight.shape[0] + extra.height,
                    (x.shape[2] - 1) * stride.width - 2 * padding.width + weight.shape[1] + extra.width,
                    weight.shape[2]};
  return tabulate(shape, [&](const Shape& at) {
    double total = 0;
    for (int64_t row = 0; row < x.shape[1]; ++row) {
      for (int64_t column = 0; column < x.shape[2]; ++column) {
        const int64_t down = at[1] + padding.height - row * stride.height,
                      across = at[2] + padding.width - column * stride.width;
        if (down < 0 || down >= weight.shape[0] || across < 0 || across >= weight.shape[1]) continue;
        for (int64_t c = 0; c < x.shape[3]; ++c)
          total += x.at({at[0], row, column, c}) * weight.at({down, across, at[3], c});
      }
    }
    return total;
  });
}

Array pool(const Array& x, Extent kernel, Extent stride, Extent padding, bool maximum) {
  return tabulate(slid(x.shape, kernel, stride, padding, x.shape[3]), [&](const Shape& index) {
    double total = maximum ? -HUGE_VAL : 0;
    for_window(x, index, kernel, stride, padding, [&](int64_t, int64_t, const double* pixel) {
      total = maximum ? std::max(total, pixel[index[3]])
                      : total + pixel[index[3]] / static_cast<double>(kernel.height * kernel.width);
    });
    return total;
  });
}

Array adaptive_average_pool(const Array& x, Extent size) {
  return tabulate({x.shape[0], size.height, size.width, x.shape[3]}, [&](const Shape& index) {
    // A pixel counts if its stretch of the axis overlaps the window's.
    const auto overlaps = [&](int axis, int64_t pixel, int64_t parts) {
      return (pixel + 1) * parts > index[axis] * x.shape[axis] && pixel * parts < (index[axis] + 1) * x.shape[axis];
    };
    double total = 0;
    double count = 0;
    for (int64_t y = 0; y < x.shape[1]; ++y) {
      for (int64_t u = 0; u < x.shape[2]; ++u) {
        if (!overlaps(1, y, size.height) || !overlaps(2, u, size.width)) continue;
        total += x.at({index[0], y, u, index[3]});
        ++count;
      }
    }
    return total / count;
  });
}

Array standardize(const Array& x) {
  const Array rows{{x.shape.elements() / x.shape[-1], x.shape[-1]}, x.values};
  const Array centred = map(rows, mean(rows, 0), std::minus());
  const Array variance = mean(map(centred, centred, std::multiplies()), 0);
  return {x.shape,
          map(centred, variance, [](double value, double spread) { return value / std::sqrt(spread + 1e-5); }).values};
}

Array recurrent(const std::vector<Array>& in, const std::vector<int64_t>& lengths, bool reverse) {
  const int64_t steps = in[0].shape[1], size = in[2].shape[1];
  const bool lstm = in[2].shape[0] == 4 * size;
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const auto affine = [](const Array& weight, const Array& bias, const double* x) {
    std::vector<double> y = bias.values;
    for (size_t i = 0; i < y.size(); ++i)
      y[i] = std::inner_product(x, x + weight.shape[1], &weight.values[i * weight.shape[1]], y[i]);
    return y;
  };
  Array result = tabulate({std::ssize(lengths), steps + 2, size}, [](const Shape&) { return 0.0; });
  for (int64_t n = 0; n < std::ssize(lengths); ++n) {
    double *h = &result.values[(n * (steps + 2) + steps) * size], *c = h + size;
    std::copy_n(&in[5].values[n * size], size, h);
    if (lstm) std::copy_n(&in[6].values[n * size], size, c);
    for (int64_t step = 0; step < lengths[n]; ++step) {
      const int64_t t = reverse ? lengths[n] - 1 - step : step;
      const std::vector<double> a = affine(in[1], in[3], &in[0].values[(n * steps + t) * in[0].shape[2]]),
                                b = affine(in[2], in[4], h);
      for (int64_t i = 0; i < size; ++i) {
        const auto gate = [&](int64_t g) { return a[g * size + i] + b[g * size + i]; };
        if (lstm) {
          c[i] = sigmoid(gate(1)) * c[i] + sigmoid(gate(0)) * std::tanh(gate(2));
          h[i] = sigmoid(gate(3)) * std::tanh(c[i]);
        } else {
          h[i] = (1 - sigmoid(gate(1))) * std::tanh(a[2 * size + i] + sigmoid(gate(0)) * b[2 * size + i]) +
                 sigmoid(gate(1)) * h[i];
        }
        result.values[(n * (steps + 2) + t) * size + i] = h[i];
      }
    }
  }
  return result;
}

}  // namespace spool::app::reference
