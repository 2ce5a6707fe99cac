// What a replaced script is: a table of flags, and a function for what the table cannot say.
#pragma once

#include <map>
#include <set>
#include <spool/apps/compat/compat.hpp>

namespace spool::app::compat {

struct ScriptFlag {
  std::string name;
  std::string native = {};     // the flag that takes its value as it is, if one does
  std::string otherwise = {};  // its default; "False" or "True" for a boolean
  Words choices = {};
  std::string refusal = {};  // why no value but the default is taken, if that is so
  bool idle = false;         // it never has an effect

  bool is_boolean() const { return otherwise == "False" || otherwise == "True"; }
};

class Call;

struct Script {
  std::string name, summary;
  std::string fixed;  // the native command, and the flags that it always has
  std::vector<ScriptFlag> flags;
  void (*adapt)(Call& call);
  std::string example;
  Words arguments = {};  // the names of those that come first, without a flag
};

const std::vector<Script>& scripts();

/// A script's command line on its way to a native one. A flag that was given and that nothing has read is named as
/// having no effect, so none is dropped silently.
class Call : public Invocation {
 public:
  Call(const Script& script, const Words& given);

  /// A flag's value, or its default, or "".
  std::string text(const std::string& name);
  int64_t number(const std::string& name, int64_t least);
  double real(const std::string& name);
  bool on(const std::string& name) { return text(name) == "True"; }
  /// These two do not count as reading.
  bool given(const std::string& name) const { return values_.contains(name); }
  /// The value of a native flag that follows the script's or is in its --config, or "".
  std::string native(const std::string& name) const;

  /// Sets a native flag, or with "" takes it away. `place` opens the error if the value is wrong.
  void set(const std::string& name, const std::string& value = "true", const std::string& place = "");
  /// The same with the value of a flag of the script.
  void pass(const std::string& flag, const std::string& name) { set(name, text(flag), "--" + flag); }

  /// Whether the run will be on a GPU.
  bool on_gpu();

  Invocation finish();

 private:
  const ScriptFlag* find(std::string name) const;
  void refuse_changes();
  void take_flags(const Words& given);

  const Script& script_;
  std::map<std::string, std::string> values_;
  std::set<std::string> read_;
};

/// TensorFlow's ResNets have the stride on the first 1x1, unless their names say otherwise.
std::string native_model(const std::string& name);
/// The scripts expect GPUs. Returns whether there is one.
bool use_gpus(Call& call, int64_t count, bool in_bf16 = false);
/// Returns whether there is any.
bool use_data(Call& call, const std::string& flag);
/// Noise needs no cropping, which would take time from the steps.
void use_noise(Call& call, const std::string& batches = "1000");
/// TensorFlow goes on from the checkpoint that it finds. Returns whether there is a folder.
bool use_train_dir(Call& call);

Script tf_cnn_benchmarks();

}  // namespace spool::app::compat
