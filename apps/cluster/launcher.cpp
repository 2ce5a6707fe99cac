// --workers and --hosts. This process stays as mpirun's parent, because mpirun answers Ctrl-C and SIGTERM by killing
// the workers within a second, which is too soon for a checkpoint. It does pass SIGUSR1 on, so it gets that instead.
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include <csignal>
#include <filesystem>
#include <spool/apps/cluster/cluster.hpp>
#include <spool/training/stop_signals.hpp>
#include <thread>

namespace spool::app {
namespace {

using training::stop_signal;

/// `words` begins with this program's name.
std::vector<std::string> mpirun_words(const Settings& settings, const std::vector<std::string>& words) {
  std::vector<std::string> hosts;
  int slots = 0;
  for (const std::string& host : settings.hosts) {
    const size_t colon = host.find(':');
    slots += colon == std::string::npos ? 1 : std::stoi(host.substr(colon + 1));
    hosts.push_back(host);
  }
  const int count = settings.workers.value_or(slots);
  if (hosts.empty()) hosts = {fmt::format("localhost:{}", count)};
  // Slots that are named are filled in order; else the workers are dealt out in turns.
  std::vector<std::string> line{"mpirun",
                                "--allow-run-as-root",
                                "--oversubscribe",
                                "--bind-to",
                                "none",
                                "--stdin",
                                "none",
                                "-np",
                                std::to_string(count),
                                "--host",
                                fmt::format("{}", fmt::join(hosts, ",")),
                                "--map-by",
                                count == slots ? "slot" : "node"};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string name(*variable, std::strcspn(*variable, "="));
    const auto begins = [&](const char* start) { return name.starts_with(start); };
    constexpr std::array passed{"AWS_",      "SPOOL_",          "NCCL_",          "CUDNN_",
                                "CUDA_HOME", "LD_LIBRARY_PATH", "CURL_CA_BUNDLE", "SSL_CERT_"};
    if (std::any_of(passed.begin(), passed.end(), begins) || name.ends_with("_proxy") || name.ends_with("_PROXY"))
      line.insert(line.end(), {"-x", name});
  }
  std::error_code unknown;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", unknown);
  line.push_back(unknown ? words[0] : self.string());
  if (std::find(words.begin(), words.end(), ":") != words.end())
    throw Error("mpirun cannot pass on the word ':'. Write ./: for that path.");
  line.insert(line.end(), words.begin() + 1, words.end());
  return line;
}

pid_t start_mpirun(std::vector<std::string> line) {
  std::vector<char*> arguments(line.size() + 1);
  std::transform(line.begin(), line.end(), arguments.begin(), [](std::string& word) { return word.data(); });
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start mpirun");
  if (child > 0) return child;
  setpgid(0, 0);  // out of the terminal's reach
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGTERM);
#endif
  execvp(arguments[0], arguments.data());
  note("spool: --workers needs Open MPI's mpirun on the PATH. Install it (openmpi-bin).");
  _exit(2);
}

}  // namespace

bool must_launch(const Settings& settings) {
  // A single task of srun may still launch.
  const bool launched = Workers::launched() > 1 || std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
  return !launched && (settings.workers > 1 || !settings.hosts.empty());
}

bool is_own_worker() { return std::getenv("SPOOL_LAUNCHED") != nullptr; }

int launch_workers(const Settings& settings, const std::vector<std::string>& words) {
  if (Workers::mpi_version().empty())
    throw Error("this spool was built without MPI. Install Open MPI (libopenmpi-dev, openmpi-bin), and build again.");
  setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);  // containers forbid reading another process's memory
  if (settings.hosts.empty()) setenv("OMPI_MCA_plm", "isolated", 0);  // and may have no ssh
  setenv("SPOOL_LAUNCHED", "1", 1);
  training::catch_stop_signals();
  const pid_t mpirun = start_mpirun(mpirun_words(settings, words));
  int status = 0;
  // mpirun drops a signal that comes before its workers have started, so it is told again, ever more rarely.
  for (int64_t waits = 0, next_signal = 0; waitpid(mpirun, &status, WNOHANG) == 0;
       std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (stop_signal() == 0 || waits++ < next_signal) continue;
    kill(mpirun, SIGUSR1);
    next_signal = 2 * next_signal + 25;
  }
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  if (stop_signal() != 0 && (code == 0 || code == 128 + SIGUSR1)) return 128 + stop_signal();
  return code == 0 || code == 2 ? code : 1;
}

}  // namespace spool::app
