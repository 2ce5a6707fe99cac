// A task is a kind of problem: it joins a network, its data, its loss and its scores. The commands know only this.
#pragma once

#include <set>
#include <spool/apps/team.hpp>
#include <spool/data/loader.hpp>
#include <spool/inference/model_file.hpp>
#include <spool/nn/module.hpp>

namespace spool::app {

using detail::Metadata;

/// The weights, or what the network computes, are NaN or infinite.
struct Diverged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A short code for much text: 64-bit FNV-1a.
class Digest {
 public:
  void add(std::string_view text);
  std::string text() const;

 private:
  uint64_t state_ = 0xcbf29ce484222325;
};

/// The file of --weights, if any, and the model that it or --model names.
struct Start {
  std::string model;
  std::optional<TensorFile> file;
  bool described = false;  // spool wrote the file

  explicit Start(const Settings& settings);
};

class Task {
 public:
  virtual ~Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  /// Set by the tasks' constructors, for the commands that read data. `eval` has only the second.
  data::DatasetPointer training, validation;

  const Settings& settings() const { return settings_; }
  const std::string& model() const { return start_.model; }
  int64_t batch_size() const { return settings_.batch_size.value_or(default_batch_size()); }
  /// What one worker loads for a step, and what all do.
  int64_t step_size() const { return batch_size() * settings_.accumulate; }
  int64_t joint_size() const { return step_size() * team().count(); }
  nn::Module& network() const { return *network_; }

  /// Makes the network on a device, from the seed or from --weights, and obeys --freeze. Apart from `meta`, this is
  /// done once.
  void build(Device device);
  /// What the file of --weights takes until then.
  int64_t start_bytes() const;
  void require_finite_weights() const;
  /// Writes the network and all that is needed to use it.
  void save(const std::string& path) const;
  /// What a resumed run must have in common with the run so far.
  Metadata facts() const;

  /// This worker's share of the training data, shuffled, by steps.
  data::Loader training_loader(bool drop_last = false);
  /// Throws the error or, with --bad-files skip, names each file once.
  void skip(const data::BadSample& bad);
  /// By all workers.
  int64_t skipped() const;

  /// A batch of the right shapes on the meta device.
  virtual data::Batch example(int64_t size) const = 0;
  /// The same for the batch that needs the most memory.
  virtual data::Batch largest_example(int64_t size) const { return example(size); }
  virtual Variable loss(const data::Batch& batch) = 0;
  /// How many terms that is the mean of.
  virtual int64_t terms(const data::Batch& batch) const { return batch.inputs.shape()[0]; }
  /// "samples", "loss" and the task's own figures, on the validation data, with the network in evaluation mode.
  virtual Json evaluate() = 0;

 protected:
  Task(const Settings& settings, Start start) : settings_(settings), start_(std::move(start)) {}

  /// Throws if a result of the network in evaluation is NaN or infinite.
  static void require_finite(double result);

  /// Adds the flags of the loader to `options`.
  data::Loader loader(const data::DatasetPointer& dataset, data::LoaderOptions options);

  const Start& start() const { return start_; }
  virtual int64_t default_batch_size() const = 0;
  /// Where `loss` wants its batches.
  virtual Device batch_device() const { return settings_.device; }
  virtual std::unique_ptr<nn::Module> make_network() const = 0;
  /// What a weights file says about the model.
  virtual Metadata describe() const = 0;
  /// Of the training data, wherever it lies.
  virtual Digest digest_data() const = 0;
  /// The last layer's name.
  virtual std::string head() const = 0;

  bool new_head = false;  // --weights supplies all but the last layer

 private:
  void load_start();
  void freeze(bool announce);
  const Settings& settings_;
  Start start_;
  std::unique_ptr<nn::Module> network_;
  std::set<std::string> skipped_;
};

std::unique_ptr<Task> make_task(const Settings& settings);
std::vector<std::string> model_names();

/// "loss 0.4321  accuracy 85.20%".
std::string scores_text(const Json& scores);

}  // namespace spool::app
