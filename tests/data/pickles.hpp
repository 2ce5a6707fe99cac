// Writes pickles, PyTorch's files and zip archives by their specifications, with no help from the library's readers.
#pragma once

#include <spool/tests/data/formats.hpp>
#include <vector>

namespace spool::test::pickle {

using Values = std::vector<std::string>;

inline std::string joined(const Values& values) {
  std::string all;
  for (const std::string& value : values) all += value;
  return all;
}

inline std::string whole(const std::string& value) { return "\x80\x02" + value + "."; }
inline std::string integer(int64_t value) { return "J" + little_endian(value, 4); }
inline std::string text(const std::string& value) { return "X" + little_endian(value.size(), 4) + value; }
/// A string of Python 2.
inline std::string bytes(const std::string& value) { return "T" + little_endian(value.size(), 4) + value; }
inline std::string tuple(const Values& items) { return "(" + joined(items) + "t"; }
inline std::string list(const Values& items) { return "](" + joined(items) + "e"; }
inline std::string dictionary(const Values& keys_and_values) { return "}(" + joined(keys_and_values) + "u"; }
inline std::string name(const std::string& module, const std::string& own) { return "c" + module + "\n" + own + "\n"; }
inline std::string call(const std::string& function, const Values& arguments) {
  return function + tuple(arguments) + "R";
}

inline Values integers(const std::vector<int64_t>& values) {
  Values items;
  for (const int64_t value : values) items.push_back(integer(value));
  return items;
}

/// A view of the float storage "0", which has `count` numbers.
inline std::string tensor(int64_t count, int64_t offset, const std::vector<int64_t>& sizes,
                          const std::vector<int64_t>& strides) {
  const std::string storage =
      tuple({text("storage"), name("torch", "FloatStorage"), text("0"), text("cpu"), integer(count)}) + "Q";
  return call(name("torch._utils", "_rebuild_tensor_v2"),
              {storage, integer(offset), tuple(integers(sizes)), tuple(integers(strides)), "\x89",
               call(name("collections", "OrderedDict"), {})});
}

inline std::string raw(const std::vector<float>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), 4 * numbers.size()};
}

inline std::string legacy_file(const std::string& value, const std::vector<float>& storage) {
  return whole("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") + whole(integer(1001)) + whole(dictionary({})) +
         whole(value) + whole(list({text("0")})) + little_endian(storage.size(), 8) + raw(storage);
}

/// Without compression.
inline std::string zip(const std::vector<std::pair<std::string, std::string>>& entries) {
  std::string body, directory;
  for (const auto& [path, content] : entries) {
    const uLong sum = crc32(0, reinterpret_cast<const Bytef*>(content.data()), static_cast<uInt>(content.size()));
    const std::string fields = little_endian(20, 2) + std::string(8, '\0') + little_endian(sum, 4) +
                               little_endian(content.size(), 4) + little_endian(content.size(), 4) +
                               little_endian(path.size(), 2) + std::string(2, '\0');
    directory +=
        joined({"PK\1\2", little_endian(20, 2), fields, std::string(10, '\0'), little_endian(body.size(), 4), path});
    body += joined({"PK\3\4", fields, path, content});
  }
  return body + directory + "PK\5\6" + std::string(4, '\0') + little_endian(entries.size(), 2) +
         little_endian(entries.size(), 2) + little_endian(directory.size(), 4) + little_endian(body.size(), 4) +
         std::string(2, '\0');
}

inline std::string zipped_file(const std::string& value, const std::vector<float>& storage) {
  return zip({{"model/data.pkl", whole(value)}, {"model/data/0", raw(storage)}});
}

/// A batch of CIFAR-10's Python version, whose image i is filled with the byte i + 1.
inline std::string cifar_batch(const std::vector<int64_t>& labels) {
  std::string pixels;
  for (size_t i = 0; i < labels.size(); ++i) pixels.append(3072, static_cast<char>(i + 1));
  const std::string dtype = call(name("numpy", "dtype"), {bytes("u1"), integer(0), integer(1)}) +
                            tuple({integer(3), bytes("|"), "NNN", integer(-1), integer(-1), integer(0)}) + "b";
  const std::string array =
      call(name("numpy.core.multiarray", "_reconstruct"), {name("numpy", "ndarray"), tuple({integer(0)}), bytes("b")}) +
      tuple({integer(1), tuple(integers({std::ssize(labels), 3072})), dtype, "\x89", bytes(pixels)}) + "b";
  return whole(dictionary({bytes("data"), array, bytes("labels"), list(integers(labels))}));
}

}  // namespace spool::test::pickle
