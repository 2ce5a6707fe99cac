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
SentencePairs synthetic_pairs(const TextOptions& text, bool timing, bool recurrent, uint64_t seed, int64_t count) {
  const int64_t words = text.num_words.value_or(timing ? 8000 : 100 + token::reserved) - token::reserved;
  if (timing) count = std::max(count, words / 18 + 1);
  Random random(seed);
  SentencePairs pairs;
  for (int64_t next = 0; std::ssize(pairs.sources) < count;) {
    std::vector<std::string> sentence(timing ? (recurrent ? 18 : 19) : 3 + random.below(8));
    for (std::string& word : sentence) word = std::to_string(timing ? next++ % words : random.below(words));
    pairs.sources.push_back(data::join_words(sentence, false));
    std::reverse(sentence.begin(), sentence.end());
    if (timing && recurrent) sentence.push_back(sentence[0]);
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
int64_t count_tokens(const data::Batch& batch, int64_t end) {
  if (batch.targets.device() == Device::meta()) return batch.targets.size();
  const std::vector<int64_t> lengths = nn::EncoderDecoder::lengths_of(batch.targets, end);
  return std::accumulate(lengths.begin(), lengths.end(), -std::ssize(lengths));
}

/// Each worker takes a stretch of the sentences. `written` has them as the user wrote them.
Evaluation score_translations(const Scoring& scoring, const TranslatorInfo& info, const data::DatasetPointer& samples,
                              const SentencePairs& written, int64_t beam) {
  struct Sums {
    double loss = 0, tokens = 0;
  };
  auto& network = static_cast<nn::EncoderDecoder&>(scoring.network);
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
      const auto tokens = static_cast<double>(count_tokens(batch, info.target.special().end));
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
    const Translator translator({std::shared_ptr<void>(), &network}, info, current_precision());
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
      : task_{.model = options.model.empty() ? "transformer" : options.model, .options = options}, text_(text) {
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
    task_.model = info_->model;
    info_->prefix = text.prefix.value_or(info_->prefix);
    vocabulary_.cased = info_->target.is_cased();
    vocabulary_.subwords = info_->target.is_lossless();
    if (text.embedding || text.hidden || text.heads || text.layers || text.num_words || text.cell ||
        text.bidirectional || text.subwords || text.cased)
      throw Error(options.weights.path() +
                  " decides the network's sizes and vocabularies. Leave out the options that set them.");
  }

  Task make() {
    if (!task_.options.data.empty()) add_data();
    detail::require(info_.has_value(), task_.model, "it needs ", option("data"), " or ", option("weights"), ".");
    task_.recipe.batch_size = batch_size;
    const bool transformer = task_.model == "transformer";
    if (text_.batch_tokens && !transformer)
      throw Error(fmt::format("{} is for the transformer. Use {}.", option("batch_tokens"), option("batch_size")));
    const auto [dropout, smoothing] = transformer ? choose_recipe() : std::pair(0.0F, 0.0F);
    info_->options.dropout = info_->transformer.layer.dropout = task_.options.dropout.value_or(dropout);
    task_.metadata.merge(model_metadata(*info_));
    task_.make_network = [info = *info_, models = text_.models, prior = prior_] {
      auto network = info.make_network(models);
      if (prior.defined() && Device::current() != Device::meta())
        network->load_state({{"output.bias", prior}}, {.partial = true});
      return network;
    };
    task_.loss = [smoothing = task_.options.label_smoothing.value_or(smoothing)](nn::Module& network,
                                                                                 const data::Batch& batch) {
      return static_cast<nn::EncoderDecoder&>(network).loss(batch.inputs, batch.targets, smoothing);
    };
    task_.terms = [end = info_->target.special().end](const data::Batch& batch) { return count_tokens(batch, end); };
    task_.example = [=, usual = usual_, longest = longest_](int64_t size, bool largest) {
      const auto tokens = [&](int side) {
        const int64_t most = transformer ? std::min(usual[side] + 1 + longest[side] / size, longest[side])
                                         : longest[side];  // batches are mixed
        return Tensor::empty({size, largest ? most : usual[side]}, DType::int64, Device::meta());
      };
      return data::Batch{tokens(0), tokens(1)};
    };
    task_.head = "output";
    task_.mixes_lengths = transformer;
    task_.is_all_state = info_->is_built_in();
    task_.packs_weights = task_.model == "seq2seq";
    task_.batches_on_cpu = true;
    return std::move(task_);
  }

 private:
  static constexpr int64_t batch_size = 64;

  /// A transformer's. Returns the dropout and the label smoothing. A small corpus gets small batches and much dropout.
  std::pair<float, float> choose_recipe() {
    const TaskOptions& options = task_.options;
    Recipe& recipe = task_.recipe;
    recipe = {batch_size,
              OptimizerKind::adamw,
              options.weights ? 3e-4 : 4e-3,
              ScheduleKind::cosine,
              0.1,
              options.weights ? 0 : 0.05,
              0.98};
    if (!task_.training) return {0, 0};
    const int64_t tokens =
        text_.batch_tokens.value_or(std::clamp<int64_t>(target_tokens_ / 100, 128, options.weights ? 512 : 2048));
    if (text_.batch_tokens || !options.is_synthetic())
      recipe.batch_size = std::max<int64_t>(tokens * task_.training->size() / target_tokens_, 1);
    if (options.is_synthetic()) return {0, 0};
    std::tie(recipe.steps, recipe.most_epochs) = options.weights ? std::pair(300, 10) : std::pair(20'000, 100);
    return {options.weights || target_tokens_ > 2'000'000 ? 0.1F : 0.3F, options.weights ? 0 : 0.1F};
  }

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
      return synthetic_pairs(text_, options.timing, task_.model == "seq2seq", training ? 0 : 1,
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
    for (std::string& sentence : pairs.sources)
      sentence = info_ ? info_->source.normalize(sentence) : normalize(sentence);
    for (std::string& sentence : pairs.targets)
      sentence = vocabulary_.cased && vocabulary_.subwords ? sentence
                 : info_                                   ? info_->target.normalize(sentence)
                                                           : normalize(sentence);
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
      samples.first_name = samples.first_content = [this, &pairs](int64_t index) {
        const SentencePairs pair = normalized(pick(pairs, {index}));
        return Digest().add(pair.sources[0]).add(pair.targets[0]).value();
      };
      return samples;
    });
    if (division.training) {
      const SentencePairs pairs = normalized(pick(written.at(data::Split::training), division.training->indices));
      // The number of synthetic pairs follows the workers, which may change on resuming. The vocabularies must not.
      if (!info_)
        make_vocabularies(options.is_synthetic() && !options.timing ? synthetic_pairs(text_, false, false, 0, 20'000)
                                                                    : pairs);
      task_.training = encode(pairs, true);
      describe_training(task_, digest_of(pairs));
    }
    detail::require(info_.has_value(), task_.model, "scoring needs ", option("weights"), ".");
    for (const auto& [part, split] :
         {std::pair(&division.validation, &task_.validation), {&division.test, &task_.test}}) {
      if (!*part) continue;
      SentencePairs pairs = pick(written.at((*part)->source), (*part)->indices);
      const data::DatasetPointer samples = encode(normalized(pairs), false);
      std::string digest = fmt::format("{}, beam {}", digest_of(normalized(pairs)), text_.beam);
      const auto score = [info = *info_, samples, pairs = std::move(pairs), beam = text_.beam](const Scoring& scoring) {
        return score_translations(scoring, info, samples, pairs, beam);
      };
      *split = {samples, score, [digest] { return digest; }, std::ssize((*part)->copies), (*part)->trained_on};
    }
  }

  void make_vocabularies(const SentencePairs& pairs) {
    const bool recurrent = task_.model == "seq2seq", transformer = task_.model == "transformer";
    if ((!recurrent && (text_.cell || text_.bidirectional)) || (!transformer && text_.heads) ||
        (!recurrent && !transformer && (text_.embedding || text_.hidden || text_.layers)))
      throw Error(
          fmt::format("{} and {} are for seq2seq, {} is for the transformer, and the other sizes are for those two.",
                      option("cell"), option("bidirectional"), option("heads")));
    std::vector<std::string> sources = pairs.sources;
    if (text_.prefix)
      sources.insert(sources.end(), vocabulary_.least_count,
                     vocabulary_.cased ? *text_.prefix : data::normalize_text(*text_.prefix));
    if (transformer) sources.insert(sources.end(), pairs.targets.begin(), pairs.targets.end());
    const data::Vocabulary source(sources, vocabulary_);
    info_ = {{},          source, transformer ? source : data::Vocabulary(pairs.targets, vocabulary_),
             task_.model, {},     text_.prefix.value_or("")};

    nn::Seq2seqOptions& sizes = info_->options;
    sizes = {source.size(),
             info_->target.size(),
             text_.embedding.value_or(sizes.embedding),
             text_.hidden.value_or(sizes.hidden),
             text_.layers.value_or(sizes.layers),
             text_.cell.value_or(sizes.cell),
             text_.bidirectional};
    nn::TransformerOptions& own = info_->transformer;
    const int64_t width = text_.embedding.value_or(own.layer.width);
    own = {source.size(),
           text_.layers.value_or(own.encoder_layers),
           text_.layers.value_or(own.decoder_layers),
           {width, text_.heads.value_or(own.layer.heads), text_.hidden.value_or(2 * width)}};
  }

  /// For training, long pairs are dropped. For a loss, they are cut.
  data::DatasetPointer encode(const SentencePairs& pairs, bool training) {
    std::array<std::vector<Tokens>, 2> sides;
    std::array<int64_t, 2> lengths{};
    int64_t unknown = 0;
    for (size_t i = 0; i < pairs.sources.size(); ++i) {
      std::array pair{info_->encode_source(pairs.sources[i]), info_->target.encode(pairs.targets[i])};
      const int64_t most = training ? text_.max_length : Translator::most_tokens;
      const bool long_source = shorten(pair[0], most), long_target = shorten(pair[1], most);
      if (training && (long_source || long_target)) continue;
      for (const int side : {0, 1}) {
        longest_[side] = std::max(longest_[side], std::ssize(pair[side]));
        lengths[side] += std::ssize(pair[side]);
        unknown += std::count(pair[side].begin(), pair[side].end(), info_->target.unknown());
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
    if (training) target_tokens_ = lengths[1] - count;
    if (!task_.training) usual_ = {lengths[0] / count, lengths[1] / count};
    return data::from_tokens(std::move(sides[0]), std::move(sides[1]));
  }

  Task task_;
  const TextOptions& text_;
  data::VocabularyOptions vocabulary_;
  std::optional<TranslatorInfo> info_;
  int64_t target_tokens_ = 0;  // that an epoch predicts
  Tensor prior_;  // the last layer's first bias, without which a small corpus is spent on learning that most pieces are
                  // rare
  std::array<int64_t, 2> usual_{20, 21}, longest_{2, 2};  // of a source and a target, in tokens, for estimating memory
};

}  // namespace

Task translation(const TaskOptions& options, const TextOptions& text) { return TextTask(options, text).make(); }

Translator translator_of(const Task& task, std::shared_ptr<nn::Module> network) {
  return {std::static_pointer_cast<nn::EncoderDecoder>(std::move(network)),
          detail::translator_info(task.model, task.metadata), current_precision()};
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
