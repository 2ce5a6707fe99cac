#include <spool/apps/cli/config.hpp>

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <numeric>
#include <set>
#include <spool/core/io/file_system.hpp>
#include <spool/core/wording.hpp>
#include <spool/data/text.hpp>
#include <utility>

namespace spool::app {
namespace {

constexpr int64_t largest_config = 1 << 20;

[[noreturn]] void refuse_size(const std::string& path) {
  throw Error(fmt::format("{}: a config file may have up to 1 MiB and {} values, with its aliases written out.", path,
                          fmt::group_digits(most_values)));
}

/// Counts what is read, since an alias can bring a value in many times.
struct Allowance {
  const std::string& path;
  int64_t values = 2 * most_values, bytes = largest_config;  // keys count too

  const std::string& spend(const YAML::Node& node) {
    if (--values < 0 || (bytes -= std::ssize(node.Scalar())) < 0) refuse_size(path);
    return node.Scalar();
  }
};

bool is_utf8(const std::string& value) {
  try {
    data::split_lines(" " + value, "");
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// YAML's text is Unicode. A path in another encoding is written as bytes.
void emit_value(YAML::Emitter& yaml, const std::string& value) {
  is_utf8(value) ? yaml << value
                 : yaml << YAML::Binary(reinterpret_cast<const unsigned char*>(value.data()), value.size());
}

YAML::Node parse_yaml(const std::string& path) {
  const std::string bytes = file_system(path).read(path, 0, largest_config + 1);
  if (std::ssize(bytes) > largest_config) refuse_size(path);
  std::string text;
  int64_t number = 0, values = 0;
  for (const std::string& line : data::split_lines(bytes, path)) {
    ++number;
    const size_t start = line.find_first_not_of(" \t");
    const bool empty = start == std::string::npos || line[start] == '#';
    if (!empty && line.find('\t') < start)
      throw Error(fmt::format("{}, line {}: YAML is indented with spaces. Replace the tab.", path, number));
    values += empty ? 0 : 1 + std::count(line.begin(), line.end(), ',');
    if (values > most_values) refuse_size(path);  // before parsing, which takes much memory for each
    text += (empty ? "" : line) + "\n";
  }
  try {
    const YAML::Node root = YAML::Load(text);
    const size_t next = root.IsMap() ? text.find("\n---", root.Mark().pos) : std::string::npos;
    if (next != std::string::npos && text.find(':', next) != std::string::npos)
      throw Error(path + ": a config file is one YAML document. Remove the second `---`.");
    return root;
  } catch (const YAML::Exception& error) {
    throw Error(fmt::format("{}, line {}: this is not YAML: {}.", path, error.mark.line + 1, error.msg));
  }
}

/// Insertions, deletions and replacements.
size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i)
      diagonal = std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == b[i - 1] ? 0 : 1)}));
  }
  return row.back();
}

std::string place_of(const std::string& path, const YAML::Node& node) {
  return fmt::format("{}, line {}", path, node.Mark().line + 1);
}

/// `<<: *anchor` adds the keys of another map that this one lacks, up to `merges` deep. Where that is allowed, a blank
/// key is as none.
std::vector<Setting> settings_in(const YAML::Node& map, int merges, Allowance& allowance) {
  std::vector<Setting> settings;
  std::vector<Setting> inherited;
  std::set<std::string> seen;
  for (const auto& entry : map) {
    const std::string& key = allowance.spend(entry.first);
    if (merges > 0 && key == "<<" && entry.second.IsMap() && inherited.empty()) {
      inherited = settings_in(entry.second, merges - 1, allowance);
      continue;
    }
    Setting setting{key, {}, place_of(allowance.path, entry.first)};
    std::replace(setting.name.begin(), setting.name.end(), '_', '-');
    const auto refuse = [&](const char* why) {
      throw Error(fmt::format("{}: '{}' {}", setting.place, setting.name, why));
    };
    if (!seen.insert(setting.name).second) refuse("is set twice.");
    if (merges > 0 && entry.second.IsNull()) continue;
    const auto take = [&](const YAML::Node& value) {
      std::string text = allowance.spend(value);
      if (value.Tag() == "tag:yaml.org,2002:binary") {
        const std::vector<unsigned char> bytes = YAML::DecodeBase64(text);
        text.assign(bytes.begin(), bytes.end());
      }
      if (!value.IsScalar() || text.empty()) refuse("needs a value, or a list of values.");
      const char* home = text.starts_with("~/") ? std::getenv("HOME") : nullptr;  // as a shell does for a flag
      setting.values.push_back(home != nullptr ? home + text.substr(1) : text);
    };
    entry.second.IsSequence() ? static_cast<void>(std::for_each(entry.second.begin(), entry.second.end(), take))
                              : take(entry.second);
    settings.push_back(std::move(setting));
  }
  for (Setting& setting : inherited) {
    if (!seen.contains(setting.name)) settings.push_back(std::move(setting));
  }
  return settings;
}

}  // namespace

Config read_config(const std::string& path) {
  const YAML::Node root = parse_yaml(path);
  if (!root.IsNull() && !root.IsMap()) throw Error(path + ": a config file has lines such as `batch-size: 32`.");
  Allowance allowance{path};
  Config config;
  for (Setting& setting : settings_in(root, 0, allowance)) {
    if (setting.name != "format") {
      config.settings.push_back(std::move(setting));
    } else if (setting.values == Words{"1"}) {
      config.format = 1;
    } else if (setting.values != Words{"2"}) {
      throw Error(setting.place +
                  ": 'format' is neither 1 nor 2, the versions that this spool reads. Use a newer spool.");
    }
  }
  return config;
}

std::vector<Setting> first_defaults(const std::vector<Setting>& given) {
  const auto has = [&](const char* name) {
    return std::any_of(given.begin(), given.end(), [&](const Setting& setting) {
      return setting.name == name && !setting.values.empty() && setting.values[0] != "synthetic";
    });
  };
  const bool translates = has("source") || std::any_of(given.begin(), given.end(), [](const Setting& setting) {
                            return setting.values == Words{"seq2seq"};
                          });
  std::vector<Setting> flags{{"data", {"synthetic"}}, {"no-save", {"true"}}, {"validate-on-test", {"true"}}};
  if (!translates) {
    flags.insert(flags.end(), {{"optimizer", {"adam"}},
                               {"augment", {"standard"}},
                               {"resize", {"crop"}},
                               {"background", {"none"}},
                               {"levels", {"0,65535"}},
                               {"class-weights", {"none"}},
                               {"norm-momentum", {"0.1"}}});
  } else if (!has("weights")) {
    flags.insert(flags.end(), {{"words", {"true"}}, {"lowercase", {"true"}}});
    if (has("data") || has("source")) flags.push_back({"num-words", {"8000"}});
  }
  for (Setting& flag : flags) flag.implied = true;
  return flags;
}

Section read_section(const std::string& path, const std::string& name) {
  const YAML::Node root = parse_yaml(path);
  std::optional<Section> section;
  std::vector<Setting> outside;
  Allowance allowance{path};
  for (const auto& entry : root.IsMap() ? root : YAML::Node()) {
    const std::string place = place_of(path, entry.first);
    if (entry.second.IsScalar())
      outside.push_back({.name = allowance.spend(entry.first), .values = {}, .place = place});
    if (entry.first.Scalar() != name) continue;
    if (section) throw Error(fmt::format("{}: there is a second section `{}:`. Remove one.", place, name));
    if (!entry.second.IsMap())
      throw Error(fmt::format("{}: `{}:` needs its keys on the lines below it, indented.", place, name));
    section = {place, settings_in(entry.second, 4, allowance)};
  }
  if (!section) throw Error(fmt::format("{}, line 1: there is no section `{}:`. Add one.", path, name));
  section->outside = std::move(outside);
  return *section;
}

std::string config_text(const Config& config) {
  YAML::Emitter yaml;
  yaml << YAML::BeginMap << "format" << config.format;
  for (const Setting& setting : config.settings) {
    yaml << setting.name;
    if (setting.values.size() != 1) yaml << YAML::Flow << YAML::BeginSeq;
    for (const std::string& value : setting.values) emit_value(yaml, value);
    if (setting.values.size() != 1) yaml << YAML::EndSeq;
  }
  yaml << YAML::EndMap;
  return fmt::format("{}{}\n", config_heading, yaml.c_str());
}

bool is_on(const std::string& word) {
  return std::set<std::string>{"true", "yes", "on", "1"}.contains(wording::lowercase(word));
}
bool is_off(const std::string& word) {
  return std::set<std::string>{"false", "no", "off", "0"}.contains(wording::lowercase(word));
}

Words split(const std::string& text, char separator) {
  Words parts;
  for (size_t at = 0; at < text.size(); at += parts.back().size() + 1)
    parts.push_back(text.substr(at, text.find(separator, at) - at));
  return parts;
}

std::string suggestion(const std::string& word, const std::vector<std::string>& names, const std::string& prefix) {
  if (word.size() > 100) return "";
  std::pair<size_t, std::string> best{2 + word.size() / 3, ""};
  for (const std::string& name : names) {
    std::string initials(1, name[0]);  // "lr"
    for (size_t dash = name.find('-'); dash != std::string::npos; dash = name.find('-', dash + 1))
      initials += name[dash + 1];
    const bool part = word.size() >= 3 && (name.starts_with(word) || word.ends_with(name));
    const size_t distance = word == initials ? 1 : std::min(edit_distance(word, name), part ? 2 : SIZE_MAX);
    if (distance < best.first) best = {distance, name};
  }
  return best.second.empty() ? "" : fmt::format(" Did you mean {}{}?", prefix, best.second);
}

}  // namespace spool::app
