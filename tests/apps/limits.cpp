// Inputs that are too large, in an address space of 1 GiB.
#include <filesystem>
#include <spool/core/io/safetensors.hpp>
#include <spool/tests/apps/program.hpp>

using namespace spool;
using namespace spool::test;

namespace {

/// A line of the shell in `folder`, in which `spool` is the program, with two threads for each job.
Outcome cramped(const Folder& folder, const std::string& line) {
  return shell("cd " + folder.path() +
               " && ulimit -v 1048576 && spool() { '" SPOOL_PROGRAM "' \"$@\" --threads 2; } && " + line);
}

std::string refusal(const Folder& folder, const std::string& line) {
  const Outcome outcome = cramped(folder, line);
  CHECK_MESSAGE(outcome.status == 2, line, ": ", outcome.err);
  return outcome.err;
}

std::string repeated(const std::string& part, int count) {
  std::string text;
  while (count-- > 0) text += part;
  return text;
}

/// A file that takes no room on the disk for what follows `start`.
void write_sparse(const Folder& folder, const std::string& name, const std::string& start, int64_t zeros) {
  std::filesystem::resize_file(folder.write(name, start), start.size() + zeros);
}

void write_weights(const Folder& folder, const std::string& name, const std::string& header, int64_t bytes) {
  const int64_t length = std::ssize(header);
  write_sparse(folder, name, std::string(reinterpret_cast<const char*>(&length), 8) + header, bytes);
}

std::string header_of(const std::string& name, int64_t rows) {
  return detail::text(R"({")", name, R"(":{"dtype":"F16","shape":[)", rows, R"(,1],"data_offsets":[0,)", 2 * rows,
                      "]}}");
}

}  // namespace

TEST_CASE("text that is too large, or endless, is refused by name") {
  const Folder folder;
  const std::string train = "spool train --model seq2seq --data ";
  write_sparse(folder, "huge.tsv", "", int64_t{5} << 30);
  CHECK_CONTAINS(refusal(folder, train + "huge.tsv"), "huge.tsv: a text file may have at most 4 GiB");
  write_sparse(folder, "large.tsv", "", 600 << 20);
  CHECK_CONTAINS(refusal(folder, train + "large.tsv"), "large.tsv: reading it needs at least 1800 MiB");
  CHECK_CONTAINS(refusal(folder, "yes | " + train + "-"), "standard input: reading it needs at least");
  CHECK_CONTAINS(refusal(folder, "yes | head -c 100000000 | " + train + "-"), "free under ulimit");
  CHECK_CONTAINS(refusal(folder, "yes | tr -d '\\n' | head -c 70000000 | " + train + "-"), "line 1 has over 64 MiB");
}

TEST_CASE("weights and images that are too large are refused by name") {
  const Folder folder;
  const std::string info = "spool info --model resnet20 --weights ";
  write_weights(folder, "head", header_of("fc.weight", 50'000'000), 100'000'000);
  CHECK_CONTAINS(refusal(folder, info + "head"),
                 "head: 'fc.weight' has 50,000,000 rows, but a classifier may have up to");
  write_weights(folder, "large", header_of("a", 1'000'000'000), 2'000'000'000);
  CHECK_CONTAINS(refusal(folder, info + "large"), "large: reading it needs at least 1907 MiB");
  write_weights(folder, "values", R"({"a":[)" + repeated(",", 20'000'000) + "]}", 0);
  CHECK_CONTAINS(refusal(folder, info + "values"), "values: reading it needs at least");

  folder.write("idx/train-labels-idx1-ubyte.gz", gzip(std::string("\0\0\x08\x01\xff\xff\xff\xff", 8)));
  folder.write("idx/train-images-idx3-ubyte", idx_file(Tensor::zeros({1, 8, 8}, DType::uint8, Device::cpu())));
  CHECK_CONTAINS(refusal(folder, "spool train --model resnet20 --data idx"),
                 "labels-idx1-ubyte.gz: axis 0 has the size 4294967295; there must be 1 to 100,000,000");
  for (const char* name : {"film/a/1.jpg", "film/b/1.jpg"}) write_sparse(folder, name, "", int64_t{3} << 30);
  CHECK_CONTAINS(refusal(folder, "spool train --model resnet20 --data film"),
                 "1.jpg: an image file must have less than 2 GiB");
}

TEST_CASE("configs and flags that are too large are refused by name") {
  const Folder folder;
  const std::string limit = "c.yaml: a config file may have up to 1 MiB and 100,000 values";
  std::string lists = "a: &a [" + repeated("1,", 1000) + "1]\n", texts = "a: &a " + std::string(500'000, 'x') + "\n";
  for (int i = 0; i < 20'000; ++i) {
    for (std::string* text : {&lists, &texts}) *text += detail::text("k", i, ": *a\n");
  }
  for (const std::string& text : {lists, texts, "milestones: [" + repeated("1,", 300'000) + "1]"}) {
    folder.write("c.yaml", text);
    CHECK_CONTAINS(refusal(folder, "spool train --config c.yaml"), limit);
  }
  const std::string train = "spool train --model resnet20 ";
  CHECK_CONTAINS(refusal(folder, train + "--milestones $(seq -s, 10001)"), "--milestones takes up to 10,000 values");
  CHECK_CONTAINS(refusal(folder, train + "--batch-size 1000000000"),
                 "up to 1,000,000 synthetic images. Lower --batch-size");
}

TEST_CASE("a batch that does not fit in the free memory trains under a budget, with the same result") {
  const Folder folder;
  CHECK(cramped(folder, "spool info --json").json()["available_memory_mib"] < 1024);
  const std::string train = "spool train --model resnet56 --batch-size 256 --steps 2 --loader-threads 1 --json";
  const Outcome bound = cramped(folder, train);
  CHECK_CONTAINS(bound.err, "(what is free)");
  CHECK(bound.json()["loss"] == shell("'" SPOOL_PROGRAM "'" + train.substr(5)).json()["loss"]);
}

TEST_CASE("large inputs within the limits are read") {
  const Folder folder;
  TensorFile many;
  for (int i = 0; i < 40'000; ++i) many.tensors[std::to_string(i)] = Tensor::full({1}, 1);
  save_safetensors(folder / "many", many);
  CHECK(load_safetensors(folder / "many").tensors.size() == 40'000);
  // Each of these marks sorts before the one in front of it.
  folder.write("long.tsv", "a\tb\na" + repeated("\u0301\u0316", 250'000) + "\tc\n");
  CHECK(cramped(folder, "spool train --model seq2seq --hidden 8 --loader-threads 1 --data long.tsv --json")
            .json()["steps"] == 1);
}
