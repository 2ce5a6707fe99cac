#include <spool/tasks/translation.hpp>

#include <fmt/format.h>

#include <numeric>
#include <spool/core/digest.hpp>
#include <spool/core/math.hpp>
#include <spool/core/wording.hpp>
#include <spool/data/bleu.hpp>
#include <spool/tasks/splits.hpp>
#include <spool/training/together.hpp>

namespace spool::tasks {

using data::SentencePairs;
using wording::option;

namespace {

SentencePairs pick(const SentencePairs& pairs, const std::vector<int64_t>& indices) {
  SentencePairs some;
  for (const int64_t index : indices) {
    some.sources.push_back(pairs.sources[index]);
    some.targets.push_back(pairs.targets[index]);
  }
  return some;
}

/// To learn: 3 to 10 numbers below 100. To time: the benchmark's shapes, which are full vocabularies, and 20 steps on
/// each side.
SentencePairs synthetic_pairs(const TextOptions& text, bool timing, uint64_t seed, int64_t count) {
  const int64_t words = text.num_words.value_or(timing ? 8000 : 100 + token::reserved) - token::reserved;
  if (timing) count = std::max(count, words / 18 + 1);
  Random random(seed);
  SentencePairs pairs;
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

Tensor log_frequencies(const std::vector<Tokens>& sentences, int64_t size) {
  std::vector<float> counts(size, 0.1F);
  for (const Tokens& sentence : sentences) {
    for (size_t i = 1; i < sentence.size(); ++i) ++counts[sentence[i]];
  }
  const Tensor logarithms = log(Tensor::from({size}, counts));
  return logarithms - max(logarithms);
}

/// The target's tokens that are predicted.
int64_t count_tokens(const data::Batch& batch) {
  if (batch.targets.device() == Device::meta()) return batch.targets.size();
  const auto* first = batch.targets.data<int64_t>();
  return batch.targets.size() - std::count(first, first + batch.targets.size(), token::padding) -
         batch.targets.shape()[0];
}

/// Each worker takes a stretch of the sentences. `written` has them as the user wrote them.
Evaluation score_translations(const Scoring& scoring, const TranslatorInfo& info, const data::DatasetPointer& samples,
                              const SentencePairs& written, int64_t beam) {
  struct Sums {
    double loss = 0, tokens = 0;
  };
  auto& network = static_cast<nn::Seq2seq&>(scoring.network);
  const auto start_of = [&](int worker) { return samples->size() * worker / scoring.workers.count(); };
  std::vector<int64_t> own(start_of(scoring.workers.rank() + 1) - start_of(scoring.workers.rank()));
  std::iota(own.begin(), own.end(), start_of(scoring.workers.rank()));
  data::LoaderOptions alone = scoring.loader;
  std::tie(alone.worker, alone.workers) = std::pair(0, 1);
  const int64_t batches = 2 * ((std::ssize(own) - 1) / alone.batch_size + 1);

  const auto sum_losses = [&] {
    Sums sums;
    if (own.empty()) return sums;
    for (const data::Batch& batch : data::Loader(data::subset(samples, own), alone)) {
      const auto tokens = static_cast<double>(count_tokens(batch));
      sums = {sums.loss + tokens * network.loss(batch.inputs, batch.targets).item(), sums.tokens + tokens};
      scoring.after_batch(batches, batch.targets.shape()[0]);
    }
    return sums;
  };
  Sums all;
  for (const Sums& theirs : training::together(scoring.workers, sum_losses))
    all = {all.loss + theirs.loss, all.tokens + theirs.tokens};
  if (!std::isfinite(all.loss)) return {{samples->size(), NAN}};

  const auto translate = [&] {
    const Translator translator({std::shared_ptr<void>(), &network}, info.source, info.target);
    std::string lines;
    for (const std::string& line : translator.translate_all(pick(written, own).sources, {beam, alone.batch_size},
                                                            [&](int64_t size) { scoring.after_batch(batches, size); }))
      lines += line + "\n";
    return lines;
  };
  std::vector<std::string> translations;
  for (const std::string& lines : training::together(scoring.workers, translate)) {
    for (size_t at = 0; at < lines.size(); at += translations.back().size() + 1)
      translations.push_back(lines.substr(at, lines.find('\n', at) - at));
  }
  const data::StandardScores scores = data::standard_scores(translations, written.targets);
  return {.scores = {samples->size(), all.loss / all.tokens, {{"sacrebleu", scores.bleu}, {"chrf", scores.chrf}}},
          .signatures = {{"sacrebleu", scores.bleu_signature}, {"chrf", scores.chrf_signature}}};
}

class TextTask {
 public:
  TextTask(const TaskOptions& options, const TextOptions& text)
      : task_{.model = TranslatorInfo::model, .options = options}, text_(text) {
    if (!text.source.empty()) task_.options.data = text.source;
    if (!text.val_source.empty()) task_.options.val_data = text.val_source;
    if (text.source.empty() != text.target.empty() || text.val_source.empty() != text.val_target.empty())
      throw Error(fmt::format("{} and {} go together, and so do {} and {}.", option("source"), option("target"),
                              option("val_source"), option("val_target")));
    const bool real = !task_.options.is_synthetic();
    vocabulary_ = {text.num_words.value_or(8000), text.subwords.value_or(real), text.cased.value_or(real)};
    if (real && vocabulary_.subwords && !text.num_words) vocabulary_.least_count = 3;
    if (!options.weights) return;
    info_ = options.weights.file().translator_info();
    vocabulary_.cased = info_->target.is_cased();
    vocabulary_.subwords = info_->target.is_lossless();
    if (text.embedding || text.hidden || text.layers || text.num_words || text.cell || text.bidirectional ||
        text.subwords || text.cased)
      throw Error(options.weights.path() +
                  " decides the network's sizes and vocabularies. Leave out the options that set them.");
  }

  Task make() {
    if (!task_.options.data.empty()) add_data();
    detail::require(info_.has_value(), task_.model, "it needs ", option("data"), " or ", option("weights"), ".");
    info_->options.dropout = task_.options.dropout.value_or(0);
    task_.metadata.merge(model_metadata(*info_));
    task_.make_network = [sizes = info_->options, prior = prior_] {
      auto network = std::make_unique<nn::Seq2seq>(sizes);
      if (prior.defined() && Device::current() != Device::meta())
        network->load_state({{"output.bias", prior}}, {.partial = true});
      return network;
    };
    task_.loss = [smoothing = task_.options.label_smoothing.value_or(0)](nn::Module& network,
                                                                         const data::Batch& batch) {
      return static_cast<nn::Seq2seq&>(network).loss(batch.inputs, batch.targets, smoothing);
    };
    task_.terms = count_tokens;
    task_.example = [usual = usual_, longest = longest_](int64_t size, bool largest) {
      const auto tokens = [&](int side) {
        return Tensor::empty({size, (largest ? longest : usual)[side]}, DType::int64, Device::meta());
      };
      return data::Batch{tokens(0), tokens(1)};
    };
    task_.recipe.batch_size = batch_size;
    task_.head = "output";
    task_.batches_on_cpu = true;
    return std::move(task_);
  }

 private:
  static constexpr int64_t batch_size = 64;

  std::optional<SentencePairs> read(data::Split split) {
    const TaskOptions& options = task_.options;
    const bool training = split == data::Split::training;
    if (split == data::Split::test || (!training && options.val_data.empty() && !options.is_synthetic()))
      return std::nullopt;
    if (options.is_synthetic() && (training || options.val_data.empty())) {
      const int64_t step = options.synthetic.batch_size.value_or(batch_size) * options.synthetic.batches_per_step;
      if (step > 1'000'000)
        throw Error(
            fmt::format("a batch of over 1,000,000 sentences does not fit in memory. Lower {}.", option("batch_size")));
      return synthetic_pairs(text_, options.timing, training ? 0 : 1,
                             !training        ? 500
                             : options.timing ? step
                                              : 800 * std::min<int64_t>(step, 256));
    }
    data::PairTable table = training
                                ? read_sentences(options.data, text_.source, text_.target, options.table)
                                : read_sentences(options.val_data, text_.val_source, text_.val_target, options.table);
    task_.notes.insert(task_.notes.end(), table.notes.begin(), table.notes.end());
    return std::move(table.pairs);
  }

  /// With cased subwords the targets stay as they are written, so that the model learns to write them exactly.
  SentencePairs normalized(SentencePairs pairs) const {
    const auto normalize = vocabulary_.cased ? data::normalize_cased : data::normalize_text;
    for (std::string& sentence : pairs.sources) sentence = normalize(sentence);
    for (std::string& sentence : pairs.targets)
      sentence = vocabulary_.cased && vocabulary_.subwords ? sentence : normalize(sentence);
    return pairs;
  }

  static std::string digest_of(const SentencePairs& pairs) {
    Digest digest;
    for (size_t i = 0; i < pairs.sources.size(); ++i) digest.add(pairs.sources[i] + "\t" + pairs.targets[i]);
    return digest.text();
  }

  void add_data() {
    const TaskOptions& options = task_.options;
    std::map<data::Split, SentencePairs> written;
    const Division division = divide(task_, [&](data::Split split) -> std::optional<Samples> {
      std::optional<SentencePairs> found = read(split);
      if (!found) return std::nullopt;
      const SentencePairs& pairs = written[split] = std::move(*found);
      Samples samples{std::ssize(pairs.sources)};
      if (!options.is_synthetic())
        samples.content = [&pairs](int64_t index) {
          return Digest().add(data::normalize_text(pairs.sources[index])).value();
        };
      return samples;
    });
    if (division.training) {
      const SentencePairs pairs = normalized(pick(written.at(data::Split::training), division.training->indices));
      // The number of synthetic pairs follows the workers, which may change on resuming. The vocabularies must not.
      if (!info_)
        make_vocabularies(options.is_synthetic() && !options.timing ? synthetic_pairs(text_, false, 0, 20'000) : pairs);
      task_.training = encode(pairs, true);
      describe_training(task_, digest_of(pairs));
    }
    detail::require(info_.has_value(), task_.model, "scoring needs ", option("weights"), ".");
    for (const auto& [part, split] :
         {std::pair(&division.validation, &task_.validation), {&division.test, &task_.test}}) {
      if (!*part) continue;
      SentencePairs pairs = pick(written.at((*part)->source), (*part)->indices);
      const data::DatasetPointer samples = encode(normalized(pairs), false);
      const std::string digest = fmt::format("{}, beam {}", digest_of(normalized(pairs)), text_.beam);
      const auto score = [info = *info_, samples, pairs = std::move(pairs), beam = text_.beam](const Scoring& scoring) {
        return score_translations(scoring, info, samples, pairs, beam);
      };
      *split = {samples, score, [digest] { return digest; }, (*part)->copies, (*part)->trained_on};
    }
  }

  void make_vocabularies(const SentencePairs& pairs) {
    nn::Seq2seqOptions sizes{.bidirectional = text_.bidirectional};
    sizes.embedding = text_.embedding.value_or(sizes.embedding);
    sizes.hidden = text_.hidden.value_or(sizes.hidden);
    sizes.layers = text_.layers.value_or(sizes.layers);
    sizes.cell = text_.cell.value_or(sizes.cell);
    info_ = {sizes, data::Vocabulary(pairs.sources, vocabulary_), data::Vocabulary(pairs.targets, vocabulary_)};
    info_->options.source_words = info_->source.size();
    info_->options.target_words = info_->target.size();
  }

  /// For training, long pairs are dropped. For a loss, they are cut.
  data::DatasetPointer encode(const SentencePairs& pairs, bool training) {
    std::array<std::vector<Tokens>, 2> sides;
    std::array<int64_t, 2> lengths{};
    int64_t unknown = 0;
    for (size_t i = 0; i < pairs.sources.size(); ++i) {
      std::array pair{info_->source.encode(pairs.sources[i]), info_->target.encode(pairs.targets[i])};
      const int64_t most = training ? text_.max_length : Translator::most_tokens;
      const bool long_source = shorten(pair[0], most), long_target = shorten(pair[1], most);
      if (training && (long_source || long_target)) continue;
      for (const int side : {0, 1}) {
        longest_[side] = std::max(longest_[side], std::ssize(pair[side]));
        lengths[side] += std::ssize(pair[side]);
        unknown += std::count(pair[side].begin(), pair[side].end(), token::unknown);
        sides[side].push_back(std::move(pair[side]));
      }
    }
    const int64_t count = std::ssize(sides[0]), tokens = lengths[0] + lengths[1] - 4 * count;
    if (count == 0)
      throw Error(fmt::format("every pair has over {} tokens. Raise {}.", text_.max_length, option("max_length")));
    if (count < std::ssize(pairs.sources))
      task_.notes.push_back(fmt::format("pairs dropped for having over {} tokens ({}): {}", text_.max_length,
                                        option("max_length"), std::ssize(pairs.sources) - count));
    if (unknown * 10 > tokens)
      task_.notes.push_back(fmt::format("{}% of the {} tokens are not in the vocabularies", 100 * unknown / tokens,
                                        training ? "training" : "scored"));
    if (training && !task_.options.weights && vocabulary_.least_count > 1)
      prior_ = log_frequencies(sides[1], info_->target.size());
    if (!task_.training) usual_ = {lengths[0] / count, lengths[1] / count};
    return data::from_tokens(std::move(sides[0]), std::move(sides[1]));
  }

  Task task_;
  const TextOptions& text_;
  data::VocabularyOptions vocabulary_;
  std::optional<TranslatorInfo> info_;
  Tensor prior_;  // the last layer's first bias, without which a small corpus is spent on learning that most pieces are
                  // rare
  std::array<int64_t, 2> usual_{20, 21}, longest_{2, 2};  // of a source and a target, in tokens, for estimating memory
};

}  // namespace

Task translation(const TaskOptions& options, const TextOptions& text) { return TextTask(options, text).make(); }

Translator translator_of(const Task& task, std::shared_ptr<nn::Module> network) {
  const TranslatorInfo info = detail::translator_info(task.model, task.metadata);
  return {std::static_pointer_cast<nn::Seq2seq>(std::move(network)), info.source, info.target};
}

data::PairTable read_sentences(const std::string& table, const std::string& source, const std::string& target,
                               const data::TableOptions& options) {
  data::PairTable read =
      source.empty() ? data::read_pair_table(table, options) : data::read_pair_files(source, target, options);
  const auto add_note = [&](const std::string& line) {
    read.notes.push_back(without_secrets(printable(source.empty() ? table : source)) + ": " + line);
  };
  if (!read.pairs.header.empty()) add_note(fmt::format("the first row ({}) is taken as a header", read.pairs.header));
  if (read.pairs.dropped > 0) add_note(fmt::format("pairs dropped because one side is empty: {}", read.pairs.dropped));
  return read;
}

}  // namespace spool::tasks
