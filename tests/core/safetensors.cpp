#include <filesystem>
#include <spool/core/io/safetensors.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

std::string with_header(const std::string& header, const std::string& data) {
  std::string length;
  for (int byte = 0; byte < 8; ++byte) length += static_cast<char>(header.size() >> (8 * byte));
  return length + header + data;
}

TensorFile example() {
  return {{{"a.weight", normal({3, 5})},
           {"count", Tensor::from<int64_t>({}, {7})},
           {"half", normal({3}).to(DType::bfloat16)},
           {"none", Tensor::zeros({0, 2})},
           {"이름 \"quoted\"", Tensor::from<uint8_t>({1}, {9})}},
          {{"note", "line\nbreak \\ \"text\""}}};
}

}  // namespace

TEST_CASE("tensors and metadata come back as they were saved") {
  const Folder folder;
  const TensorFile saved = example();
  save_safetensors(folder / "x", saved);
  const TensorFile loaded = load_safetensors(folder / "x");
  CHECK(same_bits(loaded.tensors, saved.tensors));
  CHECK(loaded.metadata == saved.metadata);
}

TEST_CASE("the bytes are those of the safetensors format") {
  const Folder folder;
  save_safetensors(folder / "x", {{{"x", Tensor::from({1}, {1})}}});
  CHECK(read_file(folder / "x") ==
        with_header(R"({"x":{"data_offsets":[0,4],"dtype":"F32","shape":[1]}}  )", {0, 0, '\x80', '\x3f'}));
}

TEST_CASE("a damaged file is an error that names it and the cause") {
  const Folder folder;
  const auto error_for = [&](const std::string& bytes) {
    return error_of([&] { load_safetensors(folder.write("bad", bytes)); });
  };
  const auto entry = [](const std::string& dtype, const std::string& shape, const std::string& offsets) {
    return with_header(R"({"x":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}",
                       "12345678");
  };
  CHECK(error_for(entry("F32", "[2]", "[0,8]")) == "no error");
  CHECK_CONTAINS(error_for(""), folder / "bad: the file is empty");
  CHECK_CONTAINS(error_for("<html>not found</html>"), "not a safetensors file");
  CHECK_CONTAINS(error_for("PK\x03\x04 and so on"), "a PyTorch file");
  CHECK_CONTAINS(error_for("\xff\xff\xff\xff\xff\xff\xff\xff{}"), "its header claims");
  CHECK_CONTAINS(error_for(with_header("{oops", "")), "the header is damaged");
  CHECK_CONTAINS(error_for(with_header("{\"x\":" + std::string(100000, '['), "")), "nests");
  CHECK_CONTAINS(error_for(entry("F32", "[4]", "[0,16]")), "cut off");
  CHECK_CONTAINS(error_for(entry("F32", "[3]", "[0,8]")), "'x' is F32 (3) but has 8 bytes");
  CHECK_CONTAINS(error_for(entry("F32", "[1]", "[4,8]")), "gap");
  CHECK_CONTAINS(error_for(entry("F32", "[-2]", "[0,8]")), "not a count");
  CHECK_CONTAINS(error_for(entry("F32", "[4294967296,4294967296]", "[0,0]")), "but has 0 bytes");
  CHECK_CONTAINS(error_for(entry("C64", "[1]", "[0,8]")), "the dtype C64");
  CHECK_ERROR(load_safetensors(folder / "absent"), "No such file");
  CHECK_ERROR(load_safetensors(folder.path()), "a folder");
}

TEST_CASE("a mutated file loads or is refused with its name") {
  const Folder folder;
  save_safetensors(folder / "x", example());
  const std::string good = read_file(folder / "x");
  Random random(1);
  int refused = 0;
  for (int round = 0; round < 1000; ++round) {
    const std::string error = error_of([&] { load_safetensors(folder.write("x", mutate(good, random))); });
    if (error != "no error") CHECK_CONTAINS(error, folder / "x");
    refused += error != "no error" ? 1 : 0;
  }
  CHECK(refused > 500);
}

TEST_CASE("a save that fails leaves the old file, and nothing else") {
  const Folder folder;
  folder.write("x", "old");
  CHECK_ERROR(save_safetensors(folder / "x", {{{"a", Tensor::zeros({1}, DType::float32, Device::meta())}}}), "meta");
  CHECK_ERROR(save_safetensors(folder / "x", {{}, {{"name", "\xff"}}}), "UTF-8");
  CHECK(read_file(folder / "x") == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
  CHECK_THROWS_AS(save_safetensors(folder / "absent/x", {}), std::system_error);
}
