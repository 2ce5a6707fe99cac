// Naive versions of the ops, in double precision, which share no code with the library's.
#pragma once

#include <functional>
#include <spool/core/shape.hpp>
#include <vector>

namespace spool::app::reference {

struct Array {
  Shape shape;
  std::vector<double> values;

  /// An index with too many axes, or beyond an axis of size 1, is broadcast.
  double at(const Shape& index) const;
};

/// The array whose element at each index is value(index).
Array tabulate(const Shape& shape, const std::function<double(const Shape&)>& value);

Array map(const Array& x, const std::function<double(double)>& function);
Array map(const Array& a, const Array& b, const std::function<double(double, double)>& function);
Array add(const Array& a, const Array& b);
Array relu(const Array& x);

Array matmul(const Array& a, const Array& b);
Array permute(const Array& x, const std::vector<int>& axes);
Array swap_last_axes(const Array& x);

/// These keep the axis, with size 1.
Array sum(const Array& x, int axis);
Array mean(const Array& x, int axis);
Array max(const Array& x, int axis);
Array flat(const Array& x);
Array log_softmax(const Array& x);

struct Sliding {
  Extent stride = 1, padding = 0, padding_after = padding, dilation = 1;
};
struct Pooling {
  bool maximum, ceil_mode, count_padding;
};

/// The groups follow from the weights' channels.
Array conv2d(const Array& x, const Array& weight, const Sliding& sliding);
Array conv_transpose2d(const Array& x, const Array& weight, Extent stride, Extent padding, Extent extra);
Array pool(const Array& x, Extent kernel, const Sliding& sliding, Pooling how);
Array resize(const Array& x, int axis, int64_t size, bool linear, bool align_corners);
Array adaptive_average_pool(const Array& x, Extent size);
/// (x - mean) / sqrt(variance + 1e-5), by each channel's own statistics.
Array standardize(const Array& x);

/// One layer of PyTorch's LSTM or GRU on x, the weights and biases of the input and of the state, and the initial
/// hidden state and cell -> (N, T + 2, H): the outputs, then the final hidden state and cell (zeros for a GRU).
Array recurrent(const std::vector<Array>& in, const std::vector<int64_t>& lengths, bool reverse);

}  // namespace spool::app::reference
