#include <spool/data/layout/picture_index.hpp>

#include <algorithm>
#include <filesystem>
#include <spool/data/formats/storage.hpp>
#include <spool/data/layout/names.hpp>

namespace spool::data {
namespace {

constexpr size_t most_parts = 6;

/// "a/b/007.jpg" -> "7", "b", "a", in NFC. The zeros go since a spreadsheet drops them.
std::vector<std::string> parts_of(std::string_view path) {
  std::vector<std::string> parts;
  if (is_picture(path)) path = path.substr(0, path.rfind('.'));
  for (size_t slash = 0; slash != std::string_view::npos && parts.size() < most_parts; path = path.substr(0, slash)) {
    slash = path.rfind('/');
    const std::string part(path.substr(slash + 1));
    const bool ascii = std::all_of(part.begin(), part.end(), [](char letter) { return (letter & 0x80) == 0; });
    if (parts.empty() || (!part.empty() && part != ".")) parts.push_back(ascii ? part : detail::compose(part));
  }
  if (is_count(parts[0])) parts[0] = std::to_string(std::stoll(parts[0]));
  return parts;
}

/// For the first `count` parts.
size_t key_of(const std::vector<std::string>& parts, size_t count, std::string key = "") {
  for (size_t i = 0; i < count; ++i) key += "/" + parts[i];
  return std::hash<std::string>()(key);
}

std::vector<std::string> parts_of(const Picture& picture) {
  const std::string path = picture.path();
  return parts_of(is_local(path) ? std::filesystem::absolute(path).lexically_normal().string() : path);
}

}  // namespace

// Each picture is entered under its name alone. Only those that share theirs get their folders and endings too.
PictureIndex::PictureIndex(const std::vector<Picture>& pictures, const std::function<bool(const Picture&)>& admits)
    : pictures_(pictures) {
  const auto add = [&](size_t key, int64_t picture) {
    if (const auto [place, fresh] = by_key_.emplace(key, picture); !fresh && place->second != picture)
      place->second = -1;
  };
  for (int64_t i = 0; i < std::ssize(pictures); ++i) {
    if (admits(pictures[i])) add(key_of(parts_of(pictures[i].name()), 1), i);
  }
  for (int64_t i = 0; i < std::ssize(pictures); ++i) {
    if (!admits(pictures[i]) || by_key_[key_of(parts_of(pictures[i].name()), 1)] >= 0) continue;
    const std::vector<std::string> parts = parts_of(pictures[i]);
    for (size_t count = 1; count <= parts.size(); ++count) {
      add(key_of(parts, count), i);
      add(key_of(parts, count, ending_of(pictures[i].name())), i);
    }
  }
}

PictureIndex::Match PictureIndex::find(std::string cell) const {
  std::replace(cell.begin(), cell.end(), '\\', '/');
  const bool absolute = cell.starts_with('/') || cell.starts_with("../") || cell.starts_with("~/") ||
                        cell.find(":/") != std::string::npos;
  std::vector<std::string> parts = parts_of(cell);
  const bool uploaded = parts[0].find_first_not_of("0123456789abcdef") == 8 && parts[0][8] == '-';
  if (uploaded && !by_key_.contains(key_of(parts, 1)))
    parts[0] = parts_of(parts[0].substr(9))[0];  // Label Studio's hash

  for (size_t count = 1; count <= parts.size(); ++count) {
    for (const size_t key : {key_of(parts, count), key_of(parts, count, ending_of(cell))}) {
      const auto found = by_key_.find(key);
      if (found == by_key_.end() || found->second < 0) continue;
      if (parts.size() == 1) return {found->second, 1};
      const std::vector<std::string> own = parts_of(pictures_[found->second]);
      const auto agreement = std::mismatch(parts.begin(), parts.end(), own.begin(), own.end()).first - parts.begin();
      // A relative path may begin above the data's folder, and that may have been renamed.
      const bool whole =
          agreement == std::ssize(parts) || agreement > std::max(pictures_[found->second].folder->depth, 1);
      return whole || absolute ? Match{found->second, static_cast<int>(agreement)} : Match();
    }
  }
  return {};
}

}  // namespace spool::data
