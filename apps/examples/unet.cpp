// A U-Net that learns, by a Dice loss, to mask the discs among squares. It writes masks.png, whose rows are pictures,
// their true masks and its own, and the network as unet.onnx. Usage: unet [STEPS]
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

constexpr int64_t side = 48, batch = 8;

struct Twice : nn::Sequential {
  Twice(int64_t inputs, int64_t outputs) {
    for (const int64_t channels : {inputs, outputs}) append<nn::ConvNorm>(channels, outputs);
  }
};

struct UNet : nn::Layer {  // (N, H, W, 1) -> logits (N, H, W, 1)
  Twice &down1 = add<Twice>("down1", 1, 16), &down2 = add<Twice>("down2", 16, 32), &low = add<Twice>("low", 32, 64);
  Twice &up2 = add<Twice>("up2", 96, 32), &up1 = add<Twice>("up1", 48, 16);
  nn::Conv2d head{*this, "head", 16, 1, {.kernel = 1}};

  static Variable join(const Variable& coarse, const Variable& fine) {
    return concatenate({resize(coarse, {fine.shape()[1], fine.shape()[2]}, {ResizeOptions::Mode::bilinear}), fine}, -1);
  }
  Variable operator()(const Variable& x) override {
    const Variable first = down1(x), second = down2(max_pool(first));
    return head(up1(join(up2(join(low(max_pool(second)), second)), first)));
  }
};

Variable dice_loss(const Variable& logits, const Tensor& masks) {
  const Variable found = sigmoid(logits);
  return 1 - mean((2 * sum(found * masks, {1, 2, 3}) + 1) / (sum(found + masks, {1, 2, 3}) + 1));
}

/// Noisy pictures of a disc and a square, and the discs' masks.
std::pair<Tensor, Tensor> draw_shapes() {
  const auto any = [](float low, float high) { return uniform({batch, 1, 1, 1}, low, high); };
  const auto down = [&] { return arange(side).reshape({side, 1, 1}) - any(8, side - 8); };
  const auto across = [&] { return arange(side).reshape({side, 1}) - any(8, side - 8); };
  const Tensor discs = sqrt(square(down()) + square(across())) < any(5, 9);
  const Tensor squares = maximum(abs(down()), abs(across())) < any(4, 8);
  return {maximum(discs, squares) + normal(discs.shape(), 0, 0.2F), discs};
}

int main(int argc, char** argv) try {
  const DeviceScope scope(Device::best());
  UNet net;
  optim::Adam adam(net.parameters());
  const int steps = argc > 1 ? std::stoi(argv[1]) : 300;
  const optim::Schedule rate = optim::cosine_schedule(1e-2, steps);  // at its end, batch norm's statistics catch up
  for (int step = 1; step <= steps; ++step) {
    adam.set_learning_rate(rate(step - 1));
    const auto [pictures, masks] = draw_shapes();
    Tape tape;
    const Variable loss = dice_loss(net(pictures), masks);
    tape.backward(loss);
    adam.step();
    if (step % 50 == 0) std::cout << "step " << step << " loss " << loss.item() << std::endl;
  }

  net.eval();
  const auto [pictures, masks] = draw_shapes();
  const Tensor rows = transpose(stack({pictures, masks, sigmoid(net(pictures).value())}), 1, 2);
  data::write_png("masks.png", (rows.reshape({3 * side, batch * side, 1}) * 255).to(DType::uint8).to(Device::cpu()));
  export_onnx("unet.onnx", net, pictures);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
