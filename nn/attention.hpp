// Multi-head attention (Vaswani et al., 2017), and the cache with which it writes a sequence token by token.
#pragma once

#include <spool/autograd/attention.hpp>
#include <spool/autograd/composed_ops.hpp>
#include <spool/nn/dense.hpp>

namespace spool::nn {

/// The keys and values that one attention layer has seen so far, a row for each position. It is for inference.
class AttentionCache {
 public:
  /// Adds rows (added.total(), columns) to the ends of the sequences.
  void append(const Tensor& rows, const Sequences& added);
  /// Sequence i becomes what sequence parents[i] was. No row is copied, so the hypotheses of a search share their past.
  void follow(const std::vector<int64_t>& parents);

  const Tensor& rows() const { return rows_; }
  const Sequences& sequences() const { return sequences_; }

 private:
  void make_room(int64_t count);

  Tensor rows_;
  int64_t used_ = 0;
  Sequences sequences_;
};

struct MultiheadAttentionOptions {
  bool causal = false;  // each position sees only itself and those before it
  float dropout = 0;    // of the weights
  bool bias = true;
  std::optional<int64_t> head_size = {};  // by default width / heads
  std::optional<int64_t> key_heads = {};  // by default each head has its own keys and values
  std::optional<float> scale = {};        // of the scores; by default 1 / sqrt(head_size)
};

/// What attention may be told beside its input.
struct Attending {
  const Sequences* sequences = nullptr;  // for an input of rows (rows, width), in place of (N, T, width)
  Tensor mask = {};                      // (N, K), with 1 for each real key and 0 for padding
  Variable bias = {};                    // added to the scores (N, heads, Q, K)
  AttentionCache* cache = nullptr;       // gets the input's keys and values, and adds the earlier ones
};

}  // namespace spool::nn

namespace spool::detail {

/// What both kinds of attention layer do between their projections.
struct Heads {
  int64_t heads, key_heads, size;
  nn::MultiheadAttentionOptions options;

  Heads(int64_t width, int64_t count, const nn::MultiheadAttentionOptions& given);
  int64_t query_columns() const { return heads * size; }
  int64_t memory_columns() const { return 2 * key_heads * size; }
  /// `memory` has the keys and then the values. It is {} if those follow the queries, or are all in the cache.
  Variable attend(const Variable& queries, const Variable& memory, const Sequences* of_memory, const nn::Attending& how,
                  bool training) const;
};

}  // namespace spool::detail

namespace spool::nn {

/// (N, T, width) -> (N, T, width), with the parameters of PyTorch's. A padding mask is (N, K), with 1 for each real
/// token and 0 for padding.
class MultiheadAttention : public Layer {
  const detail::Heads heads_;

 public:
  const Parameter weight, bias;  // the projections to queries, keys and values: by default (3 width, width), (3 width)

  MultiheadAttention(int64_t width, int64_t heads, const MultiheadAttentionOptions& options = {});
  MultiheadAttention(Module& parent, const std::string& name, int64_t width, int64_t heads,
                     const MultiheadAttentionOptions& options = {})
      : MultiheadAttention(width, heads, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override { return attend(x, {}); }
  Variable operator()(const Variable& x, const Tensor& mask) { return attend(x, {.mask = mask}); }
  /// The keys and values come from `memory`, which is (N, K, width). The mask may be {}.
  Variable operator()(const Variable& x, const Variable& memory, const Tensor& mask);
  Variable attend(const Variable& x, const Attending& how);

 private:
  Dense output_;
};

/// Attention to a memory, such as an encoder's output.
class CrossAttention : public Module {
 public:
  CrossAttention(Module& parent, const std::string& name, int64_t width, int64_t heads,
                 const MultiheadAttentionOptions& options = {});

  /// `memory` is (N, K, width); or rows that `sequences` describes; or {}, if the cache has it.
  Variable operator()(const Variable& x, const Variable& memory, const Sequences* sequences = nullptr,
                      const Attending& how = {});
  /// A cache that holds a memory, for a search to `follow` before its first step.
  AttentionCache remember(const Variable& memory, const Sequences& sequences);

 private:
  const detail::Heads heads_;
  Dense query_, key_value_, output_;
};

}  // namespace spool::nn
