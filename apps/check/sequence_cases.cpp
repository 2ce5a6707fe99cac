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
  return {{{2, queries, 4}, {1, keys, 4}, {2, keys, 3}},
          [=](const Variables& in) {
            return attention(
                in[0], in[1], in[2],
                {.mask = beside(in[0], mask, DType::uint8), .causal = causal, .bias = beside(in[0], bias)});
          },
          [=](const Arrays& in) {
            const Array scores = ref::matmul(in[0], ref::swap_last_axes(in[1]));
            const Array weights = ref::tabulate(scores.shape, [&](const Shape& at) {
              return causal && at[2] > at[1] ? 0 : mask.at(at) * std::exp(scores.at(at) / 2 + bias.at(at));
            });
            const auto share = [](double weight, double total) { return total > 0 ? weight / total : 0; };
            return ref::matmul(ref::map(weights, ref::sum(weights, -1), share), in[2]);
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
  };
}

}  // namespace spool::app
