// Private: HTTP through libcurl, and the file systems on top of it.
#pragma once

#include <map>
#include <spool/core/io/file.hpp>
#include <spool/core/io/scratch.hpp>

namespace spool::detail {

/// By scheme; none in a build without libcurl.
std::map<std::string, std::shared_ptr<OwnFileSystem>> remote_file_systems();

struct Request {
  std::string path;  // as the user wrote it, for errors
  std::string url = {};
  int64_t offset = 0, most = 0;                           // with `most`, a range of the bytes
  bool follows = true;                                    // redirects
  bool download = false;                                  // if the whole file comes, it is kept in a Store
  const std::vector<std::string_view>* upload = nullptr;  // a PUT
  bool head = false;                                      // a HEAD
  bool remove = false;                                    // a DELETE
  std::vector<std::string> headers = {};
  bool s3 = false;  // redirects are not followed
  /// Gives more headers for each try.
  std::function<std::vector<std::string>(const Request&)> sign = {};
};

struct Response {
  long status = 0;
  std::string body;
  std::shared_ptr<Store> download;             // in place of the body
  std::map<std::string, std::string> headers;  // by their names in small letters

  /// The whole file's size, or -1.
  int64_t file_size();
};

/// Keeps connections open, and tries again after a lost connection or a server's error: for two minutes from the first
/// failure if the server has answered before, else for a second or two. Then it throws std::runtime_error.
Response send(const Request& request);

/// What HTTP and S3 share: files are read by GET with a range.
class WebFiles : public OwnFileSystem {
 public:
  std::optional<int64_t> size(const std::string& path) override;
  std::vector<Entry> list(const std::string& path) override;
  std::string read(const std::string& path, int64_t offset, int64_t most) override;
  Version open(const std::string& path, Reading reading) override;

 protected:
  /// Adds the address, and sends it. Any refusal but 404, 412 and 416 is an error.
  virtual Response get(Request request);
};

std::shared_ptr<OwnFileSystem> s3_file_system();

/// What Hugging Face's hub calls a file's version.
struct HubFile {
  std::string commit, hash;
};

/// Hands over the file in pieces, with the bytes so far and in all, and throws unless they have the hash that the hub
/// gives. Nothing if there is no such file. The token goes only to the host of `url`. `name` is for errors.
std::optional<HubFile> fetch_hub_file(const std::string& name, const std::string& url, const std::string& token,
                                      const std::function<void(std::string_view, int64_t, int64_t)>& take);

}  // namespace spool::detail
