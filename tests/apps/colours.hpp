// A small data set for the tests of the commands.
#pragma once

#include <spool/tests/apps/program.hpp>

namespace spool::test {

/// Noisy pictures of three colours, in train/ and val/.
struct Colours : Folder {
  const Words classes{"blue \"sky\"", "green", "빨강"};
  const std::string weights = *this / "run/model.safetensors";

  Colours() {
    Random random;
    for (int64_t i = 0; i < 45; ++i) {
      const Tensor pixels = picture(12 + i % 5, 14, 3, [&](int64_t, int64_t, int64_t c) {
        return random.below(100) + (c == 2 - i % 3 ? 150 : 0);
      });
      write((i < 33 ? "data/train/" : "data/val/") + classes[i % 3] + "/" + std::to_string(i) + ".png",
            encode(pixels, "png"));
    }
  }

  Words places() const { return {"--data", *this / "data", "--out", *this / "run"}; }
  Outcome train(const std::string& flags) const {
    return run("train --model resnet20 --image-size 12 --batch-size 8 --json " + flags, places());
  }
};

}  // namespace spool::test
