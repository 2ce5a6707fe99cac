// The programs of apps/examples.
#include <regex>
#include <spool/autograd/selection_ops.hpp>
#include <spool/data/image.hpp>
#include <spool/inference/classifier.hpp>
#include <spool/inference/translator.hpp>
#include <spool/tests/apps/colours.hpp>

using namespace spool;
using namespace spool::test;

namespace {

std::string run_example(const Folder& folder, const std::string& line) {
  const Outcome outcome = shell("cd " + folder.path() + " && '" SPOOL_EXAMPLES "'/" + line);
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  CHECK(outcome.err.empty());
  return outcome.out;
}

/// The last number after `word`.
double figure(const std::string& output, const std::string& word) {
  return std::stod(output.substr(output.rfind(word) + word.size()));
}

}  // namespace

TEST_CASE("the small examples learn what they say") {
  const Folder folder;
  const std::string line = run_example(folder, "line_fit");
  CHECK((std::abs(figure(line, "slope") - 3) < 0.05 && std::abs(figure(line, "offset") + 1) < 0.05));
  CHECK_CONTAINS(run_example(folder, "custom_op"), "passed");
  CHECK(figure(run_example(folder, "custom_layer"), "loss") < 0.1);
  CHECK(figure(run_example(folder, "custom_dataset"), "accuracy") > 0.95);
  CHECK_CONTAINS(run_example(folder, "seq2seq"), "3 1 4 1 5 -> three one four one five");
}

TEST_CASE("the regression fits its curve, draws it, and goes on where it ended") {
  const Folder folder;
  const std::string whole = run_example(folder, "regression whole");
  CHECK((figure(whole, "validation loss") < 0.1 && std::abs(figure(whole, "says") - 0.909) < 0.1));
  CHECK_CONTAINS(read_file(folder / "whole/curves.svg"), "<polyline");
  run_example(folder, "regression halves 7");
  CHECK(run_example(folder, "regression halves") == whole.substr(whole.find("epoch 8")));
  CHECK(bool{read_file(folder / "whole/model.safetensors") == read_file(folder / "halves/model.safetensors")});
}

TEST_CASE("the examples with large networks train") {
  const Colours colours;
  CHECK(figure(run_example(colours, "resnet50 data 1 32"), "step") == 2);
  CHECK(Classifier(colours / "resnet50.safetensors").info().classes == colours.classes);
  // A guess has a loss of log 3, which is 1.1. The 12 pictures make one batch, so the losses are comparable.
  CHECK(figure(run_example(colours, "vgg16 data/val 12 32"), "loss") < 0.8);
}

TEST_CASE("the language model, a task of one's own, learns a text, and ends with the same bytes however it is run") {
  const Folder folder;
  std::string text;
  Random random;
  for (int i = 0; i < 400; ++i) text += Words{"the quick fox ", "a lazy dog ", "jumps over "}[random.below(3)];
  folder.write("text", text);
  const auto own = [&](const std::string& line) {
    return shell("cd " + folder.path() + " && '" SPOOL_EXAMPLES "'/language_model " + line + " --data text --json")
        .json();
  };
  const std::string train = "train --batch-size 4 --resume --steps ";
  const auto whole = own(train + "40 --out whole");
  CHECK(whole["val_loss"] < 2);  // a guess has 5.5
  CHECK(own("eval --batch-size 4 --weights whole/model.safetensors")["loss"] == whole["val_loss"]);
  CHECK_CONTAINS(read_file(folder / "whole/curves.svg"), "<polyline");

  own(train + "40 --out parts --time-limit 0s");
  own(train + "40 --out parts --threads 3 --memory-budget 1GiB");
  CHECK(bool{read_file(folder / "whole/model.safetensors") == read_file(folder / "parts/model.safetensors")});
#ifdef SPOOL_WORKERS
  CHECK(own(train + "3 --out two --workers 2")["workers_agree"] == true);
#endif
}

TEST_CASE("an encoder-decoder of one's own trains, is scored, and translates") {
  const Folder folder;
  std::string pairs;
  for (int i = 100; i < 400; ++i)
    pairs += detail::text(i % 10, " ", i / 10 % 10, " ", i / 100, "\t", i / 100, " ", i / 10 % 10, " ", i % 10, "\n");
  folder.write("pairs.tsv", pairs);
  const auto own = [&](const std::string& line) {
    return shell("cd " + folder.path() + " && echo 7 5 2 | '" SPOOL_EXAMPLES "'/own_translator " + line + " --json")
        .json();
  };
  own("train --model mine --data pairs.tsv --epochs 40 --batch-size 16 --learning-rate 0.003 --schedule cosine --out "
      "run");
  CHECK(own("eval --weights run --data pairs.tsv")["chrf"] > 95);
  CHECK(own("translate --weights run --beam 3")["translation"] == "2 5 7");
  CHECK_CONTAINS(complaint("translate --weights", {folder / "run"}), "text_model_of<YourNetwork>(\"mine\")");
}

TEST_CASE("a few lines fine-tune a classifier, and print its accuracy for each class") {
  const Colours colours;
  colours.train("--epochs 8").json();
  std::filesystem::rename(colours / "data/val", colours / "data/test");
  std::filesystem::rename(colours.weights, colours / "start.safetensors");
  CHECK_CONTAINS(run_example(colours, "fine_tune data start.safetensors"), "green: 100%\n");
}

TEST_CASE("the GAN writes its pictures") {
  const Colours colours;
  run_example(colours, "gan data 3");
  CHECK(data::read_image(colours / "gan.png", 1).shape() == Shape{224, 224, 1});
}

TEST_CASE("the U-Net learns its masks, and draws them") {
  const Folder folder;
  CHECK(figure(run_example(folder, "unet 150"), "loss") < 0.25);
  const Tensor rows = data::read_image(folder / "masks.png", 1).reshape({3, -1}) > 127;
  CHECK(mean(equal(slice(rows, 0, 1, 2), slice(rows, 0, 2, 3))).item() > 0.985);  // no mask at all gives 0.93
}

TEST_CASE("a shipped model answers as the program does") {
  const Colours colours;
  colours.train("--epochs 12 --augment none").json();
  CHECK(std::regex_search(run_example(colours, "classify_pixels run/model.safetensors"),
                          std::regex("blue frame: blue.*\ngreen frame: green.*\nred frame: 빨강")));
  run("export --weights", {colours.weights, "--out", colours / "net.onnx"});
  CHECK_CONTAINS(shell("'" SPOOL_EXAMPLES "'/classify_pixels " + colours / "net.onnx").err, "Link spool::lite");
  const std::string file = colours / "data/val/green/34.png";
  const Tensor pixels = data::read_image(file);
  const auto printed = run("predict --json --weights", {colours.weights, file}).json()["top"];
  const auto top = Classifier(colours.weights).classify({pixels.data<void>(), pixels.shape()[1], pixels.shape()[0]});
  for (size_t i = 0; i < 3; ++i)
    CHECK((printed[i]["label"] == top.at(i).label && printed[i]["probability"] == top[i].probability));

  run("train --model seq2seq --embedding 16 --hidden 32 --steps 60 --data synthetic --val-data none --json --out",
      {colours / "text"})
      .json();
  const Words lines =
      Translator(colours / "text/model.safetensors").translate_all({"1 2 3", "", "9 8 7 6"}, {.beam = 2});
  CHECK(run("translate --beam 2 --weights",
            {colours / "text/model.safetensors", colours.write("in", "1 2 3\n\n9 8 7 6\n")})
            .out == lines[0] + "\n\n" + lines[2] + "\n");
}
