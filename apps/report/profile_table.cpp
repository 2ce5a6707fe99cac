#include <spool/apps/report/profile_table.hpp>

#include <fmt/format.h>

namespace spool::app {
namespace {

/// The calls of one kernel. Each can be no faster than its arithmetic, or its traffic, at the machine's limit.
struct KernelTotal {
  std::string kernel;
  double calls = 0, seconds = 0, flops = 0, bytes = 0;
  double bound_by_arithmetic = 0, bound_by_memory = 0;  // the least seconds of the calls of each kind
  std::vector<int64_t> tasks = {};

  void add(const Profile::Entry& call, const MachineLimits& limits) {
    ++calls;
    seconds += call.seconds;
    flops += call.flops;
    bytes += call.bytes;
    const double computing = call.executed_flops / limits.flops_per_second,
                 moving = call.bytes / limits.bytes_per_second;
    (computing > moving ? bound_by_arithmetic : bound_by_memory) += std::max(computing, moving);
    tasks.push_back(call.tasks);
  }
};

}  // namespace

void add_profile(const std::vector<Profile::Entry>& entries, int64_t steps, const MachineLimits& limits, Json& result,
                 std::string& text) {
  std::vector<KernelTotal> totals;
  double all = 0;
  for (const Profile::Entry& entry : entries) {
    auto total = std::find_if(totals.begin(), totals.end(),
                              [&](const KernelTotal& other) { return other.kernel == entry.kernel; });
    if (total == totals.end()) total = totals.insert(total, {entry.kernel});
    total->add(entry, limits);
    all += entry.seconds;
  }
  std::sort(totals.begin(), totals.end(),
            [](const KernelTotal& a, const KernelTotal& b) { return a.seconds > b.seconds; });

  result.update(
      {{"peak_gflops", limits.flops_per_second / 1e9}, {"peak_gb_per_second", limits.bytes_per_second / 1e9}});
  text += fmt::format("\nthe machine's limits: {:.0f} GFLOP/s of arithmetic, {:.1f} GB/s of memory",
                      limits.flops_per_second / 1e9, limits.bytes_per_second / 1e9);
  text += fmt::format("\n\n{:<24}{:>6}{:>10}{:>8}{:>9}{:>7}{:>20}  {}", "op", "calls", "ms/step", "share", "GFLOP/s",
                      "GB/s", "of its limit", "tasks: fewest, median");
  for (KernelTotal& total : totals) {
    const double calls = total.calls / static_cast<double>(steps), seconds = total.seconds / static_cast<double>(steps);
    const double gflops = total.flops / total.seconds / 1e9, traffic = total.bytes / total.seconds / 1e9;
    const double share = (total.bound_by_arithmetic + total.bound_by_memory) / total.seconds;
    const char* bound = total.bound_by_arithmetic > total.bound_by_memory ? "arithmetic" : "memory";
    std::sort(total.tasks.begin(), total.tasks.end());
    const int64_t fewest = total.tasks[0], usual = total.tasks[total.tasks.size() / 2];
    result["profile"].push_back({{"op", total.kernel},
                                 {"calls", calls},
                                 {"seconds", seconds},
                                 {"gflops", gflops},
                                 {"gb_per_second", traffic},
                                 {"bound", bound},
                                 {"share_of_bound", share},
                                 {"fewest_tasks", fewest},
                                 {"median_tasks", usual}});
    text += fmt::format("\n{:<24}{:>6.0f}{:>10.2f}{:>7.1f}%{:>9}{:>7.1f}{:>8.0f}% {:<10}  {}, {}", total.kernel, calls,
                        1000 * seconds, 100 * total.seconds / all, total.flops > 0 ? fmt::format("{:.0f}", gflops) : "",
                        traffic, 100 * share, bound, fewest, usual);
  }
}

}  // namespace spool::app
