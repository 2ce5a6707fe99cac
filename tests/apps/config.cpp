// --config, and the config.yaml that a run saves.
#include <filesystem>
#include <spool/tests/apps/colours.hpp>

using namespace spool;
using namespace spool::test;

TEST_CASE("a run's config.yaml repeats it, from any folder") {
  const Colours colours;
  const std::string odd = "data: #1 '한' \"x\"";
  std::filesystem::rename(colours / "data", colours / odd);
  run("train --model resnet20 --image-size 12 --batch-size 8 --epochs 2 --optimizer sgd --momentum 0.9 --nesterov "
      "--seed 010 "
      "--schedule step --milestones 0.5,1 --mean 0.1,0.2,0.3 --learning-rate 0.0123456789 --weight-decay 0.1 "
      "--no-decay bias --json",
      {"--data", std::filesystem::relative(colours / odd), "--out", colours / "run"})
      .json();
  CHECK_CONTAINS(read_file(colours / "run/config.yaml"), "\ndata: \"/");
  run("train --json", {"--config", colours / "run/config.yaml", "--out", colours / "again"}).json();
  for (const std::string file : {"/model.safetensors", "/config.yaml"})
    CHECK(bool{read_file(colours / "run" + file) == read_file(colours / "again" + file)});
}

TEST_CASE("flags win over a config file, however it was saved") {
  const Folder folder;
  const std::string config = folder.write(
      "c.yaml",
      "\xef\xbb\xbf---\r\n# mine\r\nmodel: resnet20\r\nbatch_size: 2\r\nsteps: 9\r\nimage-size: '8'\r\n"
      "val-data: /absent\r\nmomentum: 0.9\r\nsubwords: False\r\njson: true\r\nmean:\r\n  - 0.1\r\n  - 0.2\r\n  - 0.3");
  const auto result = run("train --steps=2 --optimizer adam --val-split 0.1 --mean 0.5 --config", {config}).json();
  CHECK((result["steps"] == 2 && result["val_samples"] == 10));
}

TEST_CASE("a mistake in a config file names its line") {
  const Folder folder;
  for (const auto& [text, part] : std::map<std::string, std::string>{
           {"model: resnet20\nlearning-rat: 1\n",
            "c.yaml, line 2: train has no setting 'learning-rat'. Did you mean learning-rate?"},
           {"model: resnet20\n\nepochs: many\n", "c.yaml, line 3: --epochs: 'many' is not a whole number"},
           {"steps: 1\nsteps: 2\n", "line 2: 'steps' is set twice"},
           {"steps: [1, 2]\n", "line 1: --steps"},
           {"data:\n", "line 1: 'data' needs a value"},
           {"optimizer:\n  name: sgd\n", "line 1: 'optimizer' needs a value"},
           {"a: 1\nmodel: [resnet20\n", "this is not YAML"},
           {"a: " + std::string(5000, '['), "this is not YAML"},
           {"steps: 1\n---\nseed: 1\n", "one YAML document"},
           {"config: c.yaml\n", "no setting 'config'"},
           {"just words\n", "has lines such as"},
           {"format: 3\n", "Use a newer spool"}}) {
    CHECK_CONTAINS(complaint("train --config", {folder.write("c.yaml", text)}), part);
  }
  CHECK_CONTAINS(complaint("train --config", {folder / "absent.yaml"}), "absent.yaml: cannot be read");
}
