#include <spool/data/layout/picture_index.hpp>

#include <spool/core/io/file_system.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::data {
namespace {

constexpr size_t most_parts = 6;

std::string_view without_ending(std::string_view path) {
  return is_picture(path) ? path.substr(0, path.rfind('.')) : path;
}

/// "a/007.jpg" -> "7": a spreadsheet drops the zeros.
std::string_view stem_of(std::string_view path) {
  std::string_view stem = without_ending(path.substr(path.rfind('/') + 1));
  if (is_count(stem)) stem.remove_prefix(std::min(stem.find_first_not_of('0'), stem.size() - 1));
  return stem;
}

/// "a/b/c" -> "a/b/c", "b/c", "c".
std::vector<std::string_view> tails_of(std::string_view path) {
  std::vector<std::string_view> tails;
  for (size_t at = path.size(); at > 0 && tails.size() < most_parts; --at) {
    if (at == 1 || path[at - 2] == '/') tails.insert(tails.begin(), path.substr(at - 1));
  }
  return tails;
}

}  // namespace

// The stem alone is the key. Only pictures that share theirs are entered under their longer names too.
PictureIndex::PictureIndex(const std::string& folder) : files(join_path(folder, "")) {
  files.collect();
  pictures_.reserve(files.size());
  for (int64_t i = 0; i < files.size(); ++i) add(stem_of(files.name(i)), i);
  for (int64_t i = 0; i < files.size(); ++i) {
    if (pictures_[stem_of(files.name(i))] >= 0) continue;
    for (const std::string_view tail : tails_of(files.name(i))) {
      add(tail, i);
      add(without_ending(tail), i);
    }
  }
}

void PictureIndex::add(std::string_view key, int64_t picture) {
  if (const auto [place, fresh] = pictures_.emplace(key, picture); !fresh && place->second != picture)
    place->second = -1;
}

int64_t PictureIndex::find(std::string_view cell) const {
  const auto by_stem = pictures_.find(stem_of(cell));
  if (by_stem == pictures_.end()) return -1;
  if (by_stem->second >= 0) return by_stem->second;
  for (const std::string_view tail : tails_of(cell)) {
    for (const std::string_view key : {tail, without_ending(tail)}) {
      if (const auto found = pictures_.find(key); found != pictures_.end() && found->second >= 0) return found->second;
    }
  }
  return -1;
}

int PictureIndex::agreement(std::string_view cell, int64_t picture) const {
  if (cell.find('/') == std::string_view::npos) return 1;
  const std::string path = "/" + files.path(picture);
  int parts = 0;
  for (const std::string_view tail : tails_of(without_ending(cell)))
    parts += without_ending(path).ends_with("/" + std::string(tail)) ? 1 : 0;
  return std::max(parts, 1);
}

}  // namespace spool::data
