// A small DCGAN that learns to draw 28x28 pictures, and writes 64 of them to gan.png.
// Usage: gan [DATA [STEPS]], by default on fashion-mnist
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

constexpr int64_t batch = 64, noise = 64;

struct Artist : nn::Sequential {  // (N, noise) -> (N, 28, 28, 1), from -1 to 1
  Artist() {
    append<nn::Dense>(noise, 7 * 7 * 64);
    append([](const Variable& x) { return reshape(x, {-1, 7, 7, 64}); });
    for (const auto& [from, to] : {std::pair{64, 32}, {32, 1}}) {
      append<nn::BatchNorm>(from, nn::BatchNormOptions{.activation = Activation::relu});
      append<nn::ConvTranspose2d>(from, to, nn::ConvTranspose2dOptions{.kernel = 4, .stride = 2, .padding = 1});
    }
    append([](const Variable& x) { return tanh(x); });
  }
};

struct Critic : nn::Sequential {  // (N, 28, 28, 1) -> (N, 1), the logit that a picture is real
  Critic() {
    for (const auto& [from, to] : {std::pair{1, 32}, {32, 64}}) {
      append<nn::Conv2d>(from, to, nn::Conv2dOptions{.kernel = 4, .stride = 2, .padding = 1});
      append([](const Variable& x) { return leaky_relu(x, 0.2F); });
    }
    append(flatten);
    append<nn::Dense>(7 * 7 * 64, 1);
  }

  Variable loss(const Variable& pictures, float real) {
    return binary_cross_entropy_with_logits((*this)(pictures), Tensor::full({pictures.shape()[0], 1}, real));
  }
};

int main(int argc, char** argv) try {
  const auto images = data::open_images(argc > 1 ? argv[1] : "fashion-mnist");
  images->preprocessing = {.size = 28, .crop_fraction = 1, .mean = {0.5F}, .deviation = {0.5F}};
  data::Loader loader(images, {.batch_size = batch, .shuffle = true});
  Artist artist;
  Critic critic;
  optim::Adam artist_adam(artist.parameters(), {.learning_rate = 1e-3, .beta1 = 0.5});
  optim::Adam critic_adam(critic.parameters(), {.learning_rate = 5e-4, .beta1 = 0.5});

  for (int step = 1; step <= (argc > 2 ? std::stoi(argv[2]) : 1500); ++step) {
    std::optional<data::Batch> real = loader.next();
    if (!real) real = loader.next();  // the next epoch
    Tape tape;
    const Variable fakes = artist(normal({batch, noise}));
    const Variable critic_loss = critic.loss(real->inputs, 1) + critic.loss(fakes.detach(), 0);
    tape.backward(critic_loss);
    critic_adam.step();
    const Variable artist_loss = critic.loss(fakes, 1);
    tape.backward(artist_loss, {.only = artist.parameters()});
    artist_adam.step();
    if (step % 100 == 0)
      std::cout << "step " << step << " critic " << critic_loss.item() << " artist " << artist_loss.item() << std::endl;
  }

  artist.eval();
  const Tensor grid = permute(artist(normal({64, noise})).value().reshape({8, 8, 28, 28}), {0, 2, 1, 3});
  data::write_png("gan.png", (grid.reshape({8 * 28, 8 * 28, 1}) * 127.5F + 128).to(DType::uint8));
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
