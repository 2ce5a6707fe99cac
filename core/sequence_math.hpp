// The tensor functions behind embeddings, attention and recurrent layers. Programs use them through autograd and nn.
#pragma once

#include <spool/core/sequences.hpp>
#include <spool/core/tensor.hpp>

namespace spool::detail {

/// (rows, C) and int64 indices (...) -> (..., C). The index -1 gives zeros.
Tensor take_rows(const Tensor& table, const Tensor& indices);
/// The reverse, in place: adds each row of (..., C) to the table's row that its index names. A GPU is faster if it is
/// told that no row is named twice.
enum class Indices { any, distinct };
void add_rows(Tensor& table, const Tensor& indices, const Tensor& rows, Indices kind = Indices::any);

/// How the CPU's kernel finds the heads in its inputs: the queries, the keys, the values and a bias. The bias is
/// (sequences, heads, Q, K), of which the first three may be 1.
struct AttentionLayout {
  bool heads_first;  // (..., heads, T, C), and not (..., heads C)
  int64_t heads, key_heads, channels, value_channels;
  Sequences queries, keys;
  float scale;
  bool causal;
};
Tensor attend(const AttentionLayout& layout, const Tensors& in);
Tensors attention_gradients(const AttentionLayout& layout, const Tensors& in, const Tensor& dy, bool of_bias);

/// Where the steps of a padded batch (N, T) lie once it is packed: step by step, longest sequence first, with no
/// padding. States have N more rows in front, for the initial ones.
struct Packing {
  /// With `reverse`, each sequence is read from its own last step.
  Packing(const std::vector<int64_t>& lengths, int64_t steps, bool reverse, Device device);

  std::vector<int64_t> running;  // how many sequences each step has
  Tensor order;                  // (N): the sequence of each initial state
  Tensor sources;                // per packed step: its row in the padded batch
  Tensor previous;               // per packed step: the state before it
  Tensor outputs;                // (N, T): the state after each step, or -1 for padding
  Tensor finals;                 // (N): each sequence's last state
};

/// The arrays of one run. For an LSTM `cells` is its cell state, for a GRU the candidate's recurrent term.
struct RecurrentRun {
  Tensor gates, hiddens, cells;
};

/// Takes the gates' input terms and the initial states from `run`, and fills it with the gates' values and all states.
/// `weight` is (4H, H) for an LSTM and (3H, H) for a GRU.
void recur(const Packing& packing, const Tensor& weight, const Tensor& bias, RecurrentRun& run);

/// Takes the states' direct gradients from `gradient`, and completes it. Returns the gradient of the recurrent terms.
Tensor recur_gradient(const Packing& packing, const Tensor& weight, const RecurrentRun& run, RecurrentRun& gradient);

}  // namespace spool::detail
