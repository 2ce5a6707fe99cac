// Builds VGG16 from its layers and trains it, on a GPU if there is one. nn::Vgg is the same network, ready-made.
// Usage: vgg16 [DATA|synthetic [STEPS [IMAGE_SIZE]]]
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

struct Vgg : nn::Sequential {
  Vgg(int64_t channels, int64_t classes) {
    for (const auto& [depth, width] : {std::pair{2, 64}, {2, 128}, {3, 256}, {3, 512}, {3, 512}}) {
      for (int i = 0; i < depth; ++i, channels = width) {
        // The ReLU is applied while the convolution's output is still in cache.
        append<nn::Conv2d>(channels, width, nn::Conv2dOptions{.padding = 1, .activation = Activation::relu})
            .init_kaiming();
      }
      append<nn::MaxPool>();
    }
    append([](const Variable& map) { return flatten(adaptive_average_pool(map, 7)); });
    for (const int64_t inputs : {7 * 7 * 512, 4096}) {
      append<nn::Dense>(inputs, 4096, nn::DenseOptions{.activation = Activation::relu});
      append<nn::Dropout>(0.5F);
    }
    append<nn::Dense>(4096, classes);
  }
};

int main(int argc, char** argv) try {
  const std::string path = argc > 1 ? argv[1] : "synthetic";
  const int64_t steps = argc > 2 ? std::stoi(argv[2]) : 8, size = argc > 3 ? std::stoi(argv[3]) : 224;
  const auto images =
      path == "synthetic" ? data::synthetic_images({.count = 16, .size = size}) : data::open_images(path);
  images->preprocessing.size = size;

  const DeviceScope on(Device::best());  // where the layers are made
  Vgg net(images->preprocessing.channels(), std::ssize(images->classes()));
  optim::Adam adam(net.parameters(), {.learning_rate = 1e-4});
  data::Loader loader(images, {.batch_size = 16, .shuffle = true, .device = Device::current()});
  std::cout << net.parameter_count() << " parameters\n";

  for (int64_t step = 0; step < steps;) {
    for (auto [pictures, labels] : loader) {
      Tape tape;
      const Variable loss = cross_entropy(net(pictures), labels);
      tape.backward(loss);
      adam.step();
      std::cout << "step " << ++step << " loss " << loss.item() << std::endl;
      if (step == steps) break;
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
