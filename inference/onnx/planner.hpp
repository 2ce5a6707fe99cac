// Private: turns a graph, for one set of input shapes, into a list of calls of spool's ops.
//
// It goes through the nodes with shapes alone. What depends only on constants and shapes is computed here, once.
#pragma once

#include <spool/inference/onnx/layers.hpp>
#include <spool/inference/onnx/order.hpp>

namespace spool::onnx {

using Variables = std::vector<Variable>;
using Function = std::function<Variable(const Variables&)>;

struct Plan {
  /// The first values are the inputs, and each step computes the next from earlier ones. One that no output needs has
  /// no function.
  struct Step {
    std::vector<int> inputs;
    Function function;
    std::vector<int> last_uses = {};
  };
  std::vector<Step> steps;
  std::vector<int> outputs;

  Variables operator()(Variables values) const;
};

/// What the planner knows of one of the graph's tensors. A function gets it as it lies in memory.
struct Value {
  Shape shape = {};  // as the graph speaks of it
  Order order = {};
  int number = -1;  // in the plan, unless it is a constant
  Constant constant = {};
  bool learnt = false;            // it depends on a weight
  std::vector<Value> items = {};  // of a sequence, or the outputs of a Split
  bool integer = false;           // in the plan; booleans may be of either kind
  const Node* maker = nullptr;

  /// For a constant that was cut from an initializer or rearranged: that initializer, and the way from there.
  Constant whole = {};
  std::vector<Function> moves = {};

  /// Only where the graph has a fixed batch size, and runs at another: the axis that holds the samples, and how many
  /// positions along it lie between one sample and the next.
  int batch_axis = -1;
  int64_t batch_step = 1;

  bool is_constant() const { return constant.numbers.defined(); }
  bool is_integer() const { return is_constant() ? spool::is_integer(constant.numbers.dtype()) : integer; }
  Shape stored() const { return stored_shape(shape, order); }
  int position(int axis) const { return position_in(order, axis); }
};

/// What the user changes about a classifier.
struct Changes {
  size_t head = SIZE_MAX;                // its last layer's node
  int64_t own_classes = 0, classes = 0;  // where they differ, that layer is resized, as graphs of version 1 need
  std::function<Variable(const Variable&)> before_head = {};
  bool cut = false;  // the graph ends at its features, which stay as they lie in memory
  std::optional<float> norm_momentum = {};
};

/// All that lasts from plan to plan.
struct Imported {
  Graph graph;
  Layers layers;
  Changes changes;
  Device device;                      // for new layers
  std::set<std::string> needed = {};  // the initializers whose numbers a plan reads
  size_t last_node = SIZE_MAX;        // of the latest convolution or dense layer
  const nn::Module* last_layer = nullptr;
  std::vector<Shape> output_shapes = {};  // of the latest plan, in memory
};

/// `shapes` are a module's. Constants go to `device`.
Plan make_plan(Imported& imported, const std::vector<Shape>& shapes, Device device);
/// Of a graph's input: NHWC for images, unless the graph itself takes them so.
Order input_order(const Graph& graph, size_t input = 0);

/// What an operator's translation works with.
class Planner {
 public:
  using Shapes = std::map<std::string, Shape>;

  /// `reference` has the shapes at the graph's fixed batch size, if this is another.
  Planner(Imported& owner, const std::vector<Shape>& inputs, Device device, const Shapes* reference);
  Plan translate();

  Imported& imported;
  Shapes shapes;

  const Node& node() const { return *run_[current_]; }
  size_t node_number() const { return &node() - imported.graph.nodes.data(); }
  /// The only user of the node's output, if it may be fused with it. After `absorb`, that is the node.
  const Node* follower() const { return current_ + 1 < run_.size() ? run_[current_ + 1] : nullptr; }
  void absorb() { ++current_; }

  bool has(size_t input) const { return input < node().inputs.size() && !node().inputs[input].empty(); }
  Value input(size_t number) const;
  Value named(const std::string& name) const;
  /// These need a constant.
  Tensor numbers(const Value& value);
  /// An input that is left out gives none.
  Integers integers(size_t number);
  float scalar(size_t number, float otherwise) { return has(number) ? numbers(input(number)).item() : otherwise; }
  /// An earlier node's input, as that node has used it. It is empty if a layer has absorbed it.
  Value operand(const Node& earlier, size_t number) const;
  /// Counted from the front. An op may not work along the samples of a fixed batch.
  static int axis(const Value& value, int64_t given);

  static Value constant(Tensor numbers);
  /// Throws unless the planner may still compute so many numbers.
  void spend(int64_t elements);
  /// A constant that may be a weight, as a parameter; any other value as it is.
  Value as_weight(const Value& value, size_t input);

  /// `function` of the inputs, which lies in this order. Of constants, it is computed now.
  Value compute(const std::vector<Value>& inputs, const Order& order, const Function& function);
  /// The same for a function that only moves numbers, so that a weight stays one.
  Value move(const Value& x, const Order& order, const Function& function);
  /// A step that the planner cannot try on the meta device, since it has weights.
  Value step(const std::vector<Value>& inputs, const Shape& shape, const Order& order, Function function);

  Value arranged(const Value& x, const Order& order);
  Value plain(const Value& x) { return arranged(x, plain_order(x.shape.rank())); }
  Value reshaped(const Value& x, const Shape& shape);
  /// For a node whose `shape` may have the fixed batch size in it.
  Value reshaped_for_batch(const Value& x, const std::function<Shape()>& shape);
  /// The shape that x has at the fixed batch size.
  Shape own_shape(const Value& x) const;
  /// That size, if the graph runs at another; else 0.
  int64_t fixed_batch() const { return reference_ != nullptr ? imported.graph.inputs[0].sizes[0] : 0; }

 private:
  void translate_node();
  void follow_batch(const std::string& name, Value& value, const Value& from) const;

  const Shapes* reference_;
  Device device_;
  int64_t batch_, allowance_;
  Plan plan_;
  std::map<std::pair<const Node*, size_t>, Value> weights_;  // that `as_weight` has given
  std::map<std::string, Value> values_;
  std::vector<const Node*> run_;
  size_t current_ = 0;
  int64_t parts_ = 0;  // that have been cut from weights
};

}  // namespace spool::onnx
