// Attention, in memory that grows linearly with the length: the weights of all pairs never exist at once, and the
// backward rule computes them again. The CPU has a kernel for it. Elsewhere it is composed of tensor functions.
#pragma once

#include <optional>
#include <spool/autograd/layer_ops.hpp>
#include <spool/core/sequences.hpp>

namespace spool {

/// The mask and the bias are broadcast to the scores, (..., Q, K). A query that may look nowhere gives zeros.
struct AttentionOptions {
  Tensor mask = {};                 // 1 where a query may look and 0 elsewhere, as floats or integers
  std::optional<float> scale = {};  // of the scores; by default 1 / sqrt(C)
  /// A query sees no later key. If there are fewer queries than keys, as with a cache, they are the last ones.
  bool causal = false;
  detail::MaybeVariable bias = {};  // added to the scores, like PyTorch's float masks; it may be learnt
  float dropout = 0;                // of the weights
};

/// softmax(scale queries keys^T) values: (..., Q, C), (..., K, C), (..., K, V) -> (..., Q, V). The axis before Q may be
/// a multiple of the one before K: then so many neighbouring heads share their keys and values.
Variable attention(const Variable& queries, const Variable& keys, const Variable& values,
                   const AttentionOptions& options = {});

struct HeadOptions {
  int64_t heads = 1, key_heads = heads;
  /// For rows without padding. By default, the inputs are (N, T, columns), and each of the N is a sequence.
  const Sequences *queries = nullptr, *keys = queries;
};

/// The same for heads that lie side by side, as a dense layer gives them: (..., heads C), (..., key_heads C) and
/// (..., key_heads V) -> (..., heads V). The values may be {} if they follow the keys' columns, and then so may the
/// keys if they follow the queries'. The scores are (sequences, heads, Q, K), for the longest sequences.
Variable attention_by_heads(const Variable& queries, const Variable& keys, const Variable& values,
                            const HeadOptions& heads, const AttentionOptions& options = {});

namespace detail {
/// An exporter sets this, to find the masks among its inputs. `attention_by_heads` then records the plainer ops that it
/// consists of.
extern thread_local std::function<Variable(const Tensor&)> as_exported_input;
}  // namespace detail

}  // namespace spool
