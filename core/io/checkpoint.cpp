// A checkpoint is a safetensors file; docs/runs.md describes its names and its checksum.
#include <spool/core/io/checkpoint.hpp>

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <spool/core/io/file_system.hpp>
#include <spool/core/io/safetensors.hpp>
#include <spool/core/random.hpp>
#include <spool/core/wording.hpp>

namespace spool {

using detail::require;

namespace {

constexpr const char *version_key = "spool.checkpoint", *checksum_key = "spool.checksum", *parts_key = "spool.parts";
constexpr const char* checkpoint_version = "1";
constexpr std::string_view fact_prefix = "fact.";

std::string checksum_of(const TensorFile& file) {
  uLong sum = 0;
  const auto add = [&](const void* bytes, size_t size) {
    if (size > 0) sum = crc32_z(sum, static_cast<const Bytef*>(bytes), size);
  };
  const auto add_text = [&](const std::string& text) { add(text.c_str(), text.size() + 1); };
  for (const auto& [key, value] : file.metadata) {
    if (key == checksum_key) continue;
    add_text(key);
    add_text(value);
  }
  for (const auto& [name, tensor] : file.tensors) {
    add_text(name);
    add_text(to_string(tensor.dtype()));
    for (const int64_t size : tensor.shape()) add(&size, sizeof size);
    add(tensor.data<void>(), tensor.bytes());
  }
  return fmt::format("{:08x}", sum);
}

template <class T>
void hold_number(Checkpoint::Part& part, T& number) {
  part.state = [&number] { return NamedTensors{{"value", Tensor::from<T>({}, {number})}}; };
  part.load_state = [&number](const NamedTensors& state) {
    number = *detail::state_entry("a number", state, "value", {}).data<T>();
  };
}

std::string names_of(const std::vector<Checkpoint::Part>& parts) {
  std::string names;
  for (const Checkpoint::Part& part : parts) names += (names.empty() ? "" : ", ") + part.name;
  return names;
}

/// A fact that is one word is an option. Earlier runs stored such a name with dashes, as its flag is written.
std::string title_of(std::string fact) {
  if (fact.find(' ') != std::string::npos) return fact.substr(0, fact.find(" (-"));
  std::replace(fact.begin(), fact.end(), '-', '_');
  return wording::option(fact.substr(std::min(fact.find_first_not_of('_'), fact.size())));
}

/// A line for each fact that differs.
std::string differences(const Checkpoint::Facts& now, const std::map<std::string, std::string>& metadata) {
  std::map<std::string, std::pair<std::string, std::string>> both;
  for (const auto& [name, value] : now) both[title_of(name)].second = value;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(fact_prefix)) both[title_of(key.substr(fact_prefix.size()))].first = value;
  }
  const auto shown = [](const std::string& value) { return value.empty() ? "none" : value; };
  std::string lines;
  for (const auto& [name, values] : both) {
    if (values.first != values.second)
      lines += fmt::format("\n  {} was {}, and is now {}", name, shown(values.first), shown(values.second));
  }
  return lines;
}

}  // namespace

Checkpoint::Part::Part(std::string title, int64_t& number) : name(std::move(title)) { hold_number(*this, number); }
Checkpoint::Part::Part(std::string title, double& number) : name(std::move(title)) { hold_number(*this, number); }

Checkpoint::Checkpoint(std::string path, std::vector<Part> parts, Facts facts)
    : path_(std::move(path)), parts_(std::move(parts)), facts_(std::move(facts)) {
  Part& random = parts_.emplace_back("random", generator());
  random.state = [] { return generator().state(); };  // of the thread that saves, not of this one
  random.load_state = [](const NamedTensors& state) { generator().load_state(state); };
  std::sort(parts_.begin(), parts_.end(), [](const Part& a, const Part& b) { return a.name < b.name; });
  for (size_t i = 0; i < parts_.size(); ++i) {
    const std::string& name = parts_[i].name;
    require(name.find('/') == std::string::npos && (i == 0 || name != parts_[i - 1].name), "Checkpoint", "the name '",
            name, "' is taken or has a slash; each part needs its own.");
  }
}

void Checkpoint::save() const {
  TensorFile file{{}, {{version_key, checkpoint_version}, {parts_key, names_of(parts_)}}};
  for (const auto& [name, value] : facts_) file.metadata[std::string(fact_prefix) + name] = value;
  for (const Part& part : parts_) {
    for (const auto& [name, tensor] : part.state()) file.tensors[part.name + "/" + name] = tensor.to(Device::cpu());
  }
  file.metadata[checksum_key] = checksum_of(file);
  save_safetensors(path_, file);
}

bool Checkpoint::load() const {
  if (!file_system(path_).size(path_)) return false;
  TensorFile file = load_safetensors(path_);
  require(file.metadata.contains(version_key), path_, "this is no checkpoint, or a damaged one.");
  require(file.metadata[version_key] == checkpoint_version, path_, "the checkpoint has format version ",
          file.metadata[version_key], ", but this spool reads version ", checkpoint_version, ". Use a newer spool.");
  require(file.metadata[checksum_key] == checksum_of(file), path_, "the checkpoint is damaged: its checksum is wrong.");
  const std::string changed = differences(facts_, file.metadata);
  require(changed.empty(), path_, "it belongs to another run:", changed);
  require(file.metadata[parts_key] == names_of(parts_), path_, "it has the parts ", file.metadata[parts_key], ", not ",
          names_of(parts_), ".");
  for (const Part& part : parts_) {
    NamedTensors state;  // taken out of the file, so that its memory goes as soon as the part has it
    const std::string prefix = part.name + "/";
    for (auto at = file.tensors.lower_bound(prefix); at != file.tensors.end() && at->first.starts_with(prefix);
         at = file.tensors.erase(at))
      state[at->first.substr(prefix.size())] = at->second;
    try {
      part.load_state(std::move(state));
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      detail::fail(path_, "its part '", part.name, "' does not fit: ", error.what());
    }
  }
  return true;
}

}  // namespace spool
