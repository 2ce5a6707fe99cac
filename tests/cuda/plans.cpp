// The real cuDNN plans every convolution of every model for an H100, with no GPU. h100.json describes one from its
// public specification; its memory size and clock, driver version and ids are guesses that change no choice.
//
// To learn the convolutions, this program replaces the back end by one that only takes notes.
#include <set>
#include <spool/core/cuda/backend.hpp>
#include <spool/core/cuda/plan.hpp>
#include <spool/nn/loss.hpp>
#include <spool/nn/models/image_models.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using cuda::Pass;

namespace {

using Sizes = std::array<int64_t, sizeof(seam::Window) / sizeof(int64_t)>;
std::set<std::tuple<Sizes, Pass, bool>> noted;

void take_note(const seam::Window& window, Pass pass, bool add) {
  noted.emplace(std::bit_cast<Sizes>(cuda::as_planned(window)), pass, add);
}

struct Idle {
  template <class... Arguments>
  using Kernel = void (*)(Arguments...);
  template <class... Arguments>
  operator Kernel<Arguments...>() const {
    return [](Arguments...) {};
  }
};

template <size_t... Each>
seam::Kernels idle_kernels(std::index_sequence<Each...> /*each*/) {
  return {(static_cast<void>(Each), Idle())...};
}

}  // namespace

const seam::Kernels& cuda::kernels() {
  using seam::In, seam::Out, seam::Window;
  static seam::Kernels table =
      idle_kernels(std::make_index_sequence<offsetof(seam::Kernels, spin) / sizeof(void (*)())>());
  table.convolve = [](const Window& w, In, In, const seam::Epilogue&, Out) { take_note(w, Pass::forward, false); };
  table.convolve_input_gradient = [](const Window& w, In, In, bool add, Out) {
    take_note(w, Pass::input_gradient, add);
  };
  table.convolve_weight_gradient = [](const Window& w, In, In, float*) { take_note(w, Pass::weight_gradient, false); };
  return table;
}
cuda::Turn::Turn(Device /*device*/) {}
cuda::Turn::~Turn() = default;
void* cuda::allocate(Device /*device*/, int64_t /*bytes*/) { return nullptr; }
void cuda::release(Device /*device*/, void* /*address*/, int64_t /*bytes*/) {}
int64_t cuda::available_memory(Device /*device*/) { return 0; }
void cuda::upload(Device /*device*/, const void* /*from*/, void* /*to*/, int64_t /*bytes*/) {}
void cuda::download(Device /*device*/, const void* /*from*/, void* /*to*/, int64_t /*bytes*/) {}
std::function<float()> cuda::download_later(Device /*device*/, const float* /*from*/) { return {}; }
void cuda::synchronize(Device /*device*/) {}
void cuda::set_limit(Device /*device*/, int64_t /*bytes*/) {}
std::shared_ptr<void> cuda::park(Device /*device*/, const void* /*from*/, int64_t /*bytes*/) { return {}; }
std::function<void()> cuda::unpark(Device /*device*/, const void* /*parked*/, void* /*to*/, int64_t /*bytes*/) {
  return {};
}
Gpus spool::find_gpus() { return {}; }

namespace {

void note_step(const nn::ImageModelKind& kind, int64_t batch) {
  const DeviceScope scope(Device::cuda());
  const std::unique_ptr<nn::Layer> network = nn::image_model(kind.name);
  Tape tape;
  tape.backward(cross_entropy((*network)(Tensor::empty({batch, kind.image_size, kind.image_size, 3})),
                              Tensor::empty({batch}, DType::int64)));
}

void plan_noted(const std::vector<Precision>& precisions) {
  const std::string text = test::read_file(SPOOL_H100);
  cuda::Descriptor h100(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  h100.set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(text), text.data()).finalize();
  int64_t largest = 0;
  for (const auto& [sizes, pass, add] : noted) {
    for (const Precision precision : precisions) {
      std::string name = detail::text(precision, ", pass ", static_cast<int>(pass), add ? " adding," : ",");
      for (const int64_t size : sizes) name += detail::text(" ", size);
      INFO(name);
      const cuda::Plan plan =
          cuda::make_plans({std::bit_cast<seam::Window>(sizes), pass, precision, add}, {.description = &h100}, false)
              .at(0);
      if (precision != Precision::tf32) CHECK(plan.tensor_cores == (precision != Precision::fp32));
      CHECK(plan.workspace <= cuda::workspace_cap);
      largest = std::max(largest, plan.workspace);
    }
  }
  MESSAGE(detail::text(noted.size() * precisions.size(), " plans; the largest workspace is ", largest >> 20, " MiB"));
}

}  // namespace

TEST_CASE("every convolution of every model has a plan in each pass and precision, with tensor cores in 16 bits") {
  noted.clear();
  for (const nn::ImageModelKind& kind : nn::image_model_kinds()) note_step(kind, kind.cifar ? 128 : 256);
  CHECK(noted.size() > 100);
  plan_noted({Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16});
}

TEST_CASE("a batch whose activations pass 2^31 numbers is cut evenly, and has plans") {
  noted.clear();
  note_step(nn::image_model_kind("vgg16"), 700);
  CHECK(std::get<Sizes>(*noted.begin())[0] == 350);
  plan_noted({Precision::bf16});
}
