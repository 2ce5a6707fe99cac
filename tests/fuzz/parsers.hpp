// The parsers that spool has of its own, each with samples. The mutation test and the fuzzer both use this table.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <spool/core/io/file_system.hpp>

namespace spool::test {

struct Parser {
  std::string name;
  std::vector<std::string> samples;
  std::function<void(const std::string&)> parse;  // may throw spool::Error, and nothing else
};
std::vector<Parser> parsers();

struct MemoryFiles : FileSystem {
  std::map<std::string, std::string> content;
  std::atomic<int64_t> bytes_read = 0;

  std::optional<int64_t> size(const std::string& path) override;
  std::vector<Entry> list(const std::string& path) override;
  std::string read(const std::string& path, int64_t offset, int64_t most) override;
  void write(const std::string& path, const std::vector<std::string_view>& pieces) override;
};

}  // namespace spool::test
