#include <spool/nn/attention.hpp>

#include <spool/core/sequence_math.hpp>

namespace spool::nn {

using detail::require;

void AttentionCache::append(const Tensor& rows, const Sequences& added) {
  require(
      rows.rank() == 2 && rows.shape()[0] == added.total() && (!rows_.defined() || added.count() == sequences_.count()),
      "AttentionCache", "it has ", sequences_.count(), " sequences, but the rows ", rows.shape(), " are for ",
      added.count(), ". `follow` changes their number.");
  if (rows_.defined()) {
    if (used_ + added.total() > rows_.shape()[0]) make_room(added.total());
    detail::paste(rows.to(DType::float32), rows_, 0, used_);
  } else {
    rows_ = rows.to(DType::float32);
    sequences_ = Sequences::even(added.count(), 0);
  }
  Sequences longer;
  for (int64_t i = 0; i < added.count(); ++i) {
    longer.rows.insert(longer.rows.end(), sequences_.rows.begin() + sequences_.starts[i],
                       sequences_.rows.begin() + sequences_.starts[i + 1]);
    for (int64_t position = 0; position < added.length(i); ++position) longer.rows.push_back(used_++);
    longer.starts.push_back(std::ssize(longer.rows));
  }
  sequences_ = std::move(longer);
}

void AttentionCache::follow(const std::vector<int64_t>& parents) {
  if (!rows_.defined()) return;
  Sequences children;
  for (const int64_t i : parents) {
    require(0 <= i && i < sequences_.count(), "AttentionCache", "it has ", sequences_.count(),
            " sequences, so none is ", i, ".");
    children.rows.insert(children.rows.end(), sequences_.rows.begin() + sequences_.starts[i],
                         sequences_.rows.begin() + sequences_.starts[i + 1]);
    children.add(sequences_.length(i));
  }
  sequences_ = std::move(children);
}

// Rows that no sequence has any longer are left behind.
void AttentionCache::make_room(int64_t count) {
  std::vector<int64_t> kept, places(used_, -1);
  for (int64_t& row : sequences_.rows) {
    if (places[row] < 0) places[row] = std::ssize(kept), kept.push_back(row);
    row = places[row];
  }
  used_ = std::ssize(kept);
  kept.resize(used_ + used_ / 4 + 4 * count, -1);
  rows_ = detail::take_rows(rows_, Tensor::from({std::ssize(kept)}, kept).to(rows_.device()));
}

MultiheadAttention::MultiheadAttention(int64_t width, int64_t heads, const MultiheadAttentionOptions& options)
    : heads_(width, heads, options),
      weight(parameter("in_proj_weight", xavier_uniform(heads_.query_columns() + heads_.memory_columns(), width))),
      bias(options.bias ? parameter("in_proj_bias", Tensor::zeros({weight.shape()[0]})) : Parameter()),
      output_(*this, "out_proj", heads_.query_columns(), width, {.bias = options.bias}) {
  if (options.bias) output_.bias.set_value(Tensor::zeros({width}));
}

Variable MultiheadAttention::attend(const Variable& x, const Attending& how) {
  const InLayer here(path());
  const Variable all = dense(x, weight, bias);
  if (how.cache == nullptr) return output_(heads_.attend(all, {}, how.sequences, how, training()));

  const Tensors parts = split(all.value(), -1, std::vector{heads_.query_columns(), heads_.memory_columns()});
  how.cache->append(parts[1].reshape({-1, heads_.memory_columns()}),
                    how.sequences != nullptr ? *how.sequences : Sequences::even(x.shape()[0], x.shape()[1]));
  return output_(heads_.attend(parts[0], {}, nullptr, how, training()));
}

Variable MultiheadAttention::operator()(const Variable& x, const Variable& memory, const Tensor& mask) {
  const InLayer here(path());
  const std::vector sizes{heads_.query_columns(), heads_.memory_columns()};
  const std::vector<Variable> weights = split(weight, 0, sizes),
                              biases = bias.defined() ? split(bias, 0, sizes) : std::vector<Variable>(2);
  return output_(heads_.attend(dense(x, weights[0], biases[0]), dense(memory, weights[1], biases[1]), nullptr,
                               {.mask = mask}, training()));
}

CrossAttention::CrossAttention(Module& parent, const std::string& name, int64_t width, int64_t heads,
                               const MultiheadAttentionOptions& options)
    : Module(parent, name),
      heads_(width, heads, options),
      query_(*this, "query", width, heads_.query_columns(), {.bias = options.bias}),
      key_value_(*this, "key_value", width, heads_.memory_columns(), {.bias = options.bias}),
      output_(*this, "out_proj", heads_.query_columns(), width, {.bias = options.bias}) {}

Variable CrossAttention::operator()(const Variable& x, const Variable& memory, const Sequences* sequences,
                                    const Attending& how) {
  const InLayer here(path());
  return output_(
      heads_.attend(query_(x), how.cache != nullptr ? Variable() : key_value_(memory), sequences, how, training()));
}

AttentionCache CrossAttention::remember(const Variable& memory, const Sequences& sequences) {
  AttentionCache cache;
  cache.append(key_value_(memory).value().reshape({-1, heads_.memory_columns()}), sequences);
  return cache;
}

}  // namespace spool::nn

namespace spool::detail {

Heads::Heads(int64_t width, int64_t count, const nn::MultiheadAttentionOptions& given)
    : heads(count),
      key_heads(given.key_heads.value_or(count)),
      size(given.head_size.value_or(width / std::max<int64_t>(count, 1))),
      options(given) {
  require(heads > 0 && (given.head_size || width % heads == 0), "MultiheadAttention", "the width ", width,
          " must be a multiple of the ", heads, " heads.");
  require(key_heads > 0 && heads % key_heads == 0, "MultiheadAttention", "the ", heads,
          " heads must be a multiple of the ", key_heads, " key heads.");
}

Variable Heads::attend(const Variable& queries, const Variable& memory, const Sequences* of_memory,
                       const nn::Attending& how, bool training) const {
  const Tensor& mask = how.mask;
  const Shape keys = memory.defined() ? memory.shape() : queries.shape();
  require(!mask.defined() || (how.cache != nullptr ? mask.rank() == 2 : mask.shape() == keys.part(0, 2)),
          "MultiheadAttention", "the padding mask is ", mask.shape(), ", but must be ", keys.part(0, 2), ".");
  return attention_by_heads(
      queries, how.cache != nullptr ? how.cache->rows() : memory, {},
      {heads, key_heads, how.sequences, how.cache != nullptr ? &how.cache->sequences() : of_memory},
      {.mask = mask.defined() ? mask.reshape({mask.shape()[0], 1, 1, mask.shape()[1]}) : mask,
       .scale = options.scale,
       .causal = options.causal,
       .bias = how.bias,
       .dropout = training ? options.dropout : 0});
}

}  // namespace spool::detail
