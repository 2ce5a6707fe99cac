#include <spool/nn/transformer_layer.hpp>

#include <cmath>

namespace spool::nn {

using Function = TransformerLayerOptions::Function;

namespace {

MultiheadAttentionOptions without_causal(MultiheadAttentionOptions options) {
  options.causal = false;
  return options;
}

}  // namespace

TransformerLayer::TransformerLayer(const TransformerLayerOptions& options)
    : options_(options),
      first_(add_branch("1")),
      attention_(*this, "self_attention", options.width, options.heads, options.attention),
      middle_(options.cross ? add_branch("cross") : Branch()),
      cross_(options.cross ? &add<CrossAttention>("cross_attention", options.width, options.heads,
                                                  without_causal(options.attention))
                           : nullptr),
      last_(add_branch("2")),
      widen_(&add_dense("0", options.width, options.inner,
                        options.function == Function::relu ? Activation::relu : Activation::none)),
      gate_(options.gated ? &add_dense("gate", options.width, options.inner) : nullptr),
      narrow_(&add_dense("3", options.inner, options.width)) {}

TransformerLayer::Branch TransformerLayer::add_branch(const std::string& name) {
  return {&add_norm(*this, "ln_" + name, options_),
          options_.layer_scale ? parameter("scale_" + name, Tensor::full({options_.width}, 1)) : Parameter()};
}

Dense& TransformerLayer::add_dense(const std::string& name, int64_t inputs, int64_t outputs, Activation activation) {
  Dense& layer = mlp_.add<Dense>(name, inputs, outputs, DenseOptions{options_.attention.bias, activation});
  layer.weight.set_value(xavier_uniform(outputs, inputs));
  if (layer.bias.defined()) layer.bias.set_value(Tensor::zeros({outputs}));
  return layer;
}

Variable TransformerLayer::through(const Branch& branch, const Variable& x,
                                   const std::function<Variable(const Variable&)>& layer) const {
  const InLayer here(path());
  Variable change = layer(options_.norm_first ? (*branch.norm)(x) : x);
  if (branch.scale.defined()) change = change * branch.scale;
  const Variable sum = x + dropout(change, training() ? options_.dropout : 0);
  return options_.norm_first ? sum : (*branch.norm)(sum);
}

Variable TransformerLayer::attend(const Variable& x, const Attending& how) {
  return through(first_, x, [&](const Variable& input) { return attention_.attend(input, how); });
}

CrossAttention& TransformerLayer::cross_attention() const {
  detail::require(cross_ != nullptr, "TransformerLayer", "to attend to a memory, it needs the option `cross`.");
  return *cross_;
}

Variable TransformerLayer::attend_to(const Variable& x, const Variable& memory, const Sequences* sequences,
                                     const Attending& how) {
  CrossAttention& cross = cross_attention();
  return through(middle_, x, [&](const Variable& input) { return cross(input, memory, sequences, how); });
}

Variable TransformerLayer::feed_forward(const Variable& x) {
  return through(last_, x, [&](const Variable& input) {
    Variable wide = (*widen_)(input);  // with its ReLU
    if (options_.function == Function::gelu) wide = gelu(wide);
    if (options_.function == Function::gelu_tanh) wide = gelu_tanh(wide);
    if (options_.function == Function::silu) wide = silu(wide);
    if (gate_ != nullptr) wide = wide * (*gate_)(input);
    return (*narrow_)(dropout(wide, training() ? options_.inner_dropout : 0));
  });
}

Layer& add_norm(Module& parent, const std::string& name, const TransformerLayerOptions& options) {
  if (options.rms) return parent.add<RmsNorm>(name, options.width, LayerNormOptions{options.epsilon});
  return parent.add<LayerNorm>(name, options.width, LayerNormOptions{options.epsilon});
}

Tensor sinusoidal_positions(int64_t count, int64_t width, int64_t first) {
  const int64_t sines = (width + 1) / 2;
  std::vector<float> table(count * width);
  for (int64_t column = 0; column < width; ++column) {
    const double rate = std::pow(10000, -2 * static_cast<double>(column % sines) / static_cast<double>(width));
    for (int64_t row = 0; row < count; ++row) {
      const double angle = rate * static_cast<double>(first + row);
      table[row * width + column] = static_cast<float>(column < sines ? std::sin(angle) : std::cos(angle));
    }
  }
  return Tensor::from({count, width}, table);
}

}  // namespace spool::nn
