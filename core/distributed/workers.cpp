#include <spool/core/workers.hpp>

#include <unistd.h>

#include <cstring>
#include <spool/core/backend/launch.hpp>
#include <spool/core/backend/system.hpp>
#include <spool/core/distributed/mpi.hpp>
#include <spool/core/random.hpp>
#include <spool/core/wording.hpp>
#include <thread>
#include <utility>

namespace spool {

using detail::require;

namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

int number_in(const char* variable) { return is_set(variable) ? std::atoi(std::getenv(variable)) : 0; }

/// `srun --pty bash` has started the shell as its first task, and this process is something typed there.
bool is_in_srun_shell() {
  const bool could_join = is_set("PMI_RANK") || is_set("PMIX_RANK");
  return is_set("SLURM_PTY_PORT") && number_in("SLURM_PROCID") == 0 && number_in("SLURM_TASK_PID") != getpid() &&
         (!could_join || isatty(STDIN_FILENO) != 0 || isatty(STDERR_FILENO) != 0);
}

std::string host_name() {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  return name;
}

/// Sends worker 0's number to the others.
int64_t agreed(int64_t number) {
  mpi::broadcast(&number, sizeof number);
  return number;
}

/// A sum under way. If it is dropped, NCCL still writes to the tensor, whose next user must queue behind that. MPI's
/// thread holds the tensor itself.
struct PendingSum {
  Tensor numbers;
  std::function<void()> wait = {};

  explicit PendingSum(Tensor x) : numbers(std::move(x)) {}
  ~PendingSum() {
    try {
      if (wait && seam::backend_of(numbers.device()).sum_over != nullptr) wait();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the GPU has failed, which its next user is told
    }
  }
};

}  // namespace

// A process inherits the variables of every launcher around it. The innermost one has started it.
int Workers::launched() {
  const auto count_in = [](const char* variable) { return std::max(number_in(variable), 1); };
  if (is_set("OMPI_COMM_WORLD_SIZE")) return count_in("OMPI_COMM_WORLD_SIZE");
  if (is_set("PMI_SIZE") && is_set("MPI_LOCALNRANKS")) return count_in("PMI_SIZE");  // MPICH's mpiexec
  if (is_in_srun_shell()) return 0;
  // A batch script has SLURM_NTASKS too, but only srun sets the step's.
  for (const char* variable : {"PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (is_set(variable)) return count_in(variable);
  }
  return 0;
}

std::string Workers::mpi_version() { return mpi::version(); }

Workers::Workers(const WorkersOptions& options) : hosts_{host_name()} {
  const int expected = options.alone ? 0 : launched();
  const std::vector<int> cores = detail::allowed_cores();
  int sharers = 1;  // of these cores
  if (expected > 1) {
    const auto refuse = [&] {
      throw Error(detail::text(
          expected,
          " processes were started, but MPI cannot join them. Start them with the mpirun of the MPI that built "
          "spool, or with srun's PMIx. For separate runs, pass ",
          wording::option("workers", "1"), "."));
    };
    if (!is_set("OMPI_COMM_WORLD_SIZE") && !is_set("PMIX_RANK") && !is_set("PMI_RANK")) refuse();
    const auto [rank, count] = mpi::join(options.timeout_seconds);
    if (count != expected) {
      mpi::leave(true);
      refuse();
    }
    detail::worker_rank = rank_ = rank;
    hosts_ = mpi::gather(hosts_[0]);
    mpi::name_hosts(hosts_);
    local_rank_ = static_cast<int>(std::count(hosts_.begin(), hosts_.begin() + rank, host(rank)));
    local_count_ = static_cast<int>(std::count(hosts_.begin(), hosts_.end(), host(rank)));
    std::string place = host(rank);
    for (const int core : cores) place += detail::text(" ", core);
    const std::vector<std::string> places = mpi::gather(place);
    sharers = static_cast<int>(std::count(places.begin(), places.end(), place));
    set_thread_count(std::max(detail::usable_cores() / sharers, 1));
  }
  // One core may count as two.
  cramped_ = expected > 0 && cores.size() <= 2 &&
             std::thread::hardware_concurrency() * sharers >= 2 * cores.size() * local_count_;
}

// After an exception the others are elsewhere, so this one leaves without them. The launcher then ends the job.
Workers::~Workers() {
  if (count() > 1) mpi::leave(std::uncaught_exceptions() == 0);
}

Device Workers::device(Device first) const {
  const auto visible = first.is_cuda() && local_count_ > 1 ? static_cast<int>(find_gpus().devices.size()) : 0;
  if (visible <= 1) return first;
  require(first.index() + local_count_ <= visible, host(rank_), local_count_, " workers need a GPU each, from ", first,
          " on, but there are ", visible, ". Start fewer.");
  return Device::cuda(first.index() + local_rank_);
}

std::vector<std::string> Workers::gather(const std::string& own) const {
  return count() > 1 ? mpi::gather(own) : std::vector{own};
}

NamedTensors Workers::broadcast(NamedTensors tensors) const {
  const auto on_meta = [](const auto& entry) { return entry.second.device() == Device::meta(); };
  if (count() == 1 || std::any_of(tensors.begin(), tensors.end(), on_meta)) return tensors;
  if (rank_ > 0) tensors.clear();
  auto next = tensors.begin();
  for (int64_t left = agreed(std::ssize(tensors)); left > 0; --left) {
    struct {
      Shape shape;
      DType dtype;
      size_t letters;
    } head{};
    static_assert(std::is_trivially_copyable_v<Shape>);
    auto [name, tensor] = rank_ == 0 ? std::pair<std::string, Tensor>(*next++) : std::pair<std::string, Tensor>();
    head = {tensor.shape(), tensor.dtype(), name.size()};
    mpi::broadcast(&head, sizeof head);
    name.resize(head.letters);
    mpi::broadcast(name.data(), std::ssize(name));
    tensor = rank_ == 0 ? tensor.to(Device::cpu()) : Tensor::empty(head.shape, head.dtype, Device::cpu());
    mpi::broadcast(KernelAccess::address(tensor), tensor.bytes());
    if (rank_ > 0) tensors[name] = tensor;
  }
  return tensors;
}

std::function<Tensor()> Workers::sum_later(Tensor x) const {
  require(x.defined() && (x.dtype() == DType::float32 || x.dtype() == DType::bfloat16), "sum",
          "workers add float32 or bfloat16, not ", x.dtype(), ".");
  const seam::Backend& backend = seam::backend_of(x.device());
  if (count() == 1 || !backend.has_values) return [x]() mutable { return std::move(x); };
  if (!x.unique()) x = x.clone();
  KernelAccess::mark_changed(x);
  const auto sum = std::make_shared<PendingSum>(std::move(x));
  const Tensor& numbers = sum->numbers;
  sum->wait = backend.sum_over != nullptr ? backend.sum_over(*this, numbers.device(), KernelAccess::address(numbers),
                                                             numbers.size(), numbers.dtype())
                                          : mpi::sum(numbers);
  return [sum] {
    if (sum->wait) std::exchange(sum->wait, {})();
    return std::move(sum->numbers);
  };
}

void Workers::abort(int status) const {
  if (count() > 1) mpi::abort(status);
  std::_Exit(status);
}

}  // namespace spool
