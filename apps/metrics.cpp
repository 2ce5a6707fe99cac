#include <spool/apps/metrics.hpp>

#include <dlfcn.h>
#include <fmt/format.h>

#include <ctime>
#include <spool/core/io/file_system.hpp>
#include <sstream>
#include <utility>

namespace spool::app {
namespace {

/// nvmlMemory_v2_t. `used` is what all processes hold, as nvidia-smi shows it.
struct NvmlMemory {
  unsigned version = sizeof(NvmlMemory) | 2U << 24;
  int64_t total = 0, reserved = 0, free = 0, used = 0;
};

/// NVML comes with the driver. It numbers all of the machine's GPUs, and CUDA only those that this job may use.
void add_gpu_loads(Json& figures) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  const auto call = [](const char* name, auto... arguments) {
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    return function != nullptr && reinterpret_cast<int (*)(decltype(arguments)...)>(function)(arguments...) == 0;
  };
  static const bool started = call("nvmlInit_v2");
  static const auto count = static_cast<int>(find_gpus().devices.size());
  for (int index = 0; started && index < count; ++index) {
    void* gpu = nullptr;
    unsigned percents[2] = {};  // of the time in kernels, and in memory accesses
    unsigned milliwatts = 0;
    if (!call("nvmlDeviceGetHandleByPciBusId_v2", pci_address(Device::cuda(index)).c_str(), &gpu)) continue;
    if (call("nvmlDeviceGetUtilizationRates", gpu, percents))
      figures[fmt::format("gpu{}_percent", index)] = percents[0];
    if (NvmlMemory memory; call("nvmlDeviceGetMemoryInfo_v2", gpu, &memory))
      figures[fmt::format("gpu{}_mib", index)] = mebibytes(memory.used);
    if (call("nvmlDeviceGetPowerUsage", gpu, &milliwatts))
      figures[fmt::format("gpu{}_watts", index)] = milliwatts / 1e3;
  }
}

bool is_record(const Json& line) {
  return line.is_object() && line.contains("step") && line["step"].is_number_unsigned() && line.contains("time") &&
         std::all_of(line.begin(), line.end(), [](const Json& value) { return value.is_number(); });
}

}  // namespace

Metrics::Metrics(const RunFolder& folder, int64_t kept) : folder_(folder), events_(folder.path()) {
  std::istringstream lines(kept > 0 ? folder.read(RunFolder::metrics) : "");
  const auto flat = [](int depth, Json::parse_event_t, const Json&) { return depth <= 1; };
  for (std::string line; kept-- > 0 && std::getline(lines, line);) {
    if (Json record = Json::parse(line, flat, false); is_record(record)) remember(std::move(record));
  }
  folder.write(RunFolder::metrics, std::exchange(unwritten_, ""));
  events_.flush();
}

void Metrics::add(int64_t step, const Json& figures) {
  Json record{{"step", step}, {"time", std::round(1000 * data::EventFile::now()) / 1000}};
  for (const auto& [name, value] : figures.items()) {
    if (value.is_number() && std::isfinite(value.get<double>())) record[name] = value;
  }
  remember(std::move(record));
  if (is_local(folder_.path()) || since_flush_.seconds() >= 60) flush();  // a bucket takes each file whole again
}

void Metrics::write() {
  flush();
  folder_.write(RunFolder::curves, draw_curves(records_));
}

void Metrics::remember(Json record) {
  unwritten_ += record.dump() + "\n";
  for (const auto& [name, value] : record.items()) {
    if (name != "step" && name != "time") events_.add(name, record["step"], value, record["time"]);
  }
  records_.push_back(std::move(record));
}

void Metrics::flush() {
  folder_.require_ours();
  if (!unwritten_.empty()) file_system(folder_.path()).append(folder_ / RunFolder::metrics, unwritten_);
  unwritten_.clear();
  events_.flush();
  since_flush_ = {};
}

double MachineLoad::processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

Json MachineLoad::read(Device device) {
  const double used = processor_seconds(), before = std::exchange(processor_seconds_, used);
  Json figures{{"rss_mib", mebibytes(resident_memory())},
               {"peak_tensor_mib", mebibytes(memory_use(device).peak_bytes)},
               {"cpu_percent", std::round(100 * (used - before) / std::exchange(since_, {}).seconds())}};
  if (device.is_cuda()) add_gpu_loads(figures);
  return figures;
}

}  // namespace spool::app
