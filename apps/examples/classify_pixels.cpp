// Inference on your own pixel buffers, from several threads at once. It links only the small spool::classifier.
// Usage: classify_pixels MODEL.safetensors
#include <future>
#include <iostream>
#include <spool/inference/classifier.hpp>

/// As a camera or OpenCV would hand it over: blue first, and with gaps between the rows.
struct Frame {
  static constexpr int width = 150, height = 100, stride = 512;
  std::vector<uint8_t> bytes = std::vector<uint8_t>(size_t{height} * stride);

  Frame(uint8_t red, uint8_t green, uint8_t blue) {
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width; ++x) std::copy_n(std::array{blue, green, red}.data(), 3, &bytes[y * stride + 3 * x]);
    }
  }
};

int main(int argc, char** argv) try {
  if (argc != 2) throw spool::Error("usage: classify_pixels MODEL.safetensors");
  const spool::Classifier classifier(argv[1]);
  spool::set_thread_count(1);  // for each of our threads

  const std::map<std::string, Frame> frames{{"red", {200, 50, 50}}, {"green", {50, 200, 50}}, {"blue", {50, 50, 200}}};
  std::map<std::string, std::future<spool::Prediction>> answers;
  for (const auto& [name, frame] : frames) {
    const spool::Pixels pixels{frame.bytes.data(), Frame::width, Frame::height, Frame::stride, spool::PixelOrder::bgr};
    answers[name] = std::async(std::launch::async, [&classifier, pixels] { return classifier.classify(pixels)[0]; });
  }
  for (auto& [name, answer] : answers) {
    const spool::Prediction best = answer.get();
    std::cout << name << " frame: " << best.label << " (" << best.probability << ")\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
