// Private: the parts of an ONNX model that spool uses, and their reading and writing.
#pragma once

#include <concepts>
#include <set>
#include <spool/core/io/file.hpp>
#include <spool/core/tensor.hpp>

namespace spool::onnx {

using Integers = std::vector<int64_t>;
using Names = std::vector<std::string>;

/// ONNX's numbers for types of elements.
enum ElementType : int64_t {
  float32 = 1,
  uint8 = 2,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  bfloat16 = 16
};

struct Attribute {
  enum Type : int64_t { other = 0, real = 1, integer = 2, text = 3, tensor = 4, reals = 6, integers = 7 };
  Type type = other;
  Integers whole = {};
  std::vector<float> fractions = {};
  std::string word = {};
  Tensor value = {};

  static Attribute of(std::integral auto number) { return {integer, {static_cast<int64_t>(number)}}; }
  static Attribute of(float number) { return {real, {}, {number}}; }
  static Attribute of(Integers list) { return {integers, std::move(list)}; }
  static Attribute of(const char* choice) { return {text, {}, {}, choice}; }
};

struct Node {
  std::string type;  // with its domain in front, if that is not ONNX's own
  Names inputs, outputs;
  std::map<std::string, Attribute> attributes = {};
  std::string name = {};
  std::string scope = {};  // PyTorch's name for the module that made it, if the file tells

  int64_t integer(const std::string& attribute, int64_t otherwise) const;
  float real(const std::string& attribute, float otherwise) const;
  std::string word(const std::string& attribute, const char* otherwise) const;
  Integers integers(const std::string& attribute, Integers otherwise = {}) const;
  /// Its name, or else that of its output.
  std::string title() const;
};

struct Initializer {
  /// float32 or int64; undefined for another type. On `meta` if it has become a parameter, and is stored as that.
  Tensor value;
  bool uniform = false;  // all its numbers are equal
  bool fixed = false;    // its use or its numbers show that it is no weight
};

struct Port {
  std::string name = {};
  int64_t type = float32;
  Integers sizes = {};  // -1 where any will do
};

inline bool holds_floats(const Port& port) {
  return port.type == float32 || port.type == float16 || port.type == float64;
}

struct Graph {
  static constexpr size_t most_nodes = 100'000;

  std::string path = {};  // for errors
  int64_t opset = 0;
  std::vector<Port> inputs = {}, outputs = {};
  std::vector<Node> nodes = {};
  std::map<std::string, Initializer> initializers = {};
  std::map<std::string, std::string> metadata = {};

  /// For a graph from a weights file: its bytes there, and the version of the rules by which it gets its parameters.
  std::string stored = {};
  int version = 2;
  bool keeps_layout = false;  // as in OnnxOptions
};

/// Up to 8 sizes, none negative, of up to 2^36 elements.
Shape checked_shape(const std::string& place, const Integers& sizes);

Graph read_graph(const detail::InputFile& file);
/// A graph that `write_graph` gave. Only here may initializers be without their numbers.
Graph read_stored_graph(const std::string& path, std::string_view bytes);
std::string write_graph(const Graph& graph);

/// Gives the operators of older opsets today's form, and booleans the type int64.
void upgrade(Graph& graph);
/// Drops what the outputs do not need, and turns x * Sigmoid(x) and x * HardSigmoid(x) into one node.
void simplify(Graph& graph);
/// The names of the tensors that depend on the inputs' values.
std::set<std::string> computed_tensors(const Graph& graph);
/// Sets each initializer's `fixed`.
void mark_constants(Graph& graph);
/// Whether the node's first input comes out with the same numbers, perhaps in other places.
bool only_moves(const Node& node);

}  // namespace spool::onnx
