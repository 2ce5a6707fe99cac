// With default options, a classifier learns what tells its classes apart, and its saved weights are as good as it is.
#include <zlib.h>

#include <filesystem>
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>
#include <spool/training/memory_plan.hpp>

using namespace spool;
using namespace spool::test;

namespace {

using Paint = std::function<int64_t(int label, int64_t y, int64_t x, int64_t channel)>;

/// Classes "0", "1", ... of so many pictures each. A little noise makes them all differ.
struct Drawings : Folder {
  Drawings(const std::vector<int>& counts, const Shape& shape, const Paint& paint) {
    Random random;
    for (int label = 0; label < std::ssize(counts); ++label) {
      for (int i = 0; i < counts[label]; ++i) {
        const auto value = [&](int64_t y, int64_t x, int64_t c) { return paint(label, y, x, c) + random.below(16); };
        write(detail::text("data/", label, "/", i, ".png"),
              encode(picture(shape[0], shape[1], shape[2], value), "png"));
      }
    }
  }
  tasks::Task task(std::optional<tasks::Split> split = {}) const {
    return tasks::classification(
        {.data = *this / "data", .model = "resnet8", .weights = split ? *this / "run" : "", .split = split},
        {.image_size = 12});
  }
  /// Of the saved weights, on the pictures that were held out.
  double balanced_accuracy(tasks::FitOptions options = {.epochs = 8, .batch_size = 8}) const {
    options.out = *this / "run";
    tasks::fit(task(), options);
    const auto scores = tasks::evaluate(task(tasks::Split::unseen)).scores.others;
    return std::map(scores.begin(), scores.end()).at("balanced_accuracy");
  }
};

int64_t colour(int label, int64_t /*y*/, int64_t /*x*/, int64_t channel) { return channel == label ? 200 : 30; }

/// A PNG of 8x8 grey values with 16 bits, from the same bytes as grey and alpha with 8.
std::string deep_png(const std::function<int64_t()>& value) {
  int64_t last = 0;
  std::string png =
      encode(picture(8, 8, 2, [&](int64_t, int64_t, int64_t c) { return c == 0 ? (last = value()) >> 8 : last & 255; }),
             "png");
  png[24] = 16, png[25] = 0;
  const uLong sum = crc32(0, reinterpret_cast<const Bytef*>(&png[12]), 17);
  for (int i = 0; i < 4; ++i) png[29 + i] = static_cast<char>(sum >> (24 - 8 * i));
  return png;
}

}  // namespace

TEST_CASE("drawings on transparency stay visible, dark or light") {
  for (const int ink : {0, 230}) {
    const auto stroke = [&](int label, int64_t y, int64_t x, int64_t c) {
      return c < 3 ? ink : (label == 0 ? y : x) % 4 == 0 ? 240 : 0;
    };
    CHECK(Drawings({30, 30}, {12, 12, 4}, stroke).balanced_accuracy() == 1);
  }
}

TEST_CASE("left stays left") {
  const auto ramp = [](int label, int64_t, int64_t x, int64_t) { return 20 * (label == 0 ? x : 11 - x); };
  CHECK(Drawings({50, 50}, {12, 12, 3}, ramp).balanced_accuracy() == 1);
}

TEST_CASE("the ends of a wide picture are seen") {
  const auto ends = [](int label, int64_t, int64_t x, int64_t c) { return x < 15 && c == label ? 230 : 0; };
  CHECK(Drawings({50, 50}, {12, 60, 3}, ends).balanced_accuracy() == 1);
}

TEST_CASE("16-bit pictures that use little of their range keep their contrast") {
  const Drawings scans({}, {}, {});
  Random random;
  for (int i = 0; i < 60; ++i)
    scans.write(detail::text("data/", i % 2, "/", i, ".png"),
                deep_png([&] { return 1030 + 100 * (i % 2) + random.below(40); }));
  CHECK(scans.balanced_accuracy() == 1);
}

TEST_CASE("a short run saves weights that are as good as the network, with or without a moving average") {
  CHECK(Drawings({40, 40, 40}, {12, 12, 3}, colour).balanced_accuracy({.steps = 8, .learning_rate = 0.01}) == 1);
  CHECK(Drawings({40, 40, 40}, {12, 12, 3}, colour)
            .balanced_accuracy({.steps = 24, .batch_size = 16, .learning_rate = 0.01, .ema = 0.999}) == 1);
}

TEST_CASE("uneven classes weigh the same") {
  const Drawings noise({90, 90, 10}, {4, 4, 3}, [](auto...) { return 100; });
  const auto first_step = [&](std::optional<tasks::ImageOptions::ClassWeights> weights) {
    return tasks::fit(tasks::classification({.data = noise / "data", .model = "resnet8"},
                                            {.image_size = 8, .class_weights = weights}),
                      {.steps = 1})
        .summary;
  };
  const training::Summary usual = first_step({});
  CHECK(usual.loss == first_step(tasks::ImageOptions::ClassWeights::balanced).loss);
  CHECK(usual.loss != first_step(tasks::ImageOptions::ClassWeights::none).loss);
  CHECK(usual.scores->others[0].first == "balanced_accuracy");
  CHECK(Drawings({60, 60, 10}, {12, 12, 3}, colour).balanced_accuracy({.epochs = 3, .batch_size = 16}) == 1);
}

TEST_CASE("the last layer's rows follow the names of the classes") {
  const Drawings colours({20, 20, 20}, {12, 12, 3}, colour);
  REQUIRE(colours.balanced_accuracy() == 1);
  const Tensor before = ModelFile(colours / "run").tensors.at("fc.weight");
  std::filesystem::rename(colours / "data/0", colours / "data/renamed");
  add_pictures(colours, "data/added/1.png");

  const tasks::Task task = tasks::classification({.data = colours / "data", .weights = colours / "run"});
  const Tensor after = tasks::fit(task, {.steps = 1, .learning_rate = 0}).network->state().at("fc.weight");
  CHECK((after.shape()[0] == 4 && same_bits(slice(after, 0, 0, 2), slice(before, 0, 1, 3))));
}

TEST_CASE("the loader's queue is counted in the dtype of the samples") {
  const auto queued = [](DType dtype) {
    return training::queued_dtype(
        *data::from_tensors(Tensor::zeros({2, 4, 4, 3}, dtype), Tensor::zeros({2}, DType::int64)));
  };
  CHECK(
      (queued(DType::float32) == DType::float32 && training::queued_dtype(*data::synthetic_images()) == DType::uint8));
}
