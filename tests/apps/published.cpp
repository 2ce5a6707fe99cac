// What weights and graphs from elsewhere say of themselves is obeyed.
#include <filesystem>
#include <spool/core/io/safetensors.hpp>
#include <spool/core/math.hpp>
#include <spool/inference/onnx/graph.hpp>
#include <spool/tests/apps/colours.hpp>

using namespace spool;
using namespace spool::test;

namespace {

/// A graph for pictures of 12x12, whose three "logits" are four times the means of the channels.
struct MeanGraph {
  onnx::Graph graph{.opset = 17, .inputs = {{"x", onnx::float32, {-1, 3, 12, 12}}}, .outputs = {{"y"}}};

  MeanGraph(std::vector<onnx::Node> before, const std::vector<onnx::Node>& after) {
    const std::string input = before.empty() ? "x" : before.back().outputs[0];
    graph.nodes = std::move(before);
    graph.nodes.insert(graph.nodes.end(),
                       {{"GlobalAveragePool", {input}, {"pooled"}},
                        {"Flatten", {"pooled"}, {"features"}},
                        {"Gemm", {"features", "fc.weight"}, {"logits"}, {{"transB", onnx::Attribute::of(1)}}}});
    graph.nodes.insert(graph.nodes.end(), after.begin(), after.end());
    if (after.empty()) graph.outputs = {{"logits"}};
    graph.initializers = {{"fc.weight", {Tensor::from<float>({3, 3}, {4, 0, 0, 0, 4, 0, 0, 0, 4})}},
                          {"top", {Tensor::full({}, 255)}}};
  }
  std::string in(const Folder& folder) const { return folder.write("net.onnx", onnx::write_graph(graph)); }
};

std::string red_picture(const Folder& folder) {
  return folder.write("red.png",
                      encode(picture(12, 12, 3, [](int64_t, int64_t, int64_t c) { return c == 0 ? 255 : 0; }), "png"));
}

nlohmann::json best_guess(const std::string& flags, const std::string& file) {
  return run("predict --json " + flags, {file}).json()["top"][0];
}

const doctest::Approx red_from_0_to_1(std::exp(4) / (std::exp(4) + 2));

}  // namespace

TEST_CASE("a config beside the weights gives the model, its classes and its preprocessing") {
  const Colours colours;
  colours.train("--epochs 4 --mean 0.1,0.2,0.9 --std 2,1,0.5").json();
  const std::string file = colours / "data/val/green/34.png";
  const auto own = best_guess("--weights " + colours.weights, file);
  for (const std::string name : {"timm", "hub"}) {
    colours.write(name + "/model.safetensors", "");
    save_safetensors(colours / name + "/model.safetensors", {load_safetensors(colours.weights).tensors});
  }
  colours.write(
      "timm/config.json",
      R"({"architecture": "resnet20", "label_names": ["b", "green", "r"], "pretrained_cfg": {"input_size": [3, 12, 12],
      "interpolation": "bilinear", "crop_pct": 1, "crop_mode": "squash", "mean": [0.1, 0.2, 0.9], "std": [2, 1, 0.5]}})");
  colours.write("hub/config.json", R"({"id2label": {"2": "r", "0": "b", "1": "green"}})");
  colours.write("hub/preprocessor_config.json",
                R"({"size": {"height": 12, "width": 12}, "image_mean": [0.1, 0.2, 0.9], "image_std": [2, 1, 0.5]})");
  CHECK(best_guess("--weights " + colours / "timm", file) == own);
  CHECK(best_guess("--model resnet20 --weights " + colours / "hub", file) == own);
}

TEST_CASE("a head in a Sequential loads, and one logit gives its own probability") {
  const Colours colours;
  colours.train("--epochs 4").json();
  const std::string file = colours / "data/val/green/34.png",
                    flags = "--model resnet20 --image-size 12 --resize squash --weights " + colours / "w";
  NamedTensors tensors = load_safetensors(colours.weights).tensors;
  for (const std::string part : {"weight", "bias"}) tensors["fc.1." + part] = tensors.extract("fc." + part).mapped();
  save_safetensors(colours / "w", {tensors});
  CHECK(best_guess(flags, file)["probability"] == best_guess("--weights " + colours.weights, file)["probability"]);
  CHECK(run("train --steps 1 --json " + flags + " --data " + colours / "data").json()["steps"] == 1);

  tensors["fc.1.weight"] = Tensor::zeros({1, 64});
  tensors["fc.1.bias"] = Tensor::full({1}, 1);
  save_safetensors(colours / "w", {tensors});
  const auto guess = best_guess(flags, file);
  CHECK((guess["index"] == 1 && guess["probability"].get<double>() == doctest::Approx(1 / (1 + std::exp(-1)))));
}

TEST_CASE("a graph's last softmax or sigmoid is applied once, whatever follows it") {
  const Folder folder;
  const std::string red = red_picture(folder), flags = "--mean 0 --std 1 --model ";
  for (const onnx::Node& last : {onnx::Node{"Identity", {"p"}, {"y"}},
                                 {"Flatten", {"p"}, {"y"}},
                                 {"Cast", {"p"}, {"y"}, {{"to", onnx::Attribute::of(1)}}}})
    CHECK(best_guess(flags + MeanGraph({}, {{"Softmax", {"logits"}, {"p"}}, last}).in(folder), red)["probability"]
              .get<double>() == red_from_0_to_1);
  CHECK(best_guess(flags + MeanGraph({}, {{"Sigmoid", {"logits"}, {"y"}}}).in(folder), red)["probability"]
            .get<double>() == doctest::Approx(1 / (1 + std::exp(-4))));
}

TEST_CASE("a graph's own scaling and class names are used, and without them its preprocessing is asked for") {
  const Colours colours;
  const std::string red = red_picture(colours);
  MeanGraph scaling({{"Div", {"x", "top"}, {"scaled"}}}, {});
  scaling.graph.metadata["names"] = "{0: 'red', 1: 'green', 2: 'blue'}";
  const auto guess = best_guess("--model " + scaling.in(colours), red);
  CHECK((guess["label"] == "red" && guess["probability"].get<double>() == red_from_0_to_1));

  const std::string silent = "--model " + MeanGraph({}, {}).in(colours);
  CHECK(best_guess(silent + advice(complaint("predict " + silent, {red}), "--mean 0 --std 1"), red)["probability"]
            .get<double>() == red_from_0_to_1);
  run("train --json " + silent, colours.places()).json();
  CHECK(run("predict --weights", {colours.weights, red}).status == 0);
}

TEST_CASE("of a graph's several outputs, one is chosen by name") {
  const Folder folder;
  MeanGraph two({}, {{"Identity", {"logits"}, {"y"}}});
  two.graph.outputs = {{"features"}, {"y"}};
  const std::string red = red_picture(folder), flags = "--mean 0 --std 1";
  const std::string named =
      advice(complaint("predict " + flags, {"--model", two.in(folder), red}), R"(--model \S+#y'?)");
  CHECK(shell("'" SPOOL_PROGRAM "' predict --json " + flags + named + red)
            .json()["top"][0]["probability"]
            .get<double>() == red_from_0_to_1);
}

TEST_CASE("a resumed run keeps its graph, though the file has been replaced") {
  const Colours colours;
  const auto with = [&](const char* activation) { return MeanGraph({{activation, {"x"}, {"bent"}}}, {}).in(colours); };
  const std::string line = "train --json --resume --data " + colours / "data --model " + with("Relu") + " --out ";
  run(line + colours / "whole --epochs 2").json();
  run(line + colours / "parts --epochs 1").json();
  with("Tanh");
  run(line + colours / "parts --epochs 2").json();
  CHECK(bool{read_file(colours / "whole/model.safetensors") == read_file(colours / "parts/model.safetensors")});
}

TEST_CASE("a graph whose batch norms were folded away before any training is refused") {
  const Colours colours;
  std::vector<onnx::Node> layers;
  for (int i = 0; i < 8; ++i) {
    const std::string input = i == 0 ? "x" : layers.back().outputs[0], own = detail::text("conv", i);
    layers.insert(layers.end(), {{"Conv", {input, own + ".weight"}, {own}}, {"Add", {input, own}, {own + ".sum"}}});
  }
  MeanGraph folded(layers, {});
  for (int i = 0; i < 8; ++i) folded.graph.initializers[detail::text("conv", i, ".weight")] = {normal({3, 3, 1, 1})};
  CHECK_CONTAINS(complaint("train --model " + folded.in(colours), colours.places()), "never been trained");
}
