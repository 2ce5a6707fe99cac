// PyTorch's own files. tests/peers/test_downloads.py reads those that PyTorch itself writes.
#include <spool/inference/model_file.hpp>
#include <spool/tests/data/pickles.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;
using namespace spool::test::pickle;

namespace {

const std::vector<float> storage{0, 1, 2, 3, 4, 5};

/// `value` in each format that this build reads.
std::vector<std::string> files_of(const Folder& folder, const std::string& value) {
  std::vector<std::string> files{folder.write("legacy.pth", legacy_file(value, storage))};
#ifdef SPOOL_HAS_ZIP
  files.push_back(folder.write("zipped.pt", zipped_file(value, storage)));
#endif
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

TEST_CASE("a pickle that names any other function is refused by that name") {
  const Folder folder;
  for (const auto& [module, own] : std::vector<std::pair<std::string, std::string>>{
           {"math", "sqrt"}, {"argparse", "Action"}, {"torchvision.models.resnet", "ResNet"}, {"torch", "load"}}) {
    const std::string on_stack = text(module) + text(own) + "\x93";
    for (const std::string& value : {call(name(module, own), {}), on_stack, dictionary({text("a"), on_stack})}) {
      for (const std::string& path : files_of(folder, value))
        CHECK_ERROR(ModelFile{path}, detail::text(module, ".", own));
    }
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
