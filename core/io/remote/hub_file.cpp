// One file from Hugging Face's hub. The answer to a HEAD has the file's hash. A GET often leads to another host.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <spool/core/io/remote/remote.hpp>

namespace spool::detail {
namespace {

/// The scheme, the host and the port.
std::string origin_of(const std::string& url) { return url.substr(0, url.find_first_of("/?#", url.find("://") + 3)); }

/// Large files go by their SHA-256, and others by git's SHA-1.
class FileHash {
 public:
  FileHash(const std::string& expected, int64_t size) {
    EVP_DigestInit(state_.get(), expected.size() == 40 ? EVP_sha1() : EVP_sha256());
    if (expected.size() == 40) add(text("blob ", size) + '\0');
  }
  void add(std::string_view bytes) { EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()); }
  std::string finish() {
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned count = 0;
    EVP_DigestFinal(state_.get(), bytes, &count);
    return fmt::format("{:02x}", fmt::join(bytes, bytes + count, ""));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

}  // namespace

std::optional<HubFile> fetch_hub_file(const std::string& name, const std::string& url, const std::string& token,
                                      const std::function<void(std::string_view, int64_t, int64_t)>& take) {
  require(token.find_first_of("\r\n") == std::string::npos, name, "HF_TOKEN has a line break.");
  HubFile file;
  const auto ask = [&](bool head, int64_t offset) {  // from the first address each time, since the others soon expire
    Request request{
        .path = name, .url = url, .offset = offset, .most = head ? 0 : 8 << 20, .follows = false, .head = head};
    for (int hop = 0; hop < 10; ++hop) {
      request.headers.assign(!token.empty() && origin_of(request.url) == origin_of(url) ? 1 : 0,
                             "Authorization: Bearer " + token);
      Response response = send(request);
      if (file.commit.empty()) file.commit = response.headers["x-repo-commit"];
      if (response.status / 100 != 3 || (head && response.headers.contains("x-linked-etag"))) return response;
      const std::string& next = response.headers["location"];
      request.url = next.starts_with('/') ? origin_of(request.url) + next : next;
      require(request.url.starts_with("https://") || !url.starts_with("https://"), name,
              "the hub redirects to an address without TLS.");
    }
    fail(name, "the hub redirects without end.");
  };

  Response response = ask(true, 0);
  if (response.status == 404) return std::nullopt;
  require(response.status < 400, name, "there is no such folder here, and ", without_secrets(origin_of(url)),
          " refuses it with the HTTP status ", response.status, ". Check the name. A private model needs HF_TOKEN.");
  file.hash = response.headers[response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag"];
  if (file.hash.starts_with("W/")) file.hash.erase(0, 2);
  std::erase(file.hash, '"');
  response = ask(false, 0);
  const int64_t size = response.file_size() >= 0 ? response.file_size() : std::ssize(response.body);
  FileHash hash(file.hash, size);
  for (int64_t done = 0; response.status / 100 == 2 && !response.body.empty(); response = ask(false, done)) {
    hash.add(response.body);
    take(response.body, done += std::ssize(response.body), size);
    if (done >= size) break;
  }
  require(response.status / 100 == 2, name, "its download has ended with the HTTP status ", response.status,
          ". Try again.");
  require(hash.finish() == file.hash, name, url.substr(url.rfind('/') + 1),
          " has arrived damaged, so it is not kept. Try again.");
  return file;
}

}  // namespace spool::detail
