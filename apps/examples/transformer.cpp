// A small transformer that learns a text byte by byte, and then continues it. It runs on a GPU if there is one.
// Usage: transformer TEXT_FILE [STEPS]
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

constexpr int64_t context = 64, width = 96, heads = 4, batch = 16;

struct Block : nn::Layer {
  nn::LayerNorm first{*this, "first", width}, second{*this, "second", width};
  nn::MultiheadAttention attend{*this, "attend", width, heads, {.causal = true}};
  nn::Dense widen{*this, "widen", width, 4 * width}, narrow{*this, "narrow", 4 * width, width};

  Variable operator()(const Variable& x) override {  // (N, context, width)
    const Variable y = x + attend(first(x));
    return y + narrow(gelu(widen(second(y))));
  }
};

int main(int argc, char** argv) try {
  if (argc < 2) throw Error("usage: transformer TEXT_FILE [STEPS]");
  Tokens text;
  for (const std::string& line : data::read_lines(argv[1])) {
    for (const unsigned char byte : line + "\n") text.push_back(byte);
  }
  if (std::ssize(text) <= context) throw Error("the text needs more than 64 bytes.");

  const DeviceScope scope(Device::best());
  nn::Sequential net;
  const Variable places = net.add<nn::Embedding>("places", context, width).weight;
  net.append<nn::Embedding>(256, width);
  net.append([&](const Variable& x) { return x + places; });
  for (int layer = 0; layer < 2; ++layer) net.append<Block>();
  net.append<nn::LayerNorm>(width);
  net.append<nn::Dense>(width, 256);
  optim::AdamW adam(net.parameters(), {.learning_rate = 3e-3});

  for (int step = 1; step <= (argc > 2 ? std::stoi(argv[2]) : 2000); ++step) {
    Tokens some;
    for (int i = 0; i < batch; ++i)
      std::copy_n(&text[generator().below(std::ssize(text) - context)], context + 1, std::back_inserter(some));
    const Tensor windows = Tensor::from({batch, context + 1}, some).to(Device::current());
    Tape tape;
    const Variable loss = cross_entropy(net(slice(windows, 1, 0, context)), slice(windows, 1, 1, context + 1));
    tape.backward(loss);
    adam.step();
    if (step % 100 == 0) std::cout << "step " << step << " loss " << loss.item() << std::endl;
  }

  for (text.resize(context); text.size() < 400;) {
    const Tensor latest = Tensor::from({1, context}, Tokens(text.end() - context, text.end()));
    const Tensor logits = net(latest.to(Device::current())).value();
    const Tensor noise = -log(-log(uniform({256}, 1e-9F, 1)));  // the largest noisy logit is a draw from the softmax
    text.push_back(argmax(slice(logits, 1, -1, context) / 0.6F + noise).item<int64_t>());
  }
  std::cout << std::string(text.begin(), text.end()) << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
