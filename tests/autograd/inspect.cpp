#include <spool/nn/batch_norm.hpp>
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>
#include <sstream>

using namespace spool;

TEST_CASE("tensors print aligned, with their dtype and shape") {
  CHECK(to_string(Tensor::from({2, 2}, {1.5F, -20, NAN, 0})) ==
        "[[  1.5000, -20.0000],\n [     nan,   0.0000]] float32 (2, 2)");
  CHECK(to_string(Tensor::from({2}, {3.0F, -INFINITY})) == "[   3, -inf] float32 (2)");
  CHECK(to_string(Tensor::from({}, {2.5e-7F})) == "2.5000e-07 float32 ()");
  CHECK(to_string(Tensor::from<int64_t>({2, 1, 1}, {INT64_MAX, 7})) ==
        "[[[9223372036854775807]],\n\n [[                  7]]] int64 (2, 1, 1)");
  CHECK(to_string(Tensor::zeros({0, 3})) == "[] float32 (0, 3)");
  CHECK(to_string(Tensor::zeros({5}, DType::float16, Device::meta())) == "float16 (5) on meta");
  std::ostringstream stream;
  stream << Variable(Tensor::zeros({1})) << "; " << Tensor() << "; " << Shape{1, 2};
  CHECK(stream.str() == "[0] float32 (1); undefined; (1, 2)");
}

TEST_CASE("a large tensor prints its edges, and a long row wraps") {
  std::vector<int64_t> numbers(2000);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<int64_t>(i);
  CHECK(to_string(Tensor::from({2, 1000}, numbers)) ==
        "[[   0,    1,    2, ...,  997,  998,  999],\n [1000, 1001, 1002, ..., 1997, 1998, 1999]] int64 (2, 1000)");
  std::istringstream lines(to_string(normal({200})));
  for (std::string line; std::getline(lines, line);) CHECK(line.size() <= 120);
}

TEST_CASE("the tape prints as a table and as a graph") {
  const Parameter weight(Tensor::zeros({3, 4}), "a \"w\"\\");
  const Tape tape;
  relu(matmul(Tensor::zeros({2, 3}), weight));
  CHECK(to_string(tape) ==
        "#  layer  op      inputs                            outputs\n"
        "0         matmul  constant (2, 3)*, a \"w\"\\ (3, 4)*  (2, 4)\n"
        "1         relu    #0 (2, 4)                         (2, 4)*\n");
  const std::string graph = to_graphviz(tape);
  CHECK_CONTAINS(graph, R"(leaf1 [label="a \"w\"\\", shape=ellipse];)");
  CHECK_CONTAINS(graph, R"x(leaf1 -> op0 [label=" (3, 4)", style=bold];)x");
  CHECK_CONTAINS(graph, R"x(op0 -> op1 [label=" (2, 4)"];)x");
}

TEST_CASE("a NaN check names the first op or backward rule to give one, and lets infinities pass") {
  const Parameter x(Tensor::from({2}, {0.0F, -4}));
  nn::Module net;
  auto& layer = net.add<nn::Dense>("head", 2, 2);
  {
    const NanCheck check;
    CHECK_ERROR(layer(tanh(sqrt(x))), "sqrt: its output (2) has a NaN. Input 0 (2) has magnitudes up to 4.");
    CHECK_ERROR(layer(Tensor::full({2}, NAN)), "dense in head: its output (2) has a NaN. Input 0 (2) came with a NaN.");
    CHECK(sum(exp(log(abs(x)))).item() == doctest::Approx(4));
    Tape tape;
    CHECK_ERROR(tape.backward(sum(sqrt(square(x)))), "square: its backward rule gave a NaN for input 0 (2).");
  }
  CHECK(std::isnan(sum(sqrt(x)).item()));
}

TEST_CASE("argmax does not hide a NaN") {
  const Tensor rows = Tensor::from<float>({3, 3}, {1, NAN, 3, 2, 5, 5, NAN, 1, NAN});
  CHECK(argmax(rows).to_vector<int64_t>() == std::vector<int64_t>{1, 1, 0});
}

TEST_CASE("an op's attributes are data, which the table shows") {
  const Parameter x(normal({1, 6, 6, 2}));
  const Tape tape;
  sum(max_pool(conv2d(x, normal({3, 3, 2, 4}), {}, {.stride = {1, 2}, .activation = Activation::relu})), 0);
  for (const char* op :
       {"conv2d stride=1,2 dilation=1,1 groups=1 relu=1 ", "max_pool kernel=2,2 stride=2,2 ", "sum axis=0 "})
    CHECK_CONTAINS(to_string(tape), op);
}

TEST_CASE("a NaN is found in a batch norm that is folded into its convolution") {
  const nn::Conv2d conv(2, 4);
  nn::BatchNorm norm(4);
  norm.eval();
  const NanCheck check;
  CHECK_ERROR(norm(conv, Tensor::full({1, 3, 3, 2}, NAN)), "conv2d_batch_norm");
}
