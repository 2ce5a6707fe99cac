// TFRecord and CIFAR files, and file systems that a program adds.
#include <filesystem>
#include <set>
#include <spool/core/io/safetensors.hpp>
#include <spool/core/io/scratch.hpp>
#include <spool/data/formats/storage.hpp>
#include <spool/data/images.hpp>
#include <spool/data/loader.hpp>
#include <spool/data/text.hpp>
#include <spool/tests/data/formats.hpp>
#include <spool/tests/fuzz/parsers.hpp>
#include <spool/tests/support.hpp>
#include <utility>

using namespace spool;
using namespace spool::test;

namespace {

using Integers = std::vector<int64_t>;

std::string grey_png(int64_t level) {
  return encode(picture(4, 4, 3, [=](int64_t, int64_t, int64_t) { return level; }), "png");
}

/// Each picture's grey level is its label.
std::string shard_of(const Integers& labels) {
  std::string bytes;
  for (const int64_t label : labels) bytes += record_of(example_of(grey_png(label), label));
  return bytes;
}

/// The grey levels, and the labels, of an epoch.
std::pair<Integers, Integers> epoch_of(const std::shared_ptr<data::Images>& images, bool shuffle = false) {
  images->preprocessing = {1, 1, {0}, {1 / 255.0F}};
  const data::Batch batch = *data::Loader(images, {.batch_size = 1000, .shuffle = shuffle, .threads = 2}).begin();
  std::vector<float> levels = batch.inputs.to_vector();
  for (float& level : levels) level += 0.5F;
  return {{levels.begin(), levels.end()}, batch.targets.to_vector<int64_t>()};
}

}  // namespace

TEST_CASE("shards are found by content, as a file, a folder or a pattern, plain or gzipped, and split by name") {
  const Folder folder;
  folder.write("flat/train-00000-of-00003", shard_of({0, 1}));
  folder.write("flat/train-00001-of-00003", "");
  folder.write("flat/train-festival.gz", gzip(shard_of({2})) + gzip(shard_of({3})));
  folder.write("flat/validation", shard_of({4}));
  folder.write("flat/test", shard_of({5}));
  folder.write("flat/README", "not a shard");
  const auto levels = [&](const std::string& path, data::Split split = data::Split::training) {
    const auto [found, labels] = epoch_of(data::open_images(folder / path, split));
    CHECK(found == labels);
    return found;
  };
  CHECK(levels("flat") == Integers{0, 1, 2, 3});
  CHECK(levels("flat", data::Split::validation) == Integers{4});
  CHECK(levels("flat/test") == Integers{5});
  CHECK(levels("flat/train-*-of-*") == Integers{0, 1});
  CHECK_ERROR(levels("flat/x*"), "no file matches");
  folder.write("nested/train/a.tfrecord", shard_of({6}));
  folder.write("nested/val/a.tfrecord", shard_of({7}));
  CHECK((levels("nested") == Integers{6} && levels("nested", data::Split::validation) == Integers{7}));
}

TEST_CASE("shuffling mixes across shards, and unpacked data may go to a disk") {
  const Folder folder;
  for (int64_t shard = 0; shard < 8; ++shard) {
    const std::string bytes = shard_of(Integers(20, shard));
    folder.write(detail::text(shard, ".tfrecord"), shard % 2 == 0 ? bytes : gzip(bytes));
  }
  const int64_t usual = std::exchange(detail::Store::in_memory, 1000);
  const auto [levels, labels] = epoch_of(data::open_images(folder.path()), true);
  detail::Store::in_memory = usual;
  CHECK((levels == labels && labels.size() == 160));
  CHECK(std::set(labels.begin(), labels.begin() + 20).size() >= 6);
}

TEST_CASE("other feature keys are read, and unknown ones are listed with the option that selects one") {
  const Folder folder;
  CHECK(epoch_of(data::open_images(folder.write("a", record_of(example_of(grey_png(9), 300, "image", "label", false)))))
            .second == Integers{300});
  const std::string path = folder.write("b", record_of(example_of(grey_png(9), 2, "photo", "kind")));
  CHECK_ERROR(data::open_images(path),
              "The keys are: box (2 float), kind (1 int64), photo (1 bytes). Select one with `image_key`.");
  CHECK_ERROR(data::open_images(path, data::Split::training, {"photo"}), "`label_key`");
  CHECK(epoch_of(data::open_images(path, data::Split::training, {"photo", "kind"})) ==
        std::pair(Integers{9}, Integers{2}));
}

TEST_CASE("labels are shifted only on request, and one outside the classes names its file and record") {
  const Folder folder;
  const std::string path = folder.write("a", shard_of({1, 3, 2}));
  const auto images = data::open_images(path);
  CHECK((images->stored_labels() == std::pair<int64_t, int64_t>(1, 3) && epoch_of(images).second == Integers{1, 3, 2}));
  CHECK_ERROR(images->use_classes({"a", "b", "c"}),
              detail::text(path, ", record 1 at byte ", shard_of({1}).size(), ": its label is 3"));
  images->count_labels_from(1);
  CHECK((images->classes().size() == 3 && epoch_of(images).second == Integers{0, 2, 1}));
  CHECK_ERROR(data::open_images(folder.write("b", shard_of({1, -1}))), "record 1 at byte");
}

TEST_CASE("a bad checksum, a cut-off file and a huge length name the file, the record and the offset") {
  const Folder folder;
  const std::string first = shard_of({0}), both = shard_of({0, 1}),
                    place = detail::text(folder / "a.tfrecord, record 1 at byte ", first.size());
  const auto error_for = [&](const std::string& bytes) {
    return error_of([&] { data::open_images(folder.write("a.tfrecord", bytes)); });
  };
  CHECK_CONTAINS(error_for(std::string(both).replace(both.size() - 30, 1, "?")), place + ": its checksum is wrong");
  CHECK_CONTAINS(error_for(std::string(both).replace(first.size() + 2, 1, "?")),
                 place + ": the checksum of its length");
  CHECK_CONTAINS(error_for(both.substr(0, both.size() - 1)), place + ": the file is cut off");
  CHECK_CONTAINS(error_for(first + checksummed(little_endian(uint64_t{1} << 60, 8))),
                 place + ": it claims 1152921504606846976 bytes");
  CHECK_CONTAINS(error_for(first + record_of("\x0a\x7f")), place + ": the record is not a tf.Example");
  CHECK_CONTAINS(error_for(gzip(both).substr(0, gzip(both).size() - 5)), "damaged or cut off");
  CHECK_ERROR(epoch_of(data::open_images(folder.write("a.tfrecord", first + record_of(example_of("junk", 0))))),
              place + ": cannot decode");
}

TEST_CASE("a large shard is read through once, and its notes serve later runs until it changes") {
  const Folder cache;
  setenv("XDG_CACHE_HOME", cache.path().c_str(), 1);
  const auto files = std::make_shared<MemoryFiles>();
  add_file_system("counted", files);
  const auto open_with = [&](int64_t label) {
    files->content["counted://a.tfrecord"] = record_of(example_of(grey_png(5) + std::string(9 << 20, '\0'), label));
    files->bytes_read = 0;
    const auto images = data::open_images("counted://a.tfrecord");
    const int64_t mebibytes = files->bytes_read >> 20;
    CHECK(epoch_of(images).second == Integers{label});
    return mebibytes;
  };
  CHECK(Integers{open_with(1), open_with(1), open_with(2)} == Integers{9, 0, 9});
  unsetenv("XDG_CACHE_HOME");
}

TEST_CASE("CIFAR-10 and CIFAR-100 binary files give their planes as RGB, their fine labels and their names") {
  const Folder folder;
  const std::string planes = std::string(1024, 10) + std::string(1024, 20) + std::string(1023, 30) + '\x28';
  folder.write("ten/cifar-10-batches-bin/data_batch_1.bin", '\x03' + planes + '\x09' + planes);
  folder.write("ten/cifar-10-batches-bin/test_batch.bin", '\x01' + planes);
  folder.write("ten/cifar-10-batches-bin/batches.meta.txt", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n");
  const auto ten = data::open_images(folder / "ten");
  Random random;
  CHECK(same_bits(ten->sample(1, random).input, picture(32, 32, 3, [](int64_t y, int64_t x, int64_t c) {
                    return y + x + c == 64 ? 40 : 10 + 10 * c;
                  })));
  CHECK((epoch_of(ten).second == Integers{3, 9} && ten->classes()[9] == "j" &&
         data::ImageLayout(folder / "ten").has(data::Split::test)));
  folder.write("hundred/train.bin", "\x02\x2a" + planes);
  const auto hundred = data::open_images(folder / "hundred");
  CHECK((epoch_of(hundred).second == Integers{42} && hundred->classes().size() == 100));
  CHECK_ERROR(data::open_images(folder.write("data_batch_1.bin", '\x03' + planes + "cut")), "record 1, at byte 3073");
  CHECK_ERROR(data::open_images(folder.write("data_batch_1.bin", '\x0a' + planes)), "has the label 10");
}

TEST_CASE("a scheme that a program adds serves images, text and weights") {
  CHECK_ERROR(data::open_images("mine://x"), "no file system has the scheme 'mine'");
  const auto files = std::make_shared<MemoryFiles>();
  files->content = {
      {"mine://x/cat/1.png", grey_png(7)}, {"mine://x/dog/deep/2.png", grey_png(8)}, {"mine://pairs", "ja\tyes\n"}};
  add_file_system("mine", files);
  CHECK(epoch_of(data::open_images("mine://x")) == std::pair(Integers{7, 8}, Integers{0, 1}));
  CHECK(data::read_pair_table("mine://pairs").pairs.targets[0] == "yes");
  const NamedTensors weights{{"w", normal({3, 5})}};
  save_safetensors("mine://w", {weights});
  CHECK(same_bits(load_safetensors("mine://w").tensors, weights));
}

TEST_CASE("passwords and signatures are cut out of messages") {
  CHECK(without_secrets("https://me:pw@host:8/a b?X-Sig=1%2F&c=2: gone. What? s3://a?b") ==
        "https://host:8/a b: gone. What? s3://a?b");
  CHECK(without_secrets("http://host/a?k=v, record 1") == "http://host/a, record 1");
}

TEST_CASE("every parser survives seeded mutations of its samples") {
  for (const Parser& parser : parsers()) {
    INFO(parser.name);
    Random random(1);
    int refused = 0;
    for (const std::string& sample : parser.samples) {
      CHECK(error_of([&] { parser.parse(sample); }) == "no error");
      for (int round = 0; round < 400; ++round)
        refused += error_of([&] { parser.parse(mutate(sample, random)); }) != "no error" ? 1 : 0;
    }
    CHECK(refused > 0);
  }
}
