// The cases of embeddings, attention and recurrences.
#include <cmath>
#include <spool/apps/check/draws.hpp>
#include <spool/autograd/sequence_ops.hpp>

namespace spool::app {
namespace {

Instance lookup(Random& random) {
  const Shape table{between(random, 1, 9), pick(random, {1, 17, 300})};
  std::vector<int64_t> indices(pick(random, {1, 5, 200}));
  for (int64_t& index : indices) index = between(random, -1, table[0] - 1);
  return {{table},
          [=](const Variables& in) {
            return embedding(in[0], Tensor::from({std::ssize(indices)}, indices).to(in[0].value().device()));
          },
          [=](const Arrays& in) {
            return ref::tabulate({std::ssize(indices), table[1]}, [&](const Shape& at) {
              return indices[at[0]] < 0 ? 0 : in[0].at({indices[at[0]], at[1]});
            });
          }};
}

Instance masked_attention(Random& random) {
  const int64_t batch = between(random, 1, 3), keys = between(random, 1, 20), channels = any_channels(random);
  const Array mask =
      ref::tabulate({batch, 1, keys}, [&](const Shape& at) { return at[2] == 0 || coin(random) ? 1.0 : 0.0; });
  return {{{batch, between(random, 1, 9), channels}, {batch, keys, channels}, {batch, keys, any_channels(random)}},
          [=](const Variables& in) {
            return attention(
                in[0], in[1], in[2],
                {Tensor::from(mask.shape, mask.values).to(DType::float32).to(in[0].value().device()), 0.25F});
          },
          [=](const Arrays& in) {
            const Array weights = ref::map(ref::matmul(in[0], ref::swap_last_axes(in[1])), mask,
                                           [](double score, double open) { return open * std::exp(score / 4); });
            return ref::matmul(ref::map(weights, ref::sum(weights, -1), std::divides()), in[2]);
          }};
}

Instance recurrence(Random& random, int64_t gates) {
  const int64_t batch = pick(random, {1, 3, 7, 100}), steps = between(random, 1, 5), channels = between(random, 1, 9);
  const int64_t hidden = batch > 3 ? pick(random, {1, 5, 8, 17, 24}) : pick(random, {16, 70, 136, 270});
  const bool reverse = coin(random);
  std::vector<int64_t> lengths(batch);
  for (int64_t& length : lengths) length = between(random, 0, steps);
  lengths[random.below(batch)] = steps;
  Instance instance{{{batch, steps, channels},
                     {gates * hidden, channels},
                     {gates * hidden, hidden},
                     {gates * hidden},
                     {gates * hidden},
                     {batch, hidden}},
                    [=](const Variables& in) {
                      RecurrentState state{in[5], gates == 4 ? in[6] : Variable()};
                      const Variable y = recurrent(in[0], lengths, {in[1], in[2], in[3], in[4]}, reverse, state);
                      const Variable last = reshape(state.hidden, {batch, 1, -1});
                      return concatenate({y, last, gates == 4 ? reshape(state.cell, last.shape()) : last * 0.0F}, 1);
                    },
                    [=](const Arrays& in) { return ref::recurrent(in, lengths, reverse); },
                    -0.4F,
                    0.4F};
  if (gates == 4) instance.shapes.push_back({batch, hidden});
  return instance;
}

/// Several blocks of queries, shared keys, a bias, and padding on the left, which leaves some queries nowhere to look.
Instance long_attention(Random& random) {
  const int64_t queries = pick(random, {1, 7, 300}), keys = coin(random) ? queries : pick(random, {1, 5, 280});
  const bool causal = coin(random);
  const int64_t padding = random.below(3);
  const Array mask = ref::tabulate({2, 1, keys}, [&](const Shape& at) { return at[2] >= at[0] * padding ? 1.0 : 0.0; });
  const Array bias =
      ref::tabulate({queries, keys}, [](const Shape& at) { return static_cast<double>((at[0] + at[1]) % 3); });
  return {{{2, queries, 4}, {pick(random, {1, 2}), keys, 4}, {2, keys, 3}},
          [=](const Variables& in) {
            return attention(
                in[0], in[1], in[2],
                {.mask = beside(in[0], mask, DType::uint8), .causal = causal, .bias = beside(in[0], bias)});
          },
          [=](const Arrays& in) {
            const Array scores = ref::matmul(in[0], ref::swap_last_axes(in[1]));
            const Array weights = ref::tabulate(scores.shape, [&](const Shape& at) {
              return causal && at[2] > at[1] + std::max<int64_t>(keys - queries, 0)
                         ? 0
                         : mask.at(at) * std::exp(scores.at(at) / 2 + bias.at(at));
            });
            const auto share = [](double weight, double total) { return total > 0 ? weight / total : 0; };
            return ref::matmul(ref::map(weights, ref::sum(weights, -1), share), in[2]);
          }};
}

/// Sequences of any lengths without padding, heads that share their keys, and a learnt bias. The queries, the keys and
/// the values come in one input, in two or in three.
Instance attention_of_rows(Random& random) {
  const int64_t key_heads = between(random, 1, 2), heads = key_heads * between(random, 1, 2),
                size = pick(random, {3, 8, 20}), parts = between(random, 1, 3);
  const bool causal = coin(random);
  Sequences queries, keys;
  for (int64_t count = between(random, 1, 3); count > 0; --count) {
    queries.add(pick(random, {1, 4, 9, 100}));
    keys.add(parts == 1 ? queries.length(queries.count() - 1) : pick(random, {1, 6, 19}));
  }
  const int64_t own = heads * size, shared = key_heads * size;
  std::vector<Shape> shapes{{heads, queries.longest(), keys.longest()},
                            {queries.total(), own + (parts == 1 ? 2 * shared : 0)}};
  shapes.insert(shapes.end(), parts - 1, {keys.total(), (4 - parts) * shared});

  const auto reference = [=](const Arrays& in) {
    const int64_t first_key = parts == 1 ? own : 0, first_value = parts == 3 ? 0 : first_key + shared;
    Array found{{queries.total(), own}, {}};
    for (int64_t i = 0; i < queries.count(); ++i) {
      for (int64_t at = 0; at < queries.length(i) * heads; ++at) {
        const int64_t query = at / heads, head = at % heads, column = head / (heads / key_heads) * size;
        std::vector<double> sums(size);
        double total = 0;
        for (int64_t key = 0; key < keys.length(i) &&
                              !(causal && key > query + std::max<int64_t>(keys.length(i) - queries.length(i), 0));
             ++key) {
          double score = 0;
          for (int64_t c = 0; c < size; ++c)
            score += in[1].at({queries.row(i, query), head * size + c}) *
                     in[parts == 1 ? 1 : 2].at({keys.row(i, key), first_key + column + c});
          const double weight = std::exp(score / std::sqrt(size) + in[0].at({head, query, key}));
          for (int64_t c = 0; c < size; ++c)
            sums[c] += weight * in.back().at({keys.row(i, key), first_value + column + c});
          total += weight;
        }
        for (const double sum : sums) found.values.push_back(sum / total);
      }
    }
    return found;
  };
  return {shapes,
          [=](Variables in) {
            in.resize(4);
            return attention_by_heads(in[1], in[2], in[3], {heads, key_heads, &queries, &keys},
                                      {.causal = causal, .bias = in[0]});
          },
          reference};
}

Instance rms_normalization(Random& random) {
  const int64_t columns = any_channels(random) + 1;
  return {{{between(random, 1, 40), columns}, {columns}},
          [](const Variables& in) { return rms_norm(in[0], in[1], {0.01F}); },
          [=](const Arrays& in) {
            const Array squares = ref::sum(ref::map(in[0], in[0], std::multiplies()), -1);
            const auto scaled = [&](double x, double sum) {
              return x / std::sqrt(sum / static_cast<double>(columns) + 0.01);
            };
            return ref::map(ref::map(in[0], squares, scaled), in[1], std::multiplies());
          }};
}

}  // namespace

std::vector<OpCase> sequence_cases() {
  return {
      {"embedding", 10, lookup},
      {"attention", 10, masked_attention},
      {"lstm", 12, [](Random& random) { return recurrence(random, 4); }},
      {"gru", 12, [](Random& random) { return recurrence(random, 3); }},
      {"attention in blocks", 8, long_attention},
      {"attention by heads", 16, attention_of_rows},
      {"rms_norm", 6, rms_normalization},
  };
}

}  // namespace spool::app
