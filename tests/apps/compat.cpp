// spool compat: each script's lines, and the native command that it prints.
#include <filesystem>
#include <regex>
#include <spool/tests/apps/colours.hpp>
#include <spool/tests/data/formats.hpp>

using namespace spool;
using namespace spool::test;

namespace {

const std::string odd_name = "it's \"my\" $HOME `x` 데이터";

/// The numbers that the pattern's groups find. It must match all of standard output.
std::vector<double> parse(const Outcome& outcome, const std::string& pattern) {
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  std::smatch match;
  REQUIRE_MESSAGE(std::regex_match(outcome.out, match, std::regex(pattern)), outcome.out);
  std::vector<double> numbers;
  for (size_t i = 1; i < match.size(); ++i) numbers.push_back(std::stod(match[i]));
  return numbers;
}

std::string native_command(const Outcome& outcome) {
  std::smatch match;
  REQUIRE_MESSAGE(std::regex_search(outcome.err, match, std::regex("the native command is:\n  (.*)\n")), outcome.err);
  return match[1];
}

/// Removes the run's folder, and has a shell make it again.
void check_native_repeats(const Outcome& outcome, const std::string& folder) {
  const std::string weights = read_file(folder + "/model.safetensors");
  REQUIRE(weights.size() > 1000);
  std::filesystem::remove_all(folder);
  const Outcome again = shell(native_command(outcome));
  REQUIRE_MESSAGE(again.status == 0, again.err);
  CHECK(bool{read_file(folder + "/model.safetensors") == weights});
}

/// Twelve pictures with the labels 1 to 3.
std::string write_records(const Folder& folder) {
  std::string shard;
  for (int i = 0; i < 12; ++i)
    shard += record_of(example_of(encode(uniform({40, 50, 3}, 0, 256).to(DType::uint8), "jpeg"), 1 + i % 3));
  folder.write(odd_name + "/train-00000-of-00001", shard);
  return folder / odd_name;
}

const std::string step_line = R"(\timages/sec: (\d+\.\d) \+/- (\d+\.\d) \(jitter = (\d+\.\d)\)\t(\d+\.\d{3})\n)";
const std::string heading = "Step\tImg/sec\ttotal_loss\n",
                  total_lines = R"(-{64}\ntotal images/sec: (\d+\.\d\d)\n-{64}\n)";

}  // namespace

TEST_CASE("lms_keras prints its banners, and trains on one batch an epoch") {
  const Folder folder;
  const Outcome outcome =
      run("compat lms_keras --batch_size 4 --image_size 32 --use_lms --cuda_memory 2 --gpu_id 1 --epochs 2 --out",
          {folder / odd_name});
  const auto losses = parse(outcome,
                            "USING LARGE MODEL SUPPORT\nUSING CUDA UNIFIED MEMORY\n"
                            R"(Epoch 1/2\n4/4 - \d+s - loss: (\S+)\nEpoch 2/2\n4/4 - \d+s - loss: (\S+)\n)");
  CHECK((losses[0] > 6 && losses[1] < losses[0]));
  for (const char* part : {"--gpu_id has no effect", "on the CPU, in float32", "--model resnet50-v1", "--epsilon 1e-7",
                           "--norm-momentum 0.01"})
    CHECK_CONTAINS(outcome.err, part);
  check_native_repeats(outcome, folder / odd_name);
  CHECK(run("compat lms_keras --batch_size=2 --image_size=32 --nouse_lms --steps 1 --json").json()["steps"] == 1);
}

TEST_CASE("vgg16_monitor's summary is that of its lines") {
  const std::string line = R"( iteration: memory usage (\d+\.\d\d)MB, consume time (\d+\.\d{4})s\n)";
  const auto found =
      parse(run("compat vgg16_monitor --num_iters 3 --batch_size 1 --monitor_interval 2 --image-size 32"),
            R"(\[\*\] 0)" + line + R"(\[\*\] 2)" + line +
                R"(consumed time: (\S+)\naverage memory usage: (\d+\.\d\d)MB\nmaximum memory usage: (\d+\.\d\d)MB\n)");
  CHECK(found[0] > 3 * 527);  // the weights and Adam's two moments
  CHECK(found[4] > found[1] + found[3]);
  CHECK((std::abs(found[5] - (found[0] + found[2]) / 2) < 0.011 && found[6] == std::max(found[0], found[2])));
}

TEST_CASE("--use_fp16 means bf16 on a processor that has its instructions, and nothing on another") {
  const auto timed = [](const char* isa) {
    const Setting tile("SPOOL_ISA", isa);
    return run("compat tf_cnn_benchmarks --model resnet20 --batch_size 2 --steps 2 --use_fp16");
  };
  const Outcome gaining = timed("avx512_bf16_model"), other = timed("baseline");
  CHECK_CONTAINS(gaining.err, "in bf16, which stands in for --use_fp16");
  CHECK_CONTAINS(native_command(gaining), "--precision bf16");
  CHECK_CONTAINS(other.err, "--use_fp16 has no effect");
  CHECK(native_command(other).find("--precision") == std::string::npos);
}

TEST_CASE("tf_cnn_benchmarks' figures are those of the run's steps") {
  const Folder folder;
  const Outcome outcome =
      run("compat tf_cnn_benchmarks --model=resnet56 --batch_size 8 --num_batches 2 --num_warmup_batches 1 "
          "--display_every 2 "
          "--optimizer momentum --data_format NCHW --report-every 1 --train_dir",
          {folder / odd_name, "--use_fp16", "", "--data_dir", ""});
  const auto found = parse(outcome, heading + "1" + step_line + "2" + step_line + total_lines);
  std::vector<nlohmann::json> steps;
  std::istringstream metrics(read_file(folder / odd_name + "/metrics.jsonl"));
  for (std::string line; std::getline(metrics, line);) steps.push_back(nlohmann::json::parse(line));
  const double first = steps.at(1)["samples_per_second"], second = steps.at(2)["samples_per_second"],
               apart = std::abs(first - second) / 2;
  const std::vector<double> expected{first,
                                     0,
                                     0,
                                     steps[1]["loss"],
                                     2 / (1 / first + 1 / second),
                                     apart / std::sqrt(2),
                                     1.4826 * apart,
                                     steps[2]["loss"],
                                     2 / (1 / first + 1 / second)};
  for (size_t i = 0; i < expected.size(); ++i) CHECK(std::abs(found[i] - expected[i]) < (i % 4 == 3 ? 0.00051 : 0.051));
  for (const char* part :
       {"--data_format has no effect", "--momentum 0.9 --nesterov", "--no-decay norm", "--weight-decay 4e-5"})
    CHECK_CONTAINS(outcome.err, part);
  check_native_repeats(outcome, folder / odd_name);
}

TEST_CASE("tf_cnn_benchmarks times the forward pass, reads records, and is shortened by --steps") {
  const Folder folder;
  const Outcome forward = run(
      "compat tf_cnn_benchmarks --model resnet56 --batch_size 2 --num_batches 1 --forward_only=True --optimizer adam");
  parse(forward, heading + "1" + step_line + total_lines);
  CHECK_CONTAINS(native_command(forward), "--inference");
  CHECK_CONTAINS(forward.err, "--optimizer has no effect");
  const Outcome real =
      run("compat tf_cnn_benchmarks --model resnet50_v1.5 --batch_size 2 --image-size 32 --steps 2 --data_name "
          "imagenet --data_dir",
          {write_records(folder)});
  parse(real, heading + "1" + step_line + total_lines);
  CHECK_CONTAINS(real.err, "12 images; 3 classes");
}

TEST_CASE("tf_cnn_benchmarks has its own defaults and schedules, and one throughput") {
  const auto native = [](const std::string& flags) {
    return native_command(run("compat tf_cnn_benchmarks --image-size 1 --model " + flags));  // too small to start
  };
  for (const auto& [flags, part] : std::map<std::string, std::string>{
           {"resnet56", "--batch-size 128"},
           {"resnet56 --task_index 0 --cross_replica_sync", "--learning-rate 0.1 --schedule step --milestones 82,123"},
           {"resnet101", "--batch-size 32"},
           {"resnet50", "--learning-rate 0.032 --schedule step --milestones 30,60,80,90 --gamma 0.1 --warmup-epochs 5"},
           {"vgg16 --num_epochs 0.5 --num_warmup_batches 0", "--steps 10010"},
           {"vgg16 --piecewise_learning_rate_schedule 0.4;2;0.2;5;0.1",
            "--learning-rate 0.4 --schedule step --milestones 2,5 --gamma 0.5"},
           {"vgg16 --num_epochs 5 --init_learning_rate 1 --num_epochs_per_decay 2 --learning_rate_decay_factor 0.9",
            "--milestones 2,4 --gamma 0.9"}})
    CHECK_CONTAINS(native(flags), part);
  const Outcome outcome =
      run("compat tf_cnn_benchmarks --model resnet20 --batch_size 2 --num_batches 3 --xla --nouse_datasets --json");
  const std::string total = outcome.err.substr(outcome.err.find("total images/sec: ") + 18);
  CHECK(std::abs(std::stod(total) - outcome.json()["samples_per_second"].get<double>()) < 0.0051);
  for (const char* part : {"--xla has no effect", "--use_datasets has no effect"}) CHECK_CONTAINS(outcome.err, part);
}

TEST_CASE("resnet_main trains on folders, or on synthetic data") {
  const Colours colours;
  const Outcome outcome =
      run("compat resnet_main --epochs 1 --data_type images --data-format channels_first --image-size 32 --json "
          "--training_data_path",
          {colours / "data/train", "--validation_data_path", colours / "data/val", "--out", colours / odd_name});
  CHECK((outcome.json()["steps"] == 2 && outcome.json()["val_samples"] == 12));
  CHECK_CONTAINS(outcome.err, "--data_format has no effect");
  check_native_repeats(outcome, colours / odd_name);
  const Outcome alone = run("compat resnet_main --epochs 1 --batch_size 2 --image-size 32");
  parse(alone, "trained 10 steps in .*\n.*\n");
  CHECK_CONTAINS(alone.err, "the data is synthetic");
}

TEST_CASE("slim_train and input_throughput read TFRecords") {
  const Folder folder;
  const std::string flags =
      " --model_name resnet_v1_50 --dataset_name imagenet --batch_size 4 --num_batching_threads 3 --batch_queue_size "
      "50 "
      "--train_steps 2 --report_every 1 --image-size 32 --dataset_dir";
  const Outcome outcome = run("compat slim_train" + flags, {write_records(folder), "--train_dir", folder / "run"});
  parse(outcome, "Model: resnet_v1_50\ntrained 2 steps in .*\n.*\nweights: .*\nreport: .*\n");
  CHECK_CONTAINS(native_command(outcome), "--checkpoint-every 1");
  check_native_repeats(outcome, folder / "run");
  const Outcome input = run("compat input_throughput" + flags, {write_records(folder)});
  const auto rates =
      parse(input, R"(Model: resnet_v1_50\nWarming up\nProfiling\nBatches/sec = (\S+)\nImages/sec = (\S+)\n)");
  CHECK(rates[1] == doctest::Approx(4 * rates[0]).epsilon(1e-3));
  CHECK_CONTAINS(input.err, "--train_steps has no effect");
}

TEST_CASE("seq2seq trains and translates by a YAML file as people save it") {
  const Folder folder;
  folder.write(odd_name + "/text/en", "Go.\nRun!\nWho, me?\n");
  folder.write(odd_name + "/text/ko", "가.\n뛰어!\n누구, 나?\n");
  const std::string config =
      folder.write(odd_name + "/config.yaml",
                   "\xef\xbb\xbf# mine\r\ntrain: &all\r\n  source_data_path: ./text/en  # "
                   "English\r\n  target_data_path: \"text/ko\"\r\n\t\r\n  num_words: 2e4\r\n"
                   "  batch_size: '3'\r\n  epochs: 60\r\n  learning_rate: 1e-2\r\n  hidden: "
                   "32\r\n  save_model_path: model\r\ntest:\r\n  <<: *all\r\n  batch_size: 2\r\nseed: 3");
  const Outcome trained = run("compat seq2seq True", {config});
  parse(trained, "trained 60 steps in .*\n.*\nweights: .*\n");
  CHECK_CONTAINS(trained.err, "line 15: seed is in no section");
  check_native_repeats(trained, folder / odd_name + "/model");
  const Outcome translated = run("compat seq2seq False", {config});
  CHECK(translated.out == "가.\n뛰어!\n누구, 나?\n");
  CHECK_CONTAINS(translated.err, "line 8: epochs has no effect");
  CHECK(shell(native_command(translated)).out == translated.out);
}

TEST_CASE("a mistake in the YAML file names its line") {
  const Folder folder;
  const std::string most =
      "# a\ntrain:\n  source_data_path: a\n  target_data_path: b\n  num_words: 9\n  batch_size: 2\n  save_model_path: "
      "c\n";
  for (const auto& [text, part] : std::map<std::string, std::string>{
           {most, "c.yaml, line 2: the section `train:` lacks the key epochs"},
           {most + "\tepochs: 1\n", "c.yaml, line 8: YAML is indented with spaces"},
           {most + "  epochs: 1.5\n", "c.yaml, line 8: --epochs: '1.5' is not a whole number"},
           {most + "  epochs: 1\n  hiden: 3\n", "c.yaml, line 9: train has no setting 'hiden'. Did you mean hidden?"},
           {"train:\nepochs: 1\n", "c.yaml, line 1: `train:` needs its keys"},
           {"test:\n  epochs: 1\n", "c.yaml, line 1: there is no section `train:`"}})
    CHECK_CONTAINS(complaint("compat seq2seq True", {folder.write("c.yaml", text)}), part);
}

TEST_CASE("a wrong call names the script's own flag") {
  for (const auto& [line, part] : std::map<std::string, std::string>{
           {"", "tf_cnn_benchmarks"},
           {"lms_kera", "Did you mean lms_keras?"},
           {"lms_keras --use_lsm", "lms_keras has no flag --use_lsm. Did you mean --use_lms?"},
           {"lms_keras --batch_size", "--batch_size needs a value"},
           {"lms_keras --batch_size -1", "--batch_size: "},
           {"lms_keras --use_lms=maybe", "none of True, False"},
           {"lms_keras --batch_size 2 4", "'4' belongs to no flag"},
           {"tf_cnn_benchmarks --model resnet50 --optimizer rmsprop", "would change the result"},
           {"tf_cnn_benchmarks --model resnet50 --gradient_clip 1 --fp16_vars",
            "--gradient_clip=1: spool clips by the norm"},
           {"tf_cnn_benchmarks --model resnet50 --piecewise_learning_rate_schedule 1;2;0.5;4;0.1", "the same factor"},
           {"tf_cnn_benchmarks --model resnet50 --data_name cifar10", "does not go with"},
           {"tf_cnn_benchmarks --model resnet50 --display_every 0", "--display_every: '0' is not a whole number"},
           {"seq2seq config.yaml", "True|False CONFIG.yaml"}})
    CHECK_CONTAINS(complaint("compat " + line), part);
}

TEST_CASE("a typed flag of the script holds beside native ones, or is named as overruled") {
  const Colours colours;
  const std::string config = colours.write("c.yaml", "batch-size: 2\nimage-size: 8\ndata: " + colours / "data");
  const Outcome outcome = run("compat cifar_benchmark --epochs 1 --batch_size 11 --steps 100 --data_dir absent --json",
                              {"", "--config", config, "--data", colours / "data"});
  CHECK(outcome.json()["steps"] == 3);
  CHECK_CONTAINS(outcome.err, "--data_dir is overruled");
  const Outcome real = run("compat tf_cnn_benchmarks --model resnet56 --steps 1 --config", {config});
  CHECK((real.status == 0 && real.err.find("synthetic") == std::string::npos));
}

TEST_CASE("MultiWorker's other copies have nothing to do") {
  const Outcome outcome =
      run("compat cifar_benchmark --distribution_strategy MultiWorker --workers localhost:1,localhost:2 --w_type "
          "worker --w_index 1");
  CHECK((outcome.status == 0 && outcome.out.empty()));
  CHECK_CONTAINS(outcome.err, "nothing to do");
}

#ifdef SPOOL_WORKERS
TEST_CASE("cifar_benchmark's devices are workers") {
  for (const std::string strategy :
       {"Mirrored --num_gpus 2", "MultiWorker --workers localhost:1,localhost:2 --setup_cluster"}) {
    const Folder folder;
    const Outcome outcome =
        run("compat cifar_benchmark --epochs 1 --batch_size 2 --train_mode loop --verbose 2 --synthetic-batches 3 "
            "--distribution_strategy " +
                strategy,
            {"--out", folder / odd_name});
    parse(outcome, R"(Number of devices: 2\nTraining\.\.\.\nEpoch 1/1\n12/12 - .*\nTraining Done\.\n)");
    CHECK(outcome.err.find("native command") == outcome.err.rfind("native command"));
    check_native_repeats(outcome, folder / odd_name);
  }
}

TEST_CASE("tf_cnn_benchmarks takes the flags with which it trains on ImageNet") {
  const Folder folder;
  const Outcome outcome =
      run("compat tf_cnn_benchmarks --data_format=NCHW --batch_size=2 --model=resnet50 --optimizer=momentum "
          "--variable_update=replicated --nodistortions --gradient_repacking=8 --num_gpus=2 --num_epochs=90 "
          "--weight_decay=1e-4 --use_fp16 --image-size 32 --steps 2",
          {"--data_dir=" + write_records(folder), "--train_dir=" + folder / "run"});
  parse(outcome, heading + "1" + step_line + total_lines);
  for (const char* part : {"--epochs 90", "--learning-rate 0.002 "}) CHECK_CONTAINS(native_command(outcome), part);
}

TEST_CASE("tf_cnn_benchmarks under mpirun prints once, and its native command starts the workers") {
  const Folder folder;
  const Outcome outcome = Process(
                              "compat tf_cnn_benchmarks --model resnet50 --batch_size 2 --variable_update horovod "
                              "--image-size 32 --steps 2",
                              {"--use_fp16", "", "--train_dir", folder / "run"}, mpirun)
                              .finish();
  parse(outcome, heading + "1" + step_line + total_lines);
  CHECK_CONTAINS(native_command(outcome), "--workers 2");
  check_native_repeats(outcome, folder / "run");
}
#endif
