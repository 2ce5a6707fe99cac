// A Trainer with your own loss, data and observer. It fits a curve to noisy points, and keeps its checkpoint, metrics
// and curves.svg in a folder. Kill it and start it again, and it goes on. Usage: regression [FOLDER [EPOCHS]]
#include <cmath>
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

struct Points : data::Dataset {
  int64_t size() const override { return 4096; }
  data::Sample sample(int64_t /*index*/, Random& random) const override {
    const double x = random.uniform(-3, 3), y = std::sin(2 * x) + random.uniform(-0.1, 0.1);
    return {Tensor::from({1}, {static_cast<float>(x)}), Tensor::from({1}, {static_cast<float>(y)})};
  }
};

struct Printer : training::Observer {
  void on_epoch(const training::Epoch& epoch) override {
    std::cout << "epoch " << epoch.number << ": validation loss " << epoch.scores->loss << std::endl;
  }
};

int main(int argc, char** argv) try {
  nn::Sequential net;
  net.append<nn::Dense>(1, 64);
  net.append(tanh);
  net.append<nn::Dense>(64, 1);
  optim::Adam adam(net.parameters(), {.learning_rate = 0.01});
  data::Loader loader(std::make_shared<Points>(), {.batch_size = 32, .shuffle = true});
  data::Loader unseen(std::make_shared<Points>(), {.batch_size = 512, .seed = 1});

  const auto smooth_distance = [&](const data::Batch& batch) {  // like the absolute error, without its kink at 0
    return mean(sqrt(square(net(batch.inputs) - batch.targets) + 1e-4F));
  };
  training::Trainer trainer(net, adam, loader, smooth_distance,
                            {.epochs = argc > 2 ? std::stoi(argv[2]) : 20,
                             .validation = unseen,
                             .out = argc > 1 ? argv[1] : "regression-run",
                             .resume = true,
                             .checkpoint_every = 500});
  trainer.observe(Printer());
  trainer.fit();
  std::cout << "sin(2) is 0.909, and the network says " << net(Tensor::from({1, 1}, {1.0F})).item() << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
