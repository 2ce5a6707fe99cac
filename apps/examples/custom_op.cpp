// Two ops of your own, and the check of their gradients against finite differences.
#include <cmath>
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

/// From tensor functions, so it runs on any device. The rule reads the output, so the op asks the tape to keep that.
Variable softsign(const Variable& x) {
  return record(
      "softsign", {x}, Keep::outputs, [](const Tensors& in) { return in[0] / (abs(in[0]) + 1); },
      [](Backward& op) { op.add(0, op.gradient() * square(1 - abs(op.output()))); });
}

/// A plain loop, for the CPU.
Tensor each(const Tensor& x, float (*function)(float)) {
  Tensor y = Tensor::empty(x.shape());
  std::transform(x.data(), x.data() + x.size(), y.mutable_data(), function);
  return y;
}

Variable sine(const Variable& x) {
  return record(
      "sine", {x}, Keep::inputs, [](const Tensors& in) { return each(in[0], sinf); },
      [](Backward& op) { op.add(0, op.gradient() * each(op.input(0), cosf)); });
}

int main() {
  const Parameter x(normal({4, 5}), "x");
  const GradientCheck check = check_gradients([&] { return sine(softsign(x) * 3); }, {x});
  std::cout << (check ? "passed" : "FAILED at " + check.worst) << "\nerror " << check.error << "\n";
  return check ? 0 : 1;
}
