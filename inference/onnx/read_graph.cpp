// From the protocol buffers of onnx.proto to a Graph. The numbers of their fields are those of that file.
#include <charconv>
#include <spool/core/io/limits.hpp>
#include <spool/core/io/protobuf.hpp>
#include <spool/inference/onnx/graph.hpp>

namespace spool::onnx {
namespace {

using detail::require;
using protobuf::Fields;

constexpr const char* damaged =
    "the file is damaged or cut off, or is no ONNX file. Copy, download or export it again.";
constexpr int64_t largest_file = int64_t{2} << 30;
constexpr size_t longest_list = 10'000;

std::pair<std::string, std::string> read_entry(Fields fields) {
  std::pair<std::string, std::string> entry;
  while (fields.next()) {
    if (fields.field == 1) entry.first = fields.bytes;
    if (fields.field == 2) entry.second = fields.bytes;
  }
  return entry;
}

/// The bytes of the one field of this number.
Fields part_of(Fields fields, uint64_t number) {
  while (fields.next()) {
    if (fields.field == number) return fields.inside();
  }
  return fields;  // which has ended
}

Port read_port(const Fields& fields) {
  Port port{.type = 0};
  for (Fields all = fields; all.next();) {
    if (all.field == 1) port.name = all.bytes;
  }
  for (Fields tensor = part_of(part_of(fields, 2), 1); tensor.next();) {
    if (tensor.field == 1) port.type = tensor.integer;
    for (Fields axes = tensor.inside(); tensor.field == 2 && port.sizes.size() <= Shape::max_rank && axes.next();) {
      Fields size = axes.inside();
      port.sizes.push_back(size.next() && size.field == 1 && size.integer > 0 ? size.integer : -1);
    }
  }
  return port;
}

/// The older exporter names a node "/layer1/layer1.0/conv1/Conv", where a part may repeat the end of those before it.
std::string scope_in_name(const std::string& name) {
  std::string scope, previous;
  for (size_t start = 1, end = 0; name.starts_with('/') && (end = name.find('/', start)) < 1000; start = end + 1) {
    const std::string part = name.substr(start, end - start);
    const bool repeats = !previous.empty() && part.starts_with(previous + ".");
    scope += repeats ? part.substr(previous.size()) : (scope.empty() ? "" : ".") + part;
    previous = part;
  }
  return scope;
}

/// The newer one lists "['', 'layer1', 'layer1.0', 'conv2d']", which ends with the op.
std::string scope_in_list(const std::string& list) {
  const size_t end = list.rfind("', '"), start = end == std::string::npos || end == 0 ? end : list.rfind('\'', end - 1);
  return start == std::string::npos || start == end ? "" : list.substr(start + 1, end - start - 1);
}

class Reader {
 public:
  Reader(std::string path, bool stored) : graph_{std::move(path)}, stored_(stored) {}

  Graph read(std::string_view bytes) {
    for (Fields model(graph_.path, damaged, bytes); model.next();) {
      if (model.field == 7) read_body(model.inside());
      if (model.field == 14) graph_.metadata.insert(read_entry(model.inside()));
      if (model.field == 8) read_opset(model.inside());
    }
    require(!graph_.outputs.empty() && !graph_.outputs[0].name.empty() && graph_.opset != 0, graph_.path, damaged);
    require(graph_.opset >= 7, graph_.path, "its opset is ", graph_.opset,
            ", and spool reads those from 7 on. Convert it with onnx.version_converter.");
    std::erase_if(inputs_, [&](const Port& port) { return graph_.initializers.contains(port.name); });
    require(!inputs_.empty() && std::max(inputs_.size(), graph_.outputs.size()) <= 1000, graph_.path,
            "a graph needs from 1 to 1,000 inputs and outputs.");
    graph_.inputs = inputs_;
    if (stored_) {
      const std::string version = graph_.metadata.emplace("spool.graph", "1").first->second;
      require(version == "1" || version == "2", graph_.path,
              "its graph has a later version than 2. Use a newer spool.");
      std::tie(graph_.stored, graph_.version) = std::pair(bytes, std::stoi(version));
    }
    upgrade(graph_);
    return std::move(graph_);
  }

 private:
  struct Stored {
    std::string name, note;
    int64_t type = 0;
    Integers sizes, integers;
    std::vector<float> floats;
    std::vector<double> doubles;
    std::optional<std::string_view> bytes;
    std::map<std::string, std::string> external;
  };

  void read_opset(Fields fields) {
    std::string_view domain;
    int64_t version = 0;
    while (fields.next()) {
      if (fields.field == 1) domain = fields.bytes;
      if (fields.field == 2) version = fields.integer;
    }
    if (domain.empty() || domain == "ai.onnx") graph_.opset = version;
  }

  void read_body(Fields fields) {
    while (fields.next()) {
      if (fields.field == 1) graph_.nodes.push_back(read_node(fields.inside()));
      if (fields.field == 11) inputs_.push_back(read_port(fields.inside()));
      if (fields.field == 12) graph_.outputs.push_back(read_port(fields.inside()));
      if (fields.field == 5) {
        const Stored stored = read_stored(fields.inside());
        graph_.initializers[stored.name] = initializer_of(stored);
      }
      require(std::max({graph_.nodes.size(), graph_.initializers.size(), inputs_.size(), graph_.outputs.size()}) <=
                  Graph::most_nodes,
              graph_.path, "a graph may have up to 100,000 nodes, and as many initializers.");
    }
  }

  Node read_node(Fields fields) {
    Node node;
    std::string domain;
    while (fields.next()) {
      if (fields.field == 1) node.inputs.emplace_back(fields.bytes);
      if (fields.field == 2) node.outputs.emplace_back(fields.bytes);
      if (fields.field == 3) node.name = fields.bytes;
      if (fields.field == 4) node.type = fields.bytes;
      if (fields.field == 5) read_attribute(fields.inside(), node);
      if (fields.field == 7 && fields.bytes != "ai.onnx") domain = fields.bytes;
      if (fields.field == 9) {
        const auto [key, value] = read_entry(fields.inside());
        if (key == "pkg.torch.onnx.name_scopes") node.scope = scope_in_list(value);
        if (key == "spool.scope") node.scope = value;
      }
      require(node.inputs.size() + node.outputs.size() + node.attributes.size() <= longest_list, graph_.path,
              "a node may have up to 10,000 inputs, outputs and attributes.");
    }
    if (!domain.empty()) node.type = domain + "." + node.type;
    if (node.scope.empty()) node.scope = scope_in_name(node.name);
    return node;
  }

  void read_attribute(Fields fields, Node& node) {
    std::string name;
    Attribute attribute;
    while (fields.next()) {
      if (fields.field == 1) name = fields.bytes;
      if (fields.field == 2 || fields.field == 7) fields.append_to(attribute.fractions);
      if (fields.field == 3 || fields.field == 8) fields.append_to(attribute.whole);
      if (fields.field == 4) attribute.word = fields.bytes;
      if (fields.field == 5) attribute.value = tensor_of(read_stored(fields.inside()));
      if (fields.field == 20) attribute.type = static_cast<Attribute::Type>(fields.integer);
    }
    // A writer may leave out a zero.
    if (attribute.type == Attribute::integer) attribute.whole.resize(1);
    if (attribute.type == Attribute::real) attribute.fractions.resize(1);
    node.attributes[name] = std::move(attribute);
  }

  static Stored read_stored(Fields fields) {
    Stored stored;
    while (fields.next()) {
      if (fields.field == 1) fields.append_to(stored.sizes);
      if (fields.field == 2) stored.type = fields.integer;
      if (fields.field == 4) fields.append_to(stored.floats);
      if (fields.field == 5 || fields.field == 7) fields.append_to(stored.integers);
      if (fields.field == 8) stored.name = fields.bytes;
      if (fields.field == 9) stored.bytes = fields.bytes;
      if (fields.field == 10) fields.append_to(stored.doubles);
      if (fields.field == 12) stored.note = fields.bytes;
      if (fields.field == 13) stored.external.insert(read_entry(fields.inside()));
    }
    return stored;
  }

  Initializer initializer_of(const Stored& stored) {
    if (stored_ && stored.note.starts_with("parameter"))
      return {Tensor::empty(checked_shape(graph_.path, stored.sizes), DType::float32, Device::meta()),
              stored.note == "parameter, uniform"};
    const Tensor value = tensor_of(stored);
    if (!value.defined() || value.dtype() != DType::float32 || value.size() == 0) return {value};
    return {value, std::equal(value.data() + 1, value.data() + value.size(), value.data())};
  }

  Tensor tensor_of(const Stored& stored) {
    const std::map<int64_t, DType> dtypes{
        {float32, DType::float32}, {float64, DType::float64}, {int64, DType::int64},     {int32, DType::int32},
        {uint8, DType::uint8},     {boolean, DType::uint8},   {float16, DType::float16}, {bfloat16, DType::bfloat16}};
    if (!dtypes.contains(stored.type)) return {};
    const DType dtype = dtypes.at(stored.type);
    const Shape shape = checked_shape(graph_.path, stored.sizes);
    const int64_t bytes = shape.elements() * size_of(dtype);
    const auto require_size = [&](bool fits) {
      require(fits, graph_.path, "the numbers of '", printable(stored.name), "' do not fill ", shape, ": ", damaged);
    };
    Tensor value;
    if (!stored.external.empty()) {
      value = read_external(stored, shape, dtype);
    } else if (stored.bytes) {
      require_size(std::ssize(*stored.bytes) == bytes);
      value = Tensor::empty(shape, dtype, Device::cpu());
      std::copy(stored.bytes->begin(), stored.bytes->end(), static_cast<char*>(value.mutable_data<void>()));
    } else {
      const auto listed = [&](const auto& numbers) {
        require_size(std::ssize(numbers) == shape.elements());
        return Tensor::from(shape, numbers);
      };
      const auto from_bits = [&] {
        Tensor halves = listed(stored.integers).to(dtype);
        std::copy(stored.integers.begin(), stored.integers.end(), static_cast<uint16_t*>(halves.mutable_data<void>()));
        return halves;
      };
      value = size_of(dtype) == 2       ? from_bits()
              : is_integer(dtype)       ? listed(stored.integers)
              : dtype == DType::float32 ? listed(stored.floats)
                                        : listed(stored.doubles);
    }
    return value.to(stored.type == boolean ? DType::uint8 : is_integer(dtype) ? DType::int64 : DType::float32);
  }

  Tensor read_external(const Stored& stored, const Shape& shape, DType dtype) {
    const auto entry = [&](const char* key) { return stored.external.contains(key) ? stored.external.at(key) : ""; };
    std::string name = entry("location");
    if (name.starts_with("./")) name.erase(0, 2);
    require(!stored_ && !name.empty() && name.find_first_of(std::string_view("/\\\0", 3)) == std::string::npos &&
                name != "..",
            graph_.path, "its weights are said to be in '", printable(name),
            "', but spool reads them only from a file beside it. Save it again with its data there.");
    const std::string path = graph_.path.substr(0, graph_.path.rfind('/') + 1) + name, written = entry("offset");
    require(file_system(path).size(path) >= 0, graph_.path, "its weights are in ", printable(name),
            ", which is not beside it. Keep the two files together.");
    const detail::InputFile& file = beside_.try_emplace(name, path).first->second;
    int64_t offset = 0;
    std::from_chars(written.data(), written.data() + written.size(), offset);
    const int64_t bytes = shape.elements() * size_of(dtype);
    require(0 <= offset && offset <= file.size() - bytes &&
                (entry("length").empty() || entry("length") == std::to_string(bytes)),
            path, "the numbers of '", printable(stored.name),
            "' are not in it: it is cut off, or belongs to another export.");
    detail::require_room(path, bytes);
    Tensor value = Tensor::empty(shape, dtype, Device::cpu());
    file.read(offset, value.mutable_data<void>(), bytes);
    return value;
  }

  Graph graph_;
  bool stored_;
  std::vector<Port> inputs_;
  std::map<std::string, detail::InputFile> beside_;
};

}  // namespace

Graph read_graph(const detail::InputFile& file) {
  require(file.size() <= largest_file, file.path(), "an ONNX file may have up to 2 GiB, beside its external data.");
  detail::require_room(file.path(), 2 * file.size());
  return Reader(file.path(), false).read(file.read(0, file.size()));
}

Graph read_stored_graph(const std::string& path, std::string_view bytes) { return Reader(path, true).read(bytes); }

}  // namespace spool::onnx
