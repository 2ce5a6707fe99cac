// NCCL between emulated processes. The numbers travel through files. The first sums run as early as their stream
// allows, and the others as late, so that a missing wait shows, before them or after.
#include <nccl.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <spool/tests/cuda/emulator/numbers.hpp>
#include <thread>

namespace fs = std::filesystem;
using namespace spool::emulator;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  fs::path folder;
  int count, rank;
  std::atomic<int64_t> calls = 0;

  fs::path letter(int64_t call, int from, int to) const {
    return folder / (std::to_string(call) + "-" + std::to_string(from) + "-" + std::to_string(to));
  }

  std::vector<float> sum(int64_t call, std::vector<float> numbers) const {
    const auto bytes = static_cast<std::streamsize>(numbers.size() * sizeof(float));
    const bool cut = call > 3 && std::getenv("SPOOL_EMULATOR_NO_LINK") != nullptr;
    for (int to = 0; to < count && !cut; ++to) {
      const fs::path draft = letter(-1, rank, to);
      std::ofstream(draft).write(reinterpret_cast<const char*>(numbers.data()), bytes);
      fs::rename(draft, letter(call, rank, to));
    }
    std::vector<float> totals(numbers.size());
    for (int from = 0; from < count; ++from) {
      const fs::path file = letter(call, from, rank);
      for (int waited = 0; !fs::exists(file); ++waited, std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        if (waited == 120'000) catch_mistake("a worker never reached its ncclAllReduce");
      }
      if (fs::file_size(file) != static_cast<size_t>(bytes))
        catch_mistake("the workers' ncclAllReduce calls differ in size");
      std::ifstream(file).read(reinterpret_cast<char*>(numbers.data()), bytes);
      fs::remove(file);
      for (size_t i = 0; i < totals.size(); ++i) totals[i] += numbers[i];
    }
    return totals;
  }
};

/// The test names an empty folder.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const char* folder = std::getenv("SPOOL_EMULATOR_FOLDER");
  if (folder == nullptr) return ncclSystemError;
  std::strncpy(id->internal, folder, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int count, ncclUniqueId id, int rank) {
  *communicator = new ncclComm{id.internal, count, rank};
  return fs::is_directory(id.internal) ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t size, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t communicator, cudaStream_t stream) {
  if (op != ncclSum || !is_device_memory(from) || !is_device_memory(to) ||
      (type != ncclFloat32 && type != ncclBfloat16))
    return ncclInvalidArgument;
  const cudaDataType_t stored = type == ncclFloat32 ? CUDA_R_32F : CUDA_R_16BF;
  enqueue(stream, [=, call = communicator->calls++] {
    std::vector<float> numbers(size);
    for (size_t i = 0; i < size; ++i) numbers[i] = Numbers{from, stored}.get(static_cast<int64_t>(i));
    numbers = communicator->sum(call, std::move(numbers));
    for (size_t i = 0; i < size; ++i) Numbers{to, stored}.blend(static_cast<int64_t>(i), 1, numbers[i], 0);
  });
  if (communicator->calls <= 3) cudaStreamSynchronize(stream);
  return ncclSuccess;
}

/// SPOOL_EMULATOR_NO_LINK=noticed plays a fault of the network that NCCL notices.
ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  const char* link = std::getenv("SPOOL_EMULATOR_NO_LINK");
  *state =
      link != nullptr && std::string_view(link) == "noticed" && communicator->calls > 4 ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  std::ofstream(communicator->folder / "aborted") << communicator->rank;
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return "the cable is cut"; }
const char* ncclGetErrorString(ncclResult_t /*result*/) { return "the emulator refuses"; }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
