// Times training steps of two networks that no tuning had in mind, as torch_step.py does, or a product of few rows.
// It prints one JSON line. Usage: odd_shapes channels|tiny_ops|read|dense|matmul CHANNELS BATCH WARMUP STEPS
#include <chrono>
#include <iostream>
#include <spool/spool.hpp>

namespace {

/// Four units of convolution, batch norm and ReLU, with kernels of 3, 1, 3 and 3 (of stride 2), on 56x56 pixels.
struct Units : spool::nn::Layer {
  std::vector<std::pair<spool::nn::Conv2d*, spool::nn::BatchNorm*>> units;
  spool::nn::Dense head;

  explicit Units(int64_t channels) : head(*this, "head", channels, 10) {
    using namespace spool::nn;
    for (const auto& [kernel, stride] : {std::pair{3, 1}, {1, 1}, {3, 1}, {3, 2}}) {
      const std::string number = std::to_string(units.size());
      units.emplace_back(
          &add<Conv2d>("conv" + number, channels, channels, Conv2dOptions{kernel, stride, kernel / 2, false}),
          &add<BatchNorm>("norm" + number, channels, BatchNormOptions{.activation = spool::Activation::relu}));
    }
  }

  spool::Variable operator()(const spool::Variable& images) override {
    spool::Variable x = images;
    for (const auto& [conv, norm] : units) x = (*norm)(*conv, x);
    return head(global_average_pool(x));
  }
};

/// 10,000 elementwise ops on a few numbers.
struct TinyOps : spool::nn::Layer {
  const spool::Parameter weight = parameter("weight", spool::Tensor::full({10}, 1));

  spool::Variable operator()(const spool::Variable& start) override {
    spool::Variable x = start;
    for (int i = 0; i < 5000; ++i) x = tanh(x * weight);
    return x;
  }
};

struct Timing {
  int64_t batch;
  int warmup, steps;

  void report(const std::function<void()>& step) const {
    std::vector<double> seconds(warmup + steps);
    for (double& time : seconds) {
      const auto start = std::chrono::steady_clock::now();
      step();
      time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::sort(seconds.begin() + warmup, seconds.end());
    std::cout << R"({"samples_per_second": )" << static_cast<double>(batch) / seconds[warmup + steps / 2]
              << R"(, "peak_rss_mib": )" << (spool::peak_resident_memory() >> 20) << "}\n";
  }
};

void time_training(spool::nn::Layer&& net, const spool::Tensor& inputs, const Timing& timing) {
  const spool::Tensor labels = spool::uniform({timing.batch}, 0, 9.9F).to(spool::DType::int64);
  spool::optim::Adam adam(net.parameters(), {.learning_rate = 1e-4});
  timing.report([&] {
    {
      spool::Tape tape;
      tape.backward(cross_entropy(net(inputs), labels));
    }
    adam.step();
  });
}

/// The last layer of a language model, with its matrix either way round, and the mere reading of that matrix.
void time_product(const std::string& kind, int64_t depth, const Timing& timing) {
  constexpr int64_t words = 50'257;
  const spool::Tensor x = spool::normal({timing.batch, depth}), matrix = spool::normal({words, depth});
  if (kind == "read") timing.report([&] { sum(matrix); });
  if (kind == "dense") timing.report([&] { dense(x, matrix, {}); });
  if (kind == "matmul") timing.report([&] { matmul(x, matrix.reshape({depth, words})); });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  const std::string kind = argv[1];
  const int64_t channels = std::stoi(argv[2]);
  const Timing timing{std::stoi(argv[3]), std::stoi(argv[4]), std::stoi(argv[5])};
  if (kind == "channels") {
    time_training(Units(channels), spool::normal({timing.batch, 56, 56, channels}), timing);
  } else if (kind == "tiny_ops") {
    time_training(TinyOps(), spool::normal({timing.batch, 10}), timing);
  } else {
    time_product(kind, channels, timing);
  }
}
