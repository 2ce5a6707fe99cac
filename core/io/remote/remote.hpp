// Private: HTTP through libcurl, and the file systems on top of it.
#pragma once

#include <map>
#include <spool/core/io/file_system.hpp>

namespace spool::detail {

/// By scheme; none in a build without libcurl.
std::map<std::string, std::shared_ptr<FileSystem>> remote_file_systems();

struct Request {
  std::string path;  // as the user wrote it, for errors
  std::string url;
  int64_t offset = 0, most = 0;                           // with `most`, a range of the bytes
  const std::vector<std::string_view>* upload = nullptr;  // a PUT
  bool remove = false;                                    // a DELETE
  std::vector<std::string> headers = {};
  bool s3 = false;                                    // redirects are not followed
  std::string region = {}, key_id = {}, secret = {};  // with a key, it is signed by AWS's version 4
};

struct Response {
  long status = 0;
  std::string body;
  std::map<std::string, std::string> headers;  // by their names in small letters
};

/// Keeps connections open, and tries again after a lost connection or a server's error: for two minutes if the server
/// has answered before, else for a second or two. Then it throws std::runtime_error.
Response send(const Request& request);

/// What HTTP and S3 share: files are read by GET with a range.
class WebFiles : public FileSystem {
 public:
  std::optional<int64_t> size(const std::string& path) override;
  std::vector<Entry> list(const std::string& path) override;
  std::string read(const std::string& path, int64_t offset, int64_t most) override;

 protected:
  virtual Response get(const std::string& path, int64_t offset, int64_t most);
};

std::shared_ptr<FileSystem> s3_file_system();

}  // namespace spool::detail
