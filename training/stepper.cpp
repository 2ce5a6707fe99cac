#include <spool/training/stepper.hpp>

#include <cmath>
#include <spool/core/wording.hpp>
#include <spool/optim/clip.hpp>

const spool::Workers& spool::detail::workers_of(const training::TrainerOptions& options) {
  static const Workers alone({.alone = true});
  return options.workers != nullptr ? *options.workers : alone;
}

namespace spool::training {
namespace {

data::Batch piece_of(const data::Batch& batch, int64_t piece, int64_t pieces) {
  if (pieces == 1) return batch;
  const int64_t size = batch.inputs.shape()[0], first = size * piece / pieces, end = size * (piece + 1) / pieces;
  return {slice(batch.inputs, 0, first, end), slice(batch.targets, 0, first, end)};
}

}  // namespace

Stepper::Stepper(nn::Module& network, optim::Optimizer& optimizer, Objective objective, int64_t batch_size,
                 const TrainerOptions& options)
    : network_(network),
      optimizer_(optimizer),
      objective_(std::move(objective)),
      workers_(detail::workers_of(options)),
      averager_(workers_, network, {options.gradient_dtype}),
      piece_size_((batch_size - 1) / std::max<int64_t>(options.accumulate, 1) + 1),
      clip_norm_(options.clip_norm),
      precision_(options.precision),
      replay_(options.cuda_graph) {
  detail::require(batch_size > 0 && options.accumulate > 0, "Trainer", "the batch size and ",
                  wording::option("accumulate"), " must be positive.");
  detail::require(!parameters_.empty(), "Trainer", "the network has no parameters.");
  const Device device = parameters_[0].value().device();
  detail::require(supports(device, precision_), "Trainer", device, " cannot compute in ", precision_,
                  ". Choose another ", wording::option("precision"), ".");
  if (precision_ == Precision::fp16) scaler.emplace();
  if (objective_.accuracy) accuracy = Tensor::zeros({}, DType::float32, device);
}

int64_t Stepper::pieces_in(const data::Batch& batch) const {
  return batch.inputs.defined() ? (batch.inputs.shape()[0] - 1) / piece_size_ + 1 : 0;
}

Tensor Stepper::step(const data::Batch& batch, int64_t terms) {
  const PrecisionScope scope(precision_);
  if (!replay_) return plain_step(batch, terms);
  return graph.run({batch.inputs, batch.targets}, [&](const Tensors& in) { return plain_step({in[0], in[1]}, terms); });
}

Tensor Stepper::plain_step(const data::Batch& batch, int64_t terms) {
  const int workers = workers_.count();
  const int64_t pieces = pieces_in(batch);
  Tensor total = Tensor::zeros({}, DType::float32, parameters_[0].value().device());
  if (accuracy.defined()) accuracy *= 0;  // in place, where a CudaGraph's replays put it too
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const data::Batch some = piece_of(batch, piece, pieces);
    Tape tape(tape_options_);
    Variable loss = objective_.loss(some);
    detail::require(loss.shape().elements() == 1, "Trainer", "the loss is ", loss.shape(),
                    ", not a single number. Take its mean.");
    // Weighted so that the mean over the workers is the mean over all terms.
    const auto weight =
        static_cast<float>(static_cast<double>(objective_.terms(some) * workers) / static_cast<double>(terms));
    loss = loss * weight;
    if (accuracy.defined()) accuracy += objective_.accuracy() * (weight / static_cast<float>(workers));
    total += loss.value().reshape({});
    if (scaler) loss = scaler->scale(loss);
    piece + 1 < pieces ? tape.backward(loss) : averager_.backward(tape, loss);
    statistics = tape.statistics();
  }
  if (pieces == 0) averager_.average();
  if (workers > 1) total = workers_.sum(std::move(total)) / static_cast<float>(workers);
  if (workers > 1 && accuracy.defined()) accuracy += workers_.sum(accuracy.clone()) - accuracy;
  // An overflow on one worker has reached all through the sum.
  const Tensor finite = scaler ? scaler->unscale(parameters_) : Tensor();
  if (clip_norm_) optim::clip_norm(parameters_, *clip_norm_);
  optimizer_.step(finite);
  return total;
}

bool Stepper::is_sound(const data::Batch& batch) {
  const PrecisionScope scope(precision_);
  graph.reset();
  NamedTensors buffers = network_.buffers();
  for (auto& [name, tensor] : buffers) tensor = tensor.clone();  // batch norm's statistics will move
  double loss = 0;
  for (int64_t piece = 0; piece < pieces_in(batch); ++piece)
    loss += objective_.loss(piece_of(batch, piece, pieces_in(batch))).item();
  network_.load_buffers(buffers);
  return std::isfinite(loss);
}

}  // namespace spool::training
