// Fits y = 3x - 1 to noisy points: the whole of training, with two parameters.
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

int main() {
  const Tensor x = uniform({200}, -1, 1);
  const Tensor y = x * 3 - 1 + normal({200}, 0, 0.1F);

  const Parameter slope(Tensor::zeros({})), offset(Tensor::zeros({}));
  optim::Sgd sgd({slope, offset}, {.learning_rate = 0.3});
  for (int step = 0; step < 100; ++step) {
    Tape tape;
    const Variable loss = mean_squared_error(slope * x + offset, y);
    tape.backward(loss);
    sgd.step();
  }
  std::cout << "slope " << slope.item() << "\noffset " << offset.item() << "\n";
}
