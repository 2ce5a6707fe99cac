// One layer of a Transformer, in the forms that encoders, decoders and vision transformers have.
#pragma once

#include <spool/nn/attention.hpp>
#include <spool/nn/layer_norm.hpp>

namespace spool::nn {

struct TransformerLayerOptions {
  enum class Function { relu, gelu, gelu_tanh, silu };

  int64_t width = 128, heads = 4, inner = 256;  // the last is the feed-forward layer's width
  float dropout = 0, inner_dropout = 0;         // of each branch, and within the feed-forward layer
  bool norm_first = true;                       // else each norm follows the sum of its branch and its input
  bool rms = false;                             // RMS norm, in place of layer norm
  float epsilon = 1e-5F;
  Function function = Function::relu;
  bool gated = false;        // the function's result multiplies a second projection
  bool layer_scale = false;  // each branch has a learnt factor for each channel
  /// Its `causal` is for the layer's own sequence, and its `bias` for the feed-forward layer too.
  MultiheadAttentionOptions attention = {};
  bool cross = false;  // it also attends to a memory, as a decoder's does
};

/// (N, T, width) -> (N, T, width), or the same for rows. The parameters have the names of torchvision's EncoderBlock.
class TransformerLayer : public Layer {
 public:
  explicit TransformerLayer(const TransformerLayerOptions& options);
  TransformerLayer(Module& parent, const std::string& name, const TransformerLayerOptions& options)
      : TransformerLayer(options) {
    attach(parent, name);
  }

  /// Masks are (N, K), with 1 for each real token and 0 for padding.
  Variable operator()(const Variable& x) override { return feed_forward(attend(x)); }
  Variable operator()(const Variable& x, const Tensor& mask) { return feed_forward(attend(x, {.mask = mask})); }
  Variable operator()(const Variable& x, const Variable& memory, const Tensor& memory_mask) {
    return feed_forward(attend_to(attend(x), memory, nullptr, {.mask = memory_mask}));
  }

  /// The three branches, each with its norm and its sum.
  Variable attend(const Variable& x, const Attending& how = {});
  Variable attend_to(const Variable& x, const Variable& memory, const Sequences* sequences, const Attending& how);
  Variable feed_forward(const Variable& x);

  CrossAttention& cross_attention() const;

 private:
  struct Branch {
    Layer* norm = nullptr;
    Parameter scale = {};
  };
  Branch add_branch(const std::string& name);
  Dense& add_dense(const std::string& name, int64_t inputs, int64_t outputs, Activation activation = Activation::none);
  Variable through(const Branch& branch, const Variable& x,
                   const std::function<Variable(const Variable&)>& layer) const;

  TransformerLayerOptions options_;
  Branch first_;
  MultiheadAttention attention_;
  Branch middle_;
  CrossAttention* cross_;
  Branch last_;
  Module mlp_{*this, "mlp"};
  Dense *widen_, *gate_, *narrow_;
};

/// The norm that such layers have, as a child of `parent`.
Layer& add_norm(Module& parent, const std::string& name, const TransformerLayerOptions& options);

/// (count, width): for each position from `first` on, the sines of all its angles, and then their cosines.
Tensor sinusoidal_positions(int64_t count, int64_t width, int64_t first = 0);

}  // namespace spool::nn
