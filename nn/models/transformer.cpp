#include <spool/nn/models/transformer.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <spool/nn/loss.hpp>

namespace spool::nn {
namespace {

float root_of_width(const TransformerOptions& options) { return std::sqrt(static_cast<float>(options.layer.width)); }

Tensor initial_embeddings(const TransformerOptions& options) {
  return normal({options.words, options.layer.width}, 0, 1 / root_of_width(options));
}

/// Half of the buckets are for the nearest distances, one each, and the others grow wider up to `farthest`. An encoder
/// looks both ways, with half of its buckets for each.
int64_t bucket_of(int64_t ahead, bool both_ways, int64_t buckets, int64_t farthest) {
  if (both_ways) return (ahead > 0 ? buckets / 2 : 0) + bucket_of(-std::abs(ahead), false, buckets / 2, farthest);
  const int64_t distance = std::max<int64_t>(-ahead, 0), exact = buckets / 2;
  if (distance < exact) return distance;
  const auto steps = [&](int64_t to) { return std::log2(static_cast<double>(to) / static_cast<double>(exact)); };
  return std::min(
      exact + static_cast<int64_t>(steps(distance) * static_cast<double>(buckets - exact) / steps(farthest)),
      buckets - 1);
}

/// Adds the places of the `count` largest of a row's numbers. Most runs of them have none, as one comparison of vectors
/// shows.
void add_largest(const float* row, int64_t size, int64_t count, Tokens& places) {
  constexpr int run = 32;
  Tokens heap(count);  // with the least on top
  std::iota(heap.begin(), heap.end(), 0);
  const auto is_above = [=](int64_t a, int64_t b) { return row[a] > row[b]; };
  std::make_heap(heap.begin(), heap.end(), is_above);
  for (int64_t first = count; first < size; first += run) {
    int above = 0;
    if (first + run <= size) {
      for (int i = 0; i < run; ++i) above += row[first + i] > row[heap[0]] ? 1 : 0;
      if (above == 0) continue;
    }
    for (int64_t place = first; place < std::min(first + run, size); ++place) {
      if (!is_above(place, heap[0])) continue;
      std::pop_heap(heap.begin(), heap.end(), is_above);
      heap.back() = place;
      std::push_heap(heap.begin(), heap.end(), is_above);
    }
  }
  places.insert(places.end(), heap.begin(), heap.end());
}

/// In int8, the output layer makes nine tenths of t5-small's error. So each row's likeliest words get their logits
/// again, in float32.
Tensor refined(Tensor logits, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const int64_t rows = logits.shape()[0], words = logits.shape()[1], count = std::min<int64_t>(words, 16);
  float* values = logits.mutable_data<float>();
  Tokens best;
  for (int64_t row = 0; row < rows; ++row) add_largest(values + row * words, words, count, best);
  const Tensor chosen = detail::take_rows(weight, Tensor::from({rows * count}, best).to(weight.device()));
  const Tensor exact = sum(chosen.reshape({rows, count, -1}) * x.reshape({rows, 1, -1}), 2);
  for (int64_t i = 0; i < rows * count; ++i)
    values[i / count * words + best[i]] = exact.data()[i] + (bias.defined() ? bias.data()[best[i]] : 0);
  return logits;
}

}  // namespace

Transformer::Stack::Stack(Module& parent, const std::string& name, const TransformerOptions& options, bool decodes)
    : Module(parent, name) {
  TransformerLayerOptions layer = options.layer;
  layer.cross = layer.attention.causal = decodes;
  auto& list = add<Module>("layers");
  for (int i = 0; i < (decodes ? options.decoder_layers : options.encoder_layers); ++i)
    layers.push_back(&list.add<TransformerLayer>(std::to_string(i), layer));
  if (layer.norm_first) norm = &add_norm(*this, "norm", layer);
  if (options.buckets > 0) distances = &add<Embedding>("distances", options.buckets, layer.heads);
}

Transformer::Output::Output(Module& parent, const TransformerOptions& options, const Parameter& embeddings)
    : Module(parent, "output"),
      weight(options.tied ? embeddings : parameter("weight", initial_embeddings(options))),
      bias(options.layer.attention.bias ? parameter("bias", Tensor::zeros({options.words})) : Parameter()) {}

Transformer::Transformer(const TransformerOptions& options)
    : options_(options),
      embedding_(*this, "embedding", options.words, options.layer.width),
      encoder_(*this, "encoder", options, false),
      decoder_(*this, "decoder", options, true),
      output_(*this, options, embedding_.weight) {
  detail::require(options.buckets == 0 || (options.buckets >= 4 && options.farthest > options.buckets / 2),
                  "Transformer", "it needs 4 buckets or more, and `farthest` above half of them.");
  special_ = options.special;
  embedding_.weight.set_value(initial_embeddings(options));
}

Transformer::Text Transformer::text_of(const Tensor& batch, int64_t front, int64_t back) const {
  const std::vector<int64_t> lengths = lengths_of(batch, special_.end);
  Tokens all = batch.device() == Device::meta() ? Tokens(batch.size()) : batch.to_vector<int64_t>();
  Text text;
  for (size_t i = 0; i < lengths.size(); ++i) {
    int64_t* own = &all[i * batch.shape()[1]];
    own[0] = special_.start;
    text.tokens.insert(text.tokens.end(), own + front, own + lengths[i] - back);
    text.sequences.add(lengths[i] - front - back);
  }
  return text;
}

Tensor Transformer::indices(const Tokens& tokens) const {
  return Tensor::from({std::ssize(tokens)}, tokens).to(embedding_.weight.value().device());
}

Variable Transformer::embed(const Text& text) {
  Variable x = embedding_(indices(text.tokens));
  if (options_.scales_embeddings) x = x * root_of_width(options_);
  if (options_.buckets == 0) {
    Tokens positions;
    for (int64_t i = 0; i < text.sequences.count(); ++i) {
      for (int64_t position = 0; position < text.sequences.length(i); ++position) positions.push_back(position);
    }
    const Tensor rows = indices(positions);
    x = x +
        detail::take_rows(
            sinusoidal_positions(text.sequences.longest(), options_.layer.width, text.first).to(rows.device()), rows);
  }
  return dropout(x, training() ? options_.layer.dropout : 0);
}

Variable Transformer::distance_bias(const Stack& stack, const Text& text) const {
  if (stack.distances == nullptr) return {};
  const int64_t queries = text.sequences.longest(), keys = text.first + queries;
  Tokens buckets;
  for (int64_t query = text.first; query < keys; ++query) {
    for (int64_t key = 0; key < keys; ++key)
      buckets.push_back(bucket_of(key - query, &stack == &encoder_, options_.buckets, options_.farthest));
  }
  return permute((*stack.distances)(indices(buckets).reshape({queries, keys})), {2, 0, 1});
}

Variable Transformer::encode(const Text& source) {
  const Attending how{.sequences = &source.sequences, .bias = distance_bias(encoder_, source)};
  Variable x = embed(source);
  for (TransformerLayer* layer : encoder_.layers) x = layer->feed_forward(layer->attend(x, how));
  return encoder_.norm != nullptr ? (*encoder_.norm)(x) : x;
}

Variable Transformer::decode(const Text& target, const Variable& memory, const Sequences* sequences,
                             AttentionCache* caches) {
  const Variable bias = distance_bias(decoder_, target);
  const auto next_cache = [&] { return caches != nullptr ? caches++ : nullptr; };
  Variable x = embed(target);
  for (TransformerLayer* layer : decoder_.layers) {
    x = layer->attend(x, {.sequences = &target.sequences, .bias = bias, .cache = next_cache()});
    x = layer->feed_forward(
        layer->attend_to(x, memory, sequences, {.sequences = &target.sequences, .cache = next_cache()}));
  }
  if (decoder_.norm != nullptr) x = (*decoder_.norm)(x);
  const InLayer here(output_.path());
  if (options_.scales_output) x = x / root_of_width(options_);
  Variable logits = dense(x, output_.weight, output_.bias);
  if (caches == nullptr || current_precision() != Precision::int8 || x.value().device() != Device::cpu()) return logits;
  return refined(logits.value(), x.value(), output_.weight.value(),
                 output_.bias.defined() ? output_.bias.value() : Tensor());
}

Variable Transformer::operator()(const Tensor& source, const Tensor& target) {
  const Text read = text_of(source, 1, 0),
             written{target.to_vector<int64_t>(), Sequences::even(target.shape()[0], target.shape()[1])};
  return reshape(decode(written, encode(read), &read.sequences),
                 {target.shape()[0], target.shape()[1], options_.words});
}

Variable Transformer::loss(const Tensor& source, const Tensor& target, float label_smoothing) {
  const Text read = text_of(source, 1, 0);
  return cross_entropy(decode(text_of(target, 0, 1), encode(read), &read.sequences),
                       indices(text_of(target, 1, 0).tokens), {.label_smoothing = label_smoothing});
}

EncoderDecoder::Step Transformer::start(const std::vector<Tokens>& sources, int64_t /*beam*/) {
  const Text read = text_of(padded(sources), 1, 0);
  const Variable memory = encode(read);
  std::vector<AttentionCache> caches;
  for (TransformerLayer* layer : decoder_.layers) {
    caches.emplace_back();
    caches.push_back(layer->cross_attention().remember(memory, read.sequences));
  }
  return [this, caches = std::move(caches), position = int64_t{0}](const Tokens& latest,
                                                                   const std::vector<int64_t>& parents) mutable {
    for (AttentionCache& cache : caches) cache.follow(parents);
    return decode({latest, Sequences::even(std::ssize(latest), 1), position++}, {}, nullptr, caches.data()).value();
  };
}

}  // namespace spool::nn
