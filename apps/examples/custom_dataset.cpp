// A data set of your own: noisy waves, made on demand by the loader's threads, to be told apart by their frequency.
#include <cmath>
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

class Waves : public data::Dataset {
 public:
  static constexpr int64_t points = 64, classes = 4;

  int64_t size() const override { return 2048; }

  /// Threads call this at once. `random` follows from the seed, the epoch and the index, so runs repeat exactly.
  data::Sample sample(int64_t index, Random& random) const override {
    const int64_t label = index % classes;
    const double phase = random.uniform(0, 6.28), pace = 0.2 * static_cast<double>(label + 1);
    std::vector<float> wave(points);
    for (int i = 0; i < points; ++i) wave[i] = static_cast<float>(std::sin(phase + pace * i) + random.uniform(-1, 1));
    return {Tensor::from({points}, wave), Tensor::from<int64_t>({}, {label})};
  }
};

int main() {
  const auto waves = std::make_shared<Waves>();
  nn::Sequential net;
  net.append<nn::Dense>(Waves::points, 64);
  net.append(relu);
  net.append<nn::Dense>(64, Waves::classes);
  optim::Adam adam(net.parameters(), {.learning_rate = 3e-3});

  data::Loader loader(waves, {.batch_size = 64, .shuffle = true, .threads = 2});
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (auto [inputs, labels] : loader) {
      Tape tape;
      tape.backward(cross_entropy(net(inputs), labels));
      adam.step();
    }
  }

  data::Loader unseen(waves, {.batch_size = waves->size(), .seed = 1});
  const auto [inputs, labels] = *unseen.next();
  const auto guesses = argmax(net(inputs).value()).to_vector<int64_t>(), truth = labels.to_vector<int64_t>();
  double right = 0;
  for (size_t i = 0; i < truth.size(); ++i) right += guesses[i] == truth[i] ? 1 : 0;
  std::cout << "accuracy " << right / static_cast<double>(truth.size()) << "\n";
}
