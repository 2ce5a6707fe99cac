#include <future>
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

struct Shipped : Folder {
  const std::string file = *this / "model.safetensors";
  const ClassifierInfo info;
  const std::unique_ptr<nn::Layer> network;

  explicit Shipped(const data::Preprocessing& preprocessing = {.size = 16})
      : info{"resnet20", {"a", "b", "c"}, preprocessing},
        network(nn::image_model("resnet20", {.classes = 3, .channels = preprocessing.channels()})) {
    (*network)(normal({4, 16, 16, preprocessing.channels()}));  // so that the running statistics move
    network->eval();
    save_model(file, *network, info);
  }
};

/// A picture's bytes in another order, with a gap after each row. A fourth channel is the alpha itself.
std::vector<uint8_t> laid_out(const Tensor& rgb, const std::vector<int>& channels, int64_t stride) {
  std::vector<uint8_t> bytes(rgb.shape()[0] * stride, 0xee);
  for (int64_t pixel = 0, width = rgb.shape()[1]; pixel < rgb.size() / 3; ++pixel) {
    for (size_t i = 0; i < channels.size(); ++i)
      bytes[pixel / width * stride + pixel % width * channels.size() + i] =
          i < 3 ? rgb.data<uint8_t>()[3 * pixel + channels[i]] : channels[i];
  }
  return bytes;
}

}  // namespace

TEST_CASE("a classifier gives its network's bits, from any order of pixels, a file, or the model's bytes") {
  for (const data::Preprocessing& preprocessing : {data::Preprocessing{.size = 16}, {16, 1, {0.5F}, {0.5F}}}) {
    const Shipped shipped(preprocessing);
    const Tensor rgb = uniform({21, 30, 3}, 0, 256).to(DType::uint8);
    const std::string png = shipped.write("picture.png", encode(rgb, "png"));
    const Tensor input = data::normalize(data::read_image(png, preprocessing), preprocessing).reshape({1, 16, 16, -1});
    const Tensor expected = exp(log_softmax((*shipped.network)(input).value()));

    const std::string bytes = read_file(shipped.file);
    const Classifier classifier(bytes.data(), bytes.size());
    for (const auto& [order, channels] : std::map<PixelOrder, std::vector<int>>{{PixelOrder::rgb, {0, 1, 2}},
                                                                                {PixelOrder::bgr, {2, 1, 0}},
                                                                                {PixelOrder::rgba, {0, 1, 2, 255}},
                                                                                {PixelOrder::bgra, {2, 1, 0, 0}}})
      CHECK(same_bits(classifier.probabilities({{laid_out(rgb, channels, 131).data(), 30, 21, 131, order}}), expected));

    Tensors rows;
    for (int64_t y = 21; y > 0; --y) rows.push_back(slice(rgb, 0, y - 1, y));
    const Tensor bottom_up = concatenate(rows, 0);
    const Tensor both =
        classifier.probabilities({{rgb.data<void>(), 30, 21}, {bottom_up.data<uint8_t>() + 20 * 90, 30, 21, -90}});
    CHECK(same_bits(both, concatenate({expected, expected}, 0)));

    const std::vector<Prediction> top = Classifier(shipped.file).classify_file(png);
    REQUIRE(top.size() == 3);
    CHECK((top[0].probability == max(expected).item() &&
           top[0].label == shipped.info.classes[argmax(expected).to_vector<int64_t>()[0]]));
  }
}

TEST_CASE("a classifier in bf16 gives the bits of its network in bf16, which are near float32's") {
  const Shipped shipped;
  const Tensor images = normal({3, 16, 16, 3}), exact = Classifier(shipped.file).log_probabilities(images);
  const Tensor rounded = Classifier(shipped.file, {.precision = Precision::bf16}).log_probabilities(images);
  CHECK((!same_bits(rounded, exact) && largest_difference(rounded, exact) < 0.03 * max(abs(exact)).item()));
  const PrecisionScope scope(Precision::bf16);
  CHECK(same_bits(rounded, log_softmax((*shipped.network)(images).value())));
}

TEST_CASE("weights that are packed once follow a change, and give the same bits in each use and precision") {
  Tensor kept = normal({72, 72});
  detail::pack_once(kept);
  const Tensor x = normal({2, 9, 9, 72}), few = normal({2, 9, 9, 8});
  const auto uses = [&](const Tensor& weights) {
    return Tensors{dense(x, weights).value(), conv2d(x, weights.reshape({1, 1, 72, 72}), {}).value(),
                   conv2d(few, weights.reshape({3, 3, 8, 72}), {}, {.padding = 1}).value()};
  };
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::int8, Precision::fp32}) {
    const PrecisionScope scope(precision);
    for (int change = 0; change < 2; ++change) {
      if (change > 0) kept += 1;
      const Tensors found = uses(kept), expected = uses(kept.clone());
      for (size_t i = 0; i < found.size(); ++i) CHECK(same_bits(found[i], expected[i]));
    }
  }
}

TEST_CASE("threads share a classifier, which leaves their tapes, devices and generators alone") {
  const Shipped shipped;
  const NamedTensors before = generator().state();
  const Tape tape;
  const DeviceScope elsewhere(Device::meta());
  const Classifier classifier(shipped.file);
  const auto classify = [&](uint8_t shade) {
    return classifier.probabilities({{std::vector<uint8_t>(400, shade).data(), 20, 20, 0, PixelOrder::grey}});
  };
  std::vector<std::future<Tensor>> results(8);
  for (size_t i = 0; i < results.size(); ++i) results[i] = std::async(std::launch::async, classify, 30 * i);
  for (size_t i = 0; i < results.size(); ++i) CHECK(same_bits(results[i].get(), classify(30 * i)));
  CHECK((tape.statistics().recorded_work == 0 && same_bits(generator().state(), before)));
}

TEST_CASE("threads share a translator, which gives its network's words") {
  const Folder folder;
  const data::Vocabulary words({"a b c d e f g"});
  nn::Seq2seq network({words.size(), words.size(), 8, 16});
  save_model(folder / "model", network, words, words);
  const Translator translator(folder / "model");
  const std::string expected = words.decode(network.translate({words.encode("c a b")}, 3)[0]);
  auto other = std::async(std::launch::async, [&] { return translator.translate(" C  a\tB\n", {.beam = 3}); });
  CHECK(translator.translate_all({"d d d d", "", "c a b"}, {.beam = 3})[2] == expected);
  CHECK(other.get() == expected);
  CHECK(translator.translate(" ").empty());
  CHECK_ERROR(translator.translate("caf\xe9 au lait"), "UTF-8");
  CHECK_ERROR(Classifier(folder / "model"), "Load it as a Translator");
}

TEST_CASE("in int8, a loaded Transformer keeps only bytes, and translates as one that keeps its floats") {
  const Folder folder;
  const data::Vocabulary words({"a b c d e f g"});
  const TranslatorInfo info{
      {}, words, words, "transformer", {.words = words.size(), .layer = {.width = 16, .heads = 2}}};
  const std::shared_ptr<nn::EncoderDecoder> network = info.make_network();
  save_model(folder / "model", *network, info);
  const Translation expected = Translator(network, info, Precision::int8).alternatives({"c a b"})[0][0];
  const Translation found = Translator(folder / "model", {.precision = Precision::int8}).alternatives({"c a b"})[0][0];
  CHECK((found.text == expected.text && found.score == expected.score));
  CHECK(Translator(network, info).alternatives({"c a b"})[0][0].score != expected.score);
  detail::keep_only_int8(*network);
  CHECK_ERROR(Translator(network, info).translate("c a b"), "kept only in int8");
}

TEST_CASE("a wrong file or picture says what to do") {
  const Shipped shipped;
  const Classifier classifier(shipped.file);
  const std::string bytes = read_file(shipped.file);
  CHECK_ERROR(classifier.classify({bytes.data(), 10, 10, 10}), "the stride is 10. Give it in bytes");
  CHECK_ERROR(classifier.classify({nullptr, 10, 10}), "null pointer");
  CHECK_ERROR(classifier.classify({bytes.data(), INT64_MAX, 2}), "2^28");
  CHECK_ERROR(Classifier(bytes.data(), bytes.size() - 1), "cut off");
  CHECK_ERROR(Translator(bytes.data(), bytes.size()), "Load it as a Classifier");
  CHECK_ERROR(save_model(shipped / "other", *shipped.network, {"resnet20", {"a", "b"}}),
              "not a resnet20 for 2 classes");
  save_safetensors(shipped / "bare", {shipped.network->state()});
  const DeviceScope shapes_only(Device::meta());
  CHECK_ERROR(save_model(shipped / "other", *nn::image_model("resnet50", {.classes = 2}), {"resnet50-v1", {"a", "b"}}),
              "its strides are elsewhere");
  CHECK_ERROR(Classifier(shipped / "bare"), "fit `model` = resnet20");
  CHECK_ERROR(save_model(shipped / "other", *shipped.network, {"mobilenet_v2", {"a", "b"}}), "not a mobilenet_v2");
}

TEST_CASE("a network of one's own is saved under its name, and loads once it is supplied") {
  struct Tiny : nn::Sequential {
    Tiny(int64_t classes, int64_t channels) {
      append(global_average_pool);
      append<nn::Dense>(channels, classes);
    }
  };
  const Folder folder;
  const auto network = std::make_shared<Tiny>(2, 3);
  const ClassifierInfo info{"tiny", {"a", "b"}, {.size = 8}};
  save_model(folder / "tiny", *network, info);
  CHECK_ERROR(Classifier(folder / "tiny"), "nn::image_model_of<YourNetwork>(\"tiny\")");
  const std::vector<uint8_t> frame(300, 200);
  const Classifier loaded(folder / "tiny", {.models = {nn::image_model_of<Tiny>("tiny")}});
  CHECK(same_bits(loaded.probabilities({{frame.data(), 10, 10}}),
                  Classifier(network, info).probabilities({{frame.data(), 10, 10}})));
}

TEST_CASE("a written PNG reads back the same") {
  const Folder folder;
  for (const int64_t channels : {1, 3}) {
    const Tensor pixels = uniform({7, 300, channels}, 0, 256).to(DType::uint8);
    data::write_png(folder / "a.png", pixels);
    CHECK(same_bits(data::read_image(folder / "a.png", channels), pixels));
  }
  CHECK_ERROR(data::write_png(folder / "a.png", Tensor::zeros({2, 2, 3})), "to(DType::uint8)");
}
