// Runs the manual's C++ blocks, which snippets.cmake gathers.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>
#include <sstream>

using namespace spool;

namespace {

/// In a folder that has what the manual speaks of. A program's argument is a data set of grey pictures.
void run_snippet(void (*run)(char**), const char* printed) {
  const test::Folder folder;
  folder.write("digits/train-images-idx3-ubyte", test::idx_file(uniform({20, 12, 12}, 0, 256).to(DType::uint8)));
  folder.write("digits/train-labels-idx1-ubyte", test::idx_file(uniform({20}, 0, 10).to(DType::uint8)));
  folder.write("cat.jpg", test::encode(uniform({20, 30, 3}, 0, 256).to(DType::uint8), "jpeg"));
  save_model(folder / "photos.safetensors", *nn::image_model("resnet20", {.classes = 2}),
             {"resnet20", {"cat", "dog"}, {.size = 16}});
  const data::Vocabulary words({"ein hund", "a dog"});
  save_model(folder / "de-en.safetensors", nn::Seq2seq({words.size(), words.size(), 8, 8}), words, words);

  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  std::ostringstream output;
  std::streambuf* console = std::cout.rdbuf(output.rdbuf());
  std::string data = "digits";
  std::array<char*, 3> arguments{data.data(), data.data(), nullptr};
  set_seed(0);
  const std::string error = test::error_of([&] { run(arguments.data()); });
  std::cout.rdbuf(console);
  std::filesystem::current_path(before);
  CHECK(error == "no error");
  if (printed != nullptr) CHECK(output.str() == printed);
}

}  // namespace

#include <snippets.inc>
