// Checkpoint: all that a run needs to go on exactly where it was, in one file.
#pragma once

#include <spool/core/tensor.hpp>

namespace spool {

///   Checkpoint checkpoint("run/checkpoint.safetensors", {{"model", net}, {"optimizer", adam}, {"loader", loader}});
///   checkpoint.load();
///   ...
///   checkpoint.save();  // between two steps
///
/// The calling thread's random generator is always one of the parts.
class Checkpoint {
 public:
  /// Something that outlives the checkpoint, under a name without a slash.
  struct Part {
    /// A module, an optimizer, a loader, a loss scaler: whatever has `state` and `load_state`.
    template <class Stateful>
    Part(std::string title, Stateful& object)
        : name(std::move(title)),
          state([&object] { return object.state(); }),
          load_state([&object](NamedTensors tensors) { object.load_state(std::move(tensors)); }) {}
    /// A number, such as the step that a schedule has reached.
    Part(std::string title, int64_t& number);
    Part(std::string title, double& number);

    std::string name;
    std::function<NamedTensors()> state;
    std::function<void(NamedTensors)> load_state;
  };

  /// What must not change between `save` and `load`, such as {"batch size", "32"}.
  using Facts = std::map<std::string, std::string>;

  Checkpoint(std::string path, std::vector<Part> parts, Facts facts = {});

  /// Replaces the file, on any file system. After a failure or a kill, the old one is whole.
  void save() const;
  /// Returns false if there is no file. A damaged file, or one with other facts or parts, is an error that names the
  /// difference, and changes nothing.
  bool load() const;

 private:
  std::string path_;
  std::vector<Part> parts_;
  Facts facts_;
};

}  // namespace spool
