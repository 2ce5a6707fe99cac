// The shape rules of the fused attention kernel.
#include <spool/core/math.hpp>
#include <spool/core/ops/operands.hpp>
#include <spool/core/sequence_math.hpp>

namespace spool::detail {
namespace {

/// The kernel's view of an op's inputs, or of their gradients.
class AttentionCall {
 public:
  AttentionCall(const char* op, const Tensor& result, const AttentionLayout& layout)
      : call(op, result), layout_(layout) {}

  Launch call;

  /// `heads` heads of so many channels, from the column `first` on.
  template <class T>
  auto heads_of(const Operand<T>& x, int64_t first, int64_t heads, int64_t channels) {
    const Shape& shape = x.tensor->shape();
    using Heads = seam::Heads<decltype(call.address(x))>;
    if (layout_.heads_first) return Heads{call.address(x), heads * channels, shape[-2] * channels, channels};
    return Heads{call.address(x.from(first).moving(x.traffic / shape[-1] * heads * channels)), shape[-1], channels,
                 shape[-1]};
  }

  /// The queries, the keys and the values. One that is undefined follows the one before it, in the same rows.
  template <class Parts, class Use>
  auto parts_of(Parts& x, const Use& use) {
    const int64_t keys = x[1].defined() ? 1 : 0, values = x[2].defined() ? 2 : keys;
    const int64_t first_key = keys == 0 ? layout_.heads * layout_.channels : 0;
    const int64_t first_value = values == keys ? first_key + layout_.key_heads * layout_.channels : 0;
    return std::array{heads_of(use(x[0]), 0, layout_.heads, layout_.channels),
                      heads_of(use(x[keys]), first_key, layout_.key_heads, layout_.channels),
                      heads_of(use(x[values]), first_value, layout_.key_heads, layout_.value_channels)};
  }

  seam::Attention describe(const Tensors& in) {
    const auto [queries, keys, values] = parts_of(in, input<>);
    const Shape shape = in[3].defined() ? in[3].shape() : Shape{1, 1, 1, 1};
    const auto step = [&](int axis) { return shape[axis] == 1 ? 0 : shape.part(axis + 1, 4).elements(); };
    const Sequences& own = layout_.keys;
    return {layout_.queries.count(),
            layout_.heads,
            layout_.key_heads,
            layout_.channels,
            layout_.value_channels,
            layout_.queries.longest(),
            own.longest(),
            layout_.queries.starts.data(),
            own.starts.data(),
            own.rows.empty() ? nullptr : own.rows.data(),
            queries,
            keys,
            values,
            {call.address(optional_input<float>(in[3])), step(0), step(1), step(2)},
            layout_.scale,
            layout_.causal};
  }

  /// Of one product for each of so many channels.
  double flops(int64_t channels) const {
    int64_t pairs = 0;
    for (int64_t i = 0; i < layout_.queries.count(); ++i) pairs += layout_.queries.length(i) * layout_.keys.length(i);
    return 2.0 * static_cast<double>(pairs * layout_.heads * channels);
  }

 private:
  const AttentionLayout& layout_;
};

}  // namespace

Tensor attend(const AttentionLayout& layout, const Tensors& in) {
  Shape shape = in[0].shape();
  shape[-1] = layout.value_channels * (layout.heads_first ? 1 : layout.heads);
  Tensor y = Tensor::empty(shape, product_dtype(in[0].device()), in[0].device());
  AttentionCall view("attention", y, layout);
  view.call.run(view.flops(layout.channels + layout.value_channels), &seam::Kernels::attend, view.describe(in),
                view.heads_of(output(y), 0, layout.heads, layout.value_channels));
  return y;
}

Tensors attention_gradients(const AttentionLayout& layout, const Tensors& in, const Tensor& dy, bool of_bias) {
  Tensors d(4);
  for (size_t i = 0; i < 3; ++i) {
    if (in[i].defined())
      d[i] = (dy.size() > 0 ? Tensor::empty : Tensor::zeros)(in[i].shape(), in[i].dtype(), dy.device());
  }
  if (of_bias)
    d[3] = Tensor::zeros({layout.queries.count(), layout.heads, layout.queries.longest(), layout.keys.longest()},
                         DType::float32, dy.device());
  AttentionCall view("attention_gradient", dy, layout);
  const auto [queries, keys, values] = view.parts_of(d, output<>);
  view.call.run(view.flops(3 * layout.channels + 2 * layout.value_channels), &seam::Kernels::attend_gradient,
                view.describe(in), view.heads_of(input(dy), 0, layout.heads, layout.value_channels),
                seam::AttentionGradients{queries, keys, values, view.call.address(output<float>(d[3]))});
  if (of_bias) d[3] = sum_to(std::move(d[3]), in[3].shape());
  return d;
}

}  // namespace spool::detail
