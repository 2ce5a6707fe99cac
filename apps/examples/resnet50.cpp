// Trains ResNet-50, on a GPU if there is one, and writes resnet50.safetensors for `spool predict` or a Classifier.
// Usage: resnet50 [DATA|synthetic [EPOCHS [IMAGE_SIZE]]]
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

int main(int argc, char** argv) try {
  const std::string path = argc > 1 ? argv[1] : "synthetic";
  const int64_t epochs = argc > 2 ? std::stoi(argv[2]) : 2, size = argc > 3 ? std::stoi(argv[3]) : 224;
  const auto images =
      path == "synthetic" ? data::synthetic_images({.count = 64, .size = size}) : data::open_images(path);
  images->preprocessing.size = size;
  images->augmentation = {.crop = data::Augmentation::Crop::resized, .flip = true};

  const Device device = Device::best();
  nn::ResNet net({.classes = std::ssize(images->classes()), .channels = images->preprocessing.channels()});
  net.to(device);
  data::Loader loader(images, {.batch_size = 32, .shuffle = true, .device = device});

  optim::Sgd sgd(net.parameters(), {.momentum = 0.9, .weight_decay = 1e-4});
  const int64_t steps = epochs * loader.batches_per_epoch();
  const optim::Schedule rate =
      optim::with_warmup(optim::cosine_schedule(0.0125, steps), std::max<int64_t>(steps / 20, 50));

  for (int64_t step = 0; step < steps;) {
    for (auto [pictures, labels] : loader) {
      Tape tape;
      const Variable loss = cross_entropy(net(pictures), labels, {.label_smoothing = 0.1F});
      tape.backward(loss);
      sgd.set_learning_rate(rate(step++));
      sgd.step();
      std::cout << "step " << step << " loss " << loss.item() << std::endl;
    }
    save_model("resnet50.safetensors", net, {"resnet50", images->classes(), images->preprocessing});
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
