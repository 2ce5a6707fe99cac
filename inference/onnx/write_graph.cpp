// From a Graph to the protocol buffers of onnx.proto.
#include <spool/core/io/protobuf.hpp>
#include <spool/inference/onnx/graph.hpp>

namespace spool::onnx {
namespace {

using namespace protobuf;  // NOLINT(google-build-using-namespace)

std::string entry_of(const std::string& key, const std::string& value) {
  return bytes_field(1, key) + bytes_field(2, value);
}

std::string message_of(const std::string& name, const Initializer& initializer) {
  const Tensor& value = initializer.value;
  std::string message;
  for (const int64_t size : value.shape()) message += integer_field(1, size);
  message += integer_field(2, value.dtype() == DType::int64 ? int64 : float32) + bytes_field(8, name);
  if (value.device() == Device::meta())
    return message + bytes_field(12, initializer.uniform ? "parameter, uniform" : "parameter");
  return message + bytes_field(9, {static_cast<const char*>(value.data<void>()), static_cast<size_t>(value.bytes())});
}

std::string message_of(const std::string& name, const Attribute& attribute) {
  std::string message = bytes_field(1, name);
  for (const float number : attribute.fractions)
    message += float_field(attribute.type == Attribute::real ? 2 : 7, number);
  for (const int64_t number : attribute.whole)
    message += integer_field(attribute.type == Attribute::integer ? 3 : 8, number);
  if (!attribute.word.empty()) message += bytes_field(4, attribute.word);
  if (attribute.value.defined()) message += bytes_field(5, message_of("", Initializer{attribute.value}));
  return message + integer_field(20, attribute.type);
}

std::string message_of(const Node& node) {
  std::string message;
  for (const std::string& name : node.inputs) message += bytes_field(1, name);
  for (const std::string& name : node.outputs) message += bytes_field(2, name);
  message += bytes_field(3, node.name) + bytes_field(4, node.type);
  for (const auto& [name, attribute] : node.attributes) message += bytes_field(5, message_of(name, attribute));
  return node.scope.empty() ? message : message + bytes_field(9, entry_of("spool.scope", node.scope));
}

std::string message_of(const Port& port) {
  std::string axes;
  for (size_t axis = 0; axis < port.sizes.size(); ++axis) {
    const std::string name = axis == 0 ? "batch" : detail::text(port.name, "_axis_", axis);
    axes += bytes_field(1, port.sizes[axis] >= 0 ? integer_field(1, port.sizes[axis]) : bytes_field(2, name));
  }
  return bytes_field(1, port.name) + bytes_field(2, bytes_field(1, integer_field(1, port.type) + bytes_field(2, axes)));
}

}  // namespace

std::string write_graph(const Graph& graph) {
  constexpr int64_t format_version = 8;
  std::string body = bytes_field(2, "spool");
  for (const Node& node : graph.nodes) body += bytes_field(1, message_of(node));
  for (const auto& [name, initializer] : graph.initializers) {
    if (initializer.value.defined()) body += bytes_field(5, message_of(name, initializer));
  }
  for (const Port& port : graph.inputs) body += bytes_field(11, message_of(port));
  for (const Port& port : graph.outputs) body += bytes_field(12, message_of(port));
  std::string model =
      integer_field(1, format_version) + bytes_field(2, "spool") + bytes_field(8, integer_field(2, graph.opset));
  for (const auto& [key, value] : graph.metadata) model += bytes_field(14, entry_of(key, value));
  return model + bytes_field(7, body);
}

}  // namespace spool::onnx
