#include <spool/tasks/head_fit.hpp>

#include <fmt/format.h>

#include <deque>
#include <spool/autograd/composed_ops.hpp>
#include <spool/core/digest.hpp>
#include <spool/inference/classifier.hpp>
#include <spool/training/stopwatch.hpp>
#include <spool/training/together.hpp>

namespace spool::tasks {

using training::RunFolder;

namespace {

/// What the last layer reads for the pictures of one split, as far as the network has got.
struct Features {
  Tensor rows = {};                   // with room for all
  std::vector<int64_t> indices = {};  // of the filled rows; a picture that is skipped has none

  /// A few thousand at a time, so that nothing but the features grows with the data.
  void for_parts(const TakeOutputs& take) const {
    for (int64_t first = 0, end = 0; first < std::ssize(indices); first = end) {
      end = std::min(first + 2048, std::ssize(indices));
      take(slice(rows, 0, first, end), {indices.begin() + first, indices.begin() + end});
    }
  }
};

class FeaturePass {
 public:
  FeaturePass(Session& session, RunFolder* folder, std::vector<const ImageSet*> sets, int64_t width)
      : session_(session), folder_(folder), sets_(std::move(sets)) {
    const Task& task = session.task;
    Digest digest;  // of the pictures, their preparation and the weights
    digest.add(task.metadata.at("spool.model"))
        .add(task.facts.at("the training data"))
        .add(task.samples_seen)
        .add(to_string(current_precision()));
    for (const HeldOut* split : {&task.validation, &task.test}) digest.add(*split ? split->digest() : "");
    for (const auto& [name, tensor] : session.network()->state()) {
      if (!name.starts_with(task.head + ".")) digest.add(std::to_string(data::digest_of(tensor.to(Device::cpu()))));
    }
    for (const ImageSet* set : sets_) {
      found.push_back({Tensor::empty({std::ssize(set->selection.indices), width}, DType::float32, Device::cpu())});
      left_ += std::ssize(set->selection.indices);
    }
    digest_ = digest.text();
    restore();
  }

  std::vector<Features> found;

  void run() {
    auto& network = static_cast<nn::Layer&>(*session_.network());
    try {
      for (size_t part = 0; part < sets_.size(); ++part) {
        const std::vector<int64_t>& all = sets_[part]->selection.indices;
        const std::vector rest(found[part].indices.empty()
                                   ? all.begin()
                                   : std::upper_bound(all.begin(), all.end(), found[part].indices.back()),
                               all.end());
        if (rest.empty()) continue;
        for_outputs(
            sets_[part]->images, rest,
            session_.scoring("computing features", std::min<int64_t>(session_.batch_size(), 16)),
            [&](const Tensor& images) { return last_layer_call(network, images).input.value(); },
            [&](const Tensor& rows, const std::vector<int64_t>& indices) { take(found[part], rows, indices); });
      }
    } catch (...) {
      save();
      throw;
    }
    save();
  }

 private:
  void take(Features& own, const Tensor& rows, const std::vector<int64_t>& indices) {
    detail::paste(rows, own.rows, 0, std::ssize(own.indices));
    own.indices.insert(own.indices.end(), indices.begin(), indices.end());
    done_ += std::ssize(indices);
    if (clock_.seconds() > 3 && !std::exchange(announced_, true)) {
      session_.note(fmt::format(
          "the features of {} pictures will take about {}", wording::with_commas(left_),
          training::clock_text(clock_.seconds() * static_cast<double>(left_) / static_cast<double>(done_))));
    }
    if (clock_.seconds() > 30 + 1.25 * saved_at_) save();  // ever more rarely, so that the writing stays linear
    if (training::together(session_.workers,
                           [&] { return clock_.seconds() >= session_.options.time_limit.value_or(INFINITY); })[0] &&
        done_ < left_)
      throw training::Stopped();
  }

  void save() {
    if (folder_ == nullptr || done_ == std::exchange(saved_, done_)) return;
    TensorFile file{{}, {{"spool.features", "1"}, {"digest", digest_}}};
    for (size_t part = 0; part < found.size(); ++part) {
      const auto& [rows, indices] = found[part];
      file.tensors[fmt::format("{}.rows", part)] =
          std::ssize(indices) < rows.shape()[0] ? slice(rows, 0, 0, std::ssize(indices)) : rows;
      file.tensors[fmt::format("{}.indices", part)] = Tensor::from({std::ssize(indices)}, indices);
    }
    save_safetensors(*folder_ / RunFolder::features, file);
    saved_at_ = clock_.seconds();
  }

  void restore() {
    TensorFile file;
    training::on_first_worker(session_.workers, [&] {
      if (folder_ != nullptr && folder_->has(RunFolder::features))
        file = load_safetensors(*folder_ / RunFolder::features);
      if (file.metadata["spool.features"] == "1" && file.metadata["digest"] == digest_) return;
      file = {};
      if (session_.options.resume && folder_ != nullptr && folder_->has(RunFolder::model))
        throw Error(fmt::format("{} holds a run on other pictures, weights or settings. Choose another {}, or pass {}.",
                                folder_->path(), wording::option("out"), wording::option("overwrite")));
    });
    const NamedTensors stored =
        session_.workers.count() > 1 ? session_.workers.broadcast(file.tensors) : std::move(file.tensors);
    for (size_t part = 0; part < found.size() && !stored.empty(); ++part) {
      found[part].indices = stored.at(fmt::format("{}.indices", part)).to_vector<int64_t>();
      detail::paste(stored.at(fmt::format("{}.rows", part)), found[part].rows, 0, 0);
      left_ -= std::ssize(found[part].indices);
    }
  }

  Session& session_;
  RunFolder* folder_;
  std::vector<const ImageSet*> sets_;
  std::string digest_;
  training::Stopwatch clock_;
  int64_t left_ = 0, done_ = 0, saved_ = 0;
  double saved_at_ = 0;
  bool announced_ = false;
};

float dot(const Tensor& a, const Tensor& b) { return sum(a * b).item(); }

/// L-BFGS (Nocedal and Wright, algorithm 7.4) with backtracking. `function` gives the value and the gradient.
Tensor minimize(const std::function<std::pair<float, Tensor>(const Tensor&)>& function, Tensor x) {
  std::deque<std::pair<Tensor, Tensor>> past;  // changes of x and of the gradient, the latest first
  auto [value, gradient] = function(x);
  for (int iteration = 0; iteration < 200; ++iteration) {
    Tensor direction = gradient;
    std::vector<float> shares;
    for (const auto& [s, y] : past) direction = direction - y * shares.emplace_back(dot(s, direction) / dot(s, y));
    direction =
        direction * (past.empty() ? 0.1F : dot(past[0].first, past[0].second) / dot(past[0].second, past[0].second));
    for (size_t i = past.size(); i-- > 0;)
      direction =
          direction + past[i].first * (shares[i] - dot(past[i].second, direction) / dot(past[i].first, past[i].second));

    const float slope = dot(direction, gradient);
    float step = 1;
    std::pair<float, Tensor> next = function(x - direction);
    for (; !(next.first <= value - 1e-4F * step * slope) && step > 1e-4F; next = function(x - direction * step))
      step /= 4;
    if (!(next.first < value * (1 - 1e-6F))) break;
    if (const Tensor s = direction * -step, y = next.second - gradient; dot(s, y) > 0) past.emplace_front(s, y);
    past.resize(std::min<size_t>(past.size(), 10));
    x = x - direction * step;
    std::tie(value, gradient) = next;
  }
  return x;
}

/// A dense layer whose weights have a penalty. The numbers that are solved for are those of a layer on centred features
/// of unit size, with its bias as the last column.
class PenalizedLayer {
 public:
  PenalizedLayer(const Session& session, const HeadProblem& problem, const Features& features)
      : session_(session),
        problem_(problem),
        features_(features),
        width_(features.rows.shape()[1]),
        centre_(Tensor::zeros({width_})),
        numbers_(Tensor::zeros({problem.training.images->info.outputs(), width_ + 1})) {
    const auto count = static_cast<float>(features.indices.size());
    features.for_parts([&](const Tensor& rows, const auto& /*indices*/) { centre_ += sum(rows, 0) / count; });
    features.for_parts([&](const Tensor& rows, const auto& /*indices*/) {
      size_ += sum(mean(square(rows - centre_), 1)).item() / count;
    });
    if (!std::isfinite(size_ = std::sqrt(size_) + 1e-6F))
      throw training::Diverged("the network's features are NaN or infinite.");
  }

  /// Goes on from the last solution, and returns the weight and the bias for the features as they come.
  Tensors solve(float penalty) {
    const auto objective = [&](const Tensor& numbers) {
      const Tensors layer = plain(numbers);
      const Parameter weight(layer[0]), bias(layer[1]);
      const auto [loss, terms] = sum_losses(features_, *problem_.training.images, weight, bias);
      const Tensor own = slice(numbers, 1, 0, width_), by_bias = bias.gradient().reshape({-1, 1}) / terms;
      return std::pair(
          loss / terms + dot(own, own) * penalty / 2,
          concatenate({(weight.gradient() / terms - by_bias * centre_) / size_ + own * penalty, by_bias}, 1));
    };
    return plain(numbers_ = minimize(objective, numbers_));
  }

  /// The sum of the loss's terms, and their number. Parameters get the sum's gradient.
  std::pair<float, float> sum_losses(const Features& features, const Answered& images, const Variable& weight,
                                     const Variable& bias) const {
    double total = 0, terms = 0;
    features.for_parts([&](const Tensor& rows, const std::vector<int64_t>& indices) {
      const Tensor targets = images.targets(indices);
      const auto count = static_cast<float>(session_.objective().terms({rows, targets}));
      Tape tape;
      const Variable loss = problem_.loss(dense(rows, weight, bias), targets) * count;
      if (Tape::tracks(weight)) tape.backward(loss);
      total += loss.item();
      terms += count;
    });
    return {total, terms};
  }

 private:
  Tensors plain(const Tensor& numbers) const {
    const Tensor weight = slice(numbers, 1, 0, width_) / size_;
    return {weight, slice(numbers, 1, width_, width_ + 1).reshape({-1}) - sum(weight * centre_, 1)};
  }

  const Session& session_;
  const HeadProblem& problem_;
  const Features& features_;
  int64_t width_;
  Tensor centre_, numbers_;
  float size_ = 0;
};

}  // namespace

FittedHead fit_head(const HeadProblem& problem, Session& session, RunFolder* folder) {
  nn::Module& network = *session.network();
  const std::string& head = session.task.head;
  const ClassifierInfo& info = problem.training.images->info;
  const int64_t width = network.state().at(head + ".weight").shape()[1];
  std::vector<const ImageSet*> sets{&problem.training};
  for (const std::optional<ImageSet>* set : {&problem.validation, &problem.test}) {
    if (*set) sets.push_back(&**set);
  }
  network.eval();
  FeaturePass pass(session, folder, sets, width);
  pass.run();
  for (const Features& own : pass.found)
    detail::require(!own.indices.empty(), session.task.options.data, "none of a split's pictures could be read.");

  const DeviceScope here(Device::cpu());
  const PrecisionScope exact(Precision::fp32);
  const auto judged = [&](size_t part, const Tensors& layer) {
    return judge(*sets[part]->images, part == 1 && problem.validation && problem.balanced,
                 [&](const TakeOutputs& take) {
                   pass.found[part].for_parts([&](const Tensor& rows, const std::vector<int64_t>& indices) {
                     take(dense(rows, layer[0], layer[1]).value(), indices);
                   });
                 });
  };
  // The penalty halves, from far above the usual one, until the validation loss has twice failed to improve.
  const int64_t terms =
      std::ssize(pass.found[0].indices) * (info.head == ClassifierInfo::Head::sigmoid ? info.outputs() : 1);
  const float usual = static_cast<float>(width) / static_cast<float>(16 * terms);
  const int64_t most_rounds = problem.validation ? 16 : 1;
  const Scoring progress = session.scoring("fitting the last layer", 1);
  PenalizedLayer solver(session, problem, pass.found[0]);
  FittedHead fitted;
  Tensors best;
  float least = INFINITY;
  for (int round = 0; round < std::min(most_rounds, fitted.chosen + 3); ++round) {
    const float penalty = std::ldexp(usual, problem.validation ? 6 - round : 0);
    const Tensors layer = solver.solve(penalty);
    const float loss =
        problem.validation ? solver.sum_losses(pass.found[1], *sets[1]->images, layer[0], layer[1]).first : 0;
    const Evaluation trained = judged(0, layer);
    const std::optional<Evaluation> validated = problem.validation ? std::optional(judged(1, layer)) : std::nullopt;
    fitted.rounds.push_back({penalty, trained.scores, validated ? std::optional(validated->scores) : std::nullopt});
    if (round == 0 || loss < least)
      std::tie(best, least, fitted.chosen, fitted.validation) = std::tuple(layer, loss, round, validated);
    if (fitted.chosen == round && round <= 2) fitted.training = trained;
    training::together(session.workers, [&] { progress.after_batch(most_rounds, std::ssize(pass.found[0].indices)); });
  }
  network.load_state({{head + ".weight", best[0]}, {head + ".bias", best[1]}}, {.partial = true});
  session.note(fmt::format("the last layer's penalty is {:.2g}{}", fitted.rounds[fitted.chosen].penalty,
                           problem.validation ? ", which gave the lowest validation loss" : ""));
  if (problem.test) fitted.test = judged(sets.size() - 1, best);
  return fitted;
}

}  // namespace spool::tasks
