// The Transformer, its cache and the search.
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

/// One like spool's own, one like T5, and one like Marian.
std::vector<nn::TransformerOptions> transformer_kinds() {
  using Function = nn::TransformerLayerOptions::Function;
  return {{30, 2, 2, {24, 4, 40}},
          {30,
           1,
           2,
           {.width = 20,
            .heads = 4,
            .inner = 30,
            .rms = true,
            .function = Function::gelu_tanh,
            .gated = true,
            .attention = {.bias = false, .head_size = 8, .key_heads = 2}},
           8,
           10,
           false,
           false},
          {30, 2, 1, {.width = 16, .heads = 2, .inner = 600, .norm_first = false, .function = Function::silu}}};
}

std::vector<Tokens> some_sentences() {
  Random random(1);
  std::vector<Tokens> sentences(9, {token::start, token::end});
  for (Tokens& sentence : sentences) {
    for (int64_t count = 1 + random.below(9); count > 0; --count)
      sentence.insert(sentence.begin() + 1, token::reserved + random.below(26));
  }
  return sentences;
}

Tensor as_batch(const Tokens& tokens) { return Tensor::from({1, std::ssize(tokens)}, tokens); }

/// The same network, but each step computes all positions again.
struct Uncached : nn::Transformer {
  using Transformer::Transformer;
  Step start(const std::vector<Tokens>& sources, int64_t beam) override {
    return EncoderDecoder::start(sources, beam);  // NOLINT(bugprone-parent-virtual-call)
  }
};

}  // namespace

TEST_CASE("a search with a cache finds what one without it does, and a score is the mean log-probability") {
  for (const nn::TransformerOptions& options : transformer_kinds()) {
    nn::Transformer cached(options);
    Uncached plain(options);
    plain.load_state(cached.state());
    const std::vector<Tokens> sentences = some_sentences();
    const auto found = cached.search(sentences, 3), expected = plain.search(sentences, 3);
    for (size_t i = 0; i < sentences.size(); ++i) {
      REQUIRE(found[i].size() == 3);
      for (size_t rank = 0; rank < 3; ++rank)
        CHECK(found[i][rank].score == doctest::Approx(expected[i][rank].score).epsilon(1e-4));
      Tokens target = found[i][0].tokens;
      if (target.size() >= 3 * sentences[i].size() + 6) continue;  // it was cut off, and has no end
      target.insert(target.begin(), token::start);
      target.push_back(token::end);
      CHECK(-cached.loss(as_batch(sentences[i]), as_batch(target)).item() ==
            doctest::Approx(found[i][0].score).epsilon(1e-4));
    }
  }
}

TEST_CASE("a transformer's translations and scores do not depend on the batch or the threads") {
  for (const nn::TransformerOptions& options : transformer_kinds()) {
    nn::Transformer network(options);
    std::vector<Tokens> sentences;
    for (int copy = 0; copy < 12; ++copy) sentences.insert(sentences.end(), 1, some_sentences()[copy % 9]);
    for (const int64_t beam : {1, 25}) {  // the second has too many rows for the turned product
      const auto together = network.search(sentences, beam);
      const Threads threads(3);
      for (size_t i = 0; i < 3; ++i) {
        const nn::Hypothesis alone = network.search({sentences[i]}, beam)[0][0];
        CHECK((alone.tokens == together[i][0].tokens && alone.score == together[i][0].score));
      }
    }
  }
}

TEST_CASE("in int8, the sixteen likeliest words of a step have their float32 logits") {
  nn::Transformer network({200, 1, 1, {24, 4, 40}});
  NamedTensors state = network.state();
  for (auto& [name, tensor] : state) {  // only the output layer is left to make errors
    if (name.find(".layers.") != std::string::npos) tensor = Tensor::zeros(tensor.shape());
    if (name == "output.bias") tensor = normal({200});
  }
  network.load_state(state);
  const auto logits = [&](Precision precision) {
    const PrecisionScope scope(precision);
    return network.start({{2, 7, 3}, {2, 9, 3}}, 1)({5, 6}, {0, 1}).to_vector<float>();
  };
  const std::vector<float> exact = logits(Precision::fp32), found = logits(Precision::int8);
  int rounded = 0;
  for (int i = 0; i < 400; ++i) {
    const float* row = &exact[i < 200 ? 0 : 200];
    const bool same = std::abs(found[i] - exact[i]) < 1e-5F;
    if (std::count_if(row, row + 200, [&](float other) { return other > exact[i]; }) < 14) CHECK(same);
    rounded += same ? 0 : 1;
  }
  CHECK(rounded > 350);
}

TEST_CASE("padding changes neither a transformer's loss nor its arithmetic") {
  nn::Transformer network(transformer_kinds()[0]);
  const auto measure = [&](int64_t padding) {
    const Profile profile;
    const float loss =
        network.loss(pad(as_batch({2, 7, 8, 3}), 1, 0, padding), pad(as_batch({2, 9, 3}), 1, 0, padding)).item();
    double flops = 0;
    for (const Profile::Entry& entry : profile.entries) flops += entry.flops;
    return std::pair(loss, flops);
  };
  CHECK(measure(0) == measure(50));
}

TEST_CASE("with a cache, causal attention gives each new position what the whole sequence gives it") {
  nn::MultiheadAttention layer(12, 3, {.causal = true});
  const Tensor x = normal({2, 7, 12}), whole = layer(x).value();
  nn::AttentionCache cache;
  for (const auto& [first, last] : {std::pair(0, 3), {3, 4}, {4, 7}})
    CHECK(largest_difference(layer.attend(slice(x, 1, first, last), {.cache = &cache}).value(),
                             slice(whole, 1, first, last)) < 1e-5);
  const Tensor last = attention(slice(x, 1, 6, 7), x, x, {.causal = true}).value();
  CHECK(largest_difference(last, slice(attention(x, x, x, {.causal = true}).value(), 1, 6, 7)) < 1e-6);
}

TEST_CASE("a module that is made on meta takes the tensors that it loads") {
  NamedTensors state = nn::Transformer(transformer_kinds()[0]).state();
  const void* numbers = state.at("embedding.weight").data<void>();
  const auto network = [] {
    const DeviceScope shapes_only(Device::meta());
    return std::make_unique<nn::Transformer>(transformer_kinds()[0]);
  }();
  network->load_state(std::move(state));
  CHECK(network->state().at("embedding.weight").data<void>() == numbers);
  CHECK(network->translate(some_sentences()).size() == 9);
}

TEST_CASE("neither packing weights in 16 bits nor a loss for each row takes memory to spare") {
  nn::Dense layer(1024, 1024);
  layer.weight.set_value(layer.weight.value().to(DType::bfloat16));
  layer(normal({1, 1024}));
  const int64_t before = memory_use(Device::cpu()).bytes;
  layer.pack_weights();
  layer(normal({1, 1024}));
  CHECK(memory_use(Device::cpu()).bytes == before);

  const Parameter logits(normal({256, 1000}));
  const auto peak = [&](Reduction reduction) {
    logits.zero_grad();
    reset_peak_memory(Device::cpu());
    Tape tape;
    tape.backward(sum(cross_entropy(logits, Tensor::zeros({256}, DType::int64), {.reduction = reduction})));
    return memory_use(Device::cpu()).peak_bytes;
  };
  for (const Reduction reduction : {Reduction::sum, Reduction::none})
    CHECK(peak(reduction) < peak(Reduction::mean) + 10'000);
}
