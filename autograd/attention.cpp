#include <spool/autograd/attention.hpp>

#include <cmath>
#include <spool/autograd/composed_ops.hpp>
#include <spool/autograd/sequence_ops.hpp>

namespace spool {

using detail::require;

thread_local std::function<Variable(const Tensor&)> detail::as_exported_input;

namespace {

/// What is added to the scores: the bias, and -infinity where the mask is 0. It is undefined without either.
Variable offsets_of(const AttentionOptions& options, const Shape& scores, Device device) {
  const Tensor& mask = options.mask;
  for (const Shape& shape : {mask.shape(), options.bias.defined() ? options.bias.shape() : Shape()}) {
    bool fits = shape.rank() <= scores.rank();
    for (int back = 1; fits && back <= shape.rank(); ++back) fits = shape[-back] == 1 || shape[-back] == scores[-back];
    require(fits, "attention", "the mask or bias ", shape, " does not broadcast to the scores ", scores, ".");
  }
  require(!mask.defined() || mask.device() != Device::cpu() || mask.size() == 0 || max(-mask).item() <= 0, "attention",
          "the mask has negative numbers, but takes 1 and 0. Give a mask that is added to the scores as `.bias`.");
  Variable bias = options.bias;
  if (bias.defined() && !Tape::tracks(bias)) bias = bias.value().to(device);
  if (!mask.defined()) return bias;
  const Variable closed = detail::as_exported_input
                              ? log(convert(detail::as_exported_input(mask.to(device)), DType::float32))
                              : Variable(log(mask.to(device).to(DType::float32)));
  return bias.defined() ? bias + closed : closed;
}

/// Its inputs are the queries, the keys, the values and the offsets.
Op op_of(float scale, const AttentionOptions& options) {
  return {"attention", {{"scale", scale}, {"causal", options.causal}, {"dropout", options.dropout}}};
}

bool has_kernel(const Variable& queries, const AttentionOptions& options) {
  return options.dropout == 0 && queries.value().device() == Device::cpu();
}

Variable fused(const Op& op, const std::vector<Variable>& inputs, detail::AttentionLayout given) {
  const auto layout = std::make_shared<const detail::AttentionLayout>(std::move(given));
  const auto for_kernel = [layout](Tensors in) {
    for (Tensor& x : in) x = x.defined() && x.dtype() != DType::bfloat16 ? x.to(DType::float32) : x;
    if (!in[3].defined()) return in;
    Shape shape{1, 1, 1, 1};
    for (int back = 1; back <= in[3].rank(); ++back) shape[-back] = in[3].shape()[-back];
    in[3] =
        broadcast_to(in[3].to(DType::float32).reshape(shape), {shape[0], shape[1], shape[2], layout->keys.longest()});
    return in;
  };
  return record(
      op, inputs, Keep::inputs, [=](const Tensors& in) { return detail::attend(*layout, for_kernel(in)); },
      [=](Backward& node) {
        const Tensors in = for_kernel({node.input(0), node.input(1), node.input(2), node.input(3)});
        Tensors gradients = detail::attention_gradients(*layout, in, node.gradient(), node.wanted(3));
        for (size_t i = 0; i < 4; ++i) {
          if (node.wanted(i)) node.add(i, sum_to(std::move(gradients[i]), node.shape(i)));
        }
      });
}

/// Some queries, the keys and values that they can see, and their weights.
struct AttentionBlock {
  static constexpr int64_t size = 256;
  int64_t first, last, earlier, seen;  // `earlier` keys come before the first query
  Tensor queries, keys, values, weights;

  AttentionBlock(const Tensors& in, int64_t number, float scale, bool causal)
      : first(number * size),
        last(std::min(first + size, in[0].shape()[-2])),
        earlier(std::max<int64_t>(in[1].shape()[-2] - in[0].shape()[-2], 0)),
        seen(std::min(causal ? earlier + last : INT64_MAX, in[1].shape()[-2])),
        queries(part(in[0], -2, first, last)),
        keys(part(in[1], -2, 0, seen)),
        values(part(in[2], -2, 0, seen)) {
    Tensor scores = detail::product(queries, keys, {.transpose_b = true}, DType::float32);
    if (scale != 1) scores *= scale;
    Tensor offsets = in[3].defined() ? part(part(in[3], -2, first, last), -1, 0, seen).to(DType::float32) : Tensor();
    if (causal) {
      const auto along = [&](int axis) {
        return detail::positions_along({last - first, seen}, axis, queries.device()).to(DType::float32);
      };
      const Tensor future = log(detail::map(detail::Function::at_least, along(0) + (earlier + first), along(1)));
      offsets = offsets.defined() ? offsets + future : future;
    }
    weights = softmax(offsets.defined() ? std::move(scores) + offsets : std::move(scores));
    if (in[3].defined())  // the softmax of a wholly masked row is NaN
      weights = detail::map(detail::Function::only_if, std::move(weights),
                            detail::map(detail::Function::not_equal, offsets, -INFINITY));
  }

  /// An axis that is broadcast stays whole.
  static Tensor part(const Tensor& x, int axis, int64_t start, int64_t stop) {
    return x.rank() < -axis || x.shape()[axis] <= std::max<int64_t>(stop - start, 1) ? x : slice(x, axis, start, stop);
  }
};

Variable composed(const std::vector<Variable>& inputs, float scale, const AttentionOptions& options) {
  const bool causal = options.causal;
  const int64_t blocks =
      std::max<int64_t>((inputs[0].shape()[-2] + AttentionBlock::size - 1) / AttentionBlock::size, 1);
  std::vector<RandomKey> draws(options.dropout != 0 ? blocks : 0);
  for (RandomKey& key : draws) key = detail::next_worker_key();
  const auto thin = [draws, probability = options.dropout](const Tensor& x, int64_t block) {
    return draws.empty() ? x : detail::thin(x, probability, draws[block]);
  };
  const auto joined = [](const Tensors& parts) { return parts.size() == 1 ? parts[0] : concatenate(parts, -2); };
  return record(
      op_of(scale, options), inputs, Keep::inputs,
      [=](const Tensors& in) {
        Tensors found;
        for (int64_t i = 0; i < blocks; ++i) {
          const AttentionBlock block(in, i, scale, causal);
          found.push_back(matmul(thin(block.weights, i), block.values));
        }
        return joined(found);
      },
      [=](Backward& op) {
        const Tensors in{op.input(0), op.input(1), op.input(2), op.input(3)};
        Tensors dqueries, dscores, sums(4);
        for (int64_t i = 0; i < blocks; ++i) {
          const AttentionBlock block(in, i, scale, causal);
          const int64_t unseen = op.shape(1)[-2] - block.seen;
          const auto add_to = [&](size_t input, const Tensor& left, const Tensor& right) {
            Tensor term =
                detail::product(left, right, {.transpose_a = true}, blocks == 1 ? op.dtype(input) : DType::float32);
            if (unseen > 0) term = pad(term, -2, 0, unseen);
            sums[input] = i == 0 ? term : std::move(sums[input]) + term;
          };
          const Tensor g = AttentionBlock::part(op.gradient(), -2, block.first, block.last), &weights = block.weights;
          Tensor d =
              thin(sum_to(detail::product(g, block.values, {.transpose_b = true}, DType::float32), weights.shape()), i);
          d -= sum(d * weights, -1, {.keep_axis = true});
          d *= weights;
          if (op.wanted(3)) dscores.push_back(pad(d, -1, 0, unseen));
          if (scale != 1) d *= scale;
          d = d.to(op.dtype(0));  // once for both products
          if (op.wanted(0)) dqueries.push_back(detail::product(d, block.keys, {}, op.dtype(0)));
          if (op.wanted(1)) add_to(1, d, block.queries);
          if (op.wanted(2)) add_to(2, thin(weights, i), g);
        }
        if (op.wanted(0)) sums[0] = joined(dqueries);
        if (op.wanted(3)) sums[3] = joined(dscores);
        for (const size_t input : {2, 0, 1, 3}) {
          if (op.wanted(input)) op.add(input, sum_to(std::move(sums[input]), op.shape(input)));
        }
      });
}

/// Repeats each head of (..., H, K, C), so that there are `heads`.
Variable repeat_heads(const Variable& x, int64_t heads) {
  const Shape shape = x.shape();
  if (shape.rank() < 3 || shape[-3] <= 1 || shape[-3] >= heads || heads % shape[-3] != 0) return x;
  Shape wider = shape;
  wider[-3] = heads;
  const Variable each = reshape(x, {-1, 1, shape[-2] * shape[-1]});
  return reshape(broadcast_to(each, {each.shape()[0], heads / shape[-3], each.shape()[2]}), wider);
}

/// Pads the sequences, moves the heads to the front, and does the reverse with what `attention` gives.
Variable through_padding(std::vector<Variable> parts, const detail::AttentionLayout& layout, AttentionOptions options) {
  const Sequences &queries = layout.queries, &keys = layout.keys;
  const int64_t count = queries.count(), most_queries = queries.longest(), most_keys = keys.longest();
  const int64_t key_columns = layout.key_heads * layout.channels;
  const Device device = parts[0].value().device();
  if (!parts[1].defined()) {
    parts = split(parts[0], -1, std::vector{layout.heads * layout.channels, key_columns, key_columns});
  } else if (!parts[2].defined()) {
    const std::vector<Variable> both = split(parts[1], -1, 2);
    parts = {parts[0], both[0], both[1]};
  }
  Shape result = parts[0].shape();
  result[-1] = layout.heads * layout.value_channels;

  const auto is_even = [](const Sequences& own) {
    return own.rows.empty() && own.total() == own.count() * own.longest();
  };
  const auto rows_of = [&](const Variable& x, const std::vector<int64_t>& rows) {
    return embedding(reshape(x, {-1, x.shape()[-1]}), Tensor::from({std::ssize(rows)}, rows).to(device));
  };
  for (size_t i = 0; i < 3; ++i) {
    const Sequences& own = i == 0 ? queries : keys;
    const int64_t longest = own.longest(), heads = i == 0 ? layout.heads : layout.key_heads,
                  channels = parts[i].shape()[-1] / heads;
    std::vector<int64_t> rows;
    for (int64_t at = 0; !is_even(own) && at < count * longest; ++at)
      rows.push_back(at % longest < own.length(at / longest) ? own.row(at / longest, at % longest) : -1);
    parts[i] =
        transpose(reshape(rows.empty() ? parts[i] : rows_of(parts[i], rows), {count, longest, heads, channels}), 1, 2);
  }

  std::vector<int64_t> real;  // the queries' rows after padding
  if (!is_even(queries) || keys.total() < count * most_keys) {
    std::vector<float> open(count * most_queries * most_keys);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t earlier = std::max<int64_t>(keys.length(i) - queries.length(i), 0);
      for (int64_t query = 0; query < queries.length(i); ++query) {
        real.push_back(i * most_queries + query);
        std::fill_n(open.begin() + real.back() * most_keys,
                    std::min(options.causal ? earlier + query + 1 : INT64_MAX, keys.length(i)), 1);
      }
    }
    const Tensor mask = Tensor::from({count, 1, most_queries, most_keys}, open).to(device);
    options.mask = options.mask.defined() ? options.mask.to(device) * mask : mask;
    options.causal = false;
  }
  const Variable found = transpose(attention(parts[0], parts[1], parts[2], options), 1, 2);
  return reshape(is_even(queries) ? found : rows_of(reshape(found, {-1, result[-1]}), real), result);
}

}  // namespace

Variable attention(const Variable& queries, const Variable& keys, const Variable& values,
                   const AttentionOptions& options) {
  const Shape q = queries.shape(), k = keys.shape(), v = values.shape();
  require(std::min({q.rank(), k.rank(), v.rank()}) >= 2 && q[-1] == k[-1] && k[-2] == v[-2], "attention",
          "the queries ", q, ", keys ", k, " and values ", v, " must be (..., Q, C), (..., K, C) and (..., K, V).");
  const int rank = q.rank();
  const int64_t heads = rank > 2 ? q[-3] : 1, key_heads = k.rank() > 2 ? k[-3] : 1;
  Shape scores = rank > k.rank() ? q : k;
  for (int back = 3; back <= std::min(rank, k.rank()); ++back) scores[-back] = q[-back] == 1 ? k[-back] : q[-back];
  scores[-2] = q[-2];
  scores[-1] = k[-2];
  const Variable offsets = offsets_of(options, scores, queries.value().device());
  const float scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(q[-1])));

  const bool plain = rank <= 4 && k.rank() == rank && k.part(0, rank - 1) == v.part(0, v.rank() - 1) && key_heads > 0 &&
                     heads % key_heads == 0 && (rank < 4 || q[0] == k[0]);
  if (!plain || !has_kernel(queries, options))
    return composed({queries, repeat_heads(keys, heads), repeat_heads(values, heads), offsets}, scale, options);
  const int64_t count = rank == 4 ? q[0] : 1;
  return fused(op_of(scale, options), {queries, keys, values, offsets},
               {true, heads, key_heads, q[-1], v[-1], Sequences::even(count, q[-2]), Sequences::even(count, k[-2]),
                scale, options.causal});
}

Variable attention_by_heads(const Variable& queries, const Variable& keys, const Variable& values,
                            const HeadOptions& heads, const AttentionOptions& options) {
  const Shape q = queries.shape(), k = keys.defined() ? keys.shape() : q, v = values.defined() ? values.shape() : k;
  const int64_t own = heads.heads, shared = heads.key_heads, in_queries = own + (keys.defined() ? 0 : 2 * shared);
  const auto sequences_of = [&](const Shape& shape, const Sequences* given) {
    require(given != nullptr ? shape.rank() >= 2 : shape.rank() == 3, "attention", "the input is ", shape,
            ", but must be (N, T, columns), or rows with their Sequences.");
    const int64_t rows = shape.part(0, shape.rank() - 1).elements();
    const auto is_there = [&](int64_t row) { return 0 <= row && row < rows; };
    require(
        given == nullptr || (std::is_sorted(given->starts.begin(), given->starts.end()) && given->starts.at(0) == 0 &&
                             given->total() == (given->rows.empty() ? rows : std::ssize(given->rows)) &&
                             std::all_of(given->rows.begin(), given->rows.end(), is_there)),
        "attention", "the Sequences do not describe the rows of ", shape, ".");
    return given != nullptr ? *given : Sequences::even(shape[0], shape[1]);
  };
  detail::AttentionLayout layout{
      false, own, shared, 0, 0, sequences_of(q, heads.queries), sequences_of(k, heads.keys), 0, options.causal};
  require(shared > 0 && own > 0 && own % shared == 0, "attention", "the ", own, " heads must be a multiple of the ",
          shared, " key heads.");
  layout.channels = q[-1] / in_queries;
  layout.value_channels = values.defined() ? v[-1] / shared : layout.channels;
  require(q[-1] == in_queries * layout.channels &&
              (!keys.defined() || k[-1] == (values.defined() ? 1 : 2) * shared * layout.channels) &&
              (!values.defined() ||
               (keys.defined() && v[-1] % shared == 0 && k.part(0, k.rank() - 1) == v.part(0, v.rank() - 1))) &&
              layout.queries.count() == layout.keys.count() && layout.queries.rows.empty(),
          "attention", "the queries ", q, ", keys ", k, " and values ", v, " do not hold ", own, " heads and ", shared,
          " key heads of the same sequences.");
  layout.scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(layout.channels)));

  if (!has_kernel(queries, options) || detail::as_exported_input)
    return through_padding({queries, keys, values}, layout, options);
  const Variable offsets = offsets_of(
      options, {layout.queries.count(), own, layout.queries.longest(), layout.keys.longest()}, Device::cpu());
  const auto for_cache = [&](const Variable& x) {
    return layout.keys.rows.empty() || !x.defined() ? x : Variable(x.value().to(DType::float32));
  };
  require(layout.keys.rows.empty() || (keys.defined() && !Tape::tracks(keys) && !Tape::tracks(queries)), "attention",
          "keys from a cache have no gradient. Use NoRecord.");
  return fused(op_of(layout.scale, options), {queries, for_cache(keys), for_cache(values), offsets}, layout);
}

}  // namespace spool
