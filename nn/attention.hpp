// Multi-head attention (Vaswani et al., 2017), with the parameters of PyTorch's.
#pragma once

#include <spool/autograd/attention.hpp>
#include <spool/autograd/composed_ops.hpp>
#include <spool/nn/dense.hpp>

namespace spool::nn {

struct MultiheadAttentionOptions {
  bool causal = false;  // each position sees only itself and those before it
  float dropout = 0;    // of the weights
};

/// (N, T, width) -> (N, T, width). A padding mask is (N, K), with 1 for each real token and 0 for padding.
class MultiheadAttention : public Layer {
 public:
  const Parameter weight, bias;  // the projections to queries, keys and values: (3 width, width), (3 width)

  MultiheadAttention(int64_t width, int64_t heads, MultiheadAttentionOptions options = {})
      : weight(parameter("in_proj_weight", xavier_uniform(3 * width, width))),
        bias(parameter("in_proj_bias", Tensor::zeros({3 * width}))),
        output_(*this, "out_proj", width, width),
        heads_(heads),
        options_(options) {
    detail::require(heads > 0 && width % heads == 0, "MultiheadAttention", "the width ", width,
                    " must be a multiple of the ", heads, " heads.");
    output_.bias.set_value(Tensor::zeros({width}));
  }
  MultiheadAttention(Module& parent, const std::string& name, int64_t width, int64_t heads,
                     MultiheadAttentionOptions options = {})
      : MultiheadAttention(width, heads, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override { return (*this)(x, Tensor()); }

  Variable operator()(const Variable& x, const Tensor& mask) {
    const InLayer here(path());
    return attend(split(dense(x, weight, bias), -1, 3), mask);
  }

  /// The keys and values come from `memory`, which is (N, K, width). The mask may be {}.
  Variable operator()(const Variable& x, const Variable& memory, const Tensor& mask) {
    const InLayer here(path());
    const std::vector<Variable> weights = split(weight, 0, 3), biases = split(bias, 0, 3);
    const auto project = [&](const Variable& from, size_t i) { return dense(from, weights[i], biases[i]); };
    return attend({project(x, 0), project(memory, 1), project(memory, 2)}, mask);
  }

 private:
  /// `parts` are the queries, the keys and the values.
  Variable attend(std::vector<Variable> parts, const Tensor& mask) {
    const Shape shape = parts[0].shape(), keys = parts[1].shape();
    detail::require(shape.rank() == 3 && keys.rank() == 3, "MultiheadAttention", "the input is ",
                    shape.rank() == 3 ? keys : shape, ", but must be (N, T, width).");
    detail::require(!mask.defined() || mask.shape() == keys.part(0, 2), "MultiheadAttention", "the padding mask is ",
                    mask.shape(), ", but must be ", keys.part(0, 2), ".");
    for (Variable& part : parts)
      part = transpose(reshape(part, {part.shape()[0], part.shape()[1], heads_, shape[2] / heads_}), 1, 2);
    const Variable found = attention(parts[0], parts[1], parts[2],
                                     {.mask = mask.defined() ? mask.reshape({keys[0], 1, 1, keys[1]}) : mask,
                                      .causal = options_.causal,
                                      .dropout = training() ? options_.dropout : 0});
    return output_(reshape(transpose(found, 1, 2), shape));
  }

  Dense output_;
  int64_t heads_;
  MultiheadAttentionOptions options_;
};

}  // namespace spool::nn
