// PyTorch's own files. tests/peers/test_downloads.py reads those that PyTorch itself writes.
#include <spool/inference/model_file.hpp>
#include <spool/tests/data/pickles.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;
using namespace spool::test::pickle;

namespace {

const std::vector<float> storage{0, 1, 2, 3, 4, 5};

/// `value` in both formats.
std::vector<std::string> files_of(const Folder& folder, const std::string& value) {
  std::vector<std::string> files{folder.write("legacy.pth", legacy_file(value, storage))};
  files.push_back(folder.write("zipped.pt", zipped_file(value, storage)));
  return files;
}

}  // namespace

TEST_CASE("a PyTorch file gives its tensors, views included, wherever a checkpoint keeps them") {
  const Folder folder;
  const std::string state = dictionary({text("whole"), tensor(6, 0, {2, 3}, {3, 1}), text("turned"),
                                        tensor(6, 0, {3, 2}, {1, 3}), text("part"), tensor(6, 1, {2}, {4})});
  const std::string stray = dictionary({text("step"), tensor(6, 0, {}, {})});
  for (const std::string& value : {state, dictionary({text("epoch"), integer(3), text("state_dict"), state}),
                                   dictionary({text("optimizer"), stray, text("model"), state})}) {
    for (const std::string& path : files_of(folder, value)) {
      CHECK(same_bits(ModelFile(path).tensors, {{"whole", Tensor::from({2, 3}, storage)},
                                                {"turned", Tensor::from<float>({3, 2}, {0, 3, 1, 4, 2, 5})},
                                                {"part", Tensor::from<float>({2}, {1, 5})}}));
    }
  }
}

TEST_CASE("any other object in a checkpoint is inert, and a moving average is preferred to the raw weights") {
  const Folder folder;
  const auto state = [](int64_t offset) { return dictionary({text("w"), tensor(6, offset, {1}, {1})}); };
  for (const auto& [module, own] : std::vector<std::pair<std::string, std::string>>{{"math", "sqrt"},
                                                                                    {"argparse", "Namespace"},
                                                                                    {"collections", "Counter"},
                                                                                    {"pathlib", "PosixPath"},
                                                                                    {"torch", "device"}}) {
    const std::string object = call(name(module, own), {text("cpu")}), on_stack = text(module) + text(own) + "\x93";
    for (const char* key : {"state_dict_ema", "model_ema", "ema"}) {
      const std::string value =
          dictionary({text("args"), object, text("class"), on_stack, text("model"), state(1), text(key), state(2)});
      for (const std::string& path : files_of(folder, value)) CHECK(ModelFile(path).tensors.at("w").item() == 2);
    }
    CHECK_ERROR(ModelFile{files_of(folder, object)[1]}, "model.state_dict()");
  }
}

TEST_CASE("a view cannot leave its storage, or grow beyond the limit") {
  const Folder folder;
  const auto refuses = [&](const std::string& view, const char* why) {
    for (const std::string& path : files_of(folder, dictionary({text("w"), view}))) CHECK_ERROR(ModelFile{path}, why);
  };
  refuses(tensor(6, 1, {2, 3}, {3, 1}), "a view within its storage");
  refuses(tensor(6, 5, {2}, {-1}), "from 0 up");
  refuses(tensor(6, 0, {100'000, 100'000}, {0, 0}), "times the file's size");
  refuses(tensor(6, 0, {1, 1, 1, 1, 1, 1, 1, 1, 1}, {1, 1, 1, 1, 1, 1, 1, 1, 1}), "8 axes");
}

TEST_CASE("a PyTorch file that is cut off anywhere is refused") {
  const Folder folder;
  for (const std::string& path : files_of(folder, dictionary({text("w"), tensor(6, 0, {6}, {1})}))) {
    const std::string all = read_file(path);
    for (size_t size = 0; size < all.size(); ++size)
      CHECK_ERROR(ModelFile{folder.write("cut.pth", all.substr(0, size))}, "cut.pth");
  }
}
