#include <spool/apps/stepper.hpp>

#include <spool/optim/adam.hpp>
#include <spool/optim/clip.hpp>
#include <spool/optim/sgd.hpp>

namespace spool::app {
namespace {

/// The parameters that --no-decay names. A norm is a module with running statistics.
optim::Group undecayed(const Task& task, const Parameters& parameters) {
  const std::vector<std::string>& kinds = task.settings().no_decay;
  const auto listed = [&](const char* kind) { return std::find(kinds.begin(), kinds.end(), kind) != kinds.end(); };
  const NamedTensors state = listed("norm") ? task.network().buffers() : NamedTensors();
  optim::Group group{.parameters = {}, .weight_decay = 0};
  for (const Parameter& parameter : parameters) {
    const std::string owner = parameter.name().substr(0, parameter.name().rfind('.') + 1);
    const bool bias = parameter.name().substr(owner.size()).starts_with("bias");
    if (state.contains(owner + "running_mean") || (bias && listed("bias"))) group.parameters.push_back(parameter);
  }
  return group;
}

std::unique_ptr<optim::Optimizer> make_optimizer(const Settings& s, const Parameters& parameters) {
  if (s.optimizer == "sgd") {
    if (s.epsilon) throw Error("--epsilon is for adam and adamw, not for sgd.");
    if (s.nesterov && s.momentum.value_or(0) == 0) throw Error("--nesterov needs a --momentum, such as 0.9.");
    return std::make_unique<optim::Sgd>(
        parameters, optim::SgdOptions{s.learning_rate, s.momentum.value_or(0), s.weight_decay.value_or(0), s.nesterov});
  }
  if (s.momentum || s.nesterov) throw Error("--momentum and --nesterov need --optimizer sgd.");
  optim::AdamOptions options{.learning_rate = s.learning_rate, .weight_decay = s.weight_decay};
  options.epsilon = s.epsilon.value_or(options.epsilon);
  if (s.optimizer == "adamw") return std::make_unique<optim::AdamW>(parameters, options);
  return std::make_unique<optim::Adam>(parameters, options);
}

data::Batch piece_of(const data::Batch& batch, int64_t piece, int64_t pieces) {
  if (pieces == 1) return batch;
  const int64_t size = batch.inputs.shape()[0], first = size * piece / pieces, end = size * (piece + 1) / pieces;
  return {slice(batch.inputs, 0, first, end), slice(batch.targets, 0, first, end)};
}

}  // namespace

Stepper::Stepper(Task& task, TapeOptions options)
    : task_(task),
      options_(std::move(options)),
      parameters_(task.network().parameters()),
      optimizer_(make_optimizer(task.settings(), parameters_)),
      averager_(team(), task.network(), {task.settings().gradient_dtype()}) {
  optimizer_->add_group(undecayed(task, parameters_));
  if (current_precision() == Precision::fp16) scaler_.emplace();
}

int64_t Stepper::pieces_in(const data::Batch& batch) const {
  return batch.inputs.defined() ? (batch.inputs.shape()[0] - 1) / task_.batch_size() + 1 : 0;
}

Tensor Stepper::step(const data::Batch& batch, double learning_rate, int64_t terms) {
  optimizer_->set_learning_rate(learning_rate);
  if (!task_.settings().cuda_graph || !parameters_[0].value().device().is_cuda()) return plain_step(batch, terms);
  Tensor loss = graph_.run({batch.inputs, batch.targets}, [&](const Tensors& in) {
    return plain_step({in[0], in[1]}, terms);
  });
  if (++steps_ == 2 && !graph_.obstacle().empty())
    note("--cuda-graph: the step stays plain, since " + graph_.obstacle());
  return loss;
}

Tensor Stepper::plain_step(const data::Batch& batch, int64_t terms) {
  const int workers = alone_ ? 1 : team().count();
  const int64_t pieces = pieces_in(batch);
  Tensor total = Tensor::zeros({}, DType::float32, parameters_[0].value().device());
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const data::Batch some = piece_of(batch, piece, pieces);
    Tape tape(options_);
    // Weighted so that the mean over the workers is the mean over all terms.
    Variable loss = task_.loss(some) *
                    static_cast<float>(static_cast<double>(task_.terms(some) * workers) / static_cast<double>(terms));
    total += loss.value();
    if (scaler_) loss = scaler_->scale(loss);
    piece + 1 < pieces || alone_ ? tape.backward(loss) : averager_.backward(tape, loss);
    statistics_ = tape.statistics();
  }
  if (pieces == 0 && !alone_) averager_.average();
  if (workers > 1) total = team().sum(std::move(total)) / static_cast<float>(workers);
  // An overflow on one worker has reached all through the sum.
  const Tensor finite = scaler_ ? scaler_->unscale(parameters_) : Tensor();
  if (const auto limit = task_.settings().clip_norm) optim::clip_norm(parameters_, *limit);
  optimizer_->step(finite);
  return total;
}

bool Stepper::is_sound(const data::Batch& batch) {
  graph_.reset();
  NamedTensors buffers = task_.network().buffers();
  for (auto& [name, tensor] : buffers) tensor = tensor.clone();  // batch norm's statistics will move
  double loss = 0;
  for (int64_t piece = 0; piece < pieces_in(batch); ++piece)
    loss += task_.loss(piece_of(batch, piece, pieces_in(batch))).item();
  task_.network().load_buffers(buffers);
  return std::isfinite(loss);
}

}  // namespace spool::app
