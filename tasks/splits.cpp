#include <spool/tasks/splits.hpp>

#include <fmt/format.h>

#include <numeric>
#include <set>
#include <spool/core/digest.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/data/formats/storage.hpp>
#include <spool/tasks/seen.hpp>

namespace spool::tasks {

using wording::option;
using wording::with_commas;
using Indices = std::vector<int64_t>;

namespace {

Indices all_of(int64_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

/// A split of the data, whose samples are read at most once.
class Source {
 public:
  Source(data::Split role, Samples given, bool local) : split(role), samples(std::move(given)), local_(local) {}

  const data::Split split;
  const Samples samples;

  Selection whole() const { return {split, all_of(samples.count)}; }

  /// A sample that cannot be read equals no other. It is reported where it is used.
  uint64_t content(int64_t index) const {
    try {
      return contents_.empty() ? samples.content(index) : contents_[index];
    } catch (const data::BadSample&) {
      return Digest().add(detail::text(static_cast<int>(split), " ", index)).value();
    }
  }

  const std::vector<uint64_t>& contents() {
    if (!contents_.empty()) return contents_;
    std::vector<uint64_t> found(samples.count);
    data::for_each_at_once(
        found.size(), [&](size_t i) { found[i] = content(static_cast<int64_t>(i)); }, local_ ? thread_count() : 16);
    return contents_ = std::move(found);
  }

  /// Returns those that equal an earlier one of them.
  Indices add_to(Contents& set, const Indices& indices) {
    Contents own;
    Indices repeated;
    for (const int64_t index : indices) {
      if (!own.insert(contents()[index]).second) repeated.push_back(index);
    }
    set.merge(own);
    return repeated;
  }

  /// Moves the samples that are in a set to the selection's copies.
  void leave_out(const Contents& set, Selection& selection) {
    if (set.empty() || !samples.content) return;
    for (const int64_t index : std::exchange(selection.indices, {}))
      (set.contains(contents()[index]) ? selection.copies : selection.indices).push_back(index);
  }

  bool has_a_witness(const Provenance& record) {
    const auto& [named, known] = std::tie(record.first_witnesses, record.witnesses);
    for (int64_t index = 0; !named.empty() && samples.first_name && index < samples.count; ++index) {
      const auto witness = named.find(samples.first_name(index));
      if (witness != named.end() && samples.first_content(index) == witness->second) return true;
    }
    return !known.empty() &&
           std::find_first_of(contents().begin(), contents().end(), known.begin(), known.end()) != contents().end();
  }

  data::SplitIndices split_by(const Provenance& way) {
    if (way.holds_out) return hold_out();
    if (!way.val_split) return {all_of(samples.count), {}};
    if (!way.stratify || !samples.label) return data::random_split(samples.count, *way.val_split, way.seed);
    return data::stratified_split(labels_of(all_of(samples.count)), *way.val_split, way.seed);
  }

 private:
  Indices labels_of(Indices indices) const {
    for (int64_t& index : indices) index = samples.label ? samples.label(index) : 0;
    return indices;
  }

  /// A tenth of each class, but about 5,000 samples at most. Copies of a sample go with it.
  data::SplitIndices hold_out() {
    Indices originals;
    Contents met;
    for (int64_t index = 0; index < samples.count; ++index) {
      if (met.insert(contents()[index]).second) originals.push_back(index);
    }
    const Indices labels = labels_of(originals);
    const size_t classes = std::set(labels.begin(), labels.end()).size();
    if (originals.size() < 10 * std::max<size_t>(classes, 2)) return {all_of(samples.count), {}};
    Contents held_out;
    for (const int64_t i :
         data::stratified_split(labels, std::min(0.1, 5000 / static_cast<double>(labels.size())), 0).validation)
      held_out.insert(contents()[originals[i]]);
    data::SplitIndices parts;
    for (int64_t index = 0; index < samples.count; ++index)
      (held_out.contains(contents()[index]) ? parts.validation : parts.training).push_back(index);
    return parts;
  }

  bool local_;
  std::vector<uint64_t> contents_;
};

class Divider {
 public:
  Divider(Task& task, const std::function<std::optional<Samples>(data::Split)>& open)
      : task_(task), options_(task.options), open_(open) {
    if (options_.weights && !options_.timing) seen_ = seen_by(options_.weights.file());
    way_ = {.val_split = options_.val_split,
            .seed = options_.split_seed.value_or(options_.seed),
            .stratify = options_.stratify};
  }

  Division for_training() {
    Source* own = source(data::Split::training);
    detail::require(own != nullptr, options_.data, "it has no training split. Name the folder to train on with ",
                    option("data"), ".");
    const bool scores = options_.val_data != "none" && !options_.timing, real = own->samples.content != nullptr;
    Source* validating = options_.val_split ? own : scores ? source(data::Split::validation) : nullptr;
    Source* testing = scores ? source(data::Split::test) : nullptr;
    if (options_.validate_on_test) validating = validating != nullptr ? validating : testing, testing = nullptr;
    way_.holds_out = validating == nullptr && scores && real && !options_.validate_on_test;

    // What the starting weights were trained on counts as seen too.
    Seen seen = seen_.value_or(Seen());
    data::SplitIndices parts = own->split_by(way_);
    const auto is_new = [&](int64_t index) { return !seen.trained.contains(own->contents()[index]); };
    if (way_.holds_out && std::none_of(parts.validation.begin(), parts.validation.end(), is_new)) {
      way_.holds_out = false;
      parts = own->split_by(way_);
      task_.notes.push_back(
          "there are too few samples to spare any for validation, so the last weights are the result");
    }
    if (way_.holds_out) {
      validating = own;
      task_.notes.push_back(fmt::format("{} samples are held out for validation; {} trains on all",
                                        with_commas(std::ssize(parts.validation)), option("val_data", "none")));
    }

    // A large data set is read through for this only if something is scored.
    Division division{.training = Selection{own->split, std::move(parts.training)}};
    const bool lists =
        real && !options_.timing &&
        (validating != nullptr || testing != nullptr || (own->samples.count <= 100'000 && is_local(options_.data)));
    if (lists) division.training->copies = own->add_to(seen.trained, division.training->indices);
    if (validating != nullptr) {
      division.validation =
          unseen_of(*validating, validating == own ? Selection{own->split, parts.validation} : validating->whole(),
                    {seen.trained}, "validation");
      if (division.validation && lists) validating->add_to(seen.validated, division.validation->indices);
    }
    if (testing != nullptr)
      division.test = unseen_of(*testing, testing->whole(), {seen.trained, seen.validated}, "test");
    if (lists) task_.samples_seen = seen.text();
    if (!options_.timing) describe(*own, division.training->indices);
    return division;
  }

  Selection for_scoring() {
    const Split wanted = *options_.split;
    const auto found = [&](Split which, data::Split split) {
      return !options_.val_split && (wanted == which || wanted == Split::unseen) ? source(split) : nullptr;
    };
    Source* scored = found(Split::test, data::Split::test);
    if (scored == nullptr) scored = found(Split::validation, data::Split::validation);
    const bool apart = scored != nullptr;
    if (!apart) scored = source(data::Split::training);
    detail::require(scored != nullptr && (apart || wanted != Split::test), options_.data,
                    "it has no such split. Leave out ", option("split"), ".");
    const Seen seen = seen_ ? *seen_ : recall();

    Selection selection = scored->whole();
    if (options_.val_split && wanted != Split::train) selection.indices = scored->split_by(way_).validation;
    Selection fresh = selection;
    scored->leave_out(seen.trained, fresh);
    if (wanted == Split::train) {
      if (!fresh.copies.empty())
        std::erase_if(selection.indices,
                      [&](int64_t index) { return !seen.trained.contains(scored->contents()[index]); });
      selection.trained_on = std::ssize(fresh.copies);
      return selection;
    }
    if (scored->split == data::Split::test) scored->leave_out(seen.validated, fresh);
    detail::require(!fresh.indices.empty(), options_.data, "the weights have seen all of these ",
                    with_commas(std::ssize(fresh.copies)),
                    " samples, or copies of them, so a score would say nothing of new ones. Give other data, or pass ",
                    option("split", "train"), " to score the training samples.");
    if (!fresh.copies.empty())
      task_.notes.push_back(
          fmt::format("samples that are left out, since the weights have seen them or their copies: {}",
                      with_commas(std::ssize(fresh.copies))));
    return fresh;
  }

 private:
  Source* source(data::Split split) {
    if (!sources_.contains(split)) {
      std::optional<Samples> samples = open_(split);
      sources_[split] =
          samples ? std::make_unique<Source>(split, std::move(*samples), is_local(options_.data)) : nullptr;
    }
    return sources_[split].get();
  }

  std::optional<Selection> unseen_of(Source& from, Selection selection,
                                     std::initializer_list<std::reference_wrapper<const Contents>> seen,
                                     const char* name) {
    for (const Contents& set : seen) from.leave_out(set, selection);
    if (!selection.copies.empty()) {
      task_.notes.push_back(fmt::format("{} samples that are copies of earlier ones, and so are not scored: {} of {}",
                                        name, with_commas(std::ssize(selection.copies)),
                                        with_commas(std::ssize(selection.copies) + std::ssize(selection.indices))));
    }
    return selection.indices.empty() ? std::nullopt : std::optional(std::move(selection));
  }

  void describe(const Source& own, const Indices& trained) {
    task_.facts.insert({{"val_split", options_.val_split ? fmt::format("{}", *options_.val_split) : ""},
                        {"split_seed", options_.split_seed ? std::to_string(*options_.split_seed) : ""},
                        {"stratify", options_.stratify ? "given" : ""},
                        {"the share that is held out", way_.holds_out ? "a tenth" : ""}});
    if (!own.samples.content) return;
    way_.samples = own.samples.count;
    const size_t witnesses = std::min<size_t>(trained.size(), 16);
    for (size_t i = 0; i < witnesses; ++i)
      way_.witnesses.push_back(own.content(trained[i * trained.size() / witnesses]));
    task_.metadata[Provenance::key] = way_.text();
  }

  /// For weights without their run's folder. If the data's training split is theirs, it is divided as it was then. If
  /// it has changed since, any of its samples may have been trained on.
  Seen recall() {
    const std::optional<Provenance> record = options_.weights ? provenance_of(options_.weights.file()) : std::nullopt;
    Source* own = record ? source(data::Split::training) : nullptr;
    if (own == nullptr || !own->samples.content) return {};
    const bool same_count = own->samples.count == record->samples;
    if (!own->has_a_witness(*record)) return {};
    const data::SplitIndices parts = own->split_by(same_count ? *record : Provenance());
    Seen seen;
    own->add_to(seen.trained, parts.training);
    own->add_to(seen.validated, parts.validation);
    return seen;
  }

  Task& task_;
  const TaskOptions& options_;
  const std::function<std::optional<Samples>(data::Split)>& open_;
  std::map<data::Split, std::unique_ptr<Source>> sources_;
  std::optional<Seen> seen_;
  Provenance way_;
};

}  // namespace

Division divide(Task& task, const std::function<std::optional<Samples>(data::Split)>& open) {
  const TaskOptions& options = task.options;
  detail::require(options.val_split || !(options.stratify || options.split_seed), "the split", option("stratify"),
                  " and ", option("split_seed"), " need ", option("val_split"), ".");
  Divider divider(task, open);
  return options.split ? Division{.test = divider.for_scoring()} : divider.for_training();
}

void describe_training(Task& task, const std::string& digest) {
  const std::optional<int64_t>& batches = task.options.synthetic.batches;
  task.facts["the training data"] =
      !task.options.is_synthetic() ? fmt::format("{} samples (digest {})", with_commas(task.training->size()), digest)
      : batches                    ? fmt::format("synthetic, {} batches", *batches)
                                   : "synthetic";
}

void use_data(Task& task, const data::DatasetPointer& samples) {
  detail::require(task.options.val_data.empty() || task.options.val_data == "none", task.model,
                  "it takes no other validation data. Leave out ", option("val_data"), ".");
  const auto content = [samples](int64_t index) {
    Random fixed;
    return data::digest_of(samples->sample(index, fixed).input);
  };
  const Division division = divide(task, [&](data::Split split) {
    return split == data::Split::training ? std::optional(Samples{samples->size(), content}) : std::nullopt;
  });
  const auto held_out = [&](const std::optional<Selection>& part) {
    return part ? HeldOut{.samples = data::subset(samples, part->indices),
                          .copies = std::ssize(part->copies),
                          .trained_on = part->trained_on}
                : HeldOut();
  };
  if (division.training) {
    task.training = data::subset(samples, division.training->indices);
    Digest digest;
    for (int64_t index = 0; index < samples->size(); index += samples->size() / 1000 + 1)
      digest.add(std::to_string(content(index)));
    describe_training(task, digest.text());
  }
  task.validation = held_out(division.validation);
  task.test = held_out(division.test);
}

}  // namespace spool::tasks
