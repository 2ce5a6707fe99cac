// The whole spool program, with one more model. Try: own_program train --model small_cnn --data PICTURES --out run
#include <spool/apps/program.hpp>
#include <spool/spool.hpp>
using namespace spool;

struct SmallCnn : nn::Layer {
  nn::Sequential features{*this, "features"};
  nn::Dense fc;

  SmallCnn(int64_t classes, int64_t channels) : fc(*this, "fc", 128, classes) {
    for (const int64_t width : {32, 64, 128}) {
      features.append<nn::Conv2d>(channels, width, nn::Conv2dOptions{.kernel = 3, .padding = 1, .bias = false});
      features.append<nn::BatchNorm>(width);
      features.append(relu);
      features.append<nn::MaxPool>();
      channels = width;
    }
  }

  Variable operator()(const Variable& images) override {  // (N, H, W, channels) -> (N, classes)
    return fc(global_average_pool(features(images)));
  }
};

int main(int argc, char** argv) {
  const nn::ImageModelTraits traits{.size = 32, .head = "fc", .smallest_size = 8};
  return program::run(argc, argv, {nn::image_model_of<SmallCnn>("small_cnn", traits)});
}
