// The digest of all names tells the same data set again, and with the split which samples were held out. But a training
// and a test part often have the same names, and data sets grow. So a few trained samples are remembered by their
// content too.
#include <spool/apps/tasks/provenance.hpp>

#include <fmt/format.h>

#include <numeric>
#include <set>

namespace spool::app {
namespace {

constexpr size_t most_witnesses = 16, most_looks = 4 * most_witnesses, longest_record = 4096;

std::string hex(uint64_t value) { return fmt::format("{:016x}", value); }

std::string digest_of(const Samples& samples) {
  Digest digest;
  for (int64_t index = 0; index < samples.count; ++index) digest.add(hex(samples.name(index)));
  return digest.text();
}

/// "" for a sample that cannot be read, which is reported where it is used.
std::string content_of(const Samples& samples, int64_t index) {
  try {
    return hex(samples.content(index));
  } catch (const data::BadSample&) {
    return "";
  }
}

/// Where the remembered samples are, as far as they are there.
std::vector<int64_t> find_witnesses(const Json& witnesses, const Samples& samples) {
  std::map<uint64_t, std::string> wanted;
  for (const auto& witness : witnesses.items()) wanted[std::stoull(witness.key(), nullptr, 16)] = witness.value();
  std::vector<int64_t> found;
  size_t looks = 0;
  for (int64_t index = 0; index < samples.count && looks < most_looks; ++index) {
    const auto witness = wanted.find(samples.name(index));
    if (witness == wanted.end()) continue;
    ++looks;
    if (content_of(samples, index) != witness->second) continue;
    found.push_back(index);
    wanted.erase(witness);
  }
  return found;
}

int64_t compare_with(const Json& record, const Samples& samples, const DataSettings& settings) {
  const std::vector<int64_t> scored = split_samples(samples, settings).validation;
  std::vector<int64_t> trained = find_witnesses(record.at("witnesses"), samples);
  const bool same = trained.size() == record["witnesses"].size() && record.at("digest") == digest_of(samples);
  DataSettings then;
  if (record.contains("val_split")) {
    then.validation_share = record["val_split"].get<double>();
    then.seed = record.at("seed");
    then.stratify = record.at("stratify") == true && samples.label;
  }
  if (same) trained = split_samples(samples, then).training;
  const auto is_scored = [&](int64_t index) { return std::binary_search(scored.begin(), scored.end(), index); };
  const int64_t count = std::count_if(trained.begin(), trained.end(), is_scored);
  if (count == 0) return 0;
  const std::string advice = same && then.validation_share
                                 ? fmt::format("To score those that were held out, pass --val-split {} --seed {}{}",
                                               *then.validation_share, then.seed, then.stratify ? " --stratify" : "")
                                 : "Score data that the training has not seen";
  note(fmt::format(
      "warning: {} samples were trained on, so the scores are too high. {}.",
      same ? fmt::format("{} of these {}", with_commas(count), with_commas(std::ssize(scored))) : "some of these",
      advice));
  return count;
}

}  // namespace

Digest& Digest::add(std::string_view text) {
  for (const unsigned char byte : text) state_ = (state_ ^ byte) * 0x100000001b3;
  state_ *= 0x100000001b3;  // a zero byte ends it
  return *this;
}

std::string Digest::text() const { return hex(state_); }

data::SplitIndices split_samples(const Samples& samples, const DataSettings& settings) {
  const uint64_t seed = settings.split_seed.value_or(settings.seed);
  if (settings.validation_share && !settings.stratify)
    return data::random_split(samples.count, *settings.validation_share, seed);
  std::vector<int64_t> all(samples.count);
  std::iota(all.begin(), all.end(), 0);
  if (!settings.validation_share) return {all, all};
  std::transform(all.begin(), all.end(), all.begin(), samples.label);
  return data::stratified_split(all, *settings.validation_share, seed);
}

std::string provenance(const Samples& samples, const DataSettings& settings) {
  Json record{{"samples", samples.count}, {"digest", digest_of(samples)}, {"witnesses", Json::object()}};
  if (settings.validation_share)
    record.update({{"val_split", *settings.validation_share},
                   {"seed", settings.split_seed.value_or(settings.seed)},
                   {"stratify", settings.stratify}});
  const std::vector<int64_t> trained = split_samples(samples, settings).training;
  const size_t count = std::min(trained.size(), most_witnesses);
  for (size_t i = 0; i < count; ++i) {
    const int64_t index = trained[i * trained.size() / count];
    if (const std::string content = content_of(samples, index); !content.empty())
      record["witnesses"][hex(samples.name(index))] = content;
  }
  return record.dump();
}

int64_t count_trained_on(const std::string& stored, const Samples& samples, const DataSettings& settings) {
  try {
    return compare_with(Json::parse(stored.substr(0, longest_record)), samples, settings);
  } catch (const Json::exception&) {   // NOLINT(bugprone-empty-catch): as below
  } catch (const std::logic_error&) {  // NOLINT(bugprone-empty-catch)
  }
  note("warning: what the weights say about their training data is damaged, so it cannot be compared with this data");
  return 0;
}

}  // namespace spool::app
