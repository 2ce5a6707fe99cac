#include <spool/apps/compat/seq2seq.hpp>

#include <fmt/format.h>

#include <filesystem>
#include <spool/apps/cli/command_line.hpp>
#include <spool/apps/cli/config.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/training/run_folder.hpp>

namespace spool::app::compat {
namespace {

std::string underscored(std::string key) {
  std::replace(key.begin(), key.end(), '-', '_');
  return key;
}

/// One section of the file, whose keys are taken out one by one.
class Keys {
 public:
  Keys(const std::string& path, const std::string& name)
      : path_(path), name_(name), section_(read_section(path, name)) {}

  Setting take(const std::string& key) {
    std::vector<Setting>& all = section_.settings;
    const auto found =
        std::find_if(all.begin(), all.end(), [&](const Setting& setting) { return underscored(setting.name) == key; });
    if (found == all.end())
      throw Error(fmt::format("{}: the section `{}:` lacks the key {}. Add it.", section_.place, name_, key));
    if (found->values.size() != 1) throw Error(fmt::format("{}: {} needs one value.", found->place, key));
    Setting setting = std::move(*found);
    all.erase(found);
    return setting;
  }
  const std::vector<Setting>& rest() const { return section_.settings; }
  const std::vector<Setting>& outside() const { return section_.outside; }

  /// Relative paths start from the current folder, as the script's do; but from the file's own if only that has `path`.
  std::string base_of(const std::string& path) const {
    const std::string beside = std::filesystem::path(path_).parent_path();
    const auto exists = [](const std::string& file) { return file_system(file).size(file).has_value(); };
    return is_local(path) && !exists(path) && exists(from(beside, path)) ? beside : "";
  }
  static std::string from(const std::string& base, const std::string& path) {
    return is_local(path) && !path.starts_with('/') ? join_path(base, path) : path;
  }

 private:
  std::string path_, name_;
  Section section_;
};

}  // namespace

void seq2seq(Call& call) {
  const std::string mode = call.text("True|False");
  const bool trains = mode == "True" || mode == "true";
  if (!trains && mode != "False" && mode != "false")
    throw Error("the call is `spool compat seq2seq True|False CONFIG.yaml`, not '" + mode + "'.");
  Keys keys(call.text("CONFIG.yaml"), trains ? "train" : "test");
  const auto set = [&](const char* name, const Setting& setting, const std::string& base = "") {
    call.set(name, Keys::from(base, setting.values[0]), setting.place);
  };
  const Setting source = keys.take("source_data_path");
  Setting model = keys.take("save_model_path");
  const std::string base = keys.base_of(source.values[0]);
  if (trains) {
    call.set("model", "seq2seq");
    set("source", source, base);
    set("target", keys.take("target_data_path"), base);
    set("num-words", keys.take("num_words"));
    set("batch-size", keys.take("batch_size"));
    set("epochs", keys.take("epochs"));
    set("out", model, base);
    call.set("resume");
  } else {
    call.words[0] = "translate";
    model.values[0] = join_path(model.values[0], training::RunFolder::model);
    set("weights", model, keys.base_of(model.values[0]));
    call.words.insert(call.words.end(), {"--", Keys::from(base, source.values[0])});
  }

  for (const Setting& stray : keys.outside())
    call.notes.push_back(fmt::format("{}: {} is in no section, and is ignored", stray.place, stray.name));
  // Any other key is a native flag's name.
  const Words known = flags_of(call.words[0]), of_training = flags_of("train");
  for (Setting setting : keys.rest()) {
    const auto among = [&](const Words& names) {
      return std::find(names.begin(), names.end(), setting.name) != names.end();
    };
    if (!among(known) && (among(of_training) || setting.name == "target-data-path")) {
      call.notes.push_back(
          fmt::format("{}: {} has no effect on translating, and is ignored", setting.place, underscored(setting.name)));
    } else {
      if (among({"val-data", "val-source", "val-target", "weights"}) && setting.values != Words{"none"}) {
        for (std::string& path : setting.values) path = Keys::from(base, path);
      }
      if (setting.name == "overwrite" && setting.values != Words{"false"} && setting.values != Words{"False"})
        call.set("resume", "");
      call.set(setting.name, "");
      setting.typed = true;
      call.defaults.push_back(setting);
    }
  }
  if (!call.on_gpu()) call.notes.emplace_back("no GPU is used: this runs on the CPU, in float32");
}

}  // namespace spool::app::compat
