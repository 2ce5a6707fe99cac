#include <spool/training/run_state.hpp>

#include <nlohmann/json.hpp>

namespace spool::detail {

NamedTensors Tally::state() const {
  return {{"sums", Tensor::from<double>({5}, {loss, counted, samples, seconds, waited})},
          {"right", Tensor::from<double>({}, {right})}};
}

void Tally::load_state(const NamedTensors& state) {
  const auto* sums = state_entry("Tally", state, "sums", {5}).data<double>();
  *this = {sums[0], sums[1], sums[2],
           sums[3], sums[4], state.contains("right") ? state.at("right").item<double>() : NAN};
}

void start_over(data::Loader& loader) {
  NamedTensors start = loader.state();
  start["epoch"] = start["batch"] = Tensor::zeros({}, DType::int64, Device::cpu());
  loader.load_state(start);
}

NamedTensors LastScores::state() const {
  nlohmann::ordered_json json;
  if (scores) {
    json = {{"samples", scores->samples}, {"loss", scores->loss}};
    for (const auto& [name, value] : scores->others) json[name] = value;
  }
  const auto tensor = [](const std::string& bytes) {
    return Tensor::from<uint8_t>({std::ssize(bytes)}, {bytes.begin(), bytes.end()});
  };
  NamedTensors state{{"json", tensor(json.dump())}};
  state["epochs"] = Tensor::from<int64_t>({3}, {epoch, best_epoch, best_step});
  state["epoch_loss"] = Tensor::from<double>({}, {epoch_loss});
  if (!digest.empty()) state["digest"] = tensor(digest);
  return state;
}

void LastScores::load_state(const NamedTensors& state) {
  const auto json = nlohmann::ordered_json::parse(state.at("json").to_vector<uint8_t>());
  const auto letters = state.contains("digest") ? state.at("digest").to_vector<uint8_t>() : std::vector<uint8_t>();
  digest.assign(letters.begin(), letters.end());
  best_epoch = -1;
  if (state.contains("epochs")) {
    const auto* numbers = state_entry("the scores", state, "epochs", {3}).data<int64_t>();
    std::tie(epoch, best_epoch, best_step) = std::tuple(numbers[0], numbers[1], numbers[2]);
    epoch_loss = state_entry("the scores", state, "epoch_loss", {}).item<double>();
  }
  scores.reset();
  if (json.is_null()) return;
  scores = {json.at("samples"), json.at("loss")};
  for (const auto& [name, value] : json.items()) {
    if (name != "samples" && name != "loss")
      scores->others.emplace_back(name, value.is_null() ? NAN : value.get<double>());
  }
}

void RunState::add(const Tally& more) {
  for (Tally* sum : {&run, &epoch, &recent}) {
    *sum = {sum->loss + more.loss,       sum->counted + more.counted, sum->samples + more.samples,
            sum->seconds + more.seconds, sum->waited + more.waited,   sum->right + more.right};
  }
}

void RunState::consider_best(int64_t number) {
  const auto& others = last.scores->others;
  const double score = others.empty() || std::isnan(others[0].second) ? -INFINITY : others[0].second;
  if (std::pair(score, -last.scores->loss) <= std::pair(best_score, -best_loss)) return;
  std::tie(best_score, best_loss, last.best_epoch, last.best_step) = std::tuple(score, last.scores->loss, number, step);
}

void RunState::forget_best() {
  std::tie(best_score, best_loss, last.best_epoch, last.best_step) = std::tuple(-INFINITY, INFINITY, 0, 0);
}

std::vector<Checkpoint::Part> RunState::parts() {
  return {{"loader", loader},
          {"workers", workers},
          {"accumulate", accumulate},
          {"step", step},
          {"lead", lead},
          {"validated", validated},
          {"overflows", overflows},
          {"loss", loss},
          {"next_rate", next_rate},
          {"run", run},
          {"epoch", epoch},
          {"recent", recent},
          {"scores", last},
          {"validation_size", validation_size},
          {"best_score", best_score},
          {"best_loss", best_loss},
          {"records", records}};
}

}  // namespace spool::detail
