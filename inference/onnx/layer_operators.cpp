// The operators that become spool's layers, with what follows them fused in; and pooling.
#include <cmath>
#include <spool/inference/onnx/operators.hpp>
#include <spool/nn/batch_norm.hpp>
#include <spool/nn/dense.hpp>
#include <spool/nn/layer_norm.hpp>

namespace spool::onnx {
namespace {

using detail::require;

const Order channels_last{0, 2, 3, 1};

Value images(Planner& planner) {
  const Value x = planner.input(0);
  require(x.batch_axis <= 0, "its input", "the samples are not its first axis.");
  return planner.arranged(x, channels_last);
}

Constant weight_of(Planner& planner, const Value& value, int rank) {
  require(value.is_constant() && value.constant.numbers.dtype() == DType::float32, "its weights",
          "spool needs them as floats in the file, not computed by other nodes.");
  require(value.shape.rank() == rank && value.shape.elements() > 0, "its weights", "they are ", value.shape,
          ", but must have ", rank, " axes.");
  return planner.plain(value).constant;
}

/// Adds an input that has a number for each channel. The newer exporter makes up a bias of zeros for a layer without
/// one.
bool add_vector(Planner& planner, Layers::Weights& weights, const char* role, const Value& value, int64_t channels) {
  require(value.shape.elements() == channels, role, "it is ", value.shape, ", but there are ", channels, " channels.");
  const Constant vector = weight_of(planner, planner.reshaped(value, {channels}), 1);
  const bool made_up = role == std::string("bias") && vector.source.empty() && planner.node().type == "Conv" &&
                       max(abs(vector.numbers)).item() == 0;
  if (!made_up) weights.emplace_back(role, vector);
  return !made_up;
}

Extent extent_of(const Node& node, const char* attribute, int64_t otherwise) {
  const Integers pair = node.integers(attribute, {otherwise, otherwise});
  require(pair.size() == 2 && std::min(pair[0], pair[1]) > 0 && std::max(pair[0], pair[1]) <= 1 << 20, attribute,
          "it needs two numbers from 1 to 2^20.");
  return {pair[0], pair[1]};
}

/// Before and after.
std::pair<Extent, Extent> padding_of(const Node& node, const Shape& x, Extent kernel) {
  const std::string mode = node.word("auto_pad", "NOTSET");
  Integers pads = node.integers("pads", {0, 0, 0, 0});
  require(
      pads.size() == 4 && std::all_of(pads.begin(), pads.end(), [](int64_t one) { return 0 <= one && one <= 1 << 20; }),
      "pads", "it needs four numbers from 0 to 2^20.");
  const Extent stride = extent_of(node, "strides", 1), dilation = extent_of(node, "dilations", 1);
  const auto keep_size = [&](size_t i, int64_t size, int64_t reach, int64_t step) {
    const int64_t total = std::max<int64_t>((size - 1) / step * step + reach - size, 0);
    pads[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    pads[i + 2] = total - pads[i];
  };
  if (mode.starts_with("SAME")) {
    keep_size(0, x[2], (kernel.height - 1) * dilation.height + 1, stride.height);
    keep_size(1, x[3], (kernel.width - 1) * dilation.width + 1, stride.width);
  }
  return {{pads[0], pads[1]}, {pads[2], pads[3]}};
}

Extent even_padding_of(const Node& node, const Shape& x, Extent kernel) {
  const auto [before, after] = padding_of(node, x, kernel);
  require(before.height == after.height && before.width == after.width, "pads",
          "spool has only equal padding on both sides here.");
  return before;
}

bool follows(const Planner& planner, const char* type) {
  return planner.follower() != nullptr && planner.follower()->type == type;
}

/// The other input of an Add that follows.
std::optional<Value> addend_of(const Planner& planner) {
  if (!follows(planner, "Add") || planner.follower()->inputs.size() != 2) return std::nullopt;
  const Names& inputs = planner.follower()->inputs;
  return planner.named(inputs[inputs[0] == planner.node().outputs[0] ? 1 : 0]);
}

/// Appends it to `inputs`, if an Add follows whose other input is like the layer's output.
void absorb_residual(Planner& planner, std::vector<Value>& inputs, const Shape& shape, const Order& order) {
  const std::optional<Value> other = addend_of(planner);
  if (!other || other->number < 0 || other->shape != shape) return;
  inputs.push_back(planner.arranged(*other, order));
  planner.absorb();
}

Activation absorb_activation(Planner& planner) {
  const auto limit_is = [&](size_t i, float wanted) {
    const Names& inputs = planner.follower()->inputs;
    const Value limit = i < inputs.size() && !inputs[i].empty() ? planner.named(inputs[i]) : Value();
    return limit.is_constant() && planner.numbers(limit).item() == wanted;
  };
  const Activation activation = follows(planner, "Relu")                                       ? Activation::relu
                                : follows(planner, "Swish")                                    ? Activation::silu
                                : follows(planner, "HardSwish")                                ? Activation::hard_swish
                                : follows(planner, "Clip") && limit_is(1, 0) && limit_is(2, 6) ? Activation::relu6
                                                                                               : Activation::none;
  if (activation != Activation::none) planner.absorb();
  return activation;
}

/// The node's batch norm, for an input of this shape. A residual is appended to `inputs`.
nn::BatchNorm& batch_norm_of(Planner& planner, std::vector<Value>& inputs, const Shape& shape, const Order& order) {
  const Node& node = planner.node();
  Layers::Weights weights;
  for (const char* role : {"weight", "bias", "running_mean", "running_var"})
    add_vector(planner, weights, role, planner.input(weights.size() + 1), shape[1]);
  absorb_residual(planner, inputs, shape, order);
  // The float32 nearest to 0.9, taken from 1, is not the one nearest to 0.1.
  const float own_momentum = std::round((1 - node.real("momentum", 0.9F)) * 1e6F) / 1e6F;
  const nn::BatchNormOptions options{planner.imported.changes.norm_momentum.value_or(own_momentum),
                                     node.real("epsilon", 1e-5F), absorb_activation(planner)};
  return planner.imported.layers.layer<nn::BatchNorm>(
      node, "norm", weights, detail::text(options.epsilon, " ", static_cast<int>(options.activation)),
      planner.imported.device, shape[1], options);
}

Value batch_norm_alone(Planner& planner) {
  const Value x = planner.input(0);
  Planner::axis(x, 1);
  Order order = x.order;
  std::erase(order, 1);
  order.push_back(1);
  std::vector<Value> inputs{planner.arranged(x, x.shape.rank() == 4 ? channels_last : order)};
  order = inputs[0].order;
  nn::BatchNorm* norm = &batch_norm_of(planner, inputs, x.shape, order);
  return planner.step(inputs, x.shape, order,
                      [norm](const Variables& in) { return (*norm)(in[0], in.size() > 1 ? in[1] : Variable()); });
}

Value with_dropout(Planner& planner, const Value& x, float probability) {
  if (probability == 0) return x;
  require(0 < probability && probability <= 1, "its ratio", "it must be from 0 to 1.");
  auto* layer = &planner.imported.layers.layer<nn::Dropout>(planner.node(), "dropout", {}, "", planner.imported.device,
                                                            probability);
  Value result = planner.step({x}, x.shape, x.order, [layer](const Variables& in) { return (*layer)(in[0]); });
  result.learnt = x.learnt;
  return result;
}

/// If this layer is the head, gives it the user's dropout and classes.
void change_head(Planner& planner, Value& x, int64_t& outputs) {
  const Changes& changes = planner.imported.changes;
  if (planner.node_number() != changes.head) return;
  if (changes.before_head)
    x = planner.step({x}, x.shape, x.order, [drop = changes.before_head](const Variables& in) { return drop(in[0]); });
  if (changes.classes != changes.own_classes) outputs = changes.classes;
}

void note_layer(Planner& planner, const Node& node, const nn::Module& layer) {
  Imported& imported = planner.imported;
  const auto number = static_cast<size_t>(&node - imported.graph.nodes.data());
  if (imported.last_layer != nullptr && number < imported.last_node) return;
  imported.last_node = number;
  imported.last_layer = &layer;
}

/// Without a batch norm, as after an export that folds it. With no gradient to take, one that changes nothing carries
/// the residual and the activation into the convolution.
Function with_ending(nn::Conv2d* conv, ConvolutionOptions options, Activation activation) {
  return [=](const Variables& in) {
    const Variable residual = in.size() > 1 ? in[1] : Variable();
    if (Tape::current() != nullptr || (!residual.defined() && activation == Activation::none))
      return activate(residual.defined() ? (*conv)(in[0]) + residual : (*conv)(in[0]), activation);
    const InLayer here(conv->path());
    const Shape channels{conv->weight.shape()[3]};
    const Tensor zeros = Tensor::full(channels, 0, in[0].value().device()), ones = zeros + 1;
    return detail::normalized_convolution(in[0], conv->weight, conv->bias, options, detail::as_moments(zeros, ones),
                                          ones, zeros, {0, residual, activation});
  };
}

Value convolution(Planner& planner) {
  const Node& node = planner.node();
  std::vector<Value> inputs{images(planner)};
  Layers::Weights weights{{"weight", weight_of(planner, planner.input(1), 4)}};
  const Shape filters = weights[0].second.numbers.shape(), x = inputs[0].shape;
  const Extent kernel{filters[2], filters[3]};
  const bool bias = planner.has(2) && add_vector(planner, weights, "bias", planner.input(2), filters[0]);
  int64_t outputs = filters[0];
  change_head(planner, inputs[0], outputs);
  const auto [before, after] = padding_of(node, x, kernel);
  ConvolutionOptions options{extent_of(node, "strides", 1),
                             before,
                             Activation::none,
                             extent_of(node, "dilations", 1),
                             std::clamp<int64_t>(node.integer("group", 1), 0, x[1] + 1),
                             after};
  const auto outline = [](const Shape& shape) { return Tensor::empty(shape, DType::float32, Device::meta()); };
  const Shape shape = spoken_shape(
      conv2d(outline(inputs[0].stored()), outline({kernel.height, kernel.width, filters[1], outputs}), {}, options)
          .shape(),
      channels_last);

  Activation ending = Activation::none;
  const bool normalized = follows(planner, "BatchNormalization") && planner.follower()->inputs[0] == node.outputs[0];
  if (!normalized) {
    absorb_residual(planner, inputs, shape, channels_last);
    ending = absorb_activation(planner);
    if (inputs.size() == 1 && ending == Activation::relu) std::swap(options.activation, ending);
  }
  auto* conv = &planner.imported.layers.layer<nn::Conv2d>(
      node, "conv", weights,
      detail::text(options.stride, before, after, options.dilation, options.groups, " ",
                   static_cast<int>(options.activation)),
      planner.imported.device, x[1], outputs,
      nn::Conv2dOptions{kernel, options.stride, before, bias, options.activation, options.dilation, options.groups,
                        after});
  note_layer(planner, node, *conv);
  if (!normalized) return planner.step(inputs, shape, channels_last, with_ending(conv, options, ending));
  planner.absorb();
  nn::BatchNorm* norm = &batch_norm_of(planner, inputs, shape, channels_last);
  return planner.step(inputs, shape, channels_last,
                      [=](const Variables& in) { return (*norm)(*conv, in[0], in.size() > 1 ? in[1] : Variable()); });
}

Value transposed_convolution(Planner& planner) {
  const Node& node = planner.node();
  const Value x = images(planner);
  Layers::Weights weights{{"weight", weight_of(planner, planner.input(1), 4)}};
  const Shape filters = weights[0].second.numbers.shape();
  const Integers extra = node.integers("output_padding", {0, 0});
  require(extra.size() == 2, "output_padding", "it needs two numbers.");
  const nn::ConvTranspose2dOptions options{
      {filters[2], filters[3]},
      extent_of(node, "strides", 1),
      even_padding_of(node, x.shape, 1),
      {extra[0], extra[1]},
      planner.has(2) && add_vector(planner, weights, "bias", planner.input(2), filters[1])};
  const Shape stored = detail::transposed_output(x.stored(), {filters[2], filters[3], filters[1], filters[0]},
                                                 {options.stride, options.padding}, options.output_padding);
  auto* layer = &planner.imported.layers.layer<nn::ConvTranspose2d>(
      node, "conv_transpose", weights, detail::text(options.stride, options.padding, options.output_padding),
      planner.imported.device, filters[0], filters[1], options);
  return planner.step({x}, spoken_shape(checked_shape("its output", {stored.begin(), stored.end()}), channels_last),
                      channels_last, [layer](const Variables& in) { return (*layer)(in[0]); });
}

Value swapped(Value x) {
  require(x.shape.rank() == 2, "its inputs", "one is ", x.shape, ", but must be a matrix.");
  x.shape = {x.shape[1], x.shape[0]};
  x.order = after_permuting(x.order, {1, 0});
  return x;
}

/// `weight` is (outputs, inputs). The bias may come from an Add that follows.
Value dense_layer(Planner& planner, const Value& given, const Value& weight, std::optional<Value> bias) {
  const Node& node = planner.node();
  Value x = as_rows(planner, given);
  Layers::Weights weights{{"weight", weight_of(planner, weight, 2)}};
  const int64_t inputs = weight.shape[1], own_outputs = weight.shape[0];
  require(x.shape[-1] == inputs, "its input", "it is ", x.shape, ", but the weights expect ", inputs,
          " features. Use the graph's own image size.");
  int64_t outputs = own_outputs;
  change_head(planner, x, outputs);
  if (const std::optional<Value> other = addend_of(planner);
      !bias && other && other->shape == Shape{own_outputs} && !other->constant.source.empty()) {
    bias = other;
    planner.absorb();
  }
  if (bias) add_vector(planner, weights, "bias", *bias, own_outputs);
  const nn::DenseOptions options{bias.has_value(), absorb_activation(planner)};
  auto* layer = &planner.imported.layers.layer<nn::Dense>(node, "dense", weights,
                                                          std::to_string(static_cast<int>(options.activation)),
                                                          planner.imported.device, inputs, outputs, options);
  note_layer(planner, node, *layer);
  Shape shape = x.shape;
  shape[-1] = outputs;
  return planner.step({x}, shape, x.order, [layer](const Variables& in) { return (*layer)(in[0]); });
}

/// Whether the product of the two is a dense layer.
bool is_layer(const Planner& planner, const Value& x, const Value& weight) {
  return !x.is_constant() && weight.is_constant() && weight.shape.rank() == 2 &&
         !planner.imported.layers.is_loose(weight.constant.name);
}

Value matrix_product(Planner& planner, std::vector<Value> both) {
  bool turned[2] = {};
  for (size_t i = 0; i < 2; ++i) {
    const int rank = both[i].shape.rank();
    require(rank >= 2 && !both[i].is_integer(), "its inputs", "one is ", both[i].shape,
            ", but spool multiplies matrices of floats.");
    Order order = plain_order(rank);
    turned[i] = both[i].position(rank - 1) < both[i].position(rank - 2);
    if (turned[i]) std::swap(order[rank - 1], order[rank - 2]);
    both[i] = planner.arranged(planner.as_weight(both[i], i), order);
  }
  return planner.compute(
      both, plain_order(std::max(both[0].shape.rank(), both[1].shape.rank())),
      [options = MatmulOptions{turned[0], turned[1]}](const Variables& in) { return matmul(in[0], in[1], options); });
}

Value general_product(Planner& planner) {
  const Node& node = planner.node();
  const Value x = node.integer("transA", 0) != 0 ? swapped(planner.input(0)) : planner.input(0),
              weight = node.integer("transB", 0) != 0 ? planner.input(1) : swapped(planner.input(1));
  const float alpha = node.real("alpha", 1), beta = node.real("beta", 1);
  const std::optional<Value> bias = planner.has(2) && beta != 0 ? std::optional(planner.input(2)) : std::nullopt;
  const bool one_row = !bias || (beta == 1 && bias->is_constant() && bias->shape.rank() > 0 &&
                                 bias->shape[-1] == weight.shape[0] && bias->shape.elements() == bias->shape[-1]);
  if (is_layer(planner, x, weight) && alpha == 1 && one_row) return dense_layer(planner, x, weight, bias);
  std::vector<Value> terms{matrix_product(planner, {x, swapped(weight)})};
  if (bias) terms.push_back(planner.as_weight(*bias, 2));
  const Order order = align(planner, terms);
  return planner.compute(
      terms, order, [=](const Variables& in) { return in.size() > 1 ? in[0] * alpha + in[1] * beta : in[0] * alpha; });
}

Value product(Planner& planner) {
  const Value x = planner.input(0), weight = planner.input(1);
  return is_layer(planner, x, weight) && !weight.constant.source.empty() ? dense_layer(planner, x, swapped(weight), {})
                                                                         : matrix_product(planner, {x, weight});
}

Value layer_normalization(Planner& planner) {
  const Node& node = planner.node();
  const Value given = planner.input(0);
  const int first = Planner::axis(given, node.integer("axis", -1)), rank = given.shape.rank();
  require(given.batch_axis < first, "its axis", "it works along the samples.");
  Shape rows = given.shape.part(0, first);
  rows.push_back(given.shape.part(first, rank).elements());
  const Value x = as_rows(planner, first + 1 == rank ? given : planner.reshaped(given, rows));
  for (const size_t i : {1, 2}) {
    const Shape own = planner.has(i) ? planner.input(i).shape : given.shape.part(first, rank);
    require(own.part(std::max(own.rank() - rank + first, 0), own.rank()) == given.shape.part(first, rank),
            "its weights", own, " is not the shape of the axes that it normalises.");
  }
  Layers::Weights weights;
  add_vector(planner, weights, "weight", planner.input(1), rows[-1]);
  if (planner.has(2)) add_vector(planner, weights, "bias", planner.input(2), rows[-1]);
  const LayerNormOptions options{node.real("epsilon", 1e-5F)};
  auto* layer = &planner.imported.layers.layer<nn::LayerNorm>(
      node, "layer_norm", weights, detail::text(options.epsilon), planner.imported.device, rows[-1], options);
  // What the exporter has made up for a norm without a scale or a shift stays as it is.
  if (weights[0].second.source.empty()) layer->weight.set_trainable(false);
  if (weights.size() < 2 || weights[1].second.source.empty()) layer->bias.set_trainable(false);
  const Value y = planner.step({x}, x.shape, x.order, [layer](const Variables& in) { return (*layer)(in[0]); });
  return first + 1 == rank ? y : planner.reshaped(y, given.shape);
}

Value dropped(Planner& planner) {
  return with_dropout(planner, planner.input(0), planner.scalar(2, 0) != 0 ? planner.scalar(1, 0.5F) : 0);
}

/// spool's pooling pads both sides alike, by up to half the kernel. Other padding is written out.
Translation pooling(bool averages) {
  return [=](Planner& planner) {
    const Node& node = planner.node();
    const Value x = images(planner);
    const Extent kernel = extent_of(node, "kernel_shape", 0), stride = extent_of(node, "strides", 1);
    const std::pair<Extent, Extent> sides = padding_of(node, x.shape, kernel);
    const Extent before = sides.first, after = sides.second;
    const bool even = before.height == after.height && before.width == after.width &&
                      2 * before.height <= kernel.height && 2 * before.width <= kernel.width;
    const PoolOptions options{kernel, stride, even ? before : 0, node.integer("ceil_mode", 0) == 1,
                              node.integer("count_include_pad", 0) == 1};
    const auto pool = [=](const Variable& pixels) {
      return averages ? average_pool(pixels, options) : max_pool(pixels, options);
    };
    const auto pool_padded = [=](const Variable& pixels) {
      const float fill = averages ? 0 : -INFINITY;
      Variable y = pool(
          padded_with(padded_with(pixels, 1, before.height, after.height, fill), 2, before.width, after.width, fill));
      for (const auto& [axis, reach] : {std::pair(1, (pixels.shape()[1] + before.height - 1) / stride.height + 1),
                                        {2, (pixels.shape()[2] + before.width - 1) / stride.width + 1}}) {
        if (options.ceil_mode && y.shape()[axis] > reach)
          y = slice(y, axis, 0, reach);  // no window starts in the last padding
      }
      return y;
    };
    return planner.compute({x}, channels_last, [=](const Variables& in) {
      if (even) return pool(in[0]);
      if (!averages || options.count_include_pad) return pool_padded(in[0]);
      return pool_padded(in[0]) /
             pool_padded(Tensor::full({1, in[0].shape()[1], in[0].shape()[2], 1}, 1, in[0].value().device()));
    });
  };
}

}  // namespace

Operators layer_operators() {
  const std::string window = "kernel_shape pads strides ",
                    any_padding = window + "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ";
  return {
      {"AveragePool", {pooling(true), any_padding + "dilations=1 ceil_mode count_include_pad"}},
      {"BatchNormalization", {batch_norm_alone, "epsilon momentum training_mode"}},
      {"Conv", {convolution, any_padding + "dilations group"}},
      {"ConvTranspose", {transposed_convolution, window + "auto_pad=NOTSET|VALID dilations=1 group=1 output_padding"}},
      {"Dropout", {dropped, "seed"}},
      {"Gemm", {general_product, "alpha beta transA transB"}},
      {"LayerNormalization", {layer_normalization, "axis epsilon stash_type"}},
      {"MatMul", {product}},
      {"MaxPool", {pooling(false), any_padding + "dilations=1 ceil_mode storage_order"}},
      {"Attention",
       {attention_node,
        "scale is_causal q_num_heads kv_num_heads boolean_mask softcap=0 qk_matmul_output_mode softmax_precision"}},
  };
}

}  // namespace spool::onnx
