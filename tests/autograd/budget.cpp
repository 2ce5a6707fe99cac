// The memory budget on the CPU.
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <spool/spool.hpp>
#include <spool/tests/autograd/budget_checks.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

constexpr int64_t mebibyte = 1 << 20;

/// The tests' own folder is on a disk; the system's temporary one may not be.
const std::string disk = std::filesystem::current_path();

Variable chain(Variable x, int length) {
  for (int i = 0; i < length; ++i) x = tanh(x);
  return sum(x);
}

}  // namespace

TEST_CASE("random graphs give the same bits under any budget that is at least the least") {
  const TapeStatistics dropping = check_random_graphs(Device::cpu(), 150, "");
  CHECK((dropping.replays > 1000 && dropping.spills == 0));
  const TapeStatistics spilling = check_random_graphs(Device::cpu(), 150, disk);
  CHECK((spilling.replays < dropping.replays && spilling.spills > 20 && spilling.prefetches > 0));
}

TEST_CASE("every model gives the same bits under a budget") {
  for (const std::string& name : all_models) check_model_under_budget(name, Device::cpu());
}

TEST_CASE("a budget changes no bit in bf16") {
  const PrecisionScope scope(Precision::bf16);
  for (const char* name : {"resnet18", "resnet20", "seq2seq"}) check_model_under_budget(name, Device::cpu());
}

TEST_CASE("cheap results go before convolutions") {
  const DeviceScope here(Device::meta());
  const auto network = nn::image_model("resnet50");
  const Tensor images = Tensor::empty({64, 224, 224, 3}), labels = Tensor::empty({64}, DType::int64);
  const Profile profile;
  Tape tape({4400 * mebibyte});
  tape.backward(cross_entropy((*network)(images), labels));
  const auto calls = [&](const char* kernel) {
    return std::count_if(profile.entries.begin(), profile.entries.end(),
                         [&](const auto& entry) { return entry.kernel == kernel; });
  };
  CHECK(calls("batch_norm") - 53 > 2 * (calls("conv2d") - 53));
  CHECK(calls("batch_norm") > 53);
}

TEST_CASE("a budget that suffices repeats nothing, and a long chain costs few passes in little memory") {
  const Parameter x(Tensor::zeros({mebibyte / 4}, DType::float32, Device::meta()));
  for (const auto& [tensors, passes] : {std::pair{1100, 0}, {64, 3}}) {
    Tape tape({tensors * mebibyte});
    tape.backward(chain(x, 1000));
    CHECK(tape.statistics().replays <= passes * 1000);
  }
}

TEST_CASE("values that are held stay right after the optimizer's step, and a second loss can follow") {
  const auto run = [](std::optional<int64_t> budget) {
    const Parameter x(Tensor::full({mebibyte / 4}, 0.5F));
    optim::Adam adam({x});
    Tape tape({budget});
    const Variable held = tanh(x * 2.0F), loss = chain(held, 20);
    tape.backward(loss);
    adam.step();
    tape.backward(chain(x, 20));
    return std::array{loss.item(), held.value().data()[0], x.gradient().data()[0]};
  };
  CHECK(run(9 * mebibyte) == run({}));
}

TEST_CASE("a budget that is too small says what did not fit") {
  const Parameter x(Tensor::zeros({mebibyte}));
  Tape tape({9 * mebibyte});
  CHECK_ERROR(tape.backward(chain(x, 3)), "the memory budget of 9 MiB is too small: 8 MiB are in use and cannot go");
}

TEST_CASE("a spill folder that is missing, in memory or full is a clear error, and never shows a file") {
  CHECK_ERROR(const Tape refused({0, "/no/such/folder"}), "cannot write in the spill folder /no/such/folder");
  if (std::filesystem::exists("/dev/shm")) CHECK_ERROR(const Tape refused({0, "/dev/shm"}), "is itself in memory");

  const std::string folder = disk + "/spill-test";
  std::filesystem::create_directory(folder);
  const Parameter weight(normal({1024, 1024}, 0, 0.03F));
  const auto step = [&] {
    Tape tape({weight.value().bytes() * 3 + mebibyte, folder});
    Variable x = normal({64, 1024});
    for (int i = 0; i < 50; ++i) x = dense(x, weight);
    CHECK((tape.statistics().spills > 0 && std::filesystem::is_empty(folder)));
  };
  step();
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{mebibyte, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::string message;
  try {
    step();
  } catch (const std::system_error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  CHECK_CONTAINS(message, "the spill folder " + folder + " is full after 1 MiB");
  std::filesystem::remove(folder);
}
