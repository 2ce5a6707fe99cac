// tf_cnn_benchmarks, with all of its flags. Each works, or has no effect, or is refused.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <spool/apps/compat/reporters.hpp>
#include <spool/apps/compat/script.hpp>
#include <spool/core/workers.hpp>
#include <sstream>

namespace spool::app::compat {
namespace {

/// What the script makes of a model.
struct Workload {
  bool cifar, imagenet_resnet;
  int64_t batch_size, workers;

  double batches_per_epoch() const {
    return (cifar ? 50'000.0 : 1'281'167.0) / static_cast<double>(batch_size * workers);
  }
};

std::string written(double number) { return fmt::format("{:.10g}", number); }

/// That of a native flag, if one overrules the script's.
int64_t count_of(const Call& call, const char* native, int64_t otherwise) {
  const int64_t given = std::strtoll(call.native(native).c_str(), nullptr, 10);
  return 0 < given && given <= 1'000'000'000 ? given : otherwise;
}

Workload workload_of(Call& call, const std::string& model) {
  const bool cifar = std::set<std::string>{"resnet20", "resnet32", "resnet44", "resnet56", "resnet110"}.contains(model);
  if (call.given("data_name") && (call.text("data_name") == "cifar10") != cifar) {
    throw Error(
        fmt::format("--data_name {} does not go with --model {}. Use resnet20, 32, 44, 56 or 110 for cifar10, and the "
                    "others for imagenet.",
                    call.text("data_name"), model));
  }
  int64_t batch_size = call.number("batch_size", 0);
  if (batch_size == 0)
    batch_size = cifar ? 128 : model == "resnet101" || model == "resnet152" || model == "mobilenet" ? 32 : 64;
  call.set("batch-size", std::to_string(batch_size), "--batch_size");
  const int64_t workers =
      Workers::launched() > 1 ? Workers::launched() : count_of(call, "workers", call.number("num_gpus", 1));
  return {cifar, !cifar && model.starts_with("resnet"), batch_size, workers};
}

void choose_data(Call& call, const Workload& workload) {
  if (!use_data(call, "data_dir")) return use_noise(call, written(std::ceil(workload.batches_per_epoch())));
  if (!workload.cifar) call.set("first-label", "1");
  const bool distorted = call.on("distortions");
  if (workload.cifar) return call.set("augment", distorted ? "standard" : "none");
  if (distorted)
    throw Error(
        "--distortions would change the colours in a way that spool lacks. Pass --nodistortions, and --augment "
        "crop,flip,trivial for others.");
  if (call.text("resize_method") != "bilinear")
    throw Error("--resize_method would change the pictures: spool resizes only by bilinear.");
}

struct Rates {
  double first, gamma = 0.1, warmup_epochs = 0;
  std::vector<double> milestones = {};
};

/// "0.1;30;0.01;60;0.001".
Rates piecewise_rates(const std::string& schedule) {
  std::vector<double> numbers;
  std::istringstream pieces(schedule + ";");
  char separator = 0;
  for (double number = 0; pieces >> number >> separator && separator == ';';) numbers.push_back(number);
  if (!pieces.eof() || numbers.size() % 2 == 0)
    throw Error("--piecewise_learning_rate_schedule must be like '0.1;30;0.01;60;0.001'.");
  Rates rates{numbers[0]};
  for (size_t i = 1; i < numbers.size(); i += 2) {
    const double gamma = numbers[i + 1] / numbers[i - 1];
    if (i > 1 && !(std::abs(gamma / rates.gamma - 1) < 1e-6))
      throw Error(
          "--piecewise_learning_rate_schedule cannot be followed: spool changes the rate by the same factor each "
          "time.");
    rates.gamma = gamma;
    rates.milestones.push_back(numbers[i]);
  }
  return rates;
}

Rates rates_of(Call& call, const Workload& workload, double epochs) {
  const bool piecewise = call.given("piecewise_learning_rate_schedule");
  if (piecewise && call.given("init_learning_rate"))
    throw Error("--piecewise_learning_rate_schedule has its own first rate. Leave out --init_learning_rate.");
  if (piecewise || call.given("init_learning_rate")) {
    Rates rates = piecewise ? piecewise_rates(call.text("piecewise_learning_rate_schedule"))
                            : Rates{call.real("init_learning_rate")};
    rates.warmup_epochs = call.real("num_learning_rate_warmup_epochs");
    if (piecewise) return rates;
    const double every = call.real("num_epochs_per_decay");
    rates.gamma = call.real("learning_rate_decay_factor");
    if (call.given("data_dir") && !call.given("num_epochs"))
      epochs = std::min(call.real("num_batches"), 100 * every);  // its size is not known yet
    if (every > 0 && epochs / every > 10'000)
      throw Error("--num_epochs_per_decay may lower the rate up to 10,000 times.");
    for (int count = 1; every > 0 && rates.gamma > 0 && (count == 1 || count * every < epochs); ++count)
      rates.milestones.push_back(count * every);
    return rates;
  }
  if (workload.cifar) return {0.1, 0.1, 0, {82, 123}};
  if (!workload.imagenet_resnet) return {0.005};
  const int64_t samples = workload.batch_size * (call.text("variable_update") == "replicated" ? 1 : workload.workers);
  return {call.real("resnet_base_lr") * static_cast<double>(samples) / 256, 0.1, 5, {30, 60, 80, 90}};
}

void choose_descent(Call& call, const Workload& workload, double epochs) {
  const std::string optimizer = call.text("optimizer"), update = call.text("variable_update");
  if (optimizer == "rmsprop")
    throw Error(
        "--optimizer rmsprop would change the result: TensorFlow's formula is another than spool's. Use sgd, momentum "
        "or adam.");
  call.set("optimizer", optimizer == "momentum" ? "sgd" : optimizer);
  if (optimizer == "momentum") {
    call.pass("momentum", "momentum");
    call.set("nesterov", call.real("momentum") > 0 ? "true" : "");
  }
  const bool adam = optimizer.starts_with("adam");
  if (adam) call.pass("adam_epsilon", "epsilon");
  call.pass("weight_decay", "weight-decay");
  if (update == "independent" && workload.workers > 1)
    throw Error("--variable_update independent would change the result: spool's workers always share their gradients.");
  // In these modes the script adds up the workers' gradients, where spool takes their mean.
  const bool summed = !adam && update != "parameter_server";
  const Rates rates = rates_of(call, workload, epochs);
  call.set("learning-rate", written(rates.first * static_cast<double>(summed ? workload.workers : 1)),
           "--init_learning_rate");
  if (!call.native("learning-rate").empty()) return;  // the model's schedule belongs to its own rate
  if (rates.warmup_epochs > 0)
    call.set("warmup-epochs", written(rates.warmup_epochs), "--num_learning_rate_warmup_epochs");
  if (rates.milestones.empty()) return;
  call.set("schedule", "step");
  call.set("milestones", fmt::format("{:.10g}", fmt::join(rates.milestones, ",")));
  call.set("gamma", written(rates.gamma));
}

void choose_machine(Call& call) {
  const std::string device = call.text("device");
  if (device != "gpu" && device != "GPU") call.set("device", device == "CPU" ? "cpu" : device, "--device");
  const bool halves = (call.on_gpu() || cpu_gains_from_bf16()) && call.on("use_fp16");
  const bool gpu = use_gpus(call, call.number("num_gpus", 1), halves);
  if (halves) call.set("precision", gpu ? "fp16" : "bf16");
  if (call.number("num_intra_threads", 0) > 0) call.pass("num_intra_threads", "threads");
  if (call.number("datasets_num_private_threads", 0) > 0) call.pass("datasets_num_private_threads", "loader-threads");
}

void adapt(Call& call) {
  const std::string model = call.text("model");
  if (model.empty()) throw Error("say which network to time, such as --model resnet50.");
  call.set("model", native_model(model), "--model");
  const Workload workload = workload_of(call, model);
  choose_machine(call);
  choose_data(call, workload);

  const bool by_epochs = call.given("num_epochs");
  if (by_epochs && call.given("num_batches")) throw Error("give only one of --num_batches and --num_epochs.");
  const double epochs = by_epochs ? call.real("num_epochs")
                                  : static_cast<double>(call.number("num_batches", 1)) / workload.batches_per_epoch();
  if (epochs <= 0 || (by_epochs && epochs > 1e5)) throw Error("--num_epochs must be above 0, and at most 100,000.");
  const int64_t warmup = call.number("num_warmup_batches", 0),
                batches = by_epochs ? std::llround(std::ceil(epochs * workload.batches_per_epoch()))
                                    : call.number("num_batches", 1);
  call.reporter = throughput_reporter(warmup, call.number("display_every", 1));
  if (call.on("forward_only")) {
    call.words[0] = "bench";
    for (const char* unknown : {"val-data", "no-decay"}) call.set(unknown, "");
    call.set("inference");
    call.set("warmup", std::to_string(warmup));
    return call.set("steps", std::to_string(batches));
  }
  if (by_epochs && epochs == std::floor(epochs)) {
    call.pass("num_epochs", "epochs");
  } else {
    if (by_epochs && call.given("data_dir"))
      call.notes.push_back("--num_epochs with a fraction counts ImageNet's or CIFAR-10's epochs, as the script does: " +
                           written(static_cast<double>(batches)) + " steps");
    call.set("steps", std::to_string(warmup + batches), by_epochs ? "--num_epochs" : "--num_batches");
  }
  if (use_train_dir(call)) call.pass("save_model_steps", "checkpoint-every");
  choose_descent(call, workload, epochs);
}

/// `names` has NAME or NAME=DEFAULT between spaces. With no `refusal`, they have no effect.
void add_flags(std::vector<ScriptFlag>& flags, const char* refusal, const char* names) {
  std::istringstream list(names);
  for (std::string word; list >> word;) {
    const size_t equals = word.find('=');
    flags.push_back({.name = word.substr(0, equals),
                     .otherwise = equals == std::string::npos ? "" : word.substr(equals + 1),
                     .refusal = refusal,
                     .idle = *refusal == 0});
  }
}

}  // namespace

Script tf_cnn_benchmarks() {
  // clang-format off
  std::vector<ScriptFlag> flags{
      {"model"},
      {"batch_size", "", "0"},
      {"num_batches", "", "100"},
      {"num_epochs"},
      {"num_warmup_batches", "", "10"},
      {"display_every", "", "10"},
      {"forward_only", "", "False"},
      {"tf_random_seed", "seed", "1234"},
      {"optimizer", "", "sgd", {"sgd", "momentum", "adam", "adamw", "rmsprop"}},
      {"momentum", "", "0.9"},
      {"adam_epsilon", "", "1e-8"},
      {"weight_decay", "", "4e-5"},
      {"init_learning_rate"},
      {"piecewise_learning_rate_schedule"},
      {"num_epochs_per_decay", "", "0"},
      {"learning_rate_decay_factor", "", "0"},
      {"num_learning_rate_warmup_epochs", "", "0"},
      {"resnet_base_lr", "", "0.128"},
      {"device", "", "gpu"},
      {"use_fp16", "", "False"},
      {"num_gpus", "", "1"},
      {"variable_update", "", "parameter_server",
       {"parameter_server", "replicated", "horovod", "independent", "distributed_replicated", "distributed_all_reduce",
        "collective_all_reduce"}},
      {"num_intra_threads", "", "0"},
      {"datasets_num_private_threads", "", "0"},
      {"data_dir"},
      {"data_name", "", "", {"imagenet", "cifar10"}},
      {"distortions", "", "False"},
      {"resize_method", "", "bilinear"},
      {"train_dir"},
      {"save_model_steps"}};
  // clang-format on
  add_flags(flags, "`spool eval --weights TRAIN_DIR --data DATA_DIR` scores a model", "eval=False");
  add_flags(
      flags, "spool validates after each epoch, with --val-data",
      "eval_during_training_every_n_steps eval_during_training_every_n_epochs eval_during_training_at_specified_steps "
      "eval_during_training_at_specified_epochs stop_at_top_1_accuracy");
  add_flags(flags, "spool has no parameter servers. Name the machines once, with --hosts, or use mpirun",
            "job_name ps_hosts worker_hosts controller_host task_index=0");
  add_flags(flags, "spool's steps are synchronous",
            "variable_consistency=strong staged_vars=False cross_replica_sync=True");
  add_flags(flags, "spool has one way to read images",
            "input_preprocessor=default ml_perf=False datasets_repeat_cached_sample=False");
  add_flags(flags, "the program's Adam has the default betas", "adam_beta1=0.9 adam_beta2=0.999");
  add_flags(flags, "spool's schedules have no floor", "minimum_learning_rate=0");
  add_flags(flags, "spool clips by the norm, with --clip-norm, and not by value", "gradient_clip");
  add_flags(flags, "spool keeps its weights in float32", "fp16_vars=False");
  add_flags(flags, "spool cannot read TensorFlow's checkpoints; see --weights", "backbone_model_path");
  add_flags(flags, "spool has no TensorRT; `spool export` writes a model for it", "trt_mode");
  // clang-format off
  add_flags(flags, "",
      // Of evaluation, RMSprop and TensorRT, which are refused.
      "eval_interval_secs eval_batch_size num_eval_batches num_eval_epochs collect_eval_results_async=False eval_dir "
      "rmsprop_decay rmsprop_momentum rmsprop_epsilon trt_max_workspace_size_bytes "
      // What TensorFlow logs and saves.
      "print_training_accuracy=False display_perf_ewma loss_type_to_report trace_file use_chrome_trace_format=True "
      "tfprof_file graph_file partitioned_graph_file_prefix debugger summary_verbosity save_summaries_steps "
      "save_model_secs max_ckpts_to_keep benchmark_log_dir benchmark_test_id ml_perf_compliance_logging=False "
      // How it loads data.
      "batch_group_size use_datasets=True datasets_use_prefetch=True datasets_prefetch_buffer_size "
      "datasets_use_caching=False datasets_parallel_interleave_cycle_length datasets_sloppy_parallel_interleave=False "
      "datasets_parallel_interleave_prefetch multi_device_iterator_max_buffer_size fuse_decode_and_crop=True "
      "distort_color_in_yiq=True "
      // How it moves gradients.
      "gpu_indices hierarchical_copy=False network_topology gradient_repacking compact_gradient_transfer=True "
      "local_parameter_device all_reduce_spec agg_small_grads_max_bytes agg_small_grads_max_group "
      "allreduce_merge_scope server_protocol horovod_device "
      // Its threads and its memory.
      "gpu_thread_mode per_gpu_thread_count num_inter_threads use_numa_affinity=False use_python32_barrier=False "
      "mkl=False kmp_blocktime kmp_affinity kmp_settings gpu_memory_frac_for_testing use_unified_memory=False "
      "timestamped_allocator=False gpu_kt_max_interval gpu_kt_max_bytes gpu_kt_max_pending "
      "force_gpu_compatible=False allow_growth=False sync_on_finish=False "
      // Its graph and its kernels.
      "data_format freeze_when_forward_only=False autotune_threshold use_tf_layers=True winograd_nonfused=True "
      "batchnorm_persistent=True xla=False xla_compile=False enable_optimizations=True rewriter_config "
      "single_l2_loss_op=False use_resource_vars=False compute_lr_on_cpu=False sparse_to_dense_grads=False "
      "fp16_loss_scale fp16_enable_auto_loss_scale=False fp16_inc_loss_scale_every_n");
  // clang-format on
  return {"tf_cnn_benchmarks",
          "The standard test of throughput",
          "train --no-decay norm --val-data none",
          flags,
          adapt,
          "--model resnet50 --batch_size 32"};
}

}  // namespace spool::app::compat
