// What stands in for the functions and classes that a pickle of tensors or arrays names. Each only rearranges values.
#include <spool/core/error.hpp>
#include <spool/core/io/pickle.hpp>

namespace spool::detail {

using Kind = Pickled::Kind;

namespace {

enum class Result {
  mapping,
  first_argument,
  bytes,
  tensor,
  storage,
  dtype,
  array,
  array_from_buffer,
  early_tensor,
  inert
};

struct Known {
  std::string_view name;
  Result result;
  DType dtype = DType::uint8;  // of a storage
};

// The names are those after `canonical_module`.
constexpr Known known[] = {{"", Result::inert},
                           {"collections.OrderedDict", Result::mapping},
                           {"builtins.set", Result::first_argument},
                           {"builtins.frozenset", Result::first_argument},
                           {"builtins.bytes", Result::bytes},
                           {"_codecs.encode", Result::bytes},
                           {"numpy.dtype", Result::dtype},
                           {"numpy.ndarray", Result::array},
                           {"numpy.core.multiarray._reconstruct", Result::array},
                           {"numpy.core.numeric._frombuffer", Result::array_from_buffer},

                           {"torch.Size", Result::first_argument},
                           {"torch.nn.parameter.Parameter", Result::first_argument},
                           {"torch._utils._rebuild_parameter", Result::first_argument},
                           {"torch._utils._rebuild_tensor", Result::tensor},
                           {"torch._utils._rebuild_tensor_v2", Result::tensor},
                           {"torch.FloatTensor", Result::early_tensor},  // PyTorch 0.1 fills it in later
                           {"torch.FloatStorage", Result::storage, DType::float32},
                           {"torch.HalfStorage", Result::storage, DType::float16},
                           {"torch.BFloat16Storage", Result::storage, DType::bfloat16},
                           {"torch.DoubleStorage", Result::storage, DType::float64},
                           {"torch.IntStorage", Result::storage, DType::int32},
                           {"torch.LongStorage", Result::storage, DType::int64},
                           {"torch.ByteStorage", Result::storage},
                           {"torch.BoolStorage", Result::storage}};

/// Python 2, NumPy 2 and PyTorch's early versions have other names for some modules.
std::string canonical_module(std::string_view module) {
  if (module == "__builtin__") return "builtins";
  if (module == "torch.cuda") return "torch";
  if (module.starts_with("numpy._core.")) return text("numpy.core.", module.substr(module.rfind('.') + 1));
  return std::string(module);
}

}  // namespace

Pickled Unpickler::function_named(std::string_view module, std::string_view name) const {
  constexpr size_t longest = 100;
  module = module.substr(0, longest);
  name = name.substr(0, longest);
  const std::string whole = text(canonical_module(module), ".", name);
  for (const Known& row : known) {
    if (row.name == whole) return {Kind::function, &row - known, row.name};
  }
  // Passing over a tensor of an unknown kind, such as a quantised or a sparse one, would lose a part of the network.
  require(!whole.ends_with("Storage") && !whole.starts_with("torch._utils._rebuild"), path_, "its pickle has a ",
          printable(whole), ", a kind of tensor that spool does not read. ", advice_);
  return {Kind::function, 0};
}

Pickled* Unpickler::call(const Pickled* function, Pickled* arguments) {
  if (function->kind == Kind::other) return make({});  // an inert object, such as a method, is called
  const Items& given = as(arguments, Kind::sequence).items;
  switch (known[as(function, Kind::function).number].result) {
    case Result::mapping: {  // Python 2 passes the pairs as a list
      Pickled* mapping = make({Kind::mapping});
      if (given.empty()) return mapping;
      spend(as(given[0], Kind::sequence).items.size());
      for (const Pickled* pair : given[0]->items) {
        const Items& both = as(pair, Kind::sequence, 2).items;
        mapping->items.insert(mapping->items.end(), {both[0], both[1]});
      }
      return mapping;
    }
    case Result::first_argument: return given.empty() ? make({Kind::other, 1}) : given[0];
    case Result::bytes:
      return make({.kind = Kind::text, .text = given.empty() ? "" : from_latin1(as(given[0], Kind::text).text)});
    case Result::tensor: return make(tensor_of(arguments));
    case Result::dtype:
      return make({.kind = Kind::dtype, .text = as(as(arguments, Kind::sequence, 1).items[0], Kind::text).text});
    case Result::array: return make({Kind::array});
    case Result::array_from_buffer:  // the bytes, the dtype, the sizes and the order
      as(arguments, Kind::sequence, 4);
      return make({Kind::array, given[3]->text == "C" ? 0 : 1, as(given[0], Kind::text).text, {given[2], given[1]}});
    case Result::early_tensor: return make({Kind::other, 1});
    default: return make({});
  }
}

void Unpickler::set_state(Pickled& object, const Pickled* state) {
  if (object.kind == Kind::array) {  // a version, the sizes, the dtype, the order and the bytes
    const Items& parts = as(state, Kind::sequence, 5).items;
    object = {Kind::array, parts[3]->number, parts[4]->text, {parts[1], parts[2]}};
  } else if (object.kind == Kind::other && object.number == 1) {  // PyTorch 0.1's tensor, or a parameter with one
    const Pickled* first = as(state, Kind::sequence, 1).items[0];
    object = first->kind == Kind::tensor ? *first : tensor_of(state);
  }  // The state of any other object says nothing that spool needs.
}

/// From ("storage", its class, its key, its device, its size). The legacy format adds None, or for a part of that
/// storage (another key, the offset, the size).
Pickled* Unpickler::storage_of(const Pickled* id) {
  const Items& parts = as(id, Kind::sequence, 5).items;
  const Known& type = known[as(parts[1], Kind::function).number];
  const int64_t size = as(parts[4], Kind::integer).number;
  const std::string_view key = as(parts[2], Kind::text).text;
  expect(type.result == Result::storage && 0 <= size && size < int64_t{1} << 50 && key.size() <= 100, "a storage");
  Pickled* storage = make({Kind::storage, size, key, {}, type.dtype});
  if (parts.size() > 5 && parts[5]->kind == Kind::sequence) storage->items = {as(parts[5], Kind::sequence, 3).items[1]};
  storages_.push_back(storage);
  return storage;
}

Pickled Unpickler::tensor_of(const Pickled* description) const {
  const Items& parts = as(description, Kind::sequence, 4).items;
  as(parts[0], Kind::storage);
  // A seventh part marks a view that negates or conjugates its numbers.
  expect(parts.size() < 7 || parts[6]->items.empty(), "a plain tensor");
  return {.kind = Kind::tensor, .items = {parts.begin(), parts.begin() + 4}};
}

/// Protocol 2 has no opcode for bytes, so Python 3 writes each byte as the character with that number.
std::string_view Unpickler::from_latin1(std::string_view utf8) {
  spend(utf8.size());
  std::string& bytes = decoded_.emplace_back();
  for (size_t at = 0; at < utf8.size(); ++at) {
    const auto lead = static_cast<uint8_t>(utf8[at]);
    if (lead >= 0x80) expect(lead >> 1 == 0xc2 >> 1 && ++at < utf8.size(), "bytes");
    bytes += lead < 0x80 ? utf8[at] : static_cast<char>(lead << 6 | (utf8[at] & 0x3f));
  }
  return bytes;
}

}  // namespace spool::detail
