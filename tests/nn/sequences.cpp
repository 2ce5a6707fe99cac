#include <spool/core/profile.hpp>
#include <spool/nn/loss.hpp>
#include <spool/nn/models/seq2seq.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

const nn::Seq2seqOptions small{
    .source_words = 30, .target_words = 30, .embedding = 8, .hidden = 20, .layers = 2, .bidirectional = true};

Tensor batch(int64_t rows, const Tokens& tokens) { return Tensor::from({rows, std::ssize(tokens) / rows}, tokens); }

/// Searches with the next token's probabilities given by the latest token.
Tokens search(int64_t width, const std::map<int64_t, std::map<int64_t, float>>& chances) {
  struct Chain : nn::EncoderDecoder {
    Step next;
    Step start(const std::vector<Tokens>& /*sources*/, int64_t /*beam*/) override { return next; }
  } chain;
  chain.next = [&](const Tokens& latest, const auto& /*parents*/) {
    std::vector<float> scores(latest.size() * 8, -20);
    for (size_t i = 0; i < latest.size(); ++i) {
      if (!chances.contains(latest[i])) continue;
      for (const auto& [word, chance] : chances.at(latest[i])) scores[i * 8 + word] = std::log(chance);
    }
    return Tensor::from({std::ssize(latest), 8}, scores);
  };
  return chain.translate({{token::start, token::end}}, width)[0];
}

}  // namespace

TEST_CASE("recurrent layers have PyTorch's names and shapes") {
  const nn::Gru gru(5, 7, {.layers = 2, .bidirectional = true});
  CHECK(gru.state().size() == 16);
  CHECK(gru.state().at("weight_ih_l1_reverse").shape() == Shape{21, 14});
  const nn::RecurrentOutput result = gru(normal({3, 4, 5}));
  CHECK((result.output.shape() == Shape{3, 4, 14} && result.states.size() == 4));
  CHECK_ERROR(gru(normal({3, 4, 6})), "gru: the input is (3, 4, 6), but must be (N, T, 5)");
  CHECK_ERROR(gru(normal({2, 4, 5}), {4, 5}), "needs 2 lengths, each from 0 to 4");
  CHECK_ERROR(nn::Embedding(4, 2)(batch(1, {1, 4})), "index 1 is 4");
}

TEST_CASE("running step by step equals running at once") {
  const nn::Lstm lstm(5, 19, {.layers = 2});
  const Tensor x = normal({3, 4, 5});
  nn::RecurrentOutput step;
  for (int64_t t = 0; t < 4; ++t) step = lstm(slice(x, 1, t, t + 1), {}, step.states);
  CHECK(same_bits(step.output.value(), slice(lstm(x).output.value(), 1, 3, 4)));
}

TEST_CASE("padding changes no loss, and costs no arithmetic in the recurrences or the output layer") {
  nn::Seq2seq model(small);
  const auto measure = [&](const Tensor& source, const Tensor& target) {
    const Profile profile;
    Tape tape;
    const Variable loss = model.loss(source, target);
    tape.backward(loss);
    double flops = 0;
    for (const Profile::Entry& entry : profile.entries) flops += entry.layer.empty() ? 0 : entry.flops;
    return std::pair(loss.item(), flops);
  };
  const auto first = measure(batch(1, {2, 7, 3}), batch(1, {2, 9, 8, 5, 3})),
             second = measure(batch(1, {2, 4, 5, 6, 3}), batch(1, {2, 3}));
  const auto both = measure(batch(2, {2, 7, 3, 0, 0, 0, 2, 4, 5, 6, 3, 0}), batch(2, {2, 9, 8, 5, 3, 2, 3, 0, 0, 0}));
  CHECK(both.first == doctest::Approx((4 * first.first + second.first) / 5));
  CHECK(both.second == first.second + second.second);
}

TEST_CASE("a sentence's attention has the same bits however much padding follows") {
  const Tensor query = normal({1, 1, 20}), memory = normal({1, 200, 20});
  const Tensor longer = concatenate({memory, normal({1, 150, 20})}, 1);
  CHECK(same_bits(attention(query, memory, memory).value(),
                  attention(query, longer, longer, {.mask = pad(Tensor::full({200}, 1), 0, 0, 150)}).value()));
}

TEST_CASE("translations do not depend on the batch") {
  nn::Seq2seq model(small);
  for (const Parameter& parameter : model.parameters())
    parameter.set_value(parameter.value() * 6);  // so that they differ
  model.eval();
  Random random(1);
  std::vector<Tokens> sentences(12, {token::start, token::end});
  for (Tokens& sentence : sentences) {
    for (int64_t count = random.below(20); count > 0; --count)
      sentence.insert(sentence.begin() + 1, 4 + random.below(26));
  }
  for (const auto& [beam, precision] : {std::pair{1, Precision::fp32}, {4, Precision::fp32}, {4, Precision::bf16}}) {
    const PrecisionScope scope(precision);
    const std::vector<Tokens> together = model.translate(sentences, beam);
    CHECK(together[0] != together[1]);
    for (size_t i = 0; i < sentences.size(); ++i) CHECK(model.translate({sentences[i]}, beam)[0] == together[i]);
  }
}

TEST_CASE("a wider beam finds the likelier sentence that greedy search misses") {
  const std::map<int64_t, std::map<int64_t, float>> chances{
      {token::start, {{4, 0.6F}, {5, 0.4F}}}, {4, {{token::end, 0.4F}, {6, 0.3F}, {7, 0.3F}}}, {5, {{token::end, 1}}}};
  CHECK(search(1, chances) == Tokens{4});
  CHECK(search(2, chances) == Tokens{5});
  CHECK(search(20, chances) == Tokens{5});  // wider than the vocabulary
}

TEST_CASE("a search that never ends by itself stops at its limit") {
  CHECK(search(1, {{token::start, {{4, 1}}}, {4, {{4, 1}}}}) == Tokens(12, 4));
}
