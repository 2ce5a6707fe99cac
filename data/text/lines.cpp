// The lines of a file or a pipe.
#include <fcntl.h>
#include <sys/stat.h>

#include <spool/core/io/descriptor.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/core/io/limits.hpp>
#include <spool/data/text.hpp>
#include <system_error>

namespace spool::data {
namespace {

constexpr int64_t largest_text = int64_t{4} << 30;

/// Text is held three times over: as it was read, as UTF-8, and as lines.
void require_text_fits(const std::string& name, int64_t bytes) {
  detail::require(bytes <= largest_text, name, "a text file may have at most 4 GiB. Split it.");
  detail::require_room(name, 3 * bytes);
}

/// Standard input, a pipe or a local file, none of which need have a size.
class Input {
 public:
  const std::string name;
  std::string bytes;  // that have arrived

  explicit Input(const std::string& path)
      : name(path == "-" ? "standard input" : path),
        file_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (file_.number < 0 || fstat(file_.number, &status_) != 0) give_up();
    if (is_file()) make_room(status_.st_size);
  }

  bool is_file() const { return S_ISREG(status_.st_mode); }

  /// Waits for more bytes. Returns how many have come, which is 0 at the end.
  size_t fetch() {
    int64_t count = 0;
    while ((count = read(file_.number, piece_.data(), piece_.size())) < 0) {
      if (errno != EINTR) give_up();
    }
    const int64_t size = std::ssize(bytes) + count;
    if (size > static_cast<int64_t>(bytes.capacity())) make_room(std::max(size, 2 * std::ssize(bytes)));
    bytes.append(piece_, 0, count);
    return count;
  }

 private:
  void make_room(int64_t size) {
    require_text_fits(name, size);
    bytes.reserve(size);
  }

  [[noreturn]] void give_up() const {
    detail::fail(name, "cannot be read: ", std::generic_category().message(errno), ".");
  }

  detail::Descriptor file_;
  struct stat status_ {};
  std::string piece_ = std::string(1 << 16, '\0');
};

/// UTF-16 has zero bytes, or a byte-order mark. In it, the byte of a line feed need not end a line.
bool may_be_utf16(std::string_view bytes) {
  return bytes.find('\0') != std::string_view::npos || bytes.starts_with('\xff') || bytes.starts_with('\xfe');
}

}  // namespace

std::vector<std::string> read_lines(const std::string& path) {
  if (!is_local(path)) {
    // A web server need not tell a size. Where it does, a download that cannot fit is refused at its start.
    if (!path.starts_with("http")) require_text_fits(path, file_system(path).size(path).value_or(0));
    const std::string bytes = file_system(path).read(path, 0, largest_text + 1);  // one call reads one version
    require_text_fits(path, std::ssize(bytes));
    return split_lines(bytes, path);
  }
  Input input(path);
  while (input.fetch() > 0) continue;
  return split_lines(input.bytes, input.name);
}

void stream_lines(const std::string& path, const std::function<void(const std::vector<std::string>&)>& take) {
  if (!is_local(path)) return take(read_lines(path));
  Input input(path);
  bool whole = input.is_file();
  int64_t next_line = 1;
  for (size_t count = 0; (count = input.fetch()) > 0;) {
    const size_t before = input.bytes.size() - count;
    const std::string_view fresh = std::string_view(input.bytes).substr(before);
    whole = whole || (next_line == 1 && may_be_utf16(fresh));
    const size_t last = whole ? std::string_view::npos : fresh.rfind('\n');
    if (last == std::string_view::npos) continue;
    const std::vector<std::string> lines = split_lines(input.bytes.substr(0, before + last + 1), input.name, next_line);
    input.bytes.erase(0, before + last + 1);
    next_line += std::ssize(lines);
    take(lines);
  }
  if (next_line > 1 && !input.bytes.empty()) input.bytes += '\n';  // so that a CR in it ends no line
  take(split_lines(input.bytes, input.name, next_line));
}

}  // namespace spool::data
