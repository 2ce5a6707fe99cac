// A layer and an optimizer of your own, which learn whether a point lies inside a circle.
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

/// A ReLU that learns its slope below zero, for each channel.
class Prelu : public nn::Layer {
 public:
  explicit Prelu(int64_t channels) : slope_(parameter("weight", Tensor::full({channels}, 0.25F))) {}

  Variable operator()(const Variable& x) override {
    const InLayer here(path());  // so that errors and the tape name this layer
    return relu(x) - slope_ * relu(-x);
  }

 private:
  const Parameter slope_;
};

/// Steps by the gradient over the root of its running square. Groups, `state()` and checkpoints come with the base.
class RmsProp : public optim::Optimizer {
 public:
  RmsProp(const Parameters& parameters, double learning_rate) : Optimizer(parameters, learning_rate, 0) {}

 private:
  void update(const Update& turn) override {
    Tensor& average = turn.buffer("square_avg");
    average = average * 0.99F + square(turn.gradient) * 0.01F;
    turn.weights -= turn.gradient * static_cast<float>(turn.learning_rate) / (sqrt(average) + 1e-8F);
  }
};

int main() {
  const Tensor points = uniform({512, 2}, -1, 1);
  const Tensor inside = sigmoid((0.6F - sum(square(points), 1, {.keep_axis = true})) * 1e4F);

  nn::Sequential net;
  net.append<nn::Dense>(2, 32);
  net.append<Prelu>(32);
  net.append<nn::Dense>(32, 1);
  RmsProp optimizer(net.parameters(), 0.01);
  for (int step = 1; step <= 500; ++step) {
    Tape tape;
    const Variable loss = binary_cross_entropy_with_logits(net(points), inside);
    tape.backward(loss);
    optimizer.step();
    if (step % 100 == 0) std::cout << "loss " << loss.item() << "\n";
  }
}
