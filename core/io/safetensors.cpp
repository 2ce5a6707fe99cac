// The format: the header's length as 8 little-endian bytes, the header as JSON, then the tensors' bytes with no gaps.
#include <spool/core/io/safetensors.hpp>

#include <bit>
#include <nlohmann/json.hpp>
#include <spool/core/io/limits.hpp>
#include <spool/core/io/weights.hpp>

namespace spool {

using detail::fail;
using detail::require;
using nlohmann::json;

namespace {

static_assert(std::endian::native == std::endian::little);
constexpr std::array dtype_codes{"F32", "F16", "BF16", "F64", "I32", "I64", "U8"};  // in the order of DType
constexpr uint64_t largest_header = 100'000'000;
constexpr const char* metadata_key = "__metadata__";

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  int64_t begin, end;
};

Entry parse_entry(const std::string& path, const std::string& name, const json& fields) {
  const auto count = [&](const json& value) {
    require(value.is_number_unsigned() && value.get<uint64_t>() < uint64_t{1} << 50, path, "the header is damaged: '",
            name, "' has a size or offset that is not a count.");
    return value.get<int64_t>();
  };
  const auto code = fields.at("dtype").get<std::string>();
  const auto* found = std::find(dtype_codes.begin(), dtype_codes.end(), code == "BOOL" ? "U8" : code);
  require(found != dtype_codes.end(), path, "'", name, "' has the dtype ", code,
          ", but spool reads F32, F16, BF16, F64, I32, I64, U8 and BOOL.");
  const json &sizes = fields.at("shape"), &offsets = fields.at("data_offsets");
  require(sizes.is_array() && sizes.size() <= Shape::max_rank, path, "the shape of '", name,
          "' is not a list of up to ", Shape::max_rank, " sizes.");
  Entry entry{name, static_cast<DType>(found - dtype_codes.begin()), {}, count(offsets.at(0)), count(offsets.at(1))};
  auto bytes = static_cast<double>(size_of(entry.dtype));
  for (const json& size : sizes) {
    entry.shape.push_back(count(size));
    bytes *= static_cast<double>(entry.shape[-1]);
  }
  require(bytes == static_cast<double>(entry.end - entry.begin), path, "the header is damaged: '", name, "' is ", code,
          " ", entry.shape, " but has ", entry.end - entry.begin, " bytes.");
  return entry;
}

std::string read_header(const detail::InputFile& file) {
  const std::string& path = file.path();
  const std::string start = file.read(0, std::min<int64_t>(file.size(), 9));
  if (start.size() < 9 || start[8] != '{') {
    require(!detail::is_torch_file(file), path,
            "this looks like a PyTorch file, not safetensors. ModelFile reads both.");
    require(!start.starts_with("\x1f\x8b"), path, "the file is compressed. Unpack it with gunzip.");
    require(start != "version h", path, "this is Git LFS's pointer to the file. Fetch the file with `git lfs pull`.");
    require(!start.starts_with("././@Pax") && !start.starts_with("sys_info"), path,
            "this is PyTorch's tar format of 2016. In Python, load it and save it again: "
            "torch.save(torch.load(\"old.pth\", weights_only=False), \"new.pth\").");
    fail(path, start.empty() ? "the file is empty." : "this is not a safetensors file, nor one of PyTorch's.");
  }
  uint64_t length = 0;
  file.read(0, &length, 8);
  require(length <= largest_header && static_cast<int64_t>(length) <= file.size() - 8, path,
          "the file is damaged or cut off: its header claims ", length, " bytes, but the file has ", file.size(),
          " and the limit is ", largest_header, ".");
  return file.read(8, static_cast<int64_t>(length));
}

}  // namespace

TensorFile detail::read_safetensors(const InputFile& file) {
  const std::string& path = file.path();
  const std::string text = read_header(file);
  detail::require_parsable(path, "the header", text);
  TensorFile content;
  std::vector<Entry> entries;
  try {
    const json header = json::parse(text);
    for (const auto& [name, fields] : header.items()) {
      if (name != metadata_key) {
        entries.push_back(parse_entry(path, name, fields));
      } else if (!fields.is_null()) {
        fields.get_to(content.metadata);
      }
    }
  } catch (const json::exception& error) {
    fail(path, "the header is damaged: ", error.what());
  }

  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return std::pair(a.begin, a.end) < std::pair(b.begin, b.end); });
  const int64_t start = 8 + std::ssize(text);
  int64_t end = 0;
  for (const Entry& entry : entries) {
    require(entry.begin == end, path, "the header is damaged: '", entry.name,
            "' overlaps another tensor or follows a gap.");
    end = entry.end;
  }
  require(start + end == file.size(), path, "the file is damaged or cut off: it has ", file.size(),
          " bytes, but its header describes ", start + end, ". Copy or download it again.");
  detail::require_room(path, end);
  for (const Entry& entry : entries) {
    Tensor& tensor = content.tensors[entry.name] = Tensor::empty(entry.shape, entry.dtype, Device::cpu());
    file.read(start + entry.begin, tensor.mutable_data<void>(), tensor.bytes());
  }
  return content;
}

TensorFile detail::read_one_version(const std::string& path, const std::function<TensorFile(const InputFile&)>& read) {
  require(path.find('\0') == std::string::npos, "loading weights",
          "this is not a path. Pass a file's bytes as (pointer, size).");
  try {
    return read(InputFile(path));
  } catch (const Replaced&) {
    return read(InputFile(path, Reading::at_once));
  }
}

void save_safetensors(const std::string& path, const TensorFile& content) {
  // The widest dtypes go first, so that every tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> tensors(content.tensors.begin(), content.tensors.end());
  std::stable_sort(tensors.begin(), tensors.end(),
                   [](const auto& a, const auto& b) { return size_of(a.second.dtype()) > size_of(b.second.dtype()); });
  json header = json::object();
  if (!content.metadata.empty()) header[metadata_key] = content.metadata;
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    require(name != metadata_key, path, "a tensor may not be named ", metadata_key, ".");
    header[name] = {{"dtype", dtype_codes.at(static_cast<size_t>(tensor.dtype()))},
                    {"shape", std::vector<int64_t>(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::exception&) {
    fail(path, "the names of tensors, and the metadata, must be UTF-8.");
  }
  text.append((8 - text.size() % 8) % 8, ' ');
  const int64_t length = std::ssize(text);
  std::vector<std::string_view> pieces{{reinterpret_cast<const char*>(&length), 8}, text};
  for (auto& [name, tensor] : tensors) {
    tensor = tensor.to(Device::cpu());
    pieces.emplace_back(static_cast<const char*>(tensor.data<void>()), tensor.bytes());
  }
  file_system(path).write(path, pieces);
}

TensorFile load_safetensors(const std::string& path) {
  return detail::read_one_version(path, detail::read_safetensors);
}

TensorFile load_safetensors(const void* bytes, size_t size) {
  require(bytes != nullptr || size == 0, "load_safetensors", "the pointer to the bytes is null.");
  return detail::read_safetensors({"the bytes", std::string_view(static_cast<const char*>(bytes), size)});
}

}  // namespace spool
