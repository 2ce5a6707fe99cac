#include <future>
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

struct Net : nn::Module {
  nn::Conv2d conv{*this, "conv", 1, 8, {.kernel = 3, .padding = 1}};
  nn::BatchNorm norm{*this, "norm", 8};
  nn::Dropout drop{*this, "drop", 0.1F};
  nn::Dense head{*this, "head", 8, 2};

  Variable operator()(const Variable& images) { return head(drop(global_average_pool(relu(norm(conv(images)))))); }
};

static_assert(!std::is_copy_constructible_v<Net> && !std::is_move_constructible_v<Net>);

std::string names(const Parameters& parameters) {
  std::string all;
  for (const Parameter& parameter : parameters) all += parameter.name() + " ";
  return all;
}

}  // namespace

TEST_CASE("a small network learns from a loader") {
  set_seed(0);
  Net net;
  optim::Adam adam(net.parameters(), {.learning_rate = 1e-2});
  data::Loader loader(data::synthetic_images({.count = 256, .classes = 2, .channels = 1, .size = 8}),
                      {.batch_size = 32, .shuffle = true});
  std::vector<float> losses;
  for (int epoch = 0; epoch < 30; ++epoch) {
    for (auto [images, labels] : loader) {
      Tape tape;
      const Variable loss = cross_entropy(net(images), labels);
      tape.backward(loss);
      adam.step();
      losses.push_back(loss.item());
    }
  }
  CHECK(losses.back() < std::log(2) / 2);  // half of what guessing gives
}

TEST_CASE("two threads each train their own model, to the bits that they reach alone") {
  const auto train = [](uint64_t seed) {
    set_seed(seed);
    Net net;
    optim::Adam adam(net.parameters());
    data::Loader loader(data::synthetic_images({.count = 640, .classes = 2, .channels = 1}),
                        {.batch_size = 32, .shuffle = true, .seed = seed});
    for (auto [images, labels] : loader) {
      Tape tape;
      tape.backward(cross_entropy(net(images), labels));
      adam.step();
    }
    return net.state();
  };
  auto first = std::async(std::launch::async, train, 1), second = std::async(std::launch::async, train, 2);
  const NamedTensors one = first.get(), two = second.get();
  CHECK((same_bits(one, train(1)) && same_bits(two, train(2)) && !same_bits(one, two)));
}

TEST_CASE("outputs that are written past the caches have the bits of those that are not") {
  // One thread streams an array of more than 4 MiB, and eight threads one of more than 32 MiB.
  const auto step = [](int threads, int64_t groups, int64_t stride) {
    const Threads scope(threads);
    set_seed(1);
    nn::ConvNorm layer(128, 128, {.stride = stride, .groups = groups});
    const Parameter x(normal({9, 62, 62, 128}));
    Tape tape;
    const Variable input = convert(x, stored_as(current_precision()));
    const Variable y = stride == 1 ? layer(input, normal(x.shape())) : layer(input);
    tape.backward(sum(square(y)));
    NamedTensors results = layer.state();
    results.insert({{"y", y.value()}, {"dx", x.gradient()}, {"dweight", layer.conv.weight.gradient()}});
    return results;
  };
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    const PrecisionScope scope(precision);
    for (const int64_t groups : {32, 128}) {
      for (const int64_t stride : {1, 2}) {
        INFO(groups, " groups, stride ", stride, ", ", to_string(precision));
        CHECK(same_bits(step(1, groups, stride), step(8, groups, stride)));
      }
    }
  }
}

TEST_CASE("a network names an input that is channels-first or on another device") {
  Net net;
  CHECK_ERROR(
      net(Tensor::zeros({2, 1, 8, 8})),
      "conv2d in conv: the input (2, 1, 8, 8) has 8 channels, but the weights expect 1. Images are (N, H, W, C).");
  CHECK_ERROR(net(Tensor::zeros({2, 8, 8, 1}, DType::float32, Device::meta())), "Move them to one device with to().");
}

TEST_CASE("members, owned children and Sequential's steps are named by their paths") {
  nn::Module root;
  root.add<Net>("net");
  auto& steps = root.add<nn::Sequential>("steps");
  steps.append<nn::Dense>(3, 4, nn::DenseOptions{.bias = false});
  steps.append(relu);
  steps.append([factor = 2.0F](const Variable& x) { return x * factor; });
  CHECK(steps.append<nn::Dense>(4, 5).path() == "steps.3");
  CHECK(names(root.parameters()) ==
        "net.conv.weight net.conv.bias net.norm.weight net.norm.bias net.head.weight net.head.bias steps.0.weight "
        "steps.3.weight steps.3.bias ");
  CHECK(steps(Tensor::zeros({2, 3})).shape() == Shape{2, 5});
  CHECK_ERROR(root.add<Net>("net"), "'net' is empty or taken");
}

TEST_CASE("a shared parameter is listed and saved once") {
  struct Tied : nn::Module {
    nn::Dense first{*this, "first", 2, 2, {.bias = false}};
    Parameter again = parameter("again", first.weight);
  } tied;
  CHECK(tied.parameter_count() == 4);
  CHECK(tied.state().size() == 1);
}

TEST_CASE("a wrong shape names the layer") {
  nn::Module root;
  auto& net = root.add<Net>("net");
  CHECK_ERROR(
      net(Tensor::zeros({2, 1, 8, 8})),
      "conv2d in net.conv: the input (2, 1, 8, 8) has 8 channels, but the weights expect 1. Images are (N, H, W, C).");
  CHECK_ERROR(net.head(Tensor::zeros({2, 9})), "dense in net.head: the input (2, 9) must end in the 8 features");
  CHECK_ERROR(net.norm(Tensor::zeros({2, 9})), "batch_norm in net.norm: the input (2, 9) must end in the 8 channels");
  CHECK_ERROR(nn::MaxPool({.kernel = 3})(Tensor::zeros({1, 2, 2, 1})), "smaller than the kernel 3x3");
}

TEST_CASE("state has PyTorch's layouts, and loads into another module") {
  Net net;
  net(normal({4, 8, 8, 1}));
  const NamedTensors state = net.state();
  CHECK(state.at("conv.weight").shape() == Shape{8, 1, 3, 3});
  CHECK(state.at("conv.weight").data()[9 * 5 + 1] == net.conv.weight.value().data()[8 * 1 + 5]);
  CHECK(state.at("norm.num_batches_tracked").item() == 1);
  Net other;
  other.load_state(state);
  CHECK(same_bits(other.state(), state));
  CHECK(other.head.weight.value().data() != net.head.weight.value().data());
}

TEST_CASE("weights that do not fit are listed, and change nothing") {
  Net net;
  const NamedTensors before = net.state();
  NamedTensors state = Net().state();
  state.erase("conv.bias");
  state["tail.weight"] = state["head.weight"] = Tensor::zeros({3, 8});
  for (const char* part : {"1 missing: conv.bias", "1 extra: tail.weight", "head.weight is (3, 8) for (2, 8)"})
    CHECK_ERROR(net.load_state(state), part);
  CHECK(same_bits(net.state(), before));
}

TEST_CASE("batch norm's running statistics move once in training, and are used in evaluation") {
  nn::BatchNorm norm(1);
  const Tensor x = Tensor::from({4, 1}, {1, 2, 3, 6});
  {
    Tape tape;
    const Variable y = norm(x);
    tape.drop(y);
    tape.backward(sum(square(y)));
  }
  CHECK(norm.state().at("running_mean").item() == doctest::Approx(0.3));
  CHECK(norm.state().at("running_var").item() == doctest::Approx(0.9 + 0.1 * 14 / 3));
  norm.eval();
  CHECK(norm(Tensor::from({1, 1}, {2})).item() == doctest::Approx(1.7 / std::sqrt(0.9 + 0.1 * 14 / 3 + 1e-5)));
  CHECK(norm.state().at("num_batches_tracked").item() == 1);
}

TEST_CASE("batch norm trains on a single value") {
  nn::BatchNorm norm(1);
  CHECK(norm(Tensor::from({1, 1}, {5})).item() == 0);
  CHECK(norm.state().at("running_var").item() == 1);
}

TEST_CASE("a convolution fused with its batch norm equals the separate layers") {
  for (const int64_t kernel : {1, 3}) {
    nn::Conv2d conv(9, 300, {.kernel = kernel, .padding = 1});
    nn::BatchNorm fused(300, {.activation = Activation::relu});
    nn::BatchNorm plain(300);
    const Tensor x = normal({7, 13, 11, 9}, 1, 1), residual = normal(conv(x).shape());
    CHECK(largest_difference(fused(conv, x, residual).value(), relu(plain(conv(x)) + residual).value()) < 1e-4);
    CHECK(largest_difference(fused.state().at("running_var"), plain.state().at("running_var")) < 1e-6);
  }
}

TEST_CASE("a fixed batch norm that is folded into its convolution gives the bits of the separate layers") {
  Random random(3);
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t inputs = 1 + random.below(40), outputs = 1 + random.below(90), kernel = 1 + 2 * random.below(2);
    const auto activation = [&] { return random.below(2) == 0 ? Activation::none : Activation::relu; };
    nn::Conv2d conv(inputs, outputs,
                    {.kernel = kernel,
                     .stride = 1 + random.below(2),
                     .padding = kernel / 2,
                     .bias = random.below(2) == 0,
                     .activation = activation()});
    nn::BatchNorm norm(outputs, {.activation = activation()});
    const Tensor x = normal({1 + random.below(3), 1 + random.below(20), 1 + random.below(20), inputs});
    norm.bias.set_value(normal({outputs}));
    const Shape shape = norm(conv, x).shape();  // this moves the statistics
    const Variable residual = random.below(2) == 0 ? Variable() : Variable(normal(shape));
    trial % 2 == 0 ? norm.eval() : static_cast<void>(norm.freeze());
    const Tensor folded = norm(conv, x, residual).value();
    const Tape tape;  // which needs the convolution's own output
    CHECK(same_bits(folded, norm(conv, x, residual).value()));
    CHECK(to_string(tape).find("batch_norm") != std::string::npos);
  }
}

TEST_CASE("the tape holds nothing of frozen layers") {
  const auto net = nn::image_model("resnet20");
  CHECK(net->freeze("layer") == 0);
  for (const char* name : {"conv1", "bn1", "layer1", "layer2", "layer3"}) CHECK(net->freeze(name) > 0);
  const Tape tape;
  const Variable logits = (*net)(normal({2, 8, 8, 3}));
  CHECK(
      to_string(tape).ends_with("outputs\n0  fc     dense  constant (2, 64)*, weight (10, 64)*, bias (10)  (2, 10)\n"));
}

TEST_CASE("the image models have their published sizes, and take their smallest and odd images") {
  const DeviceScope meta(Device::meta());
  const std::map<std::string, int64_t> parameters{
      {"resnet50", 25557032},     {"resnet50-v1", 25557032}, {"resnet18", 11689512},   {"vgg16", 138357544},
      {"resnet20", 269722},       {"resnet56", 853018},      {"resnet1202", 19421274}, {"resnet8", 75290},
      {"resnet50-cifar", 755802}, {"mobilenet_v2", 3504872}, {"vit_b_16", 86567656}};
  for (const auto& [name, count] : parameters) CHECK(nn::image_model(name)->parameter_count() == count);
  for (const nn::ImageModel& row : nn::image_models()) {
    for (const int64_t size : {row.traits.smallest_size, int64_t{97}}) {
      const auto model = nn::image_model(row.name, {.size = Extent{size, size + 1}});
      CHECK((*model)(Tensor::empty({2, size, size + 1, 3})).shape() == Shape{2, row.traits.classes});
    }
  }
  CHECK_ERROR(nn::image_model("resnet51", {.classes = 3}), "The choices are resnet50,");
}

TEST_CASE("a sample's result in evaluation does not depend on its batch") {
  nn::Sequential others;
  others.append<nn::ConvNorm>(3, 32);
  for (const int64_t groups : {8, 32}) others.append<nn::ConvNorm>(32, 32, nn::ConvNormOptions{.groups = groups});
  others.append([](const Variable& x) { return reshape(max_pool(x, {8}), {x.shape()[0], -1, 32}); });
  others.append<nn::LayerNorm>(32);
  others.append<nn::MultiheadAttention>(32, 2);
  const auto resnet = nn::image_model("resnet18", {.classes = 7});
  for (nn::Layer* model : std::array<nn::Layer*, 2>{resnet.get(), &others}) {
    model->eval();
    for (const Precision precision : {Precision::fp32, Precision::bf16}) {
      const PrecisionScope scope(precision);
      const Tensor images = normal({101, 40, 33, 3}), all = (*model)(images).value();
      for (const int64_t i : {0, 100})
        CHECK(same_bits((*model)(slice(images, 0, i, i + 1)).value(), slice(all, 0, i, i + 1)));
    }
  }
}

TEST_CASE("a module moves to another device") {
  Net net;
  net.to(Device::meta());
  CHECK(net(Tensor::empty({4, 8, 8, 1}, DType::float32, Device::meta())).value().device() == Device::meta());
  CHECK_ERROR(net(Tensor::zeros({4, 8, 8, 1})), "Move them to one device");
}

TEST_CASE("a child may end before its parent, or after it") {
  auto net = std::make_unique<nn::Module>();
  auto head = std::make_unique<nn::Dense>(*net, "head", 2, 2);
  head.reset();
  CHECK(net->parameters().empty());
  head = std::make_unique<nn::Dense>(*net, "head", 2, 3);
  CHECK(net->parameter_count() == 9);
  net.reset();
  CHECK(head->parameter_count() == 9);
}
