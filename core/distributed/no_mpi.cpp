// A build without MPI. Nothing but `version` and `join` is called unless `join` has succeeded.
#include <spool/core/distributed/mpi.hpp>

namespace spool {

std::string mpi::version() { return ""; }
std::pair<int, int> mpi::join(double /*timeout_seconds*/) {
  throw Error("this spool was built without MPI. Install Open MPI (libopenmpi-dev, openmpi-bin), and build again.");
}
void mpi::name_hosts(const std::vector<std::string>& /*hosts*/) {}
void mpi::leave(bool /*together*/) {}
void mpi::abort(int /*status*/) {}
std::vector<std::string> mpi::gather(const std::string& own) { return {own}; }
void mpi::broadcast(void* /*data*/, int64_t /*bytes*/) {}
std::function<void()> mpi::sum(const Tensor& /*x*/) { return {}; }
void mpi::expect_others() {}
void mpi::watch(Watched /*work*/) {}

}  // namespace spool
