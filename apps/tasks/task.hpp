// A task is a kind of problem: it joins a network, its data, its loss and its scores. The commands know only this.
#pragma once

#include <set>
#include <spool/apps/cluster/cluster.hpp>
#include <spool/apps/tasks/provenance.hpp>
#include <spool/apps/tasks/start.hpp>
#include <spool/training/options.hpp>

namespace spool::app {

using Metadata = std::map<std::string, std::string>;

/// What a task is made for, which decides the data that it opens.
enum class Purpose {
  training,  // training data, and validation data if there is any
  timing,    // training data; synthetic sentences have the benchmark's shapes
  scoring,   // validation data
  inference  // none
};

struct Evaluation {
  training::Scores scores;
  Json review = Json::object();  // a classifier's results by class, and what --confusion and --mistakes add;
                                 // a translator's signatures
};

class Task {
 public:
  virtual ~Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  /// Set by the tasks' constructors, for the commands that read data. `eval` has only the second.
  data::DatasetPointer training_data, validation_data;

  const Settings& settings() const { return job_.settings; }
  const Workers& workers() const { return job_.workers; }
  const std::string& model() const { return start_.model; }
  int64_t batch_size() const { return settings().data.batch_size.value_or(default_batch_size()); }
  /// What one worker loads for a step, and what all do.
  int64_t step_size() const { return batch_size() * settings().optimizer.accumulate; }
  int64_t joint_size() const { return step_size() * workers().count(); }
  nn::Module& network() const { return *network_; }

  /// Makes the network on a device, from the seed or from --weights, and obeys --freeze. Apart from `meta`, this is
  /// done once.
  void build(Device device);
  /// What the file of --weights takes until then.
  int64_t start_bytes() const;
  /// What a weights file says about the model.
  virtual Metadata describe() const = 0;
  /// That, and what it says about the training data.
  Metadata weights_metadata() const;
  /// What a resumed run must have in common with the run so far.
  Metadata facts() const;
  /// Of all that the validation scores depend on, apart from the network; or "" if that cannot be told now.
  virtual std::string validation_digest() const = 0;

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
  /// Those two, for a Trainer.
  training::Objective objective();
  /// Has `loss` work out each batch's accuracy too, if the task has one, and returns the objective's function for that.
  virtual std::function<Tensor()> count_accuracy() { return {}; }
  /// On the validation data, with the network in evaluation mode.
  virtual Evaluation evaluate() = 0;
  /// Those that are worth a person's reading.
  virtual training::Scores telling(training::Scores scores) const { return scores; }
  /// For `eval`, if the weights remember their data: how many of the validation samples were trained on.
  std::optional<int64_t> trained_on;

  /// Throws if a result of the network in evaluation is NaN or infinite.
  static void require_finite(double result);

 protected:
  Task(const Job& job, Start start) : job_(job), start_(std::move(start)) {}

  /// Throws `Stopped` if a signal has asked for that.
  static void heed_signals();

  /// Adds the flags of the loader to `options`.
  data::Loader loader(const data::DatasetPointer& dataset, data::LoaderOptions options);

  const Start& start() const { return start_; }
  const std::shared_ptr<nn::Module>& shared_network() const { return network_; }
  virtual int64_t default_batch_size() const = 0;
  /// Where `loss` wants its batches.
  virtual Device batch_device() const { return settings().machine.device; }
  virtual std::unique_ptr<nn::Module> make_network() const = 0;
  /// Of the training data, wherever it lies.
  virtual Digest digest_data() const = 0;
  /// The last layer's name.
  virtual std::string head() const = 0;

  /// Takes note of the data before any split, unless it is synthetic. For scoring, this sets `trained_on`.
  void remember_samples(Samples samples, Purpose purpose);

  bool new_head = false;  // --weights supplies all but the last layer

 private:
  void load_start();
  std::string way_out_of_misfit() const;
  void freeze(bool announce);
  /// Those of the last layer.
  Parameters head_parameters() const;

  const Job& job_;
  Start start_;
  std::shared_ptr<nn::Module> network_;
  std::optional<Samples> samples_;
  std::set<std::string> skipped_;
};

std::unique_ptr<Task> make_task(const Job& job, Purpose purpose);

}  // namespace spool::app
