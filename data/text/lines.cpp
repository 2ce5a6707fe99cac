// The lines of a file or a pipe.
#include <fcntl.h>
#include <sys/stat.h>

#include <spool/core/io/descriptor.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/core/io/limits.hpp>
#include <spool/data/formats/storage.hpp>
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

/// In UTF-16, which has zero bytes or a byte-order mark, and in gzip, the byte of a line feed need not end a line.
bool must_be_whole(std::string_view bytes) {
  return bytes.find('\0') != std::string_view::npos || bytes.starts_with('\xff') || bytes.starts_with('\xfe') ||
         bytes.starts_with('\x1f');
}

std::string gunzip(std::string_view bytes, const std::string& name) {
  const detail::InputFile file(name, bytes);
  Stream stream(file, true);
  std::string text;
  for (std::string piece; !(piece = stream.read(16 << 20)).empty(); text += piece)
    require_text_fits(name, std::ssize(text) + std::ssize(piece));
  detail::require(!stream.broken(), name, "the gzip file is damaged or cut off. Copy or download it again.");
  return text;
}

void refuse_other_formats(std::string_view bytes, const std::string& name) {
  const std::pair<std::string_view, const char*> others[] = {{"\x1f\x8b", "an archive"},
                                                             {"PK\x03\x04", "an archive or a workbook"},
                                                             {"\xd0\xcf\x11\xe0", "a workbook"},
                                                             {"PAR1\x15", "a Parquet file"},
                                                             {"\xfd"
                                                              "7zXZ",
                                                              "packed by xz"},
                                                             {"\x28\xb5\x2f\xfd", "packed by zstd"},
                                                             {"BZh91AY", "packed by bzip2"}};
  for (const auto& [start, kind] : others)
    detail::require(!bytes.starts_with(start), name, "this is ", kind, ". Unpack it, or save it as text.");
  detail::require(bytes.size() < 512 || bytes.substr(257, 5) != "ustar" || bytes[99] != 0, name,
                  "this is a tar archive. Unpack it.");
}

/// `advice` is for a line that is not UTF-8.
std::vector<std::string> lines_of(std::string_view bytes, const std::string& name, int64_t first_line,
                                  const std::string& encoding, const char* advice) {
  refuse_other_formats(bytes, name);
  const std::string text = to_utf8(bytes, encoding, name, first_line);
  std::string_view rest = text;
  if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
  const char line_end = rest.find('\n') == std::string_view::npos ? '\r' : '\n';
  const int64_t count = std::count(rest.begin(), rest.end(), line_end) + 1;
  detail::require_room(name, std::ssize(rest) + count * int64_t{sizeof(std::string)});
  std::vector<std::string> lines;
  lines.reserve(count);
  while (!rest.empty()) {
    std::string_view line = rest.substr(0, rest.find(line_end));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.emplace_back(line);
    detail::require(line.size() <= 64 << 20, name, "line ", first_line + std::ssize(lines) - 1,
                    " has over 64 MiB, which is the limit. Put each sentence on a line of its own.");
    detail::require(is_utf8(line), name, "line ", first_line + std::ssize(lines) - 1,
                    " is not UTF-8, which is needed. ", advice);
  }
  return lines;
}

std::vector<std::string> lines_of_file(std::string_view bytes, const std::string& name, const std::string& encoding,
                                       int64_t first_line = 1) {
  const std::string advice =
      detail::text("Name the file's encoding, as in ", option("encoding", "CP1252"),
                   " for Western Europe; it is CP932 for Japanese, CP949 for Korean and GB18030 for Chinese.");
  const std::string unpacked = bytes.starts_with("\x1f\x8b") ? gunzip(bytes, name) : "";
  return lines_of(bytes.starts_with("\x1f\x8b") ? unpacked : bytes, name, first_line, encoding, advice.c_str());
}

}  // namespace

std::vector<std::string> split_lines(std::string_view bytes, const std::string& name, int64_t first_line) {
  return lines_of(bytes, name, first_line, "", "Convert it, as with `iconv -f CP949 -t UTF-8` or `-f LATIN1`.");
}

std::vector<std::string> read_lines(const std::string& path, const std::string& encoding) {
  if (!is_local(path)) {
    // A web server need not tell a size. Where it does, a download that cannot fit is refused at its start.
    if (!path.starts_with("http")) require_text_fits(path, file_system(path).size(path).value_or(0));
    const std::string bytes = file_system(path).read(path, 0, largest_text + 1);  // one call reads one version
    require_text_fits(path, std::ssize(bytes));
    return lines_of_file(bytes, path, encoding);
  }
  Input input(path);
  while (input.fetch() > 0) continue;
  return lines_of_file(input.bytes, input.name, encoding);
}

void stream_lines(const std::string& path, const std::function<void(const std::vector<std::string>&)>& take,
                  const std::string& encoding) {
  if (!is_local(path)) return take(read_lines(path, encoding));
  Input input(path);
  bool whole = input.is_file();
  int64_t next_line = 1;
  for (size_t count = 0; (count = input.fetch()) > 0;) {
    const size_t before = input.bytes.size() - count;
    const std::string_view fresh = std::string_view(input.bytes).substr(before);
    whole = whole || (next_line == 1 && must_be_whole(fresh));
    const size_t last = whole ? std::string_view::npos : fresh.rfind('\n');
    if (last == std::string_view::npos) continue;
    const std::vector<std::string> lines =
        lines_of_file(input.bytes.substr(0, before + last + 1), input.name, encoding, next_line);
    input.bytes.erase(0, before + last + 1);
    next_line += std::ssize(lines);
    take(lines);
  }
  if (next_line > 1 && !input.bytes.empty()) input.bytes += '\n';  // so that a CR in it ends no line
  take(lines_of_file(input.bytes, input.name, encoding, next_line));
}

}  // namespace spool::data
