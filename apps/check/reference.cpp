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

/// Counts the windows that fit, one by one. With `ceil_mode` one more may begin in the image and end beyond the
/// padding.
Shape slid(const Shape& x, Extent kernel, const Sliding& s, int64_t channels, bool ceil_mode = false) {
  const auto count = [=](int64_t size, int64_t reach, int64_t stride, int64_t before, int64_t after) {
    int64_t windows = 0;
    while (windows * stride - before + reach <= size + after) ++windows;
    const bool leftover = (windows - 1) * stride - before + reach < size + after;
    return windows + (ceil_mode && leftover && windows * stride - before < size ? 1 : 0);
  };
  return {
      x[0],
      count(x[1], (kernel.height - 1) * s.dilation.height + 1, s.stride.height, s.padding.height,
            s.padding_after.height),
      count(x[2], (kernel.width - 1) * s.dilation.width + 1, s.stride.width, s.padding.width, s.padding_after.width),
      channels};
}

/// Calls visit(ky, kx, pixel) for each pixel inside the image of the window at `index`.
template <class Visit>
void for_window(const Array& x, const Shape& index, Extent kernel, const Sliding& s, const Visit& visit) {
  for (int64_t ky = 0; ky < kernel.height; ++ky) {
    for (int64_t kx = 0; kx < kernel.width; ++kx) {
      const int64_t y = index[1] * s.stride.height + ky * s.dilation.height - s.padding.height,
                    u = index[2] * s.stride.width + kx * s.dilation.width - s.padding.width;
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

Array conv2d(const Array& x, const Array& weight, const Sliding& sliding) {
  const Extent kernel{weight.shape[0], weight.shape[1]};
  const int64_t channels = weight.shape[2], filters = weight.shape[3];
  return tabulate(slid(x.shape, kernel, sliding, filters), [&](const Shape& index) {
    const int64_t first = index[3] / (filters * channels / x.shape[3]) * channels;  // of the filter's group
    double total = 0;
    for_window(x, index, kernel, sliding, [&](int64_t ky, int64_t kx, const double* pixel) {
      const double* weights = &weight.values[(ky * kernel.width + kx) * channels * filters + index[3]];
      for (int64_t c = 0; c < channels; ++c) total += pixel[first + c] * weights[c * filters];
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

Array pool(const Array& x, Extent kernel, const Sliding& sliding, Pooling how) {
  const Extent stride = sliding.stride, padding = sliding.padding;
  return tabulate(slid(x.shape, kernel, sliding, x.shape[3], how.ceil_mode), [&](const Shape& index) {
    double total = how.maximum ? -HUGE_VAL : 0;
    int64_t count = 0;
    for_window(x, index, kernel, sliding, [&](int64_t, int64_t, const double* pixel) {
      total = how.maximum ? std::max(total, pixel[index[3]]) : total + pixel[index[3]];
      ++count;
    });
    const int64_t padded = std::min(kernel.height, x.shape[1] + 2 * padding.height - index[1] * stride.height) *
                           std::min(kernel.width, x.shape[2] + 2 * padding.width - index[2] * stride.width);
    return how.maximum ? total : total / static_cast<double>(how.count_padding ? padded : count);
  });
}

Array resize(const Array& x, int axis, int64_t size, bool linear, bool align_corners) {
  const auto from = static_cast<double>(x.shape[axis]), to = static_cast<double>(size);
  return tabulate(with(x.shape, axis, size), [&](const Shape& index) {
    const auto i = static_cast<double>(index[axis]);
    // PyTorch finds the nearest pixel in float32, which decides where a position is whole.
    if (!linear)
      return x.at(with(index, axis, static_cast<int64_t>(static_cast<float>(i) * static_cast<float>(from / to))));
    const double position =
        align_corners ? i * (from - 1) / std::max(to - 1, 1.0) : std::clamp((i + 0.5) * from / to - 0.5, 0.0, from - 1);
    double total = 0;
    for (int64_t j = 0; j < x.shape[axis]; ++j)
      total += x.at(with(index, axis, j)) * std::max(1 - std::abs(position - static_cast<double>(j)), 0.0);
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
