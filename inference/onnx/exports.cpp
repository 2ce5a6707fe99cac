// Each of spool's ops as nodes of opset 18.
#include <cmath>
#include <spool/autograd/selection_ops.hpp>
#include <spool/inference/onnx/exporter.hpp>

namespace spool::onnx {
namespace {

using detail::require;
using Attributes = Exporter::Attributes;
using Formula = std::function<std::string(Exporter&, const std::string& x)>;

Export export_unary(const Formula& formula) {
  return [=](Exporter& e) { e.give(formula(e, e.arranged(e.inputs[0], e.inputs[0].order)), e.inputs[0].order); };
}
Export export_unary(const char* type) {
  return export_unary([=](Exporter& e, const std::string& x) { return e.add(type, {x}); });
}

std::string activated(Exporter& e, const std::string& x, Activation activation) {
  switch (activation) {
    case Activation::relu: return e.add("Relu", {x});
    case Activation::relu6: return e.add("Clip", {x, e.scalar(0), e.scalar(6)});
    case Activation::silu: return e.add("Mul", {x, e.add("Sigmoid", {x})});
    case Activation::hard_swish: return e.add("HardSwish", {x});
    default: return x;
  }
}
Export export_unary(Activation activation) {
  return export_unary([=](Exporter& e, const std::string& x) { return activated(e, x, activation); });
}

/// x (1 + gate) / 2.
std::string gated(Exporter& e, const std::string& x, const std::string& gate) {
  return e.add("Mul", {e.add("Mul", {x, e.scalar(0.5F)}), e.add("Add", {gate, e.scalar(1)})});
}

/// That of the largest input that is computed.
Order common_order(const Exporter& e) {
  const auto weight = [](const Term& term) { return std::pair(!term.constant.defined(), term.shape.elements()); };
  const Term& lead = *std::max_element(e.inputs.begin(), e.inputs.end(),
                                       [&](const Term& a, const Term& b) { return weight(a) < weight(b); });
  return with_leading(lead.order, e.outputs[0].rank() - lead.rank());
}

Names all_arranged(Exporter& e, const Order& order) {
  Names names;
  for (const Term& input : e.inputs) names.push_back(e.arranged(input, order));
  return names;
}

Export broadcasting(const std::string& type) {
  return [=](Exporter& e) {
    const Order order = common_order(e);
    Names from = all_arranged(e, order);
    if (type == "Where") from[0] = e.add("Cast", {from[0]}, {{"to", Attribute::of(int64_t{boolean})}});
    e.give(e.add(type, from), order);
  };
}

/// Where the op's axis lies in its first input.
int position_of(const Exporter& e, const Order& order) {
  return position_in(order, e.inputs[0].shape.position(static_cast<int>(e.integer("axis"))));
}

std::string own(Exporter& e) { return e.arranged(e.inputs[0], e.inputs[0].order); }

Export export_reduction(const char* type) {
  return [=](Exporter& e) {
    const Order& order = e.inputs[0].order;
    const int position = position_of(e, order);
    const bool keep = e.integer("keep_axis") == 1;
    e.give(e.add(type, {own(e), e.list({position})}, {{"keepdims", Attribute::of(keep)}}),
           keep ? order : without(order, position));
  };
}

Export along_last(const char* type) {
  return [=](Exporter& e) {
    const Term& x = e.inputs[0];
    e.give(e.add(type, {own(e)}, {{"axis", Attribute::of(position_in(x.order, x.rank() - 1))}}), x.order);
  };
}

void permuted(Exporter& e, std::vector<int> axes) {
  for (int& axis : axes) axis = e.inputs[0].shape.position(axis);
  e.give(own(e), after_permuting(e.inputs[0].order, axes));
}

void export_transposed(Exporter& e) {
  const Shape& shape = e.inputs[0].shape;
  std::vector<int> axes = plain_order(shape.rank());
  std::swap(axes[shape.position(static_cast<int>(e.integer("first")))],
            axes[shape.position(static_cast<int>(e.integer("second")))]);
  permuted(e, axes);
}

/// The sizes of the op's output, in this order. One that follows from the free axes in no plain way may be left open.
std::string output_sizes(Exporter& e, const Order& order, int open) {
  const Term& y = e.outputs[0];
  Integers fixed;
  for (const int axis : order) fixed.push_back(y.shape[axis] == y.other_shape[axis] ? y.shape[axis] : -1);
  if (std::count(fixed.begin(), fixed.end(), -1) <= open) return e.list(fixed);
  Names sizes;
  for (const int axis : order) {
    const std::string size = e.size(y.shape[axis], y.other_shape[axis]);
    require(!size.empty() || open-- > 0, e.op.name, "the sizes of ", y.shape,
            " follow from the free axes in no way that spool knows.");
    sizes.push_back(size.empty() ? e.list({-1}) : size);
  }
  return e.add("Concat", sizes, {{"axis", Attribute::of(0)}});
}

void reshaped(Exporter& e) {
  const Term &x = e.inputs[0], &y = e.outputs[0];
  Regrouping orders = regroup(x.shape, x.order, y.shape);
  if (orders != regroup(x.other_shape, x.order, y.other_shape)) orders = {plain_order(x.rank()), plain_order(y.rank())};
  e.give(e.add("Reshape", {moves_numbers(x.shape, x.order, orders.before) ? e.arranged(x, orders.before) : own(e),
                           output_sizes(e, orders.after, 1)}),
         orders.after);
}

void broadcast(Exporter& e) {
  const Order order = common_order(e);
  e.give(e.add("Expand", {e.arranged(e.inputs[0], order), output_sizes(e, order, 0)}), order);
}

void slice_of(Exporter& e, const std::string& start, const std::string& stop, int64_t step, size_t output = 0) {
  const Order& order = e.inputs[0].order;
  e.give(e.add("Slice", {own(e), start, stop, e.list({position_of(e, order)}), e.list({step})}), order, output);
}

void export_sliced(Exporter& e) {
  const auto limit = [&](const char* name) {
    const int64_t value = e.integer(name);
    std::swap(e.op, e.other_op);
    std::string size = e.size(value, e.integer(name));
    std::swap(e.op, e.other_op);
    require(!size.empty(), "slice", "its limits follow from the free axes in no way that spool knows.");
    return size;
  };
  const std::string start = limit("start");
  slice_of(e, start, limit("stop"), e.integer("step"));
}

void split_up(Exporter& e) {
  const Integers sizes = e.integers("sizes");
  for (int64_t i = 0, start = 0; i < std::ssize(sizes); start += sizes[i++])
    slice_of(e, e.list({start}), e.list({start + sizes[i]}), 1, i);
}

void export_padded(Exporter& e) {
  const Order& order = e.inputs[0].order;
  Integers pads(2 * order.size());
  pads[position_of(e, order)] = e.integer("before");
  pads[order.size() + position_of(e, order)] = e.integer("after");
  e.give(e.add("Pad", {own(e), e.list(pads)}), order);
}

void joined(Exporter& e) {
  const Order order = common_order(e);
  e.give(e.add("Concat", all_arranged(e, order), {{"axis", Attribute::of(position_of(e, order))}}), order);
}

std::string matrices(Exporter& e, const Term& x, bool turned) {
  Order order = plain_order(x.rank());
  if (turned) std::swap(order[x.rank() - 1], order[x.rank() - 2]);
  return e.arranged(x, order);
}

void export_product(Exporter& e) {
  const Names both{matrices(e, e.inputs[0], e.integer("transpose_a") == 1),
                   matrices(e, e.inputs[1], e.integer("transpose_b") == 1)};
  e.give(e.add("MatMul", both), plain_order(e.outputs[0].rank()));
}

/// The input and the weights, then the bias if there is one.
Names with_bias(Exporter& e, Names names) {
  if (e.inputs.size() > 2 && e.inputs[2].defined()) names.push_back(e.plain(e.inputs[2]));
  return names;
}

void export_dense_layer(Exporter& e) {
  const Term& x = e.inputs[0];
  const bool rows = x.rank() == 2 && e.inputs[1].constant.defined();
  const Names from = with_bias(e, {e.plain(x), matrices(e, e.inputs[1], !rows)});
  std::string y = rows ? e.add("Gemm", from, {{"transB", Attribute::of(1)}}) : e.add("MatMul", {from[0], from[1]});
  if (!rows && from.size() > 2) y = e.add("Add", {y, from[2]});
  e.give(e.integer("relu") == 1 ? e.add("Relu", {y}) : y, plain_order(x.rank()));
}

Attributes window_of(const Exporter& e, const Integers& kernel) {
  const Integers padding = e.integers("padding");
  return {{"kernel_shape", Attribute::of(kernel)},
          {"strides", Attribute::of(e.integers("stride"))},
          {"pads", Attribute::of(Integers{padding[0], padding[1], padding[0], padding[1]})}};
}

std::string convolved(Exporter& e, const char* type, Attributes more) {
  const Term& weight = e.inputs[1];
  more.merge(window_of(e, {weight.shape[0], weight.shape[1]}));
  return e.add(type, with_bias(e, {e.arranged(e.inputs[0], channels_first), e.arranged(weight, {3, 2, 0, 1})}), more);
}

void export_convolution(Exporter& e) {
  const std::string y = convolved(
      e, "Conv", {{"dilations", Attribute::of(e.integers("dilation"))}, {"group", Attribute::of(e.integer("groups"))}});
  e.give(e.integer("relu") == 1 ? e.add("Relu", {y}) : y, channels_first);
}

void batch_normalized(Exporter& e) {
  require(e.integer("own_moments") == 0, "batch_norm",
          "it uses the batch's statistics even in evaluation, so it cannot be exported.");
  const int rank = e.inputs[0].rank();
  Order order = plain_order(rank - 1);
  order.insert(order.begin() + 1, rank - 1);
  const Tensors moments = split(e.inputs[1].constant, 0, {1, 1});
  std::string y = e.add("BatchNormalization",
                        {e.arranged(e.inputs[0], order), e.plain(e.inputs[2]), e.plain(e.inputs[3]),
                         e.initializer(e.layer + ".running_mean", moments[0].reshape({-1})),
                         e.initializer(e.layer + ".running_var", moments[1].reshape({-1}))},
                        {{"epsilon", Attribute::of(e.real("epsilon"))}});
  if (e.inputs[4].defined()) y = e.add("Add", {y, e.arranged(e.inputs[4], order)});
  e.give(activated(e, y, static_cast<Activation>(e.integer("activation"))), order);
}

void layer_normalized(Exporter& e) {
  const Names from = with_bias(e, {e.plain(e.inputs[0]), e.plain(e.inputs[1])});
  e.give(e.add("LayerNormalization", from, {{"epsilon", Attribute::of(e.real("epsilon"))}}),
         plain_order(e.inputs[0].rank()));
}

Export export_pooling(const std::string& type) {
  return [=](Exporter& e) {
    Attributes attributes = window_of(e, e.integers("kernel"));
    attributes["ceil_mode"] = Attribute::of(e.integer("ceil_mode"));
    if (type == "AveragePool") attributes["count_include_pad"] = Attribute::of(e.integer("count_include_pad"));
    e.give(e.add(type, {e.arranged(e.inputs[0], channels_first)}, attributes), channels_first);
  };
}

/// (to, from): each row averages the pixels that its window overlaps.
Tensor averaging(int64_t from, int64_t to) {
  const DeviceScope here(Device::cpu());
  const Tensor window = arange(to).reshape({to, 1}), pixel = arange(from);
  const Tensor overlaps = ((pixel + 1) * to > window * from) * (pixel * to < (window + 1) * from);
  return overlaps / sum(overlaps, 1, {.keep_axis = true});
}

void adaptive_pooling(Exporter& e) {
  const Shape &from = e.inputs[0].shape, &to = e.outputs[0].shape;
  std::string y = e.arranged(e.inputs[0], channels_first);
  if (to[1] * to[2] == 1) {
    y = e.add("GlobalAveragePool", {y});
  } else if (from != to) {
    y = e.add("MatMul", {e.add("MatMul", {e.constant(averaging(from[1], to[1])), y}),
                         e.constant(transpose(averaging(from[2], to[2])))});
  }
  e.give(y, channels_first);
}

void export_resized(Exporter& e) {
  const bool linear = e.integer("bilinear") == 1;
  const std::string x = e.arranged(e.inputs[0], channels_first);
  const std::string sizes =
      e.add("Concat", {e.add("Shape", {x}, {{"end", Attribute::of(2)}}), e.list(e.integers("size"))},
            {{"axis", Attribute::of(0)}});
  const char* positions = !linear ? "asymmetric" : e.integer("align_corners") == 1 ? "align_corners" : "half_pixel";
  e.give(e.add("Resize", {x, "", "", sizes},
               {{"mode", Attribute::of(linear ? "linear" : "nearest")},
                {"nearest_mode", Attribute::of("floor")},
                {"coordinate_transformation_mode", Attribute::of(positions)}}),
         channels_first);
}

void attended(Exporter& e) {
  require(e.real("dropout") == 0, "attention", "it has dropout even in evaluation, so it cannot be exported.");
  const Term &queries = e.inputs[0], &keys = e.inputs[1], &bias = e.inputs[3];
  std::string scores =
      e.add("Mul", {e.add("MatMul", {e.plain(queries), matrices(e, keys, true)}), e.scalar(e.real("scale"))});
  std::string offsets = bias.defined() ? e.add("Max", {e.plain(bias), e.scalar(-3e38F)}) : "";
  if (e.integer("causal") == 1) {  // the queries are the last of the keys
    const std::string rows = e.size(queries.shape[-2], queries.other_shape[-2]),
                      columns = e.size(keys.shape[-2], keys.other_shape[-2]);
    require(!rows.empty() && !columns.empty(), "attention",
            "its lengths follow from the free axes in no way that spool knows.");
    const std::string all =
        e.add("Expand", {e.scalar(-3e38F), e.add("Concat", {rows, columns}, {{"axis", Attribute::of(0)}})});
    const std::string future = e.add(
        "Trilu",
        {all,
         e.add("Squeeze", {e.add("Add", {e.add("Max", {e.add("Sub", {columns, rows}), e.list({0})}), e.list({1})})})});
    offsets = bias.defined() ? e.add("Add", {offsets, future}) : future;
  }
  std::string y = e.add(
      "MatMul", {e.add("Softmax", {offsets.empty() ? scores : e.add("Add", {scores, offsets})}), e.plain(e.inputs[2])});
  if (bias.defined()) {  // a query that may look nowhere gives zeros
    const std::string seen = e.integer("causal") == 1 ? e.add("Add", {e.plain(bias), offsets}) : e.plain(bias);
    const std::string any = e.add(
        "Greater", {e.add("ReduceMax", {seen, e.list({-1})}), e.scalar(e.integer("causal") == 1 ? -1e38F : -INFINITY)});
    y = e.add("Where", {any, y, e.scalar(0)});
  }
  e.give(y, plain_order(e.outputs[0].rank()));
}

/// The index -1 means zeros to spool, and the last row to ONNX, so the table gets such a row.
void looked_up(Exporter& e) {
  const Term& indices = e.inputs[1];
  const std::string table = e.add("Pad", {e.plain(e.inputs[0]), e.list({0, 0, 1, 0})});
  e.give(e.add("Gather", {table, indices.constant.defined() ? e.constant(indices.constant) : e.plain(indices)}),
         plain_order(e.outputs[0].rank()));
}

}  // namespace

const std::map<std::string, Export>& exports() {
  using In = const std::string&;
  static const std::map<std::string, Export> all{
      {"abs", export_unary("Abs")},
      {"cos", export_unary("Cos")},
      {"erf", export_unary("Erf")},
      {"exp", export_unary("Exp")},
      {"log", export_unary("Log")},
      {"negate", export_unary("Neg")},
      {"sigmoid", export_unary("Sigmoid")},
      {"sin", export_unary("Sin")},
      {"softplus", export_unary("Softplus")},
      {"sqrt", export_unary("Sqrt")},
      {"tanh", export_unary("Tanh")},
      {"convert", export_unary([](Exporter& e, In x) {
         return e.add("Cast", {x}, {{"to", Attribute::of(int64_t{float32})}});
       })},
      {"wrap_indices", export_unary([](Exporter& e, In x) {
         return e.add("Mod", {x, e.constant(Tensor::from<int64_t>({}, {e.integer("size")}))});
       })},
      {"relu", export_unary(Activation::relu)},
      {"relu6", export_unary(Activation::relu6)},
      {"silu", export_unary(Activation::silu)},
      {"hard_swish", export_unary(Activation::hard_swish)},
      {"square", export_unary([](Exporter& e, In x) {
         return e.add("Mul", {x, x});
       })},
      {"hard_sigmoid", export_unary([](Exporter& e, In x) {
         return e.add("HardSigmoid", {x}, {{"alpha", Attribute::of(1.0F / 6)}});
       })},
      {"leaky_relu", export_unary([](Exporter& e, In x) {
         return e.add("LeakyRelu", {x}, {{"alpha", Attribute::of(e.real("slope"))}});
       })},
      {"clamp", export_unary([](Exporter& e, In x) {
         return e.add("Clip", {x, e.scalar(e.real("low")), e.scalar(e.real("high"))});
       })},
      {"gelu", export_unary([](Exporter& e, In x) {
         return gated(e, x, e.add("Erf", {e.add("Div", {x, e.scalar(std::sqrt(2.0F))})}));
       })},
      {"gelu_tanh", export_unary([](Exporter& e, In x) {
         const std::string slope =
             e.add("Add", {e.add("Mul", {e.add("Mul", {x, x}), e.scalar(0.035677408F)}), e.scalar(0.79788456F)});
         return gated(e, x, e.add("Tanh", {e.add("Mul", {x, slope})}));
       })},
      {"add", broadcasting("Add")},
      {"subtract", broadcasting("Sub")},
      {"multiply", broadcasting("Mul")},
      {"divide", broadcasting("Div")},
      {"pow", broadcasting("Pow")},
      {"minimum", broadcasting("Min")},
      {"maximum", broadcasting("Max")},
      {"where", broadcasting("Where")},
      {"sum", export_reduction("ReduceSum")},
      {"max", export_reduction("ReduceMax")},
      {"softmax", along_last("Softmax")},
      {"log_softmax", along_last("LogSoftmax")},
      {"permute",
       [](Exporter& e) {
         permuted(e, {e.values("axes").begin(), e.values("axes").end()});
       }},
      {"transpose", export_transposed},
      {"reshape", reshaped},
      {"broadcast_to", broadcast},
      {"slice", export_sliced},
      {"flip", [](Exporter& e) { slice_of(e, e.list({-1}), e.list({-INT64_MAX}), -1); }},
      {"split", split_up},
      {"pad", export_padded},
      {"concatenate", joined},
      {"matmul", export_product},
      {"dense", export_dense_layer},
      {"conv2d", export_convolution},
      {"conv_transpose2d",
       [](Exporter& e) {
         e.give(convolved(e, "ConvTranspose", {{"output_padding", Attribute::of(e.integers("output_padding"))}}),
                channels_first);
       }},
      {"batch_norm", batch_normalized},
      {"layer_norm", layer_normalized},
      {"max_pool", export_pooling("MaxPool")},
      {"average_pool", export_pooling("AveragePool")},
      {"adaptive_average_pool", adaptive_pooling},
      {"resize", export_resized},
      {"attention", attended},
      {"embedding", looked_up},
  };
  return all;
}

}  // namespace spool::onnx
