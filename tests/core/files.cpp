// Reading one version of a file, and what messages may show of a name.
#include <sys/resource.h>

#include <atomic>
#include <filesystem>
#include <spool/core/io/file.hpp>
#include <spool/core/io/remote/aws_account.hpp>
#include <spool/core/io/safetensors.hpp>
#include <spool/core/io/scratch.hpp>
#include <spool/tests/support.hpp>
#include <thread>
#include <utility>

using namespace spool;
using namespace spool::test;

namespace {

TensorFile all_equal_to(float value) {
  TensorFile file;
  for (int i = 0; i < 200; ++i) file.tensors[std::to_string(i)] = Tensor::full({100}, value);
  return file;
}

bool is_of_one_version(const TensorFile& file) {
  return same_bits(file.tensors, all_equal_to(file.tensors.at("0").data()[0]).tensors);
}

/// A plug-in whose one file is replaced after each read.
struct Restless : FileSystem {
  std::array<std::string, 2> versions;
  int reads = 0;

  std::optional<int64_t> size(const std::string& /*path*/) override { return std::ssize(versions.at(reads % 2)); }
  std::vector<Entry> list(const std::string& /*path*/) override { return {}; }
  std::string read(const std::string& /*path*/, int64_t offset, int64_t most) override {
    return versions.at(reads++ % 2).substr(offset, most);
  }
};

}  // namespace

TEST_CASE("weights that are replaced during a read load as one file or the other") {
  const Folder folder;
  const std::array<std::string, 2> names{folder / "0", folder / "1"};
  const auto restless = std::make_shared<Restless>();
  for (int i = 0; i < 2; ++i) {
    save_safetensors(names.at(i), all_equal_to(static_cast<float>(i)));
    restless->versions.at(i) = read_file(names.at(i));
  }
  add_file_system("restless", restless);
  CHECK(is_of_one_version(load_safetensors("restless://weights")));

  std::filesystem::copy(names[0], folder / "live");
  std::atomic<bool> done = false;
  std::thread run([&] {
    for (int i = 1; !done; i = 1 - i) {
      std::filesystem::create_hard_link(names.at(i), folder / "next");
      std::filesystem::rename(folder / "next", folder / "live");
    }
  });
  for (int i = 0; i < 50; ++i) CHECK(is_of_one_version(load_safetensors(folder / "live")));
  done = true;
  run.join();
}

TEST_CASE("a reader keeps its version, or says that it is gone") {
  const Folder folder;
  const std::string path = folder.write("file", "first");
  const detail::InputFile renamed_over(path, detail::Reading::in_parts);
  file_system(path).write(path, {"other"});
  CHECK(renamed_over.read(0, 5) == "first");

  const detail::InputFile written_into(path);
  folder.write("file", "longer");
  CHECK_ERROR(written_into.read(0, 5), "file: the file was changed while it was being read");
}

TEST_CASE("more files can be read in parts than a process can keep open") {
  const Folder folder;
  const std::string path = folder.write("file", "first");
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit few{100, before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  std::vector<detail::InputFile> files;
  while (files.size() < 300) files.emplace_back(path, detail::Reading::in_parts);
  for (const detail::InputFile& file : files) CHECK(file.read(1, 4) == "irst");
  setrlimit(RLIMIT_NOFILE, &before);
  file_system(path).write(path, {"another"});
  CHECK_ERROR(files.back().read(1, 4), "was changed");
}

TEST_CASE("a store gives any range of what was added, from memory and from its file") {
  Random random(3);
  const int64_t usual = std::exchange(detail::Store::in_memory, 3 << 20);
  detail::Store store;
  std::string all;
  while (all.size() < (4 << 20)) {
    const std::string piece(random.below(300'000), static_cast<char>(random.below(256)));
    CHECK(store.add(piece) == std::ssize(all));
    all += piece;
  }
  detail::Store::in_memory = usual;
  for (int i = 0; i < 100; ++i) {
    const int64_t place = random.below(std::ssize(all)), most = random.below(3 << 20);
    CHECK(bool{store.read(place, most) == all.substr(place, most)});
  }
}

TEST_CASE("secrets are cut out of addresses, whatever their paths hold") {
  for (const auto& [text, clean] : std::map<std::string, std::string>{
           {"https://me:p@ss@host:8/a?sig=1: no.", "https://host:8/a: no."},
           {"http://host/10:30/a.png?token", "http://host/10:30/a.png"},
           {"http://host/a: b.png?sig=1&x=2, and http://u:p@h?k", "http://host/a: b.png, and http://h"},
           {"http://host/a b?x=1: lost. Why? See a?b\nc?d=e", "http://host/a b: lost. Why? See a?b\nc?d=e"},
           {"s3://bucket/what?x=1", "s3://bucket/what?x=1"}}) {
    CHECK(without_secrets(text) == clean);
  }
}

TEST_CASE("control characters are shown as JSON writes them") {
  CHECK(printable("a\033[2J\n\t\r\x7f\xc2\x9b한©") == "a\\u001b[2J\\n\\t\\u000d\\u007f\\u009b한©");
  CHECK(printable("a\n\033", "\n") == "a\n\\u001b");
  CHECK_ERROR(load_safetensors("a\nb"), "a\\nb: cannot be read");
}

TEST_CASE("AWS's files are read as its tools read them") {
  const auto sections = detail::parse_aws_file(
      "\xef\xbb\xbf[profile  \"my work\"] ; mine\r\nRegion: eu\r\ns3 =\n  region = other\n# a = b\nURL=http://h?a=b\n"
      "[b]\n  x = 1\n  y = 2");
  CHECK(sections == std::map<std::string, detail::AwsSection>{
                        {"profile my work", {{"region", "eu"}, {"s3.region", "other"}, {"url", "http://h?a=b"}}},
                        {"b", {{"x", "1"}, {"y", "2"}}}});
}
