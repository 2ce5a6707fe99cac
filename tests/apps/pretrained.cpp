// Pretrained weights get a last layer that is fitted on their features, and are fine-tuned only on request.
#include <filesystem>
#include <spool/core/math.hpp>
#include <spool/inference/classifier.hpp>
#include <spool/inference/hub.hpp>
#include <spool/nn/models/image_models.hpp>
#include <spool/tests/apps/colours.hpp>

using namespace spool;
using namespace spool::test;

namespace {

/// Colours, and a small vision transformer for two other classes.
struct Pretrained : Colours {
  const std::string start = *this / "start.safetensors";

  Pretrained() {
    const nn::VisionTransformerOptions sizes{.classes = 2,
                                             .size = 16,
                                             .patch = 4,
                                             .layers = 2,
                                             .heads = 2,
                                             .width = 16,
                                             .layer_scale = true,
                                             .joins_mean = true};
    set_seed(0);
    save_model(start, nn::VisionTransformer(sizes),
               {.model = "dinov2", .classes = {"x", "y"}, .preprocessing = {.size = 16}, .vit = sizes});
  }

  std::string line(const std::string& out, const std::string& flags, const std::string& data = "data") const {
    return "train " + *this / data + " --weights " + start + " --json --out " + *this / out + " " + flags;
  }
  NamedTensors tensors(const std::string& file) const { return load_safetensors(*this / file).tensors; }

  /// Pictures whose red and blue are each dim or bright, and a table with a cell for each.
  void add_table(const std::string& header, const std::function<std::string(int64_t red, int64_t blue)>& cell) const {
    std::string table = header + "\n";
    Random random;
    for (int64_t i = 0; i < 120; ++i) {
      const int64_t red = i % 2 * 150 + random.below(60), blue = i / 2 % 2 * 150 + random.below(60);
      const std::string name = std::to_string(i) + ".png";
      write("table/" + name,
            encode(picture(16, 16, 3, [&](int64_t, int64_t, int64_t c) { return c == 0   ? red
                                                                                : c == 2 ? blue
                                                                                         : 90; }),
                   "png"));
      table += name + "," + cell(red, blue) + "\n";
    }
    write("table/labels.csv", table);
  }
};

}  // namespace

TEST_CASE("with no flags, only the last layer is fitted, and the result is what eval and the library find") {
  const Pretrained own;
  const auto result = run(own.line("run", "")).json();
  CHECK(result["steps"] == 0);
  CHECK(result["val_accuracy"] == 1);
  NamedTensors before = own.tensors("start.safetensors"), after = own.tensors("run/best.safetensors");
  CHECK(after.at("heads.head.weight").shape() == Shape{3, 32});
  for (NamedTensors* all : {&before, &after})
    std::erase_if(*all, [](const auto& entry) { return entry.first.starts_with("heads."); });
  CHECK(same_bits(before, after));
  CHECK(run("eval --json --weights " + own / "run" + " " + own / "data").json()["loss"] == result["val_loss"]);
  CHECK(Classifier(own / "run").classify_file(own / "data/val/green/34.png")[0].label == "green");
  CHECK_CONTAINS(run("compare " + own / "run").out, "100.00");
}

TEST_CASE("the fitted layer and the fine-tuning have the same bits at any thread count, and across stops") {
  const Pretrained own;
  run(own.line("whole", "--epochs 2 --threads 1 --batch-size 4")).json();
  int parts = 1;
  while (run(own.line("parts", "--resume --time-limit 0s --threads 3 --batch-size 4")).json()["finished"] == false)
    REQUIRE(++parts < 50);
  CHECK(parts > 5);
  CHECK_CONTAINS(complaint(own.line("parts", "--resume --image-size 20")), "other pictures, weights or settings");
  CHECK_CONTAINS(complaint(own.line("parts", "--resume --learning-rate 0.1")), "has fitted a last layer");
  while (run(own.line("parts", "--resume --epochs 2 --time-limit 0s --batch-size 4")).json()["finished"] == false)
    REQUIRE(++parts < 80);
  CHECK(same_bits(own.tensors("whole/model.safetensors"), own.tensors("parts/model.safetensors")));
  CHECK(same_bits(own.tensors("whole/best.safetensors"), own.tensors("parts/best.safetensors")));
  CHECK(!same_bits(own.tensors("whole/model.safetensors").at("class_token"),
                   own.tensors("start.safetensors").at("class_token")));
}

TEST_CASE("fine-tuning that does harm leaves the fitted layer as the best weights") {
  const Pretrained own;
  run(own.line("head", "")).json();
  const auto result = run(own.line("run", "--epochs 9 --weight-decay 20000 --patience 2 --batch-size 4")).json();
  CHECK(result["steps"] == 18);
  CHECK(!result.contains("best_epoch"));
  CHECK(same_bits(own.tensors("run/best.safetensors"), own.tensors("head/model.safetensors")));
}

TEST_CASE("a command that names its rate or its optimizer fits no layer first") {
  const Pretrained own;
  for (const char* flags : {"--learning-rate 0.001", "--optimizer adam"}) {
    const auto result = run(own.line("run", std::string(flags) + " --overwrite")).json();
    CHECK(result["steps"] == 2);
    CHECK(!result.contains("penalty"));
  }
}

TEST_CASE("the report is one file that shows wrong labels and copies, and its names stay text") {
  const Pretrained own;
  std::filesystem::rename(own / "data/train/green/1.png", own / "data/train/빨강/<img src=x onerror='a'>&.png");
  std::filesystem::copy(own / "data/train/green/4.png", own / "data/val/green/twin.png");
  const std::string html = read_file(run(own.line("run", "")).json()["report"]);
  CHECK_CONTAINS(html.substr(html.find("Likely wrong labels")), "&#60;img src=x onerror=&#39;a&#39;&#62;&#38;.png");
  CHECK_CONTAINS(html.substr(html.find("<h2>Copies")), "twin.png");
  for (const char* part :
       {"Confusion matrix", "<th>blue &#34;sky&#34;", "<svg", "src='data:image/png;base64,iVBORw0KGgo"})
    CHECK_CONTAINS(html, part);
  CHECK(html.find("<img src=x") == std::string::npos);
  own.write("run/report.html", "mine");
  CHECK(!run(own.line("run", "--overwrite")).json().contains("report"));
  CHECK(read_file(own / "run/report.html") == "mine");
}

TEST_CASE("several labels are learnt alike from lists, from a column for each, and from a row for each") {
  const Pretrained own;
  const auto list = [](const char* mark) {
    return [=](int64_t red, int64_t blue) {
      return std::string("\"") + (red > 99 ? "red" : "") + (red > 99 && blue > 99 ? mark : "") +
             (blue > 99 ? "blue" : "") + "\"";
    };
  };
  own.add_table("file,labels", list("|"));
  CHECK_CONTAINS(complaint(own.line("run", "", "table")), "--task multi-label");
  CHECK_CONTAINS(run("info --task multi-label " + own / "table").out, "2 labels: ");
  const auto scores = [&] { return run(own.line("run", "--task multi-label --overwrite", "table")).json(); };
  const auto answers = [&](const char* file) {
    return run("predict --json --weights " + own / "run", {own / file}).json()["top"];
  };
  int64_t row = 0;
  for (int form = 0; form < 5; ++form) {
    CAPTURE(form);
    if (form == 1 || form == 2) own.add_table("file,labels", list(form == 1 ? " " : ", "));
    if (form == 3)
      own.add_table("file,red,blue", [](int64_t red, int64_t blue) {
        return std::to_string(red / 150) + "," + std::to_string(blue / 150);
      });
    if (form == 4)
      own.add_table("file,label", [&](int64_t red, int64_t blue) {
        return list(("\"\n" + std::to_string(row++) + ".png,\"").c_str())(red, blue);
      });
    const auto result = scores();
    CHECK(result["val_mean_average_precision"] == 1);
    CHECK(result["val_f1"] == 1);
    CHECK(answers("table/3.png").size() == 2);
    CHECK(answers("table/3.png")[1]["probability"] > 0.9);
    CHECK(answers("table/0.png")[0]["probability"] < 0.1);
  }
  CHECK(run("eval --json --weights " + own / "run" + " " + own / "table").json()["f1"] == 1);
  CHECK(run(own.line("tuned", "--task multi-label --epochs 1", "table")).json()["val_f1"] == 1);
}

TEST_CASE("a number is learnt in its own units, however the table writes it") {
  const Pretrained own;
  own.add_table("file,weight", [](int64_t red, int64_t) { return std::to_string(5000 + 10 * red) + ".5"; });
  CHECK_CONTAINS(complaint(own.line("run", "", "table")), "--task regression");
  const auto result = run(own.line("run", "--task regression", "table")).json();
  CHECK(result["val_r2"] > 0.99);
  CHECK(result["val_mean_absolute_error"] < 50);
  const Tensor pixels = picture(16, 16, 3, [](int64_t, int64_t, int64_t c) { return c == 0 ? 180 : c == 2 ? 30 : 90; });
  const float predicted =
      run("predict --json --weights " + own / "run", {own.write("new.png", encode(pixels, "png"))}).json()["value"];
  CHECK(predicted == doctest::Approx(6800).epsilon(0.01));
  const Classifier model(own / "run");
  CHECK(model.values(model.batch({{pixels.data<void>(), 16, 16}})).item() == predicted);
  CHECK_ERROR(model.classify_file(own / "new.png"), "predicts a number");

  own.add_table("file,weight", [](int64_t red, int64_t) { return "\"" + std::to_string(5000 + 10 * red) + ",5\""; });
  CHECK(run(own.line("commas", "--task regression", "table")).json()["val_mean_absolute_error"] ==
        result["val_mean_absolute_error"]);
  CHECK(run(own.line("tuned", "--task regression --epochs 1", "table")).json()["val_r2"] > 0.9);
  CHECK_CONTAINS(complaint(own.line("classes", "--task regression")), "a regression needs numbers");
}

TEST_CASE("embed writes a row for each picture, in the order given") {
  const Pretrained own;
  const Words files{own / "data/val/green/34.png", own / "data/train/green/1.png"};
  CHECK(run("embed --json --weights " + own.start + " --out " + own / "f.npy", files).json()["columns"] == 32);
  const Classifier model(own.start);
  const Tensor second = model.features(model.batch_of_crops({data::read_image(files[1], model.info().preprocessing)}));
  CHECK(read_file(own / "f.npy").substr(128 + 32 * 4) ==
        std::string(static_cast<const char*>(second.data<void>()), second.bytes()));
  CHECK_CONTAINS(complaint("embed --weights " + own.start + " --out " + own.write("mine.npy", "x"), files),
                 "--overwrite");
}

TEST_CASE("offline, the default names the way to train from scratch, and a path is never looked up") {
  const Colours colours;
  const Setting home("HF_HOME", colours.path().c_str()), offline("HF_HUB_OFFLINE", "1");
  CHECK_CONTAINS(complaint("train " + colours / "data"), "--model resnet18");
  CHECK_CONTAINS(complaint("train " + colours / "dota"), "no such");
  CHECK(names_hub_model("facebook/dinov2-small"));
  CHECK(names_hub_model("timm/resnet18.a1_in1k"));
  for (const char* path :
       {"runs/photos", "./a/b", "../a", "/a", "a/b/c", "a", "a/", "mine/model.safetensors", "a/b.onnx", "~/a"})
    CHECK(!names_hub_model(path));
}

TEST_CASE("int8 scores nearly as float32 does, whatever the batch and the threads, and does not train") {
  const Pretrained own;
  own.add_table("file,weight", [](int64_t red, int64_t) { return std::to_string(red) + ".5"; });
  CHECK_CONTAINS(complaint(own.line("run", "--task regression --precision int8", "table")), "for inference");
  run(own.line("run", "--task regression", "table")).json();
  const auto value = [&](const std::string& flags, const std::vector<std::string>& files) {
    const std::string lines = run("predict --json --weights " + own / "run" + flags, files).out;
    return nlohmann::json::parse(lines.substr(0, lines.find('\n')))["value"].get<double>();
  };
  const std::string first = own / "table/5.png";
  const double exact = value("", {first}), rounded = value(" --precision int8", {first});
  CHECK((exact != rounded && std::abs(exact - rounded) < 15));
  CHECK(value(" --precision int8 --threads 1", {first, own / "table/6.png"}) == rounded);
}
