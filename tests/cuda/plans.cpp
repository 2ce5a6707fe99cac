// The real cuDNN plans every convolution of every model, with no GPU. The files in gpus/ describe three from their
// public specifications; their memory clocks, driver versions and ids are guesses that change no choice.
//
// To learn the convolutions, this program replaces the back end by one that only takes notes.
#include <set>
#include <spool/core/backend/backend.hpp>
#include <spool/core/cuda/plan.hpp>
#include <spool/nn/loss.hpp>
#include <spool/nn/models/image_models.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using cuda::Pass;

namespace {

using Sizes = std::array<int64_t, sizeof(seam::Window) / sizeof(int64_t)>;
std::set<std::tuple<Sizes, Pass, bool>> noted;  // with whether it adds

void take_note(const seam::Window& window, Pass pass, bool add) {
  noted.emplace(std::bit_cast<Sizes>(cuda::as_planned(window, pass).window), pass, add);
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

const seam::Backend& seam::cuda_backend() {
  static Kernels kernels = idle_kernels(std::make_index_sequence<offsetof(Kernels, spin) / sizeof(void (*)())>());
  kernels.convolve = [](const Convolution& w, In, In, const Epilogue&, Out) { take_note(w, Pass::forward, false); };
  kernels.convolve_input_gradient = [](const Convolution& w, In, In, bool add, Out) {
    take_note(w, Pass::input_gradient, add);
  };
  kernels.convolve_weight_gradient = [](const Convolution& w, In, In, float*) {
    take_note(w, Pass::weight_gradient, false);
  };
  static const Backend table{.run = [](Device, const std::function<void(const Kernels&)>& call) { call(kernels); }};
  return table;
}

namespace {

void note_step(const nn::ImageModel& row, int64_t batch) {
  const DeviceScope scope(Device::cuda());
  const std::unique_ptr<nn::Layer> network = nn::image_model(row.name);
  Tape tape;
  tape.backward(cross_entropy((*network)(Tensor::empty({batch, row.traits.size, row.traits.size, 3})),
                              Tensor::empty({batch}, DType::int64)));
}

struct Gpu {
  std::string name;
  int64_t gibibytes;
  std::vector<Precision> precisions;
};

const std::vector<Precision> all_four{Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16};
const Gpu gpus[] = {{"h100", 79, all_four}, {"a100", 39, all_four}, {"t4", 14, {Precision::fp32, Precision::fp16}}};

/// Returns how many of the plans come from cuDNN's fallback list.
int plan_noted(const Gpu& gpu) {
  const std::string text = test::read_file(SPOOL_GPUS "/" + gpu.name + ".json");
  cuda::Descriptor description(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  description.set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(text), text.data()).finalize();
  const cuda::Target target{.description = &description, .bytes = gpu.gibibytes << 30};
  int64_t largest = 0;
  int fallbacks = 0;
  for (const auto& [sizes, pass, add] : noted) {
    for (const Precision precision : gpu.precisions) {
      std::string name =
          detail::text(gpu.name, " in ", precision, ", pass ", static_cast<int>(pass), add ? " adding," : ",");
      for (const int64_t size : sizes) name += detail::text(" ", size);
      INFO(name);
      const cuda::ConvolutionPass convolution{std::bit_cast<seam::Window>(sizes), pass, precision, add};
      const cuda::Plan plan = cuda::make_plans(convolution, target).at(0);
      if (precision != Precision::tf32 && convolution.window.groups == 1)
        CHECK(plan.tensor_cores == (precision != Precision::fp32));
      CHECK(plan.workspace <= cuda::workspace_cap(convolution, target));
      largest = std::max(largest, plan.workspace);
      fallbacks += plan.fallback ? 1 : 0;
    }
  }
  MESSAGE(detail::text("cuDNN ", SPOOL_FUNCTION(cudnnGetVersion)(), " on ", gpu.name, ": ",
                       noted.size() * gpu.precisions.size(), " plans, ", fallbacks,
                       " from the fallback list; the largest workspace is ", largest >> 20, " MiB"));
  return fallbacks;
}

}  // namespace

TEST_CASE("every convolution of every model has a plan in each pass and precision, with tensor cores in 16 bits") {
  noted.clear();
  for (const nn::ImageModel& row : nn::image_models()) note_step(row, row.traits.small_pictures ? 128 : 256);
  CHECK(noted.size() > 100);
  for (const Gpu& gpu : gpus) plan_noted(gpu);
}

TEST_CASE("so have dilated convolutions, and groups of odd sizes") {
  noted.clear();
  const DeviceScope scope(Device::cuda());
  for (const auto& [channels, filters, groups, kernel, dilation] :
       std::vector<std::array<int64_t, 5>>{{58, 58, 58, 3, 1},
                                           {96, 96, 96, 7, 1},
                                           {3, 6, 3, 5, 1},
                                           {60, 30, 3, 1, 1},
                                           {3, 20, 1, 3, 2},
                                           {64, 64, 64, 3, 4}}) {
    for (const int64_t stride : {1, 2}) {
      const Parameter x(Tensor::empty({32, 28, 28, channels}));
      const Parameter weight(Tensor::empty({kernel, kernel, channels / groups, filters}));
      Tape tape;
      tape.backward(
          sum(conv2d(x, weight, {}, {.stride = stride, .padding = 1, .dilation = dilation, .groups = groups})));
    }
  }
  for (const Gpu& gpu : gpus) plan_noted(gpu);
}

TEST_CASE("in float32 on an H100, ResNet-50 gets better engines than 256 MiB of workspace would allow") {
  noted.clear();
  note_step(nn::find_image_model(nn::image_models(), "resnet50"), 256);
  CHECK(plan_noted({"h100", 79, {Precision::fp32}}) + 10 < plan_noted({"h100", 4, {Precision::fp32}}));
}

TEST_CASE("a batch whose activations pass 2^31 numbers is cut evenly, and has plans") {
  noted.clear();
  note_step(nn::find_image_model(nn::image_models(), "vgg16"), 700);
  CHECK(std::get<Sizes>(*noted.begin())[0] == 350);
  plan_noted({"h100", 79, {Precision::bf16}});
}
