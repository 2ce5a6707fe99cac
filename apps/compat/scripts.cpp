// The eight scripts. docs/compat.md says the same for their users.
#include <fmt/format.h>

#include <spool/apps/compat/reporters.hpp>
#include <spool/apps/compat/script.hpp>
#include <spool/apps/compat/seq2seq.hpp>
#include <spool/apps/report/output.hpp>
#include <spool/core/error.hpp>
#include <sstream>

namespace spool::app::compat {

std::string native_model(const std::string& name) {
  const std::map<std::string, std::string> names{{"resnet50", "resnet50-v1"},
                                                 {"resnet101", "resnet101-v1"},
                                                 {"resnet152", "resnet152-v1"},
                                                 {"resnet_v1_50", "resnet50-v1"},
                                                 {"resnet_v1_101", "resnet101-v1"},
                                                 {"resnet_v1_152", "resnet152-v1"},
                                                 {"resnet50_v1.5", "resnet50"},
                                                 {"mobilenet", "mobilenet_v2"},
                                                 {"vgg_a", "vgg11"},
                                                 {"vgg_16", "vgg16"},
                                                 {"vgg_19", "vgg19"}};
  return names.contains(name) ? names.at(name) : name;
}

bool use_gpus(Call& call, int64_t count, bool in_bf16) {
  if (count > 1) call.set("workers", std::to_string(count), "--num_gpus");
  if (call.on_gpu()) return true;
  call.notes.push_back(fmt::format("no GPU is used: this runs on the CPU, in {}{}",
                                   in_bf16 ? "bf16, which stands in for --use_fp16" : "float32",
                                   count > 1 ? ", with a worker for each of --num_gpus" : ""));
  return false;
}

bool use_data(Call& call, const std::string& flag) {
  call.pass(flag, "data");
  const bool real = !call.text(flag).empty() || !call.native("data").empty();
  if (!real) call.notes.push_back("there is no --" + flag + ", so the data is synthetic");
  return real;
}

void use_noise(Call& call, const std::string& batches) {
  if (!call.native("data").empty()) return;
  call.set("synthetic-batches", batches);
  call.set("augment", "none");
  call.set("crop-fraction", "1");
}

bool use_train_dir(Call& call) {
  call.pass("train_dir", "out");
  if (!call.text("train_dir").empty()) call.set("resume");
  return !call.text("train_dir").empty() || !call.native("out").empty();
}

namespace {

void lms_keras(Call& call) {
  use_noise(call, "1");
  if (use_gpus(call, 1)) call.set("device", "cuda:" + std::to_string(call.number("gpu_id", 0)), "--gpu_id");
  Words banner;
  if (call.on("use_lms")) banner.emplace_back("USING LARGE MODEL SUPPORT");
  if (call.real("cuda_memory") > 1) banner.emplace_back("USING CUDA UNIFIED MEMORY");
  if (call.real("cuda_memory") < 1)
    call.notes.emplace_back("--cuda_memory below 1 has no effect here; --memory-budget sets a limit");
  call.reporter = keras_reporter(banner);
}

void vgg16_monitor(Call& call) {
  use_noise(call);
  use_gpus(call, 1);
  call.reporter = monitor_reporter(call.number("monitor_interval", 1));
}

void resnet_main(Call& call) {
  use_gpus(call, 1);
  if (call.text("data_type") == "synthetic") return;  // the other types are told by their content
  use_data(call, "training_data_path");
  if (call.given("validation_data_path")) call.pass("validation_data_path", "val-data");
}

/// "a:2222,a:2223,b:2222" and 4 -> "a:8,b:4", or only their number if all are on this machine.
void use_hosts(Call& call, int64_t each) {
  std::vector<std::pair<std::string, int64_t>> hosts;
  int64_t count = 0;
  std::istringstream list(call.text("workers"));
  for (std::string host; std::getline(list >> std::ws, host, ','); count += each) {
    host = host.substr(0, host.find(':'));
    if (host == "127.0.0.1") host = "localhost";
    const auto known = std::find_if(hosts.begin(), hosts.end(), [&](const auto& other) { return other.first == host; });
    (known != hosts.end() ? *known : hosts.emplace_back(host, 0)).second += each;
  }
  if (hosts.empty()) throw Error("MultiWorker needs --workers host:port,...");
  if (call.number("w_index", 0) >= count / each)
    throw Error("--w_index is beyond the hosts of --workers, which count from 0.");
  std::string slots;
  for (const auto& [host, workers] : hosts) slots += fmt::format("{}{}:{}", slots.empty() ? "" : ",", host, workers);
  const bool here = hosts.size() == 1 && hosts[0].first == "localhost";
  call.set("workers", here ? std::to_string(count) : "", "--workers");
  call.set("hosts", here ? "" : slots, "--workers");
  call.notes.emplace_back("the ports in --workers are ignored: MPI picks its own");
}

void cifar_benchmark(Call& call) {
  const std::string strategy = call.text("distribution_strategy");
  const int64_t gpus = strategy == "OneDevice" ? 1 : call.number("num_gpus", 1);
  use_gpus(call, gpus);
  use_data(call, "data_dir");
  call.reporter = strategy_reporter();
  if (strategy != "MultiWorker") return;
  use_hosts(call, gpus);
  call.finished = call.number("w_index", 0) > 0;
  if (call.finished) note("the copy with --w_index 0 starts the workers on every host, so this one has nothing to do");
}

void use_slim_model(Call& call) {
  call.set("model", native_model(call.text("model_name")), "--model_name");
  use_data(call, "dataset_dir");
}

void slim_train(Call& call) {
  use_slim_model(call);
  use_gpus(call, call.number("num_gpus", 1));
  if (use_train_dir(call)) call.pass("report_every", "checkpoint-every");
  call.reporter = slim_reporter(call.text("model_name"));
}

void input_throughput(Call& call) {
  use_slim_model(call);
  if (call.number("num_gpus", 1) > 1) call.set("workers", call.text("num_gpus"), "--num_gpus");
  call.set("input-only");
  call.reporter = input_reporter(call.text("model_name"));
}

/// The two scripts share their flags, but only one trains.
std::vector<ScriptFlag> slim_flags(bool trains) {
  const auto training = [&](const char* native) { return trains ? native : ""; };
  return {{"model_name",
           "",
           "resnet_v1_50",
           {"resnet_v1_50", "resnet_v1_101", "resnet_v1_152", "vgg_a", "vgg_16", "vgg_19", "mobilenet_v2"}},
          {"dataset_name"},
          {"dataset_dir"},
          {"batch_size", "batch-size", "32"},
          {"num_batching_threads", "loader-threads"},
          {"batch_queue_size", "prefetch"},
          {"num_gpus", "", "1"},
          {"learning_rate", training("learning-rate"), "0.01"},
          {"weight_decay", training("weight-decay"), "4e-5"},
          {"train_steps", training("steps"), "1000"},
          {"train_dir"},
          {"report_every"}};
}

}  // namespace

const std::vector<Script>& scripts() {
  // clang-format off
  static const std::vector<Script> all{
      {"lms_keras", "ResNet-50 at a batch that may not fit",
       "train --model resnet50-v1 --epochs 10 --epsilon 1e-7 --norm-momentum 0.01",
       {{"batch_size", "batch-size", "512"},
        {"image_size", "image-size", "224"},
        {"gpu_id", "", "0"},
        {"use_lms", "", "False"},
        {"cuda_memory", "", "1"}},
       lms_keras, "--batch_size 256 --use_lms"},
      {"vgg16_monitor", "VGG16's time and memory at each step",
       "train --model vgg16 --dropout 0",
       {{"num_iters", "steps", "100"},
        {"batch_size", "batch-size", "32"},
        {"learning_rate", "learning-rate", "1e-4"},
        {"monitor_interval", "", "10"}},
       vgg16_monitor, "--num_iters 20"},
      tf_cnn_benchmarks(),
      {"resnet_main", "ResNet-50 on ImageNet, on a cluster",
       "train --model resnet50 --optimizer sgd --momentum 0.9 --learning-rate 0.0125 --scale-learning-rate true "
       "--warmup-epochs 5 --val-data none",
       {{"training_data_path"},
        {"validation_data_path"},
        {"epochs", "epochs", "5"},
        {"batch_size", "batch-size", "32"},
        {"data_type", "", "", {"images", "tfrecords", "synthetic"}},
        {"data_format", "", "", {"channels_first", "channels_last"}}},
       resnet_main, "--training_data_path imagenet/train --epochs 90"},
      {"cifar_benchmark", "ResNet-56 on CIFAR-10, by a distribution strategy",
       "train --model resnet56 --optimizer sgd --momentum 0.9 --learning-rate 0.1 --weight-decay 2e-4",
       {{"data_dir"},
        {"epochs", "epochs", "1"},
        {"batch_size", "batch-size", "128"},
        {"display_every", "report-every"},
        {"buffer_size"},
        {"verbose"},
        {"train_mode", "", "", {"fit", "loop"}},
        {"distribution_strategy", "", "Mirrored", {"OneDevice", "Mirrored", "MultiWorker"}},
        {"num_gpus", "", "1"},
        {"workers"},
        {"w_type", "", "", {"worker"}},
        {"w_index", "", "0"},
        {"setup_cluster", "", "False"}},
       cifar_benchmark, "--data_dir cifar10 --num_gpus 2"},
      {"slim_train", "ResNet-50 or VGG16 on TFRecords",
       "train --optimizer sgd --no-decay norm,bias --val-data none", slim_flags(true), slim_train,
       "--dataset_dir records --train_dir runs/slim"},
      {"input_throughput", "The speed of slim_train's input alone",
       "bench --warmup 10 --steps 10", slim_flags(false), input_throughput, "--dataset_dir records"},
      {"seq2seq", "Trains a translator (True) or translates (False), by a YAML file",
       "train", {}, seq2seq, "True config.yaml", {"True|False", "CONFIG.yaml"}},
  };
  // clang-format on
  return all;
}

}  // namespace spool::app::compat
