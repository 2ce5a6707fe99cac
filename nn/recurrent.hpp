// Layers for sequences: embeddings, and LSTM and GRU with PyTorch's formulas and parameter names.
#pragma once

#include <spool/autograd/layer_ops.hpp>
#include <spool/autograd/sequence_ops.hpp>
#include <spool/nn/init.hpp>
#include <spool/nn/module.hpp>

namespace spool::nn {

/// int64 tokens (...) -> (..., size).
class Embedding : public Layer {
 public:
  const Parameter weight;  // (tokens, size)

  Embedding(int64_t tokens, int64_t size) : weight(parameter("weight", normal({tokens, size}))) {}
  Embedding(Module& parent, const std::string& name, int64_t tokens, int64_t size) : Embedding(tokens, size) {
    attach(parent, name);
  }

  Variable operator()(const Variable& tokens) override {
    const InLayer here(path());
    return embedding(weight, tokens);
  }
};

struct RecurrentOptions {
  int layers = 1;
  bool bidirectional = false;
  float dropout = 0;  // between layers
};

struct RecurrentOutput {
  Variable output;                     // (N, T, directions * hidden), with zeros for padding
  std::vector<RecurrentState> states;  // at each sequence's end; by layer, then direction
};

/// What Lstm and Gru share.
class Recurrent : public Module {
 public:
  /// x is (N, T, inputs). Without `lengths`, every sequence has T steps; without `states`, they start as zeros.
  RecurrentOutput operator()(const Variable& x, std::vector<int64_t> lengths = {},
                             std::vector<RecurrentState> states = {}) const {
    const InLayer here(path());
    if (lengths.empty() && x.shape().rank() == 3) lengths.assign(x.shape()[0], x.shape()[1]);
    if (states.empty()) states.resize(weights_.size());
    detail::require(states.size() == weights_.size(), "recurrent", "it takes ", weights_.size(),
                    " states, one per layer and direction, not ", states.size(), ".");
    Variable y = x;
    for (size_t i = 0; i < weights_.size(); i += options_.bidirectional ? 2 : 1) {
      const Variable input = i > 0 && training() ? dropout(y, options_.dropout) : y;
      y = recurrent(input, lengths, weights_[i], false, states[i]);
      if (options_.bidirectional)
        y = concatenate({y, recurrent(input, lengths, weights_[i + 1], true, states[i + 1])}, -1);
    }
    return {y, states};
  }

 protected:
  Recurrent(int64_t gates, int64_t inputs, int64_t hidden, RecurrentOptions options) : options_(options) {
    detail::require(inputs > 0 && hidden > 0 && options.layers > 0, "recurrent", "the inputs (", inputs,
                    "), the hidden size (", hidden, ") and the layers (", options.layers, ") must be positive.");
    const int directions = options.bidirectional ? 2 : 1;
    for (int layer = 0; layer < options.layers; ++layer, inputs = directions * hidden) {
      for (int direction = 0; direction < directions; ++direction) {
        const auto make = [&](const char* name, const Shape& shape) {
          return parameter(detail::text(name, "_l", layer, direction == 1 ? "_reverse" : ""),
                           fan_uniform(shape, hidden));
        };
        weights_.push_back({make("weight_ih", {gates * hidden, inputs}), make("weight_hh", {gates * hidden, hidden}),
                            make("bias_ih", {gates * hidden}), make("bias_hh", {gates * hidden})});
      }
    }
  }

 private:
  RecurrentOptions options_;
  std::vector<RecurrentWeights> weights_;
};

template <int Gates>
class RecurrentWith : public Recurrent {
 public:
  RecurrentWith(int64_t inputs, int64_t hidden, RecurrentOptions options = {})
      : Recurrent(Gates, inputs, hidden, options) {}
  RecurrentWith(Module& parent, const std::string& name, int64_t inputs, int64_t hidden, RecurrentOptions options = {})
      : RecurrentWith(inputs, hidden, options) {
    attach(parent, name);
  }
};

using Lstm = RecurrentWith<4>;
using Gru = RecurrentWith<3>;

}  // namespace spool::nn
