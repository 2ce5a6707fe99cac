// What the ops and layers do at the edges of their ranges, where PyTorch's behaviour is the rule.
#include <cmath>
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

Tensor floats(const Shape& shape, const std::vector<float>& values) { return Tensor::from(shape, values); }
Tensor integers(const std::vector<int64_t>& values) { return Tensor::from({std::ssize(values)}, values); }

}  // namespace

TEST_CASE("attention gives zeros for a row that is wholly masked, and names a mask that it cannot take") {
  const Parameter x(normal({1, 3, 4}));
  Tape tape;
  const Variable y = attention(x, x, x, {.mask = integers({0, 1, 1}), .causal = true});
  tape.backward(sum(square(y)));
  CHECK(slice(y.value(), 1, 0, 1).to_vector() == std::vector<float>(4));
  CHECK(same_bits(slice(y.value(), 1, 1, 2), slice(x.value(), 1, 1, 2)));
  CHECK(!find_non_finite({{"gradient", x.gradient()}}));

  const Tensor additive = floats({3}, {-INFINITY, 0, 0});
  CHECK(same_bits(attention(x, x, x, {.causal = true, .bias = additive}).value(), y.value()));
  CHECK_ERROR(attention(x, x, x, {.mask = additive}), "attention: the mask has negative numbers");
  CHECK_ERROR(attention(x, x, x, {.mask = Tensor::full({2, 3, 3}, 1)}), "attention: the mask or bias (2, 3, 3)");
}

TEST_CASE("attention's memory grows linearly with the length") {
  const auto peak = [](int64_t length) {
    const DeviceScope meta(Device::meta());
    nn::MultiheadAttention attend(64, 4, {.causal = true, .dropout = 0.1F});
    reset_peak_memory(Device::meta());
    Tape tape;
    tape.backward(sum(attend(Tensor::empty({2, length, 64}), Tensor::empty({2, length}))));
    return static_cast<double>(memory_use(Device::meta()).peak_bytes);
  };
  CHECK(peak(16384) / peak(2048) < 8.5);
}

TEST_CASE("attention's dropout is the same in its backward rule") {
  const Parameter x(normal({1, 300, 2}));
  const auto loss = [&] {
    set_seed(3);
    return mean(square(attention(x, x, x, {.dropout = 0.5F})));
  };
  CHECK(loss().item() != mean(square(attention(x, x, x))).item());
  CHECK(check_gradients(loss, {x}).passed);
}

TEST_CASE("large and tiny values keep their digits") {
  CHECK(exp(floats({1}, {88.5F})).item() / 2.7230878e38F == doctest::Approx(1));
  CHECK(std::isinf(exp(floats({1}, {89})).item()));
  CHECK(erf(floats({1}, {1e-6F})).item() / 1.128379e-6F == doctest::Approx(1));
  CHECK(binary_cross_entropy_with_logits(floats({1}, {15}), floats({1}, {1})).item() / 3.059023e-7F ==
        doctest::Approx(1));
}

TEST_CASE("exp is within two roundings over its whole range, and keeps infinity and NaN") {
  const Tensor x = uniform({100'000}, -86.9F, 88.7F, RandomKey{1});
  const std::vector<float> arguments = x.to_vector(), found = exp(x).to_vector();
  double worst = 0;
  for (size_t i = 0; i < found.size(); ++i)
    worst = std::max(worst, std::abs(found[i] / std::exp(static_cast<double>(arguments[i])) - 1));
  CHECK(worst <= 0x1p-23);
  const std::vector<float> edges = exp(floats({5}, {0, -INFINITY, -200, INFINITY, NAN})).to_vector();
  CHECK(std::vector(edges.begin(), edges.end() - 1) == std::vector<float>{1, 0, 0, INFINITY});
  CHECK(std::isnan(edges.back()));
}

TEST_CASE("a NaN takes a pool's gradient, passes a maximum, and stays out of what `where` does not choose") {
  const Parameter x(floats({1, 2, 2, 1}, {1, NAN, 5, 2}));
  Tape tape;
  tape.backward(sum(max_pool(x)));
  CHECK(x.gradient().to_vector() == std::vector<float>{0, 1, 0, 0});
  CHECK(std::isnan(maximum(floats({1}, {3}), floats({1}, {NAN})).item()));
  CHECK(where(x > 1, x.value(), -1).to_vector() == std::vector<float>{-1, -1, 5, 2});
  CHECK(argmax(x.value().reshape({4}), 0).item<int64_t>() == 1);
  CHECK(top_k(reshape(x, {4}), 3).indices.to_vector<int64_t>() == std::vector<int64_t>{1, 2, 3});
}

TEST_CASE("an empty batch passes through every family, and gives gradients of zero") {
  for (const char* name : {"resnet20", "mobilenet_v2", "resnext50_32x4d"}) {
    const auto model = nn::image_model(name, {.classes = 3});
    const NamedTensors before{{"mean", model->buffers().rbegin()->second.clone()}};
    Tape tape;
    const Variable logits = (*model)(Tensor::zeros({0, 32, 32, 3}));
    CHECK(logits.shape() == Shape{0, 3});
    CHECK(std::isnan(cross_entropy(logits, integers({})).item()));
    tape.backward(cross_entropy(logits, integers({}), {.reduction = Reduction::sum}));
    for (const Parameter& parameter : model->parameters()) CHECK(sum(abs(parameter.gradient())).item() == 0);
    CHECK(same_bits(model->buffers().rbegin()->second, before.at("mean")));
  }
  nn::VisionTransformer small({.classes = 3, .size = 8, .patch = 4, .layers = 1, .heads = 2, .width = 8});
  Tape tape;
  tape.backward(sum(small(Tensor::zeros({0, 8, 8, 3}))));
  for (const Parameter& parameter : small.parameters()) CHECK(sum(abs(parameter.gradient())).item() == 0);
}

TEST_CASE("integers stay whole and exact, until they are divided or meet floats") {
  constexpr int64_t large = (int64_t{1} << 40) + 1;
  Tensor x = integers({large, -7});
  CHECK((x * 3 - 1).to_vector<int64_t>() == std::vector<int64_t>{3 * large - 1, -22});
  CHECK((x % 4).to_vector<int64_t>() == std::vector<int64_t>{1, 1});
  CHECK(gather(x, 0, integers({1, 0})).to_vector<int64_t>() == std::vector<int64_t>{-7, large});
  CHECK(where(x < 0, -x, 0).to_vector<int64_t>() == std::vector<int64_t>{0, 7});
  CHECK(((x / 2).to_vector()[1] == -3.5F && (x * 0.5F).dtype() == DType::float32));
  CHECK((x += 1).to_vector<int64_t>()[0] == large + 1);
  CHECK((Tensor::from<uint8_t>({1}, {200}) * 2).item<int64_t>() == 400);
  CHECK(arange(5, 0, -2).to_vector<int64_t>() == std::vector<int64_t>{5, 3, 1});
  CHECK_ERROR(gather(x, 0, integers({2})), "gather: index 0 is 2, but must be from 0 to 1");
  CHECK_ERROR(one_hot(integers({-1}), 3), "one_hot");
}

TEST_CASE("a partial load takes what matches, and returns the rest") {
  nn::Sequential net;
  nn::Dense &body = net.append<nn::Dense>(2, 3), &head = net.append<nn::Dense>(3, 4);
  const Tensor kept = head.weight.value().clone();
  const NamedTensors given{
      {"0.weight", Tensor::full({3, 2}, 7)}, {"1.weight", Tensor::zeros({9, 3})}, {"2.bias", kept}};
  CHECK_ERROR(net.load_state(given), "do not fit");
  const nn::Mismatches rest = net.load_state(given, {.partial = true});
  using Names = std::vector<std::string>;
  CHECK((rest.missing == Names{"0.bias", "1.bias"} && rest.extra == Names{"2.bias"} &&
         rest.misshapen == Names{"1.weight"}));
  CHECK((min(body.weight).item() == 7 && same_bits(head.weight.value(), kept)));
}

TEST_CASE("blending averages or copies every weight and statistic") {
  nn::ConvNorm first(2, 3), second(2, 3);
  second(normal({2, 4, 4, 2}));
  NamedTensors expected = second.state();
  for (auto& [name, tensor] : expected) {
    if (is_float(tensor.dtype())) tensor = first.state().at(name) * 0.75F + tensor * 0.25F;
  }
  first.blend(second, 0.25F);
  for (const auto& [name, tensor] : first.state()) CHECK(largest_difference(tensor, expected.at(name)) < 1e-6);
  first.blend(second);
  CHECK(same_bits(first.state(), second.state()));
  CHECK_ERROR(first.blend(nn::ConvNorm(2, 4)), "the same parameters");
}

TEST_CASE("a folded batch norm gives the bits of the separate ops, with any activation and groups") {
  for (const int64_t groups : {1, 2, 24}) {
    for (const Activation activation : {Activation::relu6, Activation::silu, Activation::hard_swish}) {
      nn::ConvNorm unit(24, 24, {.groups = groups, .activation = activation});
      const Tensor x = normal({2, 9, 7, 24}, 0, 5);
      unit(x);
      unit.eval();
      const Tensor folded = unit(x, x).value();
      const Tape tape;
      CHECK(same_bits(unit(x, x).value(), folded));
    }
  }
}

TEST_CASE("a row of one's own takes the place of a built-in one with its name") {
  const auto own = [](const char* name) {
    return nn::ImageModel{name, [](const auto&) { return std::make_unique<nn::Dense>(1, 2); }};
  };
  CHECK(nn::find_image_model(nn::image_models({own("resnet34")}), "resnet34").make({})->parameter_count() == 4);
  CHECK_ERROR(nn::image_models({own("seq2seq")}), "taken");
}
