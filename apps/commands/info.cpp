// spool info: the build and the machine, a data set, or a model as a step on the meta device shows it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/apps/commands/commands.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/core/profile.hpp>
#include <spool/data/images.hpp>
#include <spool/data/vocabulary.hpp>

namespace spool::app {
namespace {

void describe_machine(const Job& job) {
  const Words models = job.own.model_names();
  const Words formats{"class folders (JPEG, PNG, WebP, BMP, GIF)", "TFRecord", "CIFAR", "IDX", "text", "synthetic"};
  const int64_t memory = mebibytes(available_memory());
  const Gpus gpus = find_gpus();
  std::string text = fmt::format("spool {}, built by {}\ndevices: cpu ({} threads, {} kernels, {} MiB free)\n",
                                 version(), SPOOL_COMPILER, thread_count(), instruction_set(), with_commas(memory));
  Json devices{"cpu"};
  Json cuda{{"gpus", Json::array()}, {"versions", gpus.versions}};
  for (const auto& [name, capability, bytes] : gpus.devices) {
    const std::string device = to_string(Device::cuda(static_cast<int>(devices.size()) - 1));
    devices.push_back(device);
    cuda["gpus"].push_back({{"name", name}, {"capability", capability}, {"memory_mib", mebibytes(bytes)}});
    text += fmt::format("         {} ({}, sm_{}, {} MiB)\n", device, name, capability, with_commas(mebibytes(bytes)));
  }
  std::vector<std::string> facts;
  for (const auto& [library, number] : gpus.versions) facts.push_back(fmt::format("{} {}", library, number));
  if (!gpus.problem.empty()) cuda["problem"] = facts.emplace_back(gpus.problem);
  text += fmt::format("cuda:    {}\nmodels:  {}\ndata:    {}", fmt::join(facts, "; "), fmt::join(models, ", "),
                      fmt::join(formats, ", "));
  text += "\nworkers: " + (Workers::mpi_version().empty() ? "one; this build has no MPI" : Workers::mpi_version());
  text += "\nfiles:   local";
  for (const std::string& scheme : file_system_schemes()) text += ", " + scheme + "://";
  print_result(job.settings.json,
               {{"version", version()},
                {"compiler", SPOOL_COMPILER},
                {"devices", devices},
                {"cuda", cuda},
                {"instruction_set", instruction_set()},
                {"threads", thread_count()},
                {"available_memory_mib", memory},
                {"models", models},
                {"data", formats},
                {"mpi", Workers::mpi_version()},
                {"file_systems", file_system_schemes()}},
               text);
}

struct Row {
  std::string layer;
  Shape output;
  int64_t parameters = 0, flops = 0;
};

/// The layers in the order in which one sample passes them.
std::vector<Row> trace_layers(tasks::Session& session) {
  session.build(Device::meta());
  session.network()->eval();
  const Profile profile;
  session.objective().loss(session.example(1));
  std::vector<Row> rows;
  const auto row_of = [&](const std::string& layer) -> Row& {
    const auto row = std::find_if(rows.begin(), rows.end(), [&](const Row& other) { return other.layer == layer; });
    return row != rows.end() ? *row : rows.emplace_back(Row{layer, {}});
  };
  for (const Profile::Entry& entry : profile.entries) {
    if (entry.layer.empty()) continue;
    Row& row = row_of(entry.layer);
    row.output = entry.shape;
    row.flops += static_cast<int64_t>(entry.flops);
  }
  for (const Parameter& parameter : session.network()->parameters()) {
    row_of(parameter.name().substr(0, parameter.name().rfind('.'))).parameters += parameter.shape().elements();
  }
  return rows;
}

void describe_model(const Settings& settings, tasks::Session& session) {
  const auto line = [](const auto&... cells) { return fmt::format("{:<26}{:<22}{:>13}{:>17}\n", cells...); };
  std::string text = line("layer", "output", "parameters", "FLOPs");
  Json layers = Json::array();
  int64_t flops = 0;
  for (const Row& row : trace_layers(session)) {
    layers.push_back({{"name", row.layer},
                      {"output", std::vector(row.output.begin(), row.output.end())},
                      {"parameters", row.parameters},
                      {"flops", row.flops}});
    text += line(row.layer, to_string(row.output), with_commas(row.parameters), with_commas(row.flops));
    flops += row.flops;
  }
  const int64_t parameters = session.network()->parameter_count();
  const tasks::MemoryNeed need = session.memory_need();
  text += line(session.task.model, "", with_commas(parameters), with_commas(flops));
  text += fmt::format(
      "FLOPs are one sample's forward pass.\nTraining with Adam at batch {} on {} needs {} MiB, of which {} MiB are "
      "tensors.\n"
      "The least that it can do with is --memory-budget {}MiB.",
      session.batch_size(), to_string(settings.fit.device), with_commas(mebibytes(need.all)),
      with_commas(mebibytes(need.tensors)), mebibytes(need.least_all));
  print_result(settings.json,
               {{"model", session.task.model},
                {"parameters", parameters},
                {"flops", flops},
                {"batch_size", session.batch_size()},
                {"training_tensor_mib", mebibytes(need.tensors)},
                {"memory_mib", mebibytes(need.all)},
                {"least_memory_mib", mebibytes(need.least_all)},
                {"layers", layers}},
               text);
}

}  // namespace

int info(Job& job) {
  Settings& settings = job.settings;
  tasks::TaskOptions& options = settings.task;
  if (!settings.text.source.empty() || !(options.data.empty() || options.is_synthetic())) {
    job.medium() == Medium::text ? describe_pairs(settings) : describe_images(settings);
  } else if (options.model.empty() && !options.weights) {
    describe_machine(job);
  } else {
    options.timing = true;
    options.data = "synthetic";
    tasks::Session session(job.make_task(), settings.fit);
    describe_model(settings, session);
  }
  return 0;
}

}  // namespace spool::app
