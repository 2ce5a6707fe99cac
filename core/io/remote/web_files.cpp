// Files behind http:// and https://, which S3's are too.
#include <spool/core/io/remote/remote.hpp>
#include <spool/core/io/remote/s3_text.hpp>

namespace spool::detail {
namespace {

int64_t told_size(const std::string& path, Response& response) {
  require(response.file_size() >= 0, path, "the server does not tell the file's size. Download it first.");
  return response.file_size();
}

}  // namespace

Response WebFiles::get(Request request) {
  request.url =
      percent_encode(request.path, R"(!"#$%&'()*+,/:;<=>?@[\]^`{|})");  // as a browser treats spaces and Hangul
  Response response = send(request);
  const long status = response.status;
  require(status / 100 == 2 || status == 404 || status == 412 || status == 416, request.path,
          "the server refuses it with the HTTP status ", status, ".");
  return response;
}

// By GET, since HEAD gives no reason for a refusal, and a presigned address does not allow it.
std::optional<int64_t> WebFiles::size(const std::string& path) {
  Response response = get({.path = path, .most = 1});
  return response.status == 404 ? std::nullopt : std::optional(told_size(path, response));
}

std::vector<FileSystem::Entry> WebFiles::list(const std::string& path) {
  fail(path, "HTTP has no folders. Name a single file.");
}

std::string WebFiles::read(const std::string& path, int64_t offset, int64_t most) {
  if (most == 0) return "";
  Response response = get({.path = path, .offset = offset, .most = most});
  require(response.status != 404, path, "cannot be read: No such file or directory.");
  return response.status / 100 == 2 ? std::move(response.body) : "";
}

// A strong ETag names a version, so each range asks for it. Without one, only a single download is of one version.
Version WebFiles::open(const std::string& path, Reading reading) {
  Response first = get({.path = path, .most = reading == Reading::at_once ? 0 : 1, .download = true});
  if (first.status == 404 || first.file_size() == 0)
    require(size(path) != folder, path, "this is a folder, not a regular file.");
  require(first.status != 404, path, "cannot be read: No such file or directory.");
  const int64_t bytes = told_size(path, first);
  if (const auto store = first.download)
    return {store->size(), [store](int64_t offset, int64_t most) { return store->read(offset, most); }};
  const std::string tag = first.headers["etag"];
  const bool strong = tag.starts_with('"') && tag.find('\r') == std::string::npos;
  if (!strong && reading == Reading::to_the_end) return open(path, Reading::at_once);
  return {bytes, [this, path, bytes, tag, strong](int64_t offset, int64_t most) {
            Request request{.path = path, .offset = offset, .most = most};
            if (strong) request.headers = {"If-Match: " + tag};
            Response part = get(request);
            // Not every server heeds If-Match.
            if (part.status / 100 != 2 || part.file_size() != bytes || part.headers["etag"] != tag)
              throw Replaced(path);
            return std::move(part.body);
          }};
}

std::map<std::string, std::shared_ptr<OwnFileSystem>> remote_file_systems() {
  const auto web = std::make_shared<WebFiles>();
  return {{"http", web}, {"https", web}, {"s3", s3_file_system()}};
}

}  // namespace spool::detail
