#include <spool/inference/tensor_names.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <spool/core/math.hpp>
#include <spool/core/wording.hpp>

namespace spool::detail {
namespace {

using Words = std::vector<std::string>;

Words parts_of(const std::string& name) {
  Words parts(1);
  for (const char letter : name) letter == '.' ? parts.emplace_back() : parts.back() += letter;
  return parts;
}

/// DataParallel and torch.compile put these into the names, wherever they wrap a part.
std::string unwrapped(const std::string& name) {
  Words parts = parts_of(name);
  std::erase_if(parts, [](const std::string& part) { return part == "module" || part == "_orig_mod"; });
  return fmt::format("{}", fmt::join(parts, "."));
}

/// torchvision's name for a tensor of a ResNet in Hugging Face's transformers, such as
/// "resnet.encoder.stages.0.layers.1.layer.2.convolution.weight"; or the same name.
std::string from_transformers(const std::string& name) {
  Words parts = parts_of(name);
  if (parts[0] == "resnet") parts.erase(parts.begin());
  if (parts.size() < 3) return name;
  const bool convolution = parts[parts.size() - 2] == "convolution";
  const auto next = [](const std::string& digit) { return std::string(1, static_cast<char>(digit[0] + 1)); };
  if (parts[0] == "classifier") return "fc." + parts.back();
  if (parts[0] == "embedder") return (convolution ? "conv1." : "bn1.") + parts.back();
  if (parts[0] != "encoder" || parts.size() < 8) return name;
  const std::string layer = parts[5] == "shortcut" ? (convolution ? "downsample.0" : "downsample.1")
                                                   : (convolution ? "conv" : "bn") + next(parts[6]);
  return fmt::format("layer{}.{}.{}.{}", next(parts[2]), parts[4], layer, parts.back());
}

/// The files that torchvision publishes for its transformers still have these older names.
std::string from_older_vit(const std::string& name) {
  const size_t at = name.find(".mlp.linear_");
  if (at == std::string::npos) return name;
  return name.substr(0, at) + (name.find("linear_1", at) != std::string::npos ? ".mlp.0" : ".mlp.3") +
         name.substr(name.rfind('.'));
}

/// What stands before most of the expected names, such as Lightning's "model.". If several do, a moving average's is
/// taken, and else the shortest.
std::string common_prefix(const NamedTensors& tensors, const NamedTensors& expected) {
  constexpr size_t longest = 200;
  std::map<std::string, int64_t> counts{{"", 0}};
  for (const auto& [name, tensor] : tensors) {
    for (size_t at = 0; at < std::min(name.size(), longest); ++at) {
      if ((at == 0 || name[at - 1] == '.') && name.size() - at < longest && expected.contains(name.substr(at)))
        ++counts[name.substr(0, at)];
    }
  }
  const auto merit = [](const auto& entry) {
    return std::tuple(entry.second, entry.first.find("ema") != std::string::npos, -std::ssize(entry.first));
  };
  return std::max_element(counts.begin(), counts.end(),
                          [&](const auto& a, const auto& b) { return merit(a) < merit(b); })
      ->first;
}

}  // namespace

void rename_tensors(NamedTensors& tensors, const Renamings& rules) {
  NamedTensors renamed;
  while (!tensors.empty()) {
    auto entry = tensors.extract(tensors.begin());
    std::string& name = entry.key();
    for (const auto& [from, to, within] : rules) {
      const size_t at = name.starts_with(within) ? name.find(from) : std::string::npos;
      if (at != std::string::npos) name = to == nullptr ? "" : name.replace(at, std::strlen(from), to);
    }
    if (!name.empty()) renamed.insert(std::move(entry));
  }
  Words queries;
  for (const auto& [name, tensor] : renamed) {
    if (name.find("_attention.q.") != std::string::npos) queries.push_back(name);
  }
  for (const std::string& name : queries) {
    const std::string owner = name.substr(0, name.rfind(".q.") + 1), kind = name.substr(name.rfind('.') + 1);
    const auto take = [&](const char* part) {
      auto entry = renamed.extract(text(owner, part, ".", kind));
      if (entry.empty()) throw Error(text("it lacks the tensor ", printable(owner), part, ".", printable(kind), "."));
      return std::move(entry.mapped());
    };
    // The fourth projection moves too, so that the four leave one hole, which the next layer's then fill.
    if (const auto last = renamed.find(text(owner, "out_proj.", kind)); last != renamed.end())
      last->second = last->second.clone();
    if (owner.ends_with("self_attention.")) {
      renamed[text(owner, "in_proj_", kind)] = concatenate({take("q"), take("k"), take("v")}, 0);
    } else {
      renamed[text(owner, "query.", kind)] = take("q");
      renamed[text(owner, "key_value.", kind)] = concatenate({take("k"), take("v")}, 0);
    }
  }
  tensors = std::move(renamed);
}

Words adapt_names(NamedTensors& tensors, const NamedTensors& expected, const std::string& head) {
  Words notes;
  // A change that would give two tensors one name is not made.
  const auto rename = [&](const std::function<std::string(const std::string&)>& change, const std::string& why) {
    NamedTensors renamed;
    bool changed = false;
    for (const auto& [name, tensor] : tensors) {
      const std::string other = expected.contains(name) ? name : change(name);
      changed = changed || other != name;
      renamed[other] = tensor;
    }
    if (!changed || renamed.size() < tensors.size()) return;
    tensors = std::move(renamed);
    notes.push_back(why);
  };
  rename(unwrapped, "'module.' and '_orig_mod.', which PyTorch's wrappers add, are left out of its names");
  if (tensors.contains("resnet.embedder.embedder.convolution.weight") ||
      tensors.contains("embedder.embedder.convolution.weight"))
    rename(from_transformers, "its names are those of Hugging Face's transformers, and are changed to torchvision's");
  rename(from_older_vit, "'linear_1' and 'linear_2' are changed to torchvision's present names");

  const std::string prefix = common_prefix(tensors, expected);
  if (!prefix.empty()) notes.push_back(fmt::format("'{}' is left out of its names", printable(prefix)));
  // An extra float tensor may be a layer that the model lacks, so it stays, and loading fails on it.
  NamedTensors kept;
  Words unused;
  for (const auto& [name, tensor] : tensors) {
    const std::string rest = name.starts_with(prefix) ? name.substr(prefix.size()) : "";
    if (name.starts_with(prefix) && (expected.contains(rest) || holds_floats(tensor))) {
      kept[rest] = tensor;
    } else {
      unused.push_back(name);
    }
  }
  if (!unused.empty()) notes.push_back("tensors that the model does not need: " + wording::first_few(unused));
  tensors = std::move(kept);

  // People put a dropout before the last layer, as in fc = Sequential(Dropout(), Linear()).
  const auto out_of_sequential = [&](const std::string& name) {
    return name.starts_with(head + ".") ? head + name.substr(name.rfind('.')) : name;
  };
  rename(out_of_sequential, "its last layer is taken out of a Sequential");
  return notes;
}

}  // namespace spool::detail
