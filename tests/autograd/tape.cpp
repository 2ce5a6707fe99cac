// What the tape promises beyond right gradients.
#include <cmath>
#include <spool/autograd/gradient_check.hpp>
#include <spool/nn/loss.hpp>
#include <spool/tests/support.hpp>
#include <thread>

using namespace spool;
using namespace spool::test;

namespace {

Parameter scalar(float value, const char* name = "") { return Parameter(Tensor::full({}, value), name); }

/// A user's op, whose rule is right if `factor` is 3.
Variable cube(const Variable& x, float factor = 3, Keep keep = Keep::inputs) {
  return record(
      "cube", {x}, keep, [](const Tensors& in) { return in[0] * in[0] * in[0]; },
      [=](Backward& op) { op.add(0, op.gradient() * square(op.input(0)) * factor); });
}

int64_t live_bytes() { return memory_use(Device::cpu()).bytes; }

}  // namespace

TEST_CASE("gradients add up over uses and over backward calls") {
  const Parameter x = scalar(3);
  for (const float expected : {7.0F, 14.0F}) {
    Tape tape;
    tape.backward(x * x + x);
    CHECK(x.gradient().item() == expected);
  }
  x.zero_grad();
  CHECK_FALSE(x.gradient().defined());
}

TEST_CASE("a gradient that two inputs share is not changed through either") {
  const Parameter a = scalar(1), b = scalar(2);
  Tape tape;
  const Variable doubled = a * 2.0F;
  tape.backward((a + b) + doubled);
  CHECK(a.gradient().item() == 3);
  CHECK(b.gradient().item() == 1);
}

TEST_CASE("each parameter's gradient is its own, and a rule may not write to one that is shared") {
  const Parameter a = scalar(1), b = scalar(2);
  const auto triple = [](const Variable& x) {
    return record(
        "triple", {x}, Keep::nothing, [](const Tensors& in) { return in[0] * 3; },
        [](Backward& op) {
          Tensor gradient = op.take_gradient();
          op.add(0, gradient *= 3);
        });
  };
  Tape tape;
  tape.backward(a + b);
  Tensor(a.gradient()).mutable_data()[0] = 5;
  CHECK(b.gradient().item() == 1);
  tape.backward(triple(b));
  CHECK(b.gradient().item() == 4);
  const Variable earlier = -a;  // its rule runs last, so it still holds the gradient
  CHECK_ERROR(tape.backward(earlier + triple(b)), "triple: the backward rule changed its gradient in place");
}

TEST_CASE("no gradient flows through detach, NoRecord or a frozen parameter") {
  const Parameter x = scalar(2), frozen = scalar(5);
  frozen.set_trainable(false);
  Tape tape;
  const Variable hidden = [&] {
    const NoRecord no_record;
    return x * x;
  }();
  tape.backward(x * hidden + (x * x).detach() + frozen * x);
  CHECK(x.gradient().item() == 9);
  CHECK_FALSE(frozen.gradient().defined());
}

TEST_CASE("backward can be limited to some parameters, and leaves the other ops for later") {
  const Parameter maker = scalar(2), critic = scalar(3);
  Tape tape;
  const Variable fake = square(maker);
  tape.backward(critic * fake, {.only = Parameters{critic}});
  CHECK(critic.gradient().item() == 4);
  CHECK_FALSE(maker.gradient().defined());
  tape.backward(critic * fake, {.only = Parameters{maker}});
  CHECK(maker.gradient().item() == 12);
  CHECK(critic.gradient().item() == 4);
}

TEST_CASE("the tape says when each parameter's gradient is complete") {
  const Parameter early = scalar(2), late = scalar(3);
  std::vector<float> seen;
  Tape tape;
  tape.backward(late * square(early * early),
                {.on_complete = [&](const Parameter& done) { seen.push_back(done.gradient().item()); }});
  CHECK(seen == std::vector<float>{16, 96});
}

TEST_CASE("the tape keeps only what a rule reads, and frees that at its last use") {
  constexpr int64_t size = 1 << 20;
  const Parameter x(Tensor::full({size / 4}, 1));
  const int64_t before = live_bytes();
  Tape tape;
  const Variable loss = sum(exp(-(x + 1.0F) + 2.0F));  // only exp's output is needed
  CHECK((live_bytes() - before) / size == 1);
  tape.backward(loss);
  x.zero_grad();
  CHECK((live_bytes() - before) / size == 0);
}

TEST_CASE("a dropped value is freed, and comes back through ops whose values are gone too") {
  const Parameter x(normal({1 << 18}));
  const auto gradient = [&](bool drop) {
    set_seed(1);
    Tape tape;
    const Variable hidden = tanh(dropout(x + 1.0F, 0.5F) + 1.0F);
    const Variable loss = sum(square(hidden));
    const int64_t before = live_bytes();
    if (drop) tape.drop(hidden);
    CHECK(before - live_bytes() == (drop ? 1 << 20 : 0));
    x.zero_grad();
    tape.backward(loss);
    return x.gradient();
  };
  CHECK(same_bits(gradient(true), gradient(false)));
}

TEST_CASE("a dropped variable can be read after its tape has gone, as a constant") {
  const Parameter x = scalar(3);
  Variable kept;
  {
    Tape tape;
    kept = square(x + 1.0F);
    tape.drop(kept);
  }
  CHECK(kept.item() == 16);
  Tape tape;
  tape.backward(kept * x);
  CHECK(x.gradient().item() == 16);
}

TEST_CASE("an op may have several outputs, of which the loss uses some") {
  const Parameter x = scalar(3);
  Tape tape;
  const std::vector<Variable> parts = record_outputs(
      "double and triple", {x}, Keep::nothing,
      [](const Tensors& in) {
        return Tensors{in[0] * 2, in[0] * 3};
      },
      [](Backward& op) {
        CHECK_FALSE(op.gradient(0).defined());
        op.add(0, op.gradient(1) * 3);
      });
  tape.backward(parts[1]);
  CHECK(x.gradient().item() == 3);
}

TEST_CASE("each thread has its own tape") {
  const Tape tape;
  const Tape* other = &tape;
  std::thread([&] { other = Tape::current(); }).join();
  CHECK(other == nullptr);
  CHECK(Tape::current() == &tape);
}

TEST_CASE("a tape may replace an older one") {
  const Parameter x = scalar(3);
  std::unique_ptr<Tape> tape;
  for (int step = 0; step < 2; ++step) {
    tape = std::make_unique<Tape>();
    tape->backward(x * x);
  }
  tape.reset();
  CHECK(x.gradient().item() == 12);
  CHECK(Tape::current() == nullptr);
}

TEST_CASE("parameters made from one tensor do not share it") {
  const Tensor initial = Tensor::zeros({2});
  const Parameter a(initial), b(initial);
  a.value().mutable_data()[0] = 1;
  CHECK((sum(b.value()).item() == 0 && sum(initial).item() == 0));
}

TEST_CASE("misuse of the tape says what to do") {
  const Parameter x(Tensor::full({2}, 1));
  const Variable unrecorded = sum(x);
  Tape tape;
  CHECK_ERROR(tape.backward(unrecorded), "Create the tape before the forward pass");
  CHECK_ERROR(tape.backward(x * x), "the loss is (2), not a single number");
  CHECK_ERROR(tape.backward(sum(cube(x, 3, Keep::nothing))), "cube: the backward rule reads input 0");

  const Variable loss = sum(x * x);
  tape.backward(loss, {.keep = true});
  tape.backward(loss);
  CHECK(x.gradient().to_vector() == std::vector<float>{4, 4});
  CHECK_ERROR(tape.backward(loss), "{.keep = true}");

  const Variable stale = sum(square(x));
  x.value().mutable_data()[0] = 5;
  CHECK_ERROR(tape.backward(stale), "square: the tensor (2) was changed in place");
  const Variable replaced = sum(square(x));
  x.set_value(Tensor::zeros({2}));
  CHECK_ERROR(tape.backward(replaced), "changed in place");
}

TEST_CASE("the gradient check passes a right rule, fails a wrong one, and leaves the parameters alone") {
  const Parameter x(normal({5, 30}), "x");
  const Tensor before = x.value().clone();
  CHECK(check_gradients([&] { return dropout(cube(x), 0.3F); }, {x}).passed);
  const GradientCheck wrong = check_gradients([&] { return cube(x, 2.9F); }, {x});
  CHECK_FALSE(wrong.passed);
  CHECK_CONTAINS(wrong.worst, "'x'");
  CHECK_FALSE(check_gradients([&] { return cube(x, NAN); }, {x}).passed);
  const Parameter faint(x.value());
  CHECK(check_gradients([&] { return x * 200 + faint; }, {x, faint}).passed);
  CHECK_FALSE(check_gradients([&] { return x * 200 + faint.detach(); }, {x, faint}).passed);
  CHECK_ERROR(check_gradients([&] { return cube(x); }, {}), "nothing to check");
  CHECK(same_bits(x.value(), before));
  CHECK_FALSE(x.gradient().defined());
}

TEST_CASE("dropout zeroes its share, keeps the mean, and draws a new mask each time") {
  const Variable ones = Tensor::full({100000}, 1);
  const Tensor first = dropout(ones, 0.25F).value();
  CHECK(std::count(first.data(), first.data() + first.size(), 0.0F) == doctest::Approx(25000).epsilon(0.02));
  CHECK(mean(first).item() == doctest::Approx(1).epsilon(0.01));
  CHECK_FALSE(same_bits(first, dropout(ones, 0.25F).value()));
  CHECK(max(dropout(ones, 1).value()).item() == 0);
}

TEST_CASE("batch norm keeps its precision when the mean is large") {
  const Tensor x = normal({5000, 3}, 10000, 1);
  const Tensor y = batch_norm(x, Tensor::full({3}, 1), Tensor::zeros({3})).value();
  CHECK(largest_difference(mean(square(y), 0), Tensor::full({3}, 1)) < 1e-3);
}

TEST_CASE("softmax and cross-entropy take huge logits, and a NaN is never hidden") {
  const Tensor logits = Tensor::from({1, 3}, {1e4F, 0, -INFINITY});
  CHECK(softmax(logits).to_vector() == std::vector<float>{1, 0, 0});
  CHECK(cross_entropy(logits, Tensor::from<int64_t>({1}, {1})).item() == 1e4F);
  const Variable spoiled = Tensor::from({1, 2, 2, 1}, {1, NAN, 3, 2});
  for (const Variable& y : {relu(spoiled), max_pool(spoiled), tanh(spoiled), sigmoid(spoiled), max(spoiled)})
    CHECK(std::isnan(sum(y).item()));
  CHECK(std::isnan(cross_entropy(flatten(spoiled), Tensor::from<int64_t>({1}, {0})).item()));
}

TEST_CASE("a loss names the label or the shapes that are wrong") {
  const Tensor logits = Tensor::zeros({2, 3});
  CHECK_ERROR(cross_entropy(logits, Tensor::from<int64_t>({2}, {0, 3})), "label 1 is 3");
  CHECK_ERROR(cross_entropy(logits, Tensor::from<int64_t>({3}, {0, 1, 2})), "the logits are (2, 3) and the labels (3)");
  CHECK_ERROR(cross_entropy(logits, Tensor::zeros({2})), "labels as int64");
  CHECK_ERROR(mean_squared_error(Tensor::zeros({4, 1}), Tensor::zeros({4})), "(4, 1) and the target (4)");
}
