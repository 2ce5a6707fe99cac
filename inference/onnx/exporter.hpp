// Private: builds a graph from the ops of a recorded forward pass.
#pragma once

#include <set>
#include <spool/autograd/op.hpp>
#include <spool/data/image.hpp>
#include <spool/inference/onnx/graph.hpp>
#include <spool/inference/onnx/order.hpp>

namespace spool::onnx {

/// The network is recorded at both. An imported graph takes other steps at its own fixed size, which is rarely these.
constexpr int64_t recorded_batch = 3, other_batch = 5;

inline const Order channels_first{0, 3, 1, 2};

/// One of spool's values, as the graph has it. Here the graph's order is the one in memory.
struct Term {
  Shape shape = {}, other_shape = {};  // as spool speaks of it, in the two recordings
  Order order = {};
  std::string name = {};  // in the graph; for a constant, the parameter's if it is one
  Tensor constant = {};

  bool defined() const { return !name.empty() || constant.defined(); }
  int rank() const { return shape.rank(); }
};

class Exporter {
 public:
  using Attributes = std::map<std::string, Attribute>;

  Graph graph;

  /// An axis of the inputs that may have any size, with its sizes in the two recordings. The batch is the first.
  struct FreeAxis {
    std::string input;
    int64_t axis, size, other_size;
  };
  std::vector<FreeAxis> free_axes;

  // The op that is being translated.
  Op op = "", other_op = "";
  std::string layer;
  std::vector<Term> inputs, outputs;  // the outputs come with their shapes, and get their names and orders

  const std::vector<double>& values(const char* attribute) const;
  Integers integers(const char* attribute) const { return {values(attribute).begin(), values(attribute).end()}; }
  int64_t integer(const char* attribute) const { return integers(attribute).at(0); }
  float real(const char* attribute) const { return static_cast<float>(values(attribute).at(0)); }

  /// Adds a node, and returns its output's name.
  std::string add(const std::string& type, const Names& from, Attributes attributes = {});
  /// A Constant node, so that no importer takes it for a weight.
  std::string constant(const Tensor& value);
  std::string scalar(float value) { return constant(Tensor::from({}, std::vector{value})); }
  std::string list(const Integers& values) { return constant(Tensor::from({std::ssize(values)}, values)); }
  /// A list of the one number that has these values in the two recordings: a constant, a free size plus a constant, or
  /// a constant times free sizes. It is "" for any other.
  std::string size(int64_t value, int64_t other_value);
  std::string initializer(const std::string& name, const Tensor& value);
  /// The term's name with its axes in this order, which may have more of them, as broadcasting adds.
  std::string arranged(const Term& term, const Order& order);
  std::string plain(const Term& term) { return arranged(term, plain_order(term.rank())); }
  void give(std::string name, Order order, size_t output = 0);

  std::string unused(const std::string& wish);

 private:
  std::set<std::string> names_;
  std::map<std::pair<std::string, std::vector<int>>, std::string> arranged_;  // by the name and its permutation
};

using Export = std::function<void(Exporter&)>;
/// By the names of spool's ops.
const std::map<std::string, Export>& exports();

/// From uint8 (N, H, W, 3) to the normalised (N, C, h, w), as `data::crop_image` and `data::normalize` do.
std::string add_preprocessing(Exporter& exporter, const std::string& pictures,
                              const data::Preprocessing& preprocessing);

}  // namespace spool::onnx
