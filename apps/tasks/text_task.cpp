#include <spool/apps/tasks/text_task.hpp>

#include <fmt/format.h>

#include <numeric>
#include <spool/apps/tasks/text_data.hpp>
#include <spool/data/bleu.hpp>

namespace spool::app {
namespace {

/// The pairs of a table or of two aligned files, if either is given. They are not normalised yet.
std::optional<data::SentencePairs> read_given(const std::string& table, const std::string& source,
                                              const std::string& target, data::TableOptions options) {
  options.verbatim = true;
  std::optional<data::PairTable> read = read_given_pairs(table, source, target, options);
  if (!read) return std::nullopt;
  note_all(read->notes);
  return std::move(read->pairs);
}

template <class Change>
Words each_of(Words sentences, const Change& change) {
  for (std::string& sentence : sentences) sentence = change(sentence);
  return sentences;
}

Words pick(const Words& sentences, const std::vector<int64_t>& indices) {
  Words some;
  for (const int64_t index : indices) some.push_back(sentences[index]);
  return some;
}

data::SentencePairs pick(const data::SentencePairs& pairs, const std::vector<int64_t>& indices) {
  return {pick(pairs.sources, indices), pick(pairs.targets, indices), 0, ""};
}

Digest digest_of(const data::SentencePairs& pairs) {
  Digest digest;
  for (size_t i = 0; i < pairs.sources.size(); ++i) digest.add(pairs.sources[i] + "\t" + pairs.targets[i]);
  return digest;
}

Samples samples_of(const data::SentencePairs& pairs) {
  const auto digests = std::make_shared<std::vector<uint64_t>>();
  for (size_t i = 0; i < pairs.sources.size(); ++i)
    digests->push_back(Digest().add(pairs.sources[i]).add(pairs.targets[i]).value());
  const auto digest = [digests](int64_t index) { return (*digests)[index]; };
  return {std::ssize(*digests), digest, digest};
}

}  // namespace

TextTask::TextTask(const Job& job, Purpose purpose, Start start) : Task(job, std::move(start)), purpose_(purpose) {
  const Settings& settings = job.settings;
  if (joint_size() > 1'000'000)
    throw Error("a batch of over 1,000,000 sentences does not fit in memory. Lower --batch-size.");
  follow_flags();
  follow_weights();
  if (purpose == Purpose::inference) return;
  const bool scoring = purpose == Purpose::scoring;
  std::optional<data::SentencePairs> pairs =
      read_given(settings.data.path, settings.text.source, settings.text.target, settings.data.table);
  std::optional<data::SentencePairs> apart = read_given(settings.data.validation, settings.text.validation_source,
                                                        settings.text.validation_target, settings.data.table);
  if (!pairs) {
    pairs = synthetic_pairs(0, 800 * std::min<int64_t>(joint_size(), 256));
    if (this->start().file && purpose != Purpose::timing)
      note(fmt::format("warning: no --data is given, so this {} synthetic sentences",
                       scoring ? "scores" : "trains the weights on"));
    if (!apart && !settings.data.validation_share && settings.data.validation.empty()) apart = synthetic_pairs(1, 500);
  }
  if (apart || scoring || settings.data.validation_share) references_ = (apart ? *apart : *pairs).targets;
  normalize(*pairs);
  if (apart) normalize(*apart);
  const Samples samples = samples_of(*pairs);
  remember_samples(samples, purpose);
  if (settings.data.validation_share) {
    const data::SplitIndices split = split_samples(samples, settings.data);
    references_ = pick(references_, split.validation);
    apart = pick(*pairs, split.validation);
    pairs = pick(*pairs, split.training);
  }
  if (!source_) {
    if (!settings.text.subwords) note_all(doubts_about_words(*pairs));
    const data::VocabularyOptions vocabulary{settings.text.num_words.value_or(8000), settings.text.subwords,
                                             settings.text.cased};
    // The number of synthetic pairs follows the workers, which may change on resuming. The vocabularies must not.
    const bool fixed = settings.data.synthetic() && settings.text.source.empty() && purpose == Purpose::training;
    const data::SentencePairs words = fixed ? synthetic_pairs(0, 20'000) : data::SentencePairs();
    source_.emplace((fixed ? words : *pairs).sources, vocabulary);
    target_.emplace((fixed ? words : *pairs).targets, vocabulary);
  }
  if (!scoring) training_data = encode(*pairs, settings.text.max_length);
  digest_ = digest_of(*pairs);
  if (scoring && !apart) apart = std::move(pairs);
  if (apart && (scoring || purpose == Purpose::training)) {
    held_out_ = std::move(*apart);
    validation_data = encode(held_out_, 0);
    const auto is_short = [&](const std::string& sentence) { return target_->words(sentence).size() < 4; };
    if (data::lacks_spaces(held_out_.targets)) {
      note("the references have no spaces between their words, so BLEU counts characters");
    } else if (std::all_of(held_out_.targets.begin(), held_out_.targets.end(), is_short)) {
      note(
          "warning: no reference has four words, so the lowercased BLEU is 0 even for exact translations. Go by the "
          "loss.");
    }
  }
}

// With cased subwords the targets stay as they are written, so that the model learns to write them exactly.
void TextTask::normalize(data::SentencePairs& pairs) const {
  const TextSettings& flags = settings().text;
  const bool cased = target_ ? target_->is_cased() : flags.cased;
  const auto normalized = cased ? data::normalize_cased : data::normalize_text;
  pairs.sources = each_of(std::move(pairs.sources), normalized);
  if (!(target_ ? target_->is_lossless() : cased && flags.subwords))
    pairs.targets = each_of(std::move(pairs.targets), normalized);
}

void TextTask::follow_flags() {
  const Settings& flags = settings();
  options_.embedding = flags.text.embedding.value_or(options_.embedding);
  options_.hidden = flags.text.hidden.value_or(options_.hidden);
  options_.layers = flags.text.layers.value_or(options_.layers);
  options_.cell = flags.text.cell.value_or(options_.cell);
  options_.bidirectional = flags.text.bidirectional;
  options_.dropout = flags.model.dropout.value_or(0);
}

void TextTask::follow_weights() {
  if (!start().file) return;
  const Settings& flags = settings();
  TranslatorInfo info = start().file->translator_info();
  if (flags.text.embedding || flags.text.hidden || flags.text.layers || flags.text.num_words || flags.text.cell ||
      flags.text.bidirectional || flags.text.subwords || flags.text.cased) {
    throw Error(flags.model.weights +
                " decides the network's sizes and vocabularies. Leave out the flags that set them.");
  }
  info.options.dropout = options_.dropout;
  options_ = info.options;
  source_ = std::move(info.source);
  target_ = std::move(info.target);
}

Metadata TextTask::describe() const { return model_metadata(TranslatorInfo{options_, *source_, *target_}); }

std::string TextTask::validation_digest() const {
  return fmt::format("{}, beam {}", digest_of(held_out_).text(), settings().text.beam);
}

/// Sentences of numbers, to be reversed. To learn: 3 to 10 numbers below 100. To time: the benchmark's shapes, which
/// are full vocabularies, and 20 steps on each side.
data::SentencePairs TextTask::synthetic_pairs(uint64_t seed, int64_t count) const {
  const bool timing = purpose_ == Purpose::timing;
  const int64_t words = settings().text.num_words.value_or(timing ? 8000 : 100 + token::reserved) - token::reserved;
  if (timing) count = std::max(joint_size(), words / 18 + 1);
  Random random(seed);
  data::SentencePairs pairs;
  for (int64_t next = 0; std::ssize(pairs.sources) < count;) {
    std::vector<std::string> sentence(timing ? 18 : 3 + random.below(8));
    for (std::string& word : sentence) word = std::to_string(timing ? next++ % words : random.below(words));
    pairs.sources.push_back(data::join_words(sentence, false));
    std::reverse(sentence.begin(), sentence.end());
    if (timing) sentence.push_back(sentence[0]);
    pairs.targets.push_back(data::join_words(sentence, false));
  }
  return pairs;
}

/// Pairs with more than `most_tokens` on a side are dropped. With 0, all stay, cut to what `translate` reads.
data::DatasetPointer TextTask::encode(const data::SentencePairs& pairs, int64_t most_tokens) {
  std::vector<Tokens> sources;
  std::vector<Tokens> targets;
  int64_t source_tokens = 0;
  int64_t target_tokens = 0;
  int64_t unknown = 0;
  for (size_t i = 0; i < pairs.sources.size(); ++i) {
    Tokens source = source_->encode(pairs.sources[i]), target = target_->encode(pairs.targets[i]);
    const int64_t most = most_tokens > 0 ? most_tokens : Translator::most_tokens;
    const bool long_source = shorten(source, most), long_target = shorten(target, most);
    if (most_tokens > 0 && (long_source || long_target)) continue;
    longest_source_ = std::max(longest_source_, std::ssize(source));
    longest_target_ = std::max(longest_target_, std::ssize(target));
    source_tokens += std::ssize(source);
    target_tokens += std::ssize(target);
    for (const Tokens* side : {&source, &target}) unknown += std::count(side->begin(), side->end(), token::unknown);
    sources.push_back(std::move(source));
    targets.push_back(std::move(target));
  }
  if (sources.empty()) throw Error(fmt::format("every pair has over {} tokens. Raise --max-length.", most_tokens));
  if (sources.size() < pairs.sources.size()) {
    note(fmt::format("pairs dropped for having over {} tokens (--max-length): {}", most_tokens,
                     pairs.sources.size() - sources.size()));
  }
  const int64_t count = std::ssize(sources), tokens = source_tokens + target_tokens - 4 * count;
  if (!training_data) {
    source_length_ = source_tokens / count;
    target_length_ = target_tokens / count;
  }
  if (unknown * 10 > tokens) {
    note(
        fmt::format("{}% of the {} tokens are not in the vocabularies. Check the languages; --subwords or more "
                    "--num-words cover more.",
                    100 * unknown / tokens, most_tokens > 0 ? "training" : "validation"));
  }
  return data::from_tokens(std::move(sources), std::move(targets));
}

std::unique_ptr<nn::Module> TextTask::make_network() const {
  nn::Seq2seqOptions options = options_;
  options.source_words = source_->size();
  options.target_words = target_->size();
  return std::make_unique<nn::Seq2seq>(options);
}

data::Batch TextTask::example(int64_t size) const {
  return {Tensor::empty({size, source_length_}, DType::int64, Device::meta()),
          Tensor::empty({size, target_length_}, DType::int64, Device::meta())};
}

data::Batch TextTask::largest_example(int64_t size) const {
  return {Tensor::empty({size, longest_source_}, DType::int64, Device::meta()),
          Tensor::empty({size, longest_target_}, DType::int64, Device::meta())};
}

Variable TextTask::loss(const data::Batch& batch) {
  return translator().loss(batch.inputs, batch.targets, settings().optimizer.label_smoothing);
}

std::vector<std::string> TextTask::translate(const std::vector<std::string>& sentences, Progress& progress,
                                             int64_t first_line) {
  std::vector<Tokens> tokens;
  for (const std::string& sentence : sentences) {
    if (shorten(tokens.emplace_back(source_->encode(source_->normalize(sentence))), Translator::most_tokens)) {
      note(fmt::format("sentence {} is too long: only its first {} tokens are translated",
                       first_line + std::ssize(tokens) - 1, Translator::most_tokens));
    }
  }
  const Translator whole(std::static_pointer_cast<nn::Seq2seq>(shared_network()), *source_, *target_);
  return whole.translate_tokens(std::move(tokens), {settings().text.beam, batch_size()}, [&](int64_t size) {
    progress.advance(size, "translating");
    heed_signals();
  });
}

int64_t TextTask::terms(const data::Batch& batch) const {
  if (batch.targets.device() == Device::meta()) return batch.targets.size();
  const auto* first = batch.targets.data<int64_t>();
  return batch.targets.size() - std::count(first, first + batch.targets.size(), token::padding) -
         batch.targets.shape()[0];
}

/// The loss, the tokens and the translations of this worker's stretch of the sentences.
Json TextTask::evaluate_share() {
  const auto start_of = [&](int worker) { return validation_data->size() * worker / workers().count(); };
  std::vector<int64_t> own(start_of(workers().rank() + 1) - start_of(workers().rank()));
  std::iota(own.begin(), own.end(), start_of(workers().rank()));
  if (own.empty()) return {{"loss", 0.0}, {"tokens", 0.0}, {"lines", Json::array()}};
  data::Loader batches = loader(data::subset(validation_data, own), {.batch_size = batch_size()});
  Progress progress(2 * batches.batches_per_epoch());
  double total = 0;
  double tokens = 0;
  for (const data::Batch& batch : batches) {
    const auto predicted = static_cast<double>(terms(batch));
    total += predicted * translator().loss(batch.inputs, batch.targets).item();
    tokens += predicted;
    progress.advance(batch.targets.shape()[0], "evaluating");
    heed_signals();
  }
  require_finite(total);
  return {
      {"loss", total}, {"tokens", tokens}, {"lines", translate(pick(held_out_, own).sources, progress, own[0] + 1)}};
}

Evaluation TextTask::evaluate() {
  double total = 0;
  double tokens = 0;
  std::vector<std::string> translations;
  for (const Json& share : gather_json(workers(), [&] { return evaluate_share(); })) {
    total += share["loss"].get<double>();
    tokens += share["tokens"].get<double>();
    for (const Json& line : share["lines"]) translations.push_back(line);
  }
  const double bleu = data::translation_bleu(each_of(translations, data::normalize_text),
                                             each_of(references_, data::normalize_text), *target_);
  const data::StandardScores standard = data::standard_scores(translations, references_);
  const auto has_capitals = [](const std::string& line) {
    return data::normalize_text(line) != data::normalize_cased(line);
  };
  if (purpose_ == Purpose::scoring && !target_->is_cased() &&
      std::any_of(references_.begin(), references_.end(), has_capitals))
    note("sacrebleu and chrf count letter case, which this model does not write. Train with --cased");
  return {{validation_data->size(),
           total / tokens,
           {{"bleu", bleu}, {"sacrebleu", standard.bleu}, {"chrf", standard.chrf}}},
          {{"sacrebleu_signature", standard.bleu_signature}, {"chrf_signature", standard.chrf_signature}}};
}

}  // namespace spool::app
