// Checks the exercises against spool. Usage: exercises [NAME...]
#include <iostream>
#include <set>
#include <spool/spool.hpp>

#include "exercises.hpp"

using namespace spool;
using namespace course;

namespace {

Matrix matrix_of(const Tensor& x) {
  return {static_cast<int>(x.shape()[0]), static_cast<int>(x.shape()[1]), x.to_vector()};
}

/// "" if they agree, or else the first difference.
std::string compare(const std::string& name, const Numbers& found, const Tensor& right) {
  const Numbers expected = right.to_vector();
  if (found.size() != expected.size()) return name + " has the wrong size. ";
  for (size_t i = 0; i < found.size(); ++i) {
    if (!(std::abs(found[i] - expected[i]) <= 1e-3 * (1 + std::abs(expected[i]))))
      return name + (found.size() > 1 ? "[" + std::to_string(i) + "]" : "") + " is " + std::to_string(found[i]) +
             ", but should be " + std::to_string(expected[i]) + ". ";
  }
  return "";
}

std::string compare(const std::string& name, double found, const Tensor& right) {
  return compare(name, Numbers{static_cast<float>(found)}, right);
}

/// Runs the backward pass of `forward` from the gradient `dy`, and returns its output.
Tensor differentiate(const std::function<Variable()>& forward, const Tensor& dy = Tensor::full({}, 1)) {
  Tape tape;
  const Variable y = forward();
  tape.backward(sum(y * dy));
  return y.value();
}

std::string check_gradient() {
  const Parameter x(Tensor::full({}, 1.5)), w(Tensor::full({}, -0.25));
  differentiate([&] { return exp(x * w) * x + w; });
  const Derivatives found = formula_gradient(1.5, -0.25);
  return compare("dx", found.dx, x.gradient()) + compare("dw", found.dw, w.gradient());
}

std::string check_tape() {
  const Parameter x(Tensor::full({}, 3)), w(Tensor::full({}, 2));
  differentiate([&] { return x / w / (w / x); });
  PlainTape tape;
  const size_t a = tape.make(3), b = tape.make(2);
  tape.backward(tape.divide(tape.divide(a, b), tape.divide(b, a)));
  return compare("da", tape.gradients[a], x.gradient()) + compare("db", tape.gradients[b], w.gradient());
}

std::string check_products() {
  const Parameter x(normal({5, 4})), b(normal({3}));
  const Tensor w = normal({4, 3}), dy = normal({5, 3});
  differentiate([&] { return matmul(x, Variable(w)) + b; }, dy);
  const DenseGradients found = dense_gradients(matrix_of(w), matrix_of(dy));
  return compare("dx", found.dx.numbers, x.gradient()) + compare("db", found.db, b.gradient());
}

std::string check_softmax() {
  const Parameter z(normal({6}));
  const Tensor dp = normal({6}), p = differentiate([&] { return softmax(z); }, dp);
  return compare("dz", softmax_gradient(p.to_vector(), dp.to_vector()), z.gradient());
}

std::string check_batch_norm() {
  const Parameter x(normal({7, 1}, 2, 3));
  const Tensor dy = normal({7, 1}),
               y = differentiate([&] { return batch_norm(x, Tensor::full({1}, 1), Tensor::zeros({1})); }, dy);
  const float s = std::sqrt(mean(square(x.value() - mean(x.value()))).item() + 1e-5F);
  return compare("dx", batch_norm_gradient(y.to_vector(), dy.to_vector(), s), x.gradient());
}

std::string check_convolution() {
  const Parameter w(normal({3, 3, 1, 1}));
  const Tensor x = normal({6, 7}), dy = normal({4, 5});
  differentiate([&] { return conv2d(x.reshape({1, 6, 7, 1}), w); }, dy.reshape({1, 4, 5, 1}));
  return compare("dw", filter_gradient(matrix_of(x), matrix_of(dy)).numbers, w.gradient());
}

std::string check_adam() {
  const Parameter w(Tensor::full({}, 1));
  optim::Adam adam({w}, {.learning_rate = 0.5});
  AdamState state{.w = 1};
  for (const float g : {2.0F, -0.5F, 3.0F, 0.25F}) {
    w.set_gradient(Tensor::full({}, g));
    adam.step();
    adam_step(state, g, 0.5);
  }
  return compare("w after four steps", state.w, w.value());
}

std::string check_attention() {
  const Tensor q = normal({6, 4}, 8, 0.2F), k = normal({6, 4}, 8, 0.2F), v = normal({6, 4});
  return compare("out", causal_attention(matrix_of(q), matrix_of(k), matrix_of(v)).numbers,
                 attention(q, k, v, {.causal = true}).value());
}

std::string check_sums() {
  const Tensor x = normal({10'050}, 0, 100);
  Numbers extreme = x.to_vector();  // in which the order matters even to a sum in double precision
  extreme.front() = 1e20F;
  extreme[5000] = -1e20F;
  std::set<float> totals;
  size_t tasks = 0;
  const auto shuffled = [&](int seed) {
    return [&tasks, seed](size_t count, const std::function<void(size_t)>& task) {
      for (const int64_t number : Random(seed).permutation(static_cast<int64_t>(tasks = count))) task(number);
    };
  };
  for (int seed = 0; seed < 20; ++seed) totals.insert(steady_sum(extreme, shuffled(seed)));
  if (tasks != 101) return "10,050 numbers need 101 tasks, not " + std::to_string(tasks) + ".";
  return totals.size() > 1 ? "the total depends on the order of the tasks."
                           : compare("the total", steady_sum(x.to_vector(), shuffled(0)), sum(x));
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::pair<std::string, std::string (*)()>> checks{{"gradient", check_gradient},
                                                                      {"tape", check_tape},
                                                                      {"products", check_products},
                                                                      {"softmax", check_softmax},
                                                                      {"batch_norm", check_batch_norm},
                                                                      {"convolution", check_convolution},
                                                                      {"adam", check_adam},
                                                                      {"attention", check_attention},
                                                                      {"sums", check_sums}};
  std::set<std::string> unknown(argv + 1, argv + argc);
  int run = 0;
  int right = 0;
  for (const auto& [name, check] : checks) {
    if (argc > 1 && unknown.erase(name) == 0) continue;
    set_seed(0);
    const std::string fault = check();
    std::cout << name << ": " << (fault.empty() ? "right" : fault) << "\n";
    ++run;
    right += fault.empty() ? 1 : 0;
  }
  for (const std::string& name : unknown)
    std::cout << "There is no exercise '" << printable(name) << "'. Name none to see them all.\n";
  std::cout << "Right: " << right << " of " << run << "\n";
  return right == run && unknown.empty() ? 0 : 1;
}
