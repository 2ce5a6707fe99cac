// Labelled images in TFRecord files. Opening them reads each file once, to check it and to note where each record is
// and what its label is. After that any record is one ranged read away, so an epoch is shuffled over all shards.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <spool/core/io/safetensors.hpp>
#include <spool/core/io/scratch.hpp>
#include <spool/data/formats/image_source.hpp>
#include <spool/data/formats/tfrecord.hpp>

namespace spool::data {

using detail::require;

namespace {

struct Labelled {
  std::string_view image;
  int64_t label;
};

Labelled read_labelled(const std::string& place, std::string_view message, const RecordKeys& keys) {
  const std::map<std::string_view, Feature> features = parse_example(place, message);
  const auto find = [&](const std::string& given, std::vector<std::string> usual, const char* what,
                        const auto& fits) -> const Feature& {
    if (!given.empty()) usual = {given};
    for (const std::string& key : usual) {
      if (features.contains(key) && fits(features.at(key))) return features.at(key);
    }
    std::vector<std::string> found;
    for (const auto& [key, feature] : features) {
      const size_t count = feature.bytes.size() + feature.integers.size() + feature.floats.size();
      const char* kind = !feature.bytes.empty() ? "bytes" : !feature.floats.empty() ? "float" : "int64";
      if (found.size() < 40) found.push_back(fmt::format("{} ({} {})", key.substr(0, 80), count, kind));
    }
    throw Error(fmt::format("{}: there is no single {} under '{}'. The keys are: {}. Select one with {}.", place, what,
                            fmt::join(usual, "' or '"), fmt::join(found, ", "), option(what + std::string("_key"))));
  };
  const Feature& image =
      find(keys.image, {"image/encoded", "image"}, "image", [](const Feature& f) { return f.bytes.size() == 1; });
  const Feature& label = find(keys.label, {"image/class/label", "label"}, "label",
                              [](const Feature& f) { return f.integers.size() == 1; });
  require(0 <= label.integers[0] && label.integers[0] <= 1'000'000, place, "its label is ", label.integers[0],
          ", but labels are from 0 to 1,000,000.");
  return {image.bytes[0], label.integers[0]};
}

struct Shard {
  std::string path;
  std::optional<detail::InputFile> file;  // the version that was scanned, unless it is compressed
  std::vector<int64_t> offsets, labels;   // the last offset is the end
  std::vector<int64_t> stored;  // a compressed file cannot be entered in the middle, so its images are in a Store
  std::vector<int64_t> stored_bytes;
};

/// Where a large file's notes are kept for later runs, or "". The name follows from the format's version, the keys, and
/// the file's path, size, start and end.
std::string index_path(const detail::InputFile& file, const RecordKeys& keys) {
  constexpr int64_t end = 64 << 10;
  const char *cache = std::getenv("XDG_CACHE_HOME"), *home = std::getenv("HOME");
  if (file.size() < (8 << 20) || (cache == nullptr && home == nullptr)) return "";
  const std::string path =
      is_local(file.path()) ? std::filesystem::absolute(file.path()).string() : without_secrets(file.path());
  return fmt::format("{}/spool/records-1/{:08x}{:08x}{:08x}-{}",
                     cache != nullptr ? cache : home + std::string("/.cache"),
                     masked_checksum(path + "\n" + keys.image + "\n" + keys.label), masked_checksum(file.read(0, end)),
                     masked_checksum(file.read(file.size() - end, end)), file.size());
}

/// The notes only save time, so a failure to read or write them is none.
bool recall(const std::string& index, int64_t size, Shard& shard) {
  try {
    const NamedTensors notes = load_safetensors(index).tensors;
    auto offsets = notes.at("offsets").to_vector<int64_t>();
    auto labels = notes.at("labels").to_vector<int64_t>();
    if (offsets.size() != labels.size() + 1 || offsets[0] != 0 || offsets.back() != size ||
        !std::is_sorted(offsets.begin(), offsets.end()) ||
        std::any_of(labels.begin(), labels.end(), [](int64_t label) { return label < 0 || label > 1'000'000; }))
      return false;
    std::tie(shard.offsets, shard.labels) = std::pair(std::move(offsets), std::move(labels));
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void remember(const std::string& index, const Shard& shard) {
  try {
    file_system(index).make_folder(folder_of(index));
    save_safetensors(index, {{{"offsets", Tensor::from({std::ssize(shard.offsets)}, shard.offsets)},
                              {"labels", Tensor::from({std::ssize(shard.labels)}, shard.labels)}}});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

class Records : public EncodedImages {
 public:
  Records(const std::vector<std::string>& files, RecordKeys keys, const std::string& encoding)
      : keys_(std::move(keys)), shards_(files.size()) {
    path = files.size() == 1 ? files[0] : detail::text(files[0], " and ", files.size() - 1, " more");
    labelling = "the TFRecords";
    numbered = true;
    for_each_at_once(files.size(), [&](size_t i) { scan(files[i], shards_[i]); });
    for (const Shard& shard : shards_) starts_.push_back(starts_.back() + std::ssize(shard.labels));
    require(starts_.back() > 0, path, "there are no records.");
    if (!files[0].starts_with("http")) read_names(folder_of(files[0]), {"labels.txt", "label.labels.txt"}, encoding);
  }

  int64_t size() const override { return starts_.back(); }

  int64_t label(int64_t index) const override {
    const auto [shard, number] = find(index);
    return shard.labels[number];
  }

  std::string place(int64_t index) const override {
    const auto [shard, number] = find(index);
    return RecordReader::place_of(shard.path, number, shard.offsets[number]);
  }

  std::string encoded(int64_t index) const override {
    const auto [shard, number] = find(index);
    if (!shard.stored.empty()) return store_.read(shard.stored[number], shard.stored_bytes[number]);
    const std::string name = place(index);
    const std::string record =
        shard.file->read_up_to(shard.offsets[number], shard.offsets[number + 1] - shard.offsets[number]);
    Labelled found{};
    try {
      found = read_labelled(name, RecordReader::unwrap(name, record), keys_);
    } catch (const Error& error) {
      throw BadSample(error.what());
    }
    require(found.label == shard.labels[number], name,
            "the file has changed since it was first read. Delete ~/.cache/spool/records-1.");
    return std::string(found.image);
  }

 private:
  std::pair<const Shard&, int64_t> find(int64_t index) const {
    const int64_t shard = std::upper_bound(starts_.begin(), starts_.end(), index) - starts_.begin() - 1;
    return {shards_[shard], index - starts_[shard]};
  }

  void scan(const std::string& name, Shard& shard) {
    const detail::InputFile file(shard.path = name, detail::Reading::in_parts);
    RecordReader reader(file);
    if (!reader.packed()) shard.file = file;
    const std::string index = reader.packed() ? "" : index_path(file, keys_);
    if (!index.empty() && recall(index, file.size(), shard)) return;
    while (const std::optional<std::string> record = reader.next()) {
      const auto [image, label] = read_labelled(reader.place(), *record, keys_);
      shard.offsets.push_back(reader.offset());
      shard.labels.push_back(label);
      if (reader.packed()) shard.stored.push_back(store_.add(image));
      if (reader.packed()) shard.stored_bytes.push_back(std::ssize(image));
    }
    shard.offsets.push_back(reader.offset());
    if (!index.empty()) remember(index, shard);
  }

  RecordKeys keys_;
  std::vector<Shard> shards_;
  std::vector<int64_t> starts_{0};  // of each shard's samples
  detail::Store store_;
};

}  // namespace

// A file that is named like a shard counts without a look, so that a damaged one is an error, and not left out.
std::vector<std::string> find_record_files(const std::vector<std::string>& files) {
  std::vector<std::string> own;
  size_t looks = 0;
  for (const std::string& file : files) {
    const std::string name = lowercase(name_of(file));
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    constexpr std::array others{".idx",
                                ".index",
                                ".txt",
                                ".json",
                                ".csv",
                                ".md",
                                ".py",
                                ".crc",
                                ".md5",
                                ".sha256",
                                ".jpg",
                                ".jpeg",
                                ".png",
                                ".parquet",
                                ".arrow",
                                ".xml",
                                ":zone.identifier"};
    if (has("tfevents") ||
        std::any_of(others.begin(), others.end(), [&](const char* ending) { return name.ends_with(ending); }))
      continue;
    if (own.empty() && ++looks > 20) break;
    if (has(".tfrec") || has("_tfrec") || has("-of-0") ||
        (file_system(file).size(file) > 0 && RecordReader::recognises(file)))
      own.push_back(file);
  }
  return own;
}

SourcePointer open_records(const std::vector<std::string>& files, const RecordKeys& keys, const std::string& encoding) {
  return std::make_shared<Records>(files, keys, encoding);
}

}  // namespace spool::data
