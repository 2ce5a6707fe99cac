// Reads a script's flags as Python's absl and argparse do.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <spool/apps/cli/command_line.hpp>
#include <spool/apps/cli/config.hpp>
#include <spool/apps/compat/script.hpp>
#include <spool/core/workers.hpp>
#include <sstream>
#include <utility>

namespace spool::app::compat {
namespace {

bool has(const Words& words, const std::string& word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

bool is_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' &&
         (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0);
}

/// The choice that `value` stands for, in any case.
std::string checked(const ScriptFlag& flag, const std::string& value) {
  const bool boolean = flag.is_boolean();
  if (boolean && has({"true", "t", "1", "yes"}, wording::lowercase(value))) return "True";
  if (boolean && has({"false", "f", "0", "no"}, wording::lowercase(value))) return "False";
  const Words choices = boolean ? Words{"True", "False"} : flag.choices;
  for (const std::string& choice : choices) {
    if (wording::lowercase(choice) == wording::lowercase(value)) return choice;
  }
  if (choices.empty()) return value;
  throw Error(fmt::format("--{}: '{}' is none of {}.", flag.name, value, fmt::join(choices, ", ")));
}

std::string script_list() {
  std::string list =
      "spool compat SCRIPT FLAGS... runs a replaced TensorFlow script. Native flags may follow the script's.\n";
  for (const Script& script : scripts()) list += fmt::format("\n  {:<20}{}", script.name, script.summary);
  return list + "\n\nExample: spool compat tf_cnn_benchmarks --model resnet50 --batch_size 32";
}

std::string script_help(const Script& script) {
  std::string help =
      fmt::format("{}\nspool compat {} {}{}[FLAGS] runs `spool {}`, whose flags may follow too.\n", script.summary,
                  script.name, fmt::join(script.arguments, " "), script.arguments.empty() ? "" : " ", script.fixed);
  std::map<std::string, Words> others;
  for (const ScriptFlag& flag : script.flags) {
    if (!flag.refusal.empty() || flag.idle) {
      others[flag.idle ? "These have no effect" : "These are refused, unless they have their defaults"].push_back(
          "--" + flag.name);
      continue;
    }
    help += fmt::format("\n  --{}{}{}{}{}", flag.name, flag.choices.empty() ? "" : " ", fmt::join(flag.choices, "|"),
                        flag.otherwise.empty() ? "" : " [" + flag.otherwise + "]",
                        flag.native.empty() ? "" : " -> --" + flag.native);
  }
  for (const auto& [heading, names] : others) help += fmt::format("\n\n{}: {}", heading, fmt::join(names, " "));
  return help + fmt::format("\n\nExample: spool compat {} {}", script.name, script.example);
}

}  // namespace

Call::Call(const Script& script, const Words& given) : Invocation{.words = {}}, script_(script) {
  std::istringstream fixed(script.fixed);
  fixed >> words.emplace_back();
  for (std::string name, value; fixed >> name >> value;) set(name.substr(2), value);
  take_flags(given);
  refuse_changes();
  for (const ScriptFlag& flag : script.flags) {
    if (!flag.native.empty() && !text(flag.name).empty()) pass(flag.name, flag.native);
  }
}

void Call::refuse_changes() {
  std::string refused;
  for (const ScriptFlag& flag : script_.flags) {
    if (flag.refusal.empty() || !given(flag.name)) continue;
    const std::string value = text(flag.name);
    const bool numeric = !flag.otherwise.empty() && std::isdigit(static_cast<unsigned char>(flag.otherwise[0])) != 0;
    if (numeric ? real(flag.name) != std::stod(flag.otherwise) : value != flag.otherwise)
      refused += fmt::format("\n  --{}={}: {}.", flag.name, value, flag.refusal);
  }
  if (!refused.empty()) throw Error("these flags would change the result, and spool cannot follow them:" + refused);
}

/// With dashes or underscores, unless the other spelling is a native flag with another meaning.
const ScriptFlag* Call::find(std::string name) const {
  if (name == "report-every") return nullptr;
  std::replace(name.begin(), name.end(), '-', '_');
  const auto flag = std::find_if(script_.flags.begin(), script_.flags.end(),
                                 [&](const ScriptFlag& other) { return other.name == name; });
  return flag != script_.flags.end() ? &*flag : nullptr;
}

void Call::take_flags(const Words& given) {
  Words known = flags_of(words[0]);
  Words bare_natives = flags_of(words[0], true);
  if (find("forward_only") != nullptr)
    known.insert(known.end(), {"warmup", bare_natives.emplace_back("profile")});  // bench's
  for (const ScriptFlag& flag : script_.flags) known.push_back(flag.name);
  size_t arguments = 0;
  bool wants_value = false;  // the last word was a native flag that does
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string& word = given[i];
    if (!is_flag(word)) {
      if (std::exchange(wants_value, false)) {
        words.push_back(word);
      } else if (!word.empty() && arguments < script_.arguments.size()) {
        values_[script_.arguments[arguments++]] = word;
      } else if (!word.empty()) {
        throw Error(fmt::format("'{}' belongs to no flag. Quote a path that has spaces. See `spool compat {} --help`.",
                                word, script_.name));
      }
      continue;
    }
    const size_t start = word[1] == '-' ? 2 : 1, equals = word.find('=');
    const std::string name = word.substr(0, equals).substr(start);
    const ScriptFlag *flag = find(name), *negated = name.starts_with("no") ? find(name.substr(2)) : nullptr;
    const bool is_native = flag == nullptr && has(known, name);
    wants_value = is_native && equals == std::string::npos && !has(bare_natives, name);
    if (is_native) {
      words.push_back("--" + word.substr(start));
    } else if (flag == nullptr && negated != nullptr && negated->is_boolean() && equals == std::string::npos) {
      values_[negated->name] = "False";
    } else if (flag == nullptr) {
      throw Error(fmt::format("{} has no flag --{}.{}\nSee `spool compat {} --help`.", script_.name, name,
                              suggestion(name, known, "--"), script_.name));
    } else {
      const bool follows = equals == std::string::npos && i + 1 < given.size() && !is_flag(given[i + 1]);
      const bool bare = flag->is_boolean() || flag->name == "verbose";
      const std::string value = follows ? given[++i] : equals != std::string::npos ? word.substr(equals + 1) : "";
      if (!bare && !follows && equals == std::string::npos) throw Error(word + " needs a value.");
      values_[flag->name] = value.empty() ? "True" : checked(*flag, value);
      if (value.empty() && !bare)
        values_.erase(flag->name), notes.push_back("--" + flag->name + " is empty, so it counts as not given");
    }
  }
  if (arguments < script_.arguments.size())
    throw Error(fmt::format("the call is `spool compat {} {}`.", script_.name, fmt::join(script_.arguments, " ")));
}

std::string Call::text(const std::string& name) {
  read_.insert(name);
  return given(name) ? values_.at(name) : find(name)->otherwise;
}

double Call::real(const std::string& name) {
  const std::string word = text(name);
  char* end = nullptr;
  const double value = std::strtod(word.c_str(), &end);
  if (*end != '\0' || !std::isfinite(value)) throw Error(fmt::format("--{}: '{}' is not a number.", name, word));
  return value;
}

int64_t Call::number(const std::string& name, int64_t least) {
  const double value = real(name);
  if (value != std::floor(value) || value < static_cast<double>(least) || value > 1e9)
    throw Error(fmt::format("--{}: '{}' is not a whole number from {} to 1000000000.", name, text(name), least));
  return static_cast<int64_t>(value);
}

std::string Call::native(const std::string& name) const {
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i].starts_with("--" + name + "=")) return words[i].substr(name.size() + 3);
    if (words[i] == "--" + name) return i + 1 < words.size() && !is_flag(words[i + 1]) ? words[i + 1] : "true";
  }
  const std::string config = name == "config" ? "" : native("config");
  for (const Setting& setting : config.empty() ? std::vector<Setting>() : read_config(config).settings) {
    if (setting.name == name && !setting.values.empty()) return setting.values[0];
  }
  return "";
}

void Call::set(const std::string& name, const std::string& value, const std::string& place) {
  std::erase_if(defaults, [&](const Setting& setting) { return setting.name == name; });
  if (!value.empty())
    defaults.push_back({name,
                        {value},
                        place.empty() ? script_.name : place,
                        place.starts_with("--") ? given(place.substr(2)) : !place.empty()});
}

bool Call::on_gpu() {
  std::string device = given("device") ? wording::lowercase(text("device")) : native("device");
  if (device == "gpu") device = "";
  return (device.empty() ? Device::best() : Device::named(device)).is_cuda();
}

Invocation Call::finish() {
  for (const auto& [name, value] : values_) {
    if (!read_.contains(name)) notes.push_back(fmt::format("--{} has no effect here, and is ignored", name));
  }
  if (words[0] != "translate" && Workers::launched() > 1) {
    const std::string count = std::to_string(Workers::launched());
    const auto other = [&](const Setting& setting) { return setting.name == "workers" && setting.values[0] != count; };
    if (std::any_of(defaults.begin(), defaults.end(), other))
      notes.push_back("the launcher has started " + count +
                      " workers, so the number that the flags ask for is ignored");
    set("workers", count);
  }
  return *this;
}

Invocation translate(const Words& words) {
  const auto print = [](const std::string& help) {
    print_result(false, {}, help);
    return Invocation{.words = {}, .finished = true};
  };
  if (words.empty()) throw Error("name a script.\n" + script_list());
  if (has({"--help", "-h"}, words[0])) return print(script_list());
  const std::string name = words[0].ends_with(".py") ? words[0].substr(0, words[0].size() - 3) : words[0];
  Words names;
  for (const Script& script : scripts()) {
    if (names.emplace_back(script.name) != name) continue;
    if (has(words, "--help") || has(words, "-h")) return print(script_help(script));
    Call call(script, {words.begin() + 1, words.end()});
    script.adapt(call);
    return call.finish();
  }
  throw Error("there is no script '" + name + "'." + suggestion(name, names) + "\n" + script_list());
}

void explain(const Invocation& invocation, const std::string& program, const CommandLine& line) {
  for (const std::string& remark : invocation.notes) note(remark);
  for (const std::string& place : line.overruled) note(place + " is overruled by a native flag");
  std::string command = shell_word(program);
  for (const std::string& word : line.words()) {
    const std::string shown = without_secrets(word);
    if (shown != word) note("the password or query of " + shown + " is left out below");
    command += " " + shell_word(shown);
  }
  note("the native command is:\n  " + command);
}

}  // namespace spool::app::compat
