// ONNX out and in again, and graphs that must be refused. tests/peers compares with PyTorch and ONNX Runtime.
#include <spool/inference/onnx/graph.hpp>
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

struct Formula : nn::Layer {
  std::function<Variable(const Variable&)> function;
  explicit Formula(std::function<Variable(const Variable&)> given) : function(std::move(given)) {}
  Variable operator()(const Variable& x) override { return function(x); }
};

void check_round_trip(nn::Layer& network, Shape shape) {
  const Folder folder;
  export_onnx(folder / "net.onnx", network, normal(shape));
  const auto again = load_onnx(folder / "net.onnx");
  network.eval();
  again->eval();
  for (const int64_t batch : {1, 5}) {
    shape[0] = batch;
    const Tensor x = normal(shape), expected = network(x).value();
    CHECK(largest_difference((*again)(x).value(), expected) <= 1e-5 * max(abs(expected)).item());
  }
}

/// From "x", which is (batch, 4), to "y".
std::string graph_file(const Folder& folder, std::vector<onnx::Node> nodes, int64_t batch = -1, int64_t opset = 17) {
  onnx::Graph graph{.opset = opset, .inputs = {{"x", onnx::float32, {batch, 4}}}, .outputs = {{"y"}}};
  graph.nodes = std::move(nodes);
  return folder.write("net.onnx", onnx::write_graph(graph));
}

}  // namespace

TEST_CASE("an exported network comes back with its outputs and its parameters, at any batch size") {
  for (const char* name : {"resnet20", "resnet18", "mobilenet_v2"}) {
    INFO(name);
    const auto network = nn::image_model(name, {.classes = 4});
    (*network)(normal({4, 32, 32, 3}));  // so that the running statistics move
    check_round_trip(*network, {2, 32, 32, 3});
    const Folder folder;
    export_onnx(folder / "net.onnx", *network, normal({1, 32, 32, 3}));
    NamedTensors state = load_onnx(folder / "net.onnx")->state(), own = network->state();
    CHECK(state.erase("onnx_graph") == 1);
    for (NamedTensors* tensors : {&state, &own})
      std::erase_if(*tensors, [](const auto& entry) { return entry.first.ends_with("num_batches_tracked"); });
    CHECK(same_bits(state, own));
  }
}

TEST_CASE("each kind of op survives the round trip") {
  using In = const Variable&;
  const std::vector<std::function<Variable(In)>> formulas{
      [](In x) { return gelu(x) + gelu_tanh(x) * silu(x) - hard_swish(x) / (square(x) + 1); },
      [](In x) { return leaky_relu(sin(x), 0.2F) + clamp(x, -1, 0.5F) + sqrt(abs(x)) + maximum(x, tanh(x)); },
      [](In x) {
        return softmax(x, 1) + log_softmax(x) + mean(x, {1, 2}, {.keep_axis = true});
      },
      [](In x) {
        return concatenate({flip(x, 1), slice(x, 3, 1, 3), split(x, 3, 2)[1]}, -1);
      },
      [](In x) { return pad(transpose(x, 1, 2), 1, 1, 2); },
      [](In x) {
        return max_pool(x, {3, 2, 1}) + average_pool(x, {3, 2, 1, false, false});
      },
      [](In x) {
        return resize(x, {9, 7}) + resize(x, {9, 7}, {ResizeOptions::Mode::bilinear});
      },
      [](In x) {
        return matmul(flatten(x), reshape(sin(arange(240)), {120, 2}));
      },
      [](In x) { return flatten(x) * flatten(transpose(x, 1, 2)); },
      [](In x) { return where(arange(4) > 1, x, exp(x)); },
      [](In x) { return attention(x, x, cos(x), {.causal = true}); }};
  for (size_t i = 0; i < formulas.size(); ++i) {
    INFO(i);
    Formula formula(formulas[i]);
    check_round_trip(formula, {2, 6, 5, 4});
  }
  nn::Sequential layers;
  layers.append<nn::ConvTranspose2d>(4, 6, nn::ConvTranspose2dOptions{.kernel = 3, .stride = 2});
  layers.append<nn::GroupNorm>(2, 6);
  layers.append<nn::LayerNorm>(6);
  layers.append<nn::Dense>(6, 3);
  check_round_trip(layers, {2, 6, 5, 4});
}

TEST_CASE("an op that ONNX has no form for is named") {
  const Folder folder;
  Formula own([](const Variable& x) {
    return record(
        "my_op", {x}, Keep::nothing, [](const Tensors& in) { return in[0] * 2; }, [](Backward&) {});
  });
  CHECK_ERROR(export_onnx(folder / "net.onnx", own, normal({2, 3})), "my_op");
  Formula compared([](const Variable& x) { return where(x > 0, x, exp(x)); });
  CHECK_ERROR(export_onnx(folder / "net.onnx", compared, normal({2, 30})), "by a comparison");
}

TEST_CASE("all that a graph needs and spool lacks is listed with its nodes") {
  const Folder folder;
  const std::string file = graph_file(folder, {{"Hardmax", {"x"}, {"a"}, {}, "first"},
                                               {"Hardmax", {"a"}, {"b"}, {}, "second"},
                                               {"Pad", {"b"}, {"c"}, {{"mode", onnx::Attribute::of("wrap")}}, "third"},
                                               {"Relu", {"c"}, {"y"}, {{"leak", onnx::Attribute::of(1)}}, "fourth"}});
  CHECK_ERROR(load_onnx(file),
              "Hardmax: first, second\n  Pad with mode = wrap: third\n  Relu with the attribute 'leak': fourth");
  CHECK_ERROR(load_onnx(graph_file(folder, {{"Relu", {"x"}, {"y"}}}, -1, 6)), "its opset is 6");
  CHECK_ERROR(load_onnx(graph_file(folder, {{"CumSum", {"x"}, {"y"}}})), "number 1 is missing");
  CHECK_ERROR(load_onnx(graph_file(folder, {{"Relu", {"nothing"}, {"y"}}})), "no earlier node gives this tensor");
  CHECK_ERROR(load_onnx(folder.write("text.onnx", "version https://git-lfs.github.com/spec/v1\n")), "text.onnx");
}

TEST_CASE("a graph of a fixed batch size runs at another, unless it mixes the samples") {
  const Folder folder;
  const auto along = [&](int axis) {
    return load_onnx(graph_file(folder, {{"Softmax", {"x"}, {"y"}, {{"axis", onnx::Attribute::of(axis)}}}}, 2));
  };
  const Tensor x = normal({3, 4});
  CHECK(same_bits((*along(1))(x).value(), softmax(x)));
  CHECK_ERROR((*along(0))(x), "fixed batch size");
}

TEST_CASE("an exported embedding comes back, takes any length, and trains") {
  const Folder folder;
  nn::Sequential own;
  own.append<nn::Embedding>(9, 8);
  own.append<nn::MultiheadAttention>(8, 2);
  own.append<nn::Dense>(8, 9);
  const Tensor tokens = (arange(4 * 12) * 7 % 9).reshape({4, 12});
  export_onnx(folder / "net.onnx", own, slice(tokens, 1, 0, 8), {.free_axes = {1}});
  const auto again = load_onnx(folder / "net.onnx");
  CHECK(largest_difference((*again)(tokens).value(), own(tokens).value()) < 1e-5);
  CHECK_ERROR((*again)(normal({4, 12})), "takes integers");
  CHECK_ERROR((*again)(tokens + 9), "9");
  CHECK_ERROR(again->run({{"tokens", tokens}}), "its inputs are");

  const auto loss = [&](const data::Batch& batch) {
    return cross_entropy(reshape((*again)(batch.inputs), {-1, 9}), batch.targets.reshape({-1}));
  };
  const float before = loss({tokens, tokens}).value().item();
  optim::Adam adam(again->parameters(), {.learning_rate = 0.02});
  data::Loader loader(data::from_tensors(tokens, tokens), {.batch_size = 4});
  training::Trainer(*again, adam, loader, loss, {.epochs = 40}).fit();
  CHECK(loss({tokens, tokens}).value().item() < before / 2);
}

TEST_CASE("a graph of thousands of sibling layers loads") {
  const Folder folder;
  constexpr int count = 8000;
  onnx::Graph graph{.opset = 17, .inputs = {{"x0", onnx::float32, {-1, 2}}}, .outputs = {{detail::text("x", count)}}};
  for (int i = 0; i < count; ++i) {
    const std::string weight = detail::text("blocks.", i, ".weight");
    graph.initializers[weight] = {Tensor::from<float>({2, 2}, {0, 1, -1, 0})};  // a quarter turn
    graph.nodes.push_back({"Gemm", {detail::text("x", i), weight}, {detail::text("x", i + 1)}});
  }
  const auto network = load_onnx(folder.write("net.onnx", onnx::write_graph(graph)));
  const Tensor x = normal({3, 2});
  CHECK(network->parameters().size() == count);
  CHECK(same_bits((*network)(x).value(), x));
}
