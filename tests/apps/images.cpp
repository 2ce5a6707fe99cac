// The commands, on images.
#include <set>
#include <spool/core/io/safetensors.hpp>
#include <spool/core/math.hpp>
#include <spool/tests/apps/colours.hpp>

using namespace spool;
using namespace spool::test;

TEST_CASE("a model trains on folders, and its file alone serves eval, predict and more training") {
  const Colours colours;
  const auto trained = colours.train("--epochs 10 --schedule cosine --learning-rate 0.003").json();
  CHECK(trained["steps"] == 50);
  CHECK(trained["val_accuracy"] == 1.0);
  for (const char* key : {"loss", "parameters", "workers", "samples_per_second", "peak_rss_mib", "val_loss"})
    CHECK(trained.at(key) > 0);

  const auto scored =
      run("eval --json --batch-size 5", {"--weights", colours.weights, "--data", colours / "data"}).json();
  CHECK((scored["samples"] == 12 && scored["accuracy"] == 1.0 && scored["top5"] == 1.0));
  CHECK(scored["loss"] == trained["val_loss"]);

  const std::string file = colours / "data/val/blue \"sky\"/33.png";
  const auto guess = run("predict --json", {"--weights", colours.weights, file}).json();
  CHECK((guess["file"] == file && guess["top"].size() == 3 && guess["top"][0]["index"] == 0));
  CHECK((guess["top"][0]["label"] == colours.classes[0] && guess["top"][0]["probability"] > 0.5));

  CHECK(run("train --steps 1 --learning-rate 0 --json", {"--weights", colours.weights, "--data", colours / "data"})
            .json()["val_accuracy"] == 1.0);
}

TEST_CASE("the same seed gives the same file at any number of threads") {
  const Colours colours;
  const auto weights = [&](const std::string& flags) {
    colours.train("--overwrite --steps 7 --dropout 0.2 --clip-norm 1 " + flags).json();
    return read_file(colours.weights);
  };
  const std::string first = weights("--threads 1 --loader-threads 1");
  CHECK((weights("--threads 2 --loader-threads 4") == first));
  CHECK((weights("--threads 5 --loader-threads 1") == first));
  CHECK((weights("--seed 1") != first));
}

TEST_CASE("each training flag changes the result") {
  const Colours colours;
  std::set<double> losses;
  for (const char* flags : {"",
                            "--optimizer adamw",
                            "--optimizer sgd",
                            "--optimizer sgd --momentum 0.9",
                            "--optimizer sgd --momentum 0.9 --nesterov",
                            "--weight-decay 1",
                            "--weight-decay 1 --no-decay norm",
                            "--weight-decay 1 --no-decay bias",
                            "--epsilon 0.1",
                            "--clip-norm 1e-6",
                            "--label-smoothing 0.1",
                            "--norm-momentum 0.5",
                            "--schedule cosine",
                            "--schedule step --milestones 0.2,0.4",
                            "--warmup-epochs 1",
                            "--augment flip",
                            "--resize crop",
                            "--crop-fraction 0.5",
                            "--mean 0.1,0.2,0.3",
                            "--std 1"}) {
    CHECK_MESSAGE(
        losses.insert(colours.train(std::string("--overwrite --steps 3 ") + flags).json()["val_loss"].get<double>())
            .second,
        std::string(flags));
  }
}

TEST_CASE("eval with a run's split and seed scores the same samples") {
  const Colours colours;
  const auto trained = colours.train("--val-split 0.3 --seed 4").json();
  const auto scored =
      run("eval --json --val-split 0.3 --seed 4", {"--weights", colours.weights, "--data", colours / "data"}).json();
  CHECK((scored["samples"] == 10 && scored["loss"] == trained["val_loss"]));
}

TEST_CASE("validation can be turned off") {
  CHECK_FALSE(Colours().train("--steps 1 --val-data none").json().contains("val_loss"));
}

TEST_CASE("an undecodable image stops the run, or is skipped and counted once") {
  const Colours colours;
  colours.write("data/train/green/broken.jpg", "no picture");
  CHECK_CONTAINS(complaint("train --model resnet20", colours.places()), "green/broken.jpg: cannot decode the image");
  const Outcome skipping = colours.train("--bad-files skip --epochs 2");
  CHECK(skipping.json()["skipped_files"] == 1);
  CHECK_CONTAINS(skipping.err, "broken.jpg");
}

TEST_CASE("damaged, mismatched or newer weights are refused") {
  const Colours colours;
  colours.train("--steps 1").json();
  const std::string other = colours / "other.safetensors";
  const auto error_for = [&](const std::function<void(TensorFile&)>& change, const std::string& flags = "",
                             int status = 2) {
    TensorFile file = load_safetensors(colours.weights);
    change(file);
    save_safetensors(other, file);
    return complaint("eval --data synthetic " + flags, {"--weights", other}, status);
  };
  CHECK_CONTAINS(error_for([](TensorFile&) {}, "--model resnet56"), "holds a resnet20, not a resnet56");
  CHECK_CONTAINS(error_for([](TensorFile& file) { file.metadata.clear(); }), "Its tensors fit --model resnet20");
  CHECK_CONTAINS(error_for([](TensorFile& file) { file.metadata.clear(); }, "--model resnet56"),
                 "missing: layer1.3.conv1.weight");
  CHECK_CONTAINS(error_for([](TensorFile& file) { file.metadata["spool.format"] = "3"; }), "Use a newer spool");
  CHECK_CONTAINS(error_for([](TensorFile& file) { file.metadata["spool.model"] = R"({"name": "resnet20"})"; }),
                 "damaged");
  CHECK_CONTAINS(error_for([](TensorFile& file) { file.tensors["fc.bias"].mutable_data()[0] = NAN; }),
                 "'fc.bias' holds NaN");
  CHECK_CONTAINS(error_for([](TensorFile& file) { file.tensors["bn1.running_var"] *= -1; }, "", 1), "output is NaN");
  CHECK_CONTAINS(complaint("translate --weights", {colours.weights}), "spool predict");
  CHECK_CONTAINS(complaint("eval --data synthetic --weights",
                           {colours.write("cut", read_file(colours.weights).substr(0, 500000))}),
                 "cut off");
}

TEST_CASE("a batch too large for memory is refused at once, with one that fits") {
  const std::string message = complaint("train --model resnet50 --batch-size 1000000");
  CHECK_CONTAINS(message, "resnet50 with a batch of 1000000 needs");
  CHECK_CONTAINS(message, "would fit");
}

TEST_CASE("a wrong call exits with 2 and says what is wrong") {
  for (const auto& [line, part] : std::map<std::string, std::string>{
           {"", "name a command"},
           {"train", "--model resnet50"},
           {"train --model resnet5", "The choices are"},
           {"trian", "Did you mean train?"},
           {"train --model resnet20 --batchsize 3", "no flag --batchsize. Did you mean --batch-size?"},
           {"train --model resnet20 --lr=3", "Did you mean --learning-rate?"},
           {"train --model resnet20 --resume", "--out"},
           {"train --model resnet20 --time-limit 5", "such as 11h45m"},
           {"train --model resnet20 --freeze backbone", "would keep layers at their random values"},
           {"export --weights run --out a.onnx --precision bf16", "no flag --precision"},
           {"eval --weights run --epochs 3", "no flag --epochs"},
           {"train --model resnet20 --batch-size 0", "whole number from 1"},
           {"train --model resnet20 --learning-rate nan", "not a number"},
           {"train --model resnet20 --momentum 0.9", "--optimizer sgd"},
           {"train --model resnet20 --schedule step", "--milestones"},
           {"train --model resnet20 --mean 0.1,0.2", "3 channels"},
           {"train --model resnet20 --mean 123,117,104", "from 0 to 1"},
           {"train --model resnet20 --data /no/such/folder", "/no/such/folder: cannot open"},
           {"train --model vgg16 --image-size 28", "Pass --image-size 32"},
           {"train --model resnet20 --device tpu", "no device 'tpu'"},
           {"train --model resnet20 --device cuda", "cannot use "},
           {"train --model resnet20 --precision fp16", "--precision fp16 needs a GPU"},
           {"check --device cpu", "Pass --device cuda"},
           {"eval", "--weights"}}) {
    CHECK_CONTAINS(complaint(line), part);
  }
  CHECK_CONTAINS(complaint("train --model resnet20 --out", {""}), "--out was given an empty value");
}

TEST_CASE(
    "weights for other classes get a new last layer, and what is frozen keeps its bits and costs no backward work") {
  const Colours colours;
  const std::string start = colours / "start/model.safetensors";
  run("train --model resnet20 --image-size 12 --data synthetic --batch-size 2 --steps 2 --json --out",
      {colours / "start"})
      .json();
  TensorFile half = load_safetensors(start);
  for (auto& [name, tensor] : half.tensors)
    tensor = tensor.dtype() == DType::float32 ? tensor.to(DType::bfloat16) : tensor;
  save_safetensors(start, half);
  const auto tuned = [&](const std::string& flags) {
    Words more = colours.places();
    more.insert(more.end(), {"--weights", start});
    const Outcome outcome = run("train --steps 3 --overwrite --optimizer adamw --json " + flags, more);
    CHECK_CONTAINS(outcome.err, "has 10 classes and the data 3, so the last layer (fc) is replaced");
    std::set<std::string> changed;
    for (const auto& [name, tensor] : load_safetensors(colours.weights).tensors) {
      if (!same_bits(tensor, half.tensors.at(name).to(tensor.dtype()))) changed.insert(name.substr(0, name.find('.')));
    }
    return std::pair(changed, outcome.json()["peak_tensor_mib"].get<int>());
  };
  const auto all = tuned(""), head = tuned("--freeze backbone");
  CHECK(all.first.size() == 6);
  CHECK(tuned("--freeze conv1,bn1,layer1,layer2").first == std::set<std::string>{"layer3", "fc"});
  CHECK(head.first == std::set<std::string>{"fc"});
  CHECK(2 * head.second < all.second);
  const std::string freezing = "train --data synthetic --weights " + start + " --freeze ";
  CHECK_CONTAINS(complaint(freezing + "layer"), "no layer 'layer'. It has conv1, bn1, layer1");
  CHECK_CONTAINS(complaint(freezing + "backbone,fc"), "nothing to train");
}

TEST_CASE("eval shows the confusion matrix, and the worst mistakes by file") {
  const Colours colours;
  colours.train("--epochs 10 --schedule cosine --learning-rate 0.003").json();
  const std::string stray = colours.write("data/val/green/stray.png", read_file(colours / "data/val/빨강/35.png"));
  colours.write("data/val/green/0 broken.png", "no picture");
  const Words files{"--weights", colours.weights, "--data", colours / "data", "--bad-files", "skip"};
  const auto review = run("eval --confusion --mistakes --json", files).json();
  CHECK((review["classes"] == colours.classes && review["confusion"].dump() == "[[4,0,0],[0,4,1],[0,0,4]]"));
  REQUIRE(review["mistakes"].size() == 1);
  CHECK((review["mistakes"][0]["file"] == stray && review["mistakes"][0]["predicted"] == "빨강"));
  const std::string text = run("eval --confusion --mistakes", files).out;
  CHECK_CONTAINS(text, " 1   0   4   1  green\n");
  CHECK_CONTAINS(text, "stray.png: green taken for 빨강");
}

TEST_CASE("inference has no pass for batch norm") {
  const std::string profile = run("bench --model resnet20 --batch-size 2 --inference --profile").out;
  CHECK((profile.find("conv2d") != std::string::npos && profile.find("batch_norm") == std::string::npos));
}

TEST_CASE("bf16 halves the activations on any processor, and one that has its instructions says so once") {
  const auto bench = [](const char* isa, const std::string& flags) {
    const Setting tile("SPOOL_ISA", isa);
    return run("bench --model resnet20 --batch-size 16 --warmup 0 --steps 1 --json " + flags);
  };
  const Outcome plain = bench("baseline", ""), advised = bench("amx_model", "");
  const std::string advice = "--precision bf16";
  CHECK((plain.err.find(advice) == std::string::npos && advised.json()["precision"] == "fp32"));
  CHECK((advised.err.find(advice) != std::string::npos && advised.err.find(advice) == advised.err.rfind(advice)));
  CHECK(bench("amx_model", "--precision fp32").err.find(advice) == std::string::npos);
  CHECK(bench("baseline", advice).json()["peak_tensor_mib"] < 0.7 * plain.json()["peak_tensor_mib"].get<double>());
}

TEST_CASE("bench times steps, ops and the loader") {
  const auto timed = run("bench --model resnet20 --batch-size 4 --steps 2 --profile --json").json();
  CHECK((timed["model"] == "resnet20" && timed["batch_size"] == 4 && timed["parameters"] == 269722));
  CHECK(timed["samples_per_second"].get<double>() * timed["step_seconds"].get<double>() == doctest::Approx(4));
  CHECK((timed["first_step_seconds"] > 0 && timed["peak_rss_mib"] > 0));
  CHECK_CONTAINS(timed["profile"].dump(), R"("calls":19.0)");
  for (const auto& op : timed["profile"]) {
    if (op["bound"] != "memory" || op["gflops"] != 0) continue;
    CHECK(op["share_of_bound"].get<double>() ==
          doctest::Approx(op["gb_per_second"].get<double>() / timed["peak_gb_per_second"].get<double>()));
  }
  const Colours colours;
  CHECK(run("bench --input-only --steps 5 --json --data", {colours / "data"}).json()["samples_per_second"] > 0);
}

TEST_CASE("info describes the machine, and a model's layers") {
  CHECK(run("info --threads 3 --json").json()["threads"] == 3);
  const auto model = run("info --model resnet50 --json").json();
  CHECK(model["parameters"] == 25557032);
  CHECK(model["flops"] == 2 * 4089184256);  // torchvision gives 4.089 billion multiply-adds
  CHECK(model["layers"][0] ==
        nlohmann::json(
            {{"name", "conv1"}, {"output", {1, 112, 112, 64}}, {"parameters", 9408}, {"flops", 2 * 9408 * 112 * 112}}));
}
