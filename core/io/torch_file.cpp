// What `torch.save` writes: a pickle that describes each tensor as a view of a storage, and the storages' bytes.
//
// Zipped: NAME/data.pkl, and NAME/data/KEY for each storage.
// Legacy: five pickles (a magic number, a version, the machine, the data, the storages' keys), then for each key its
// number of elements as 8 bytes, and the elements.
#include <cstring>
#include <set>
#include <spool/core/io/limits.hpp>
#include <spool/core/io/pickle.hpp>
#include <spool/core/io/weights.hpp>
#include <spool/core/io/zip.hpp>
#include <spool/core/wording.hpp>

namespace spool::detail {
namespace {

using Kind = Pickled::Kind;

constexpr int64_t largest_pickle = 32 << 20, most_growth = 64;
constexpr size_t longest_name = 1000;
constexpr const char* advice = "In Python, save the weights alone: torch.save(model.state_dict(), \"weights.pth\").";

/// The mapping that holds a network's tensors, and the keys that lead to it.
struct State {
  const Pickled* mapping = nullptr;
  std::string key = {};
};

bool is_named_tensor(const Pickled& mapping, size_t at) {
  return mapping.items[at]->kind == Kind::text && mapping.items[at + 1]->kind == Kind::tensor;
}

/// "state_dict_ema", "model_ema" or "swa_model".
bool names_an_average(std::string key) {
  std::replace(key.begin(), key.end(), '.', '_');
  key = "_" + wording::lowercase(key) + "_";
  return key.find("_ema_") != std::string::npos || key.find("_swa_") != std::string::npos;
}

/// Looks through a checkpoint for the mappings that have tensors by name.
class StateFinder {
 public:
  explicit StateFinder(const Pickled& root) { visit(root, "", 0); }

  /// Averaged weights are what a training run scores and ships, so they come first. Then a customary name decides,
  /// and else the number of tensors, so that a checkpoint's stray ones do not count.
  State choose(const std::string& path) const {
    require(!found_.empty(), path, "the file has no tensors by name. ", advice);
    const auto fullest = std::max_element(found_.begin(), found_.end(),
                                          [](const auto& a, const auto& b) { return a.second < b.second; });
    for (const auto& [state, tensors] : found_) {
      if (names_an_average(state.key) && tensors + 1 >= fullest->second) return state;  // PyTorch adds `n_averaged`
    }
    for (const char* usual : {"state_dict", "model", "model_state_dict", "model_state", "net", "model.state_dict"}) {
      for (const auto& [state, tensors] : found_) {
        if (state.key == usual) return state;
      }
    }
    return fullest->first;
  }

 private:
  void visit(const Pickled& value, const std::string& key, int depth) {
    if (value.kind != Kind::mapping || depth > 2 || !seen_.insert(&value).second) return;
    int64_t tensors = 0;
    for (size_t at = 0; at < value.items.size(); at += 2) {
      tensors += is_named_tensor(value, at) ? 1 : 0;
      if (value.items[at]->kind == Kind::text && value.items[at + 1]->kind == Kind::mapping)
        visit(*value.items[at + 1], text(key, key.empty() ? "" : ".", value.items[at]->text.substr(0, 100)), depth + 1);
    }
    if (tensors > 0) found_.emplace_back(State{&value, key}, tensors);
  }

  std::set<const Pickled*> seen_;
  std::vector<std::pair<State, int64_t>> found_;
};

/// Turns the views that a pickle describes into tensors.
class Views {
 public:
  /// Fills a flat tensor with the storage of this key.
  using Fetch = std::function<void(std::string_view key, Tensor& to)>;

  Views(const InputFile& file, const Unpickler& pickle, Fetch fetch)
      : path_(file.path()),
        pickle_(pickle),
        fetch_(std::move(fetch)),
        allowance_(most_growth * file.size() + (16 << 20)) {}

  TensorFile read(const Pickled& root) {
    const auto [mapping, key] = StateFinder(root).choose(path_);
    TensorFile content;
    if (!key.empty()) content.metadata[torch_key] = key;
    for (size_t at = 0; at < mapping->items.size(); at += 2) {
      if (!is_named_tensor(*mapping, at)) continue;
      const std::string_view name = mapping->items[at]->text;
      require(name.size() <= longest_name, path_, "a tensor's name may have up to ", longest_name, " bytes.");
      content.tensors[std::string(name)] = tensor_of(*mapping->items[at + 1]);
    }
    return content;
  }

 private:
  void spend(int64_t bytes) {
    require((allowance_ -= bytes) >= 0, path_, "its tensors would take over ", most_growth,
            " times the file's size, which is the limit. The file may be damaged.");
  }

  Tensor allocate(const Shape& shape, DType dtype) {
    const int64_t bytes = shape.elements() * size_of(dtype);
    spend(bytes);
    require_room(path_, bytes);
    return Tensor::empty(shape, dtype, Device::cpu());
  }

  const Tensor& numbers_of(const Pickled& storage) {
    Tensor& numbers = storages_[storage.text];
    if (!numbers.defined()) fetch_(storage.text, numbers = allocate({storage.number}, storage.dtype));
    pickle_.expect(numbers.dtype() == storage.dtype, "one dtype for a storage");
    return numbers;
  }

  Tensor tensor_of(const Pickled& view) {
    const Pickled& storage = pickle_.as(view.items[0], Kind::storage);
    pickle_.expect(std::max(view.items[2]->items.size(), view.items[3]->items.size()) <= Shape::max_rank,
                   "up to 8 axes");
    const std::vector<int64_t> sizes = pickle_.integers(view.items[2]), strides = pickle_.integers(view.items[3]);
    const int64_t own_offset = pickle_.as(view.items[1], Kind::integer).number,
                  part_offset = storage.items.empty() ? 0 : pickle_.as(storage.items[0], Kind::integer).number;
    pickle_.expect(sizes.size() == strides.size() && own_offset >= 0 && part_offset >= 0, "a view of a storage");
    // These are doubles, so that no sum or product overflows.
    double last = static_cast<double>(own_offset) + static_cast<double>(part_offset), elements = 1;
    Shape shape;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      pickle_.expect(sizes[axis] >= 0 && strides[axis] >= 0, "sizes and strides from 0 up");
      shape.push_back(sizes[axis]);
      last += static_cast<double>(sizes[axis] - 1) * static_cast<double>(strides[axis]);
      elements *= static_cast<double>(std::max<int64_t>(sizes[axis], 1));
    }
    pickle_.expect(elements < 0x1p50, "a smaller tensor");
    if (shape.elements() == 0) return allocate(shape, storage.dtype);
    const Tensor& numbers = numbers_of(storage);
    pickle_.expect(last < static_cast<double>(numbers.size()), "a view within its storage");
    bool whole = shape.elements() == numbers.size();
    for (int axis = 0; axis < shape.rank(); ++axis)
      whole = whole && (sizes[axis] == 1 || strides[axis] == shape.part(axis + 1, shape.rank()).elements());
    if (whole) {
      spend(numbers.bytes());  // tied weights share it, but each will be read
      return numbers.reshape(shape);
    }
    Tensor copy = allocate(shape, storage.dtype);
    gather(numbers, own_offset + part_offset, strides, copy);
    return copy;
  }

  static void gather(const Tensor& from, int64_t offset, const std::vector<int64_t>& strides, Tensor& to) {
    const int64_t width = size_of(from.dtype()), count = to.size();
    const int64_t* sizes = to.shape().begin();
    const auto* source = static_cast<const char*>(from.data<void>());
    auto* target = static_cast<char*>(to.mutable_data<void>());
    for (int64_t i = 0; i < count; ++i) {
      int64_t place = offset, rest = i;
      for (int axis = to.rank() - 1; axis >= 0; rest /= sizes[axis--]) place += rest % sizes[axis] * strides[axis];
      std::memcpy(target + i * width, source + place * width, width);
    }
  }

  const std::string& path_;
  const Unpickler& pickle_;
  Fetch fetch_;
  int64_t allowance_;  // in bytes: views can repeat a storage, and a zip archive can be compressed
  std::map<std::string_view, Tensor> storages_;
};

TensorFile read_zipped(const InputFile& file) {
  const std::string& path = file.path();
  const ZipFile zip(file);
  const std::vector<std::string> names = zip.names();
  const auto main =
      std::find_if(names.begin(), names.end(), [](const auto& name) { return name.ends_with("/data.pkl"); });
  require(main != names.end(), path,
          "this is a zip archive, but not one that torch.save wrote. If the weights are in it, unpack it.");
  const std::string folder = main->substr(0, main->rfind('/') + 1);
  require(folder.size() <= longest_name, path, "a name in the archive may have up to ", longest_name, " bytes.");
  require(!zip.size(folder + "constants.pkl"), path, "this is a TorchScript program. ", advice);
  const auto entry = [&](const std::string& name) {
    const int64_t size = zip.size(folder + name).value_or(0);
    require(size <= largest_pickle, path, "its pickle may have up to 32 MiB. ", advice);
    std::string bytes(size, '\0');
    if (size > 0) zip.read(folder + name, bytes.data(), size);
    return bytes;
  };
  require(entry("byteorder") != "big", path, "a big-endian machine wrote it. Load and save it in Python on another.");
  const std::string bytes = entry("data.pkl");
  Unpickler pickle(path, bytes, advice);
  const auto fetch = [&](std::string_view key, Tensor& to) {
    zip.read(text(folder, "data/", key), to.mutable_data<void>(), to.bytes());
  };
  return Views(file, pickle, fetch).read(pickle.next());
}

TensorFile read_legacy(const InputFile& file) {
  const std::string& path = file.path();
  const std::string start = file.read_up_to(0, largest_pickle);
  Unpickler pickle(path, start, advice);
  require(pickle.next().text == "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", path,
          "this is a pickle, but not one that torch.save wrote. ", advice);
  pickle.next();
  pickle.next();
  const Pickled& root = pickle.next();
  std::map<std::string_view, int64_t> bytes, places;
  for (const Pickled* storage : pickle.storages())
    bytes.emplace(storage->text, storage->number * size_of(storage->dtype));
  const Pickled& keys = pickle.as(&pickle.next(), Kind::sequence);
  int64_t end = pickle.position();
  for (const Pickled* key : keys.items) {
    pickle.expect(bytes.contains(key->text), "the key of a storage");
    places[key->text] = end + 8;
    end += 8 + bytes[key->text];
    require(end <= file.size(), path, "the file is damaged or cut off: it has ", file.size(),
            " bytes, but its storages reach to ", end, ". Copy or download it again.");
  }
  const auto fetch = [&](std::string_view key, Tensor& to) {
    int64_t count = -1;
    if (places.contains(key)) file.read(places[key] - 8, &count, 8);
    pickle.expect(count == to.size(), "storages of the sizes that follow it");
    file.read(places[key], to.mutable_data<void>(), to.bytes());
  };
  return Views(file, pickle, fetch).read(root);
}

}  // namespace

TensorFile read_torch_file(const InputFile& file) {
  return file.read(0, 1) == "P" ? read_zipped(file) : read_legacy(file);
}

}  // namespace spool::detail
