// What the training loop counts and remembers, as parts of a checkpoint.
#pragma once

#include <spool/apps/output.hpp>
#include <spool/data/loader.hpp>

namespace spool::app {

/// Sums over some steps.
struct Tally {
  double loss = 0, counted = 0;  // the loss of each sample, and the samples whose loss is finite
  double samples = 0, seconds = 0, waited = 0;

  void operator+=(const Tally& more) {
    *this = {loss + more.loss, counted + more.counted, samples + more.samples, seconds + more.seconds,
             waited + more.waited};
  }
  Json figures() const {
    return {{"loss", loss / counted}, {"samples_per_second", samples / seconds}, {"data_wait_share", waited / seconds}};
  }

  NamedTensors state() const {
    return {{"sums", Tensor::from<double>({5}, {loss, counted, samples, seconds, waited})}};
  }
  void load_state(const NamedTensors& state) {
    const auto* sums = detail::state_entry("Tally", state, "sums", {5}).data<double>();
    *this = {sums[0], sums[1], sums[2], sums[3], sums[4]};
  }
};

/// The loader's position after the last whole step. A batch that failed has moved the loader itself further.
struct Bookmark {
  data::Loader& loader;
  NamedTensors position = loader.state();

  NamedTensors state() const { return position; }
  void load_state(const NamedTensors& state) { loader.load_state(position = state); }
};

/// The last validation's figures.
struct Scores {
  Json json;

  NamedTensors state() const { return {{"json", text_tensor(json.dump())}}; }
  void load_state(const NamedTensors& state) { json = Json::parse(state.at("json").to_vector<uint8_t>()); }
  static Tensor text_tensor(const std::string& text) {
    return Tensor::from<uint8_t>({std::ssize(text)}, {text.begin(), text.end()});
  }
};

}  // namespace spool::app
