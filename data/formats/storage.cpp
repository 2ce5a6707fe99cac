#include <spool/data/formats/storage.hpp>

#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

namespace spool::data {

std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

bool is_litter(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" || name == "Thumbs.db" ||
         name.starts_with("~$");
}

std::vector<FileSystem::Entry> list_folder(const std::string& path) {
  std::vector<FileSystem::Entry> entries = file_system(path).list(path.empty() ? "." : path);
  std::erase_if(entries, [](const auto& entry) { return is_litter(entry.name); });
  std::sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.name < b.name; });
  return entries;
}

void for_each_at_once(size_t count, const std::function<void(size_t)>& task, size_t threads) {
  std::atomic<size_t> next = 0;
  std::vector<std::exception_ptr> failures(count);
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) {
      try {
        task(i);
      } catch (...) {
        failures[i] = std::current_exception();
        next = count;
      }
    }
  };
  {
    std::vector<std::future<void>> helpers;
    for (size_t i = 1; i < std::min<size_t>(count, threads); ++i)
      helpers.push_back(std::async(std::launch::async, work));
    work();
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

struct Stream::Inflater {
  z_stream state{};
  std::string input;
  bool between_members = false;

  Inflater() {
    if (inflateInit2(&state, 15 + 32) != Z_OK) throw std::bad_alloc();  // + 32: either header
  }
  ~Inflater() { inflateEnd(&state); }
};

Stream::Stream(const detail::InputFile& file, bool packed)
    : file_(file), inflater_(packed ? std::make_unique<Inflater>() : nullptr) {}
Stream::~Stream() = default;

std::string Stream::read(int64_t most) {
  std::string bytes;
  while (std::ssize(bytes) < most) {
    if (used_ == ready_.size()) std::tie(ready_, used_) = std::pair(inflater_ ? unpack_piece() : next_piece(), 0);
    if (ready_.empty()) break;
    const size_t count = std::min<size_t>(most - bytes.size(), ready_.size() - used_);
    bytes.append(ready_, std::exchange(used_, used_ + count), count);
  }
  position_ += std::ssize(bytes);
  return bytes;
}

/// The pieces grow, so that a look at a file's start is cheap.
std::string Stream::next_piece() {
  const int64_t bytes = std::min(file_.size() - fetched_, std::clamp<int64_t>(8 * fetched_, 16 << 10, 4 << 20));
  return bytes > 0 ? file_.read(std::exchange(fetched_, fetched_ + bytes), bytes) : "";
}

std::string Stream::unpack_piece() {
  auto& [state, input, between_members] = *inflater_;
  std::string piece(64 << 10, '\0');
  state.next_out = reinterpret_cast<Bytef*>(piece.data());
  state.avail_out = piece.size();
  while (state.avail_out == piece.size() && !broken_) {
    if (state.avail_in == 0) {
      input = next_piece();
      state.next_in = reinterpret_cast<Bytef*>(input.data());
      state.avail_in = input.size();
    }
    if (between_members && state.avail_in == 0) break;
    if (between_members) inflateReset(&state);  // files that `cat` joined
    const int status = inflate(&state, Z_NO_FLUSH);
    between_members = status == Z_STREAM_END;
    broken_ = status != Z_OK && status != Z_STREAM_END;
  }
  piece.resize(piece.size() - state.avail_out);
  return piece;
}

}  // namespace spool::data
