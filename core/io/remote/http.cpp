#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <mutex>
#include <set>
#include <spool/core/io/remote/remote.hpp>
#include <thread>

namespace spool::detail {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t largest_reply = 64 << 20;  // of those that are not a file's bytes

/// Idle handles, each with its open connections, and the servers that have answered.
struct Client {
  std::mutex mutex;
  std::vector<CURL*> idle;
  std::set<std::string> answered;

  Client() { curl_global_init(CURL_GLOBAL_DEFAULT); }
};

Client& client() {
  static auto* const instance = new Client;
  return *instance;
}

auto borrow_handle() {
  const auto give_back = [](CURL* handle) {
    curl_easy_reset(handle);
    const std::lock_guard lock(client().mutex);
    client().idle.push_back(handle);
  };
  const std::lock_guard lock(client().mutex);
  CURL* handle = client().idle.empty() ? curl_easy_init() : client().idle.back();
  if (handle == nullptr) throw std::bad_alloc();
  if (!client().idle.empty()) client().idle.pop_back();
  return std::unique_ptr<CURL, decltype(give_back)>(handle, give_back);
}

/// One try. libcurl calls back from C, so nothing here may throw.
struct Transfer {
  const Request& request;
  CURL* handle;
  Response response = {};
  int64_t received = 0;
  bool enough = false;
  size_t piece = 0, within = 0;  // of the upload

  static size_t on_header(char* data, size_t /*one*/, size_t size, void* self) noexcept {
    auto& headers = static_cast<Transfer*>(self)->response.headers;
    const std::string_view line(data, size);
    if (line.starts_with("HTTP/")) headers.clear();  // of a redirect
    const size_t colon = line.find(':'), first = line.find_first_not_of(' ', colon + 1),
                 last = line.find_last_not_of("\r\n ");
    if (colon == std::string_view::npos || first > last) return size;
    std::string name(line.substr(0, colon));
    for (char& letter : name) letter = 'A' <= letter && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    headers[name] = line.substr(first, last + 1 - first);
    return size;
  }

  /// A server that knows no ranges sends the whole file, so this cuts the range out.
  static size_t on_body(char* data, size_t /*one*/, size_t size, void* self) noexcept {
    auto& [request, handle, response, received, enough, piece, within] = *static_cast<Transfer*>(self);
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
    const bool ranged = request.most > 0 && response.status / 100 == 2;
    const auto skip =
        static_cast<size_t>(ranged && response.status == 200 ? std::max<int64_t>(request.offset - received, 0) : 0);
    const size_t room = (ranged ? request.most : largest_reply) - response.body.size();
    received += static_cast<int64_t>(size);
    if (skip < size) response.body.append(data + skip, std::min(size - skip, room));
    enough = skip < size && size - skip > room;
    return enough ? 0 : size;
  }

  static size_t on_upload(char* to, size_t /*one*/, size_t room, void* self) noexcept {
    auto& transfer = *static_cast<Transfer*>(self);
    for (; transfer.piece < transfer.request.upload->size(); ++transfer.piece, transfer.within = 0) {
      const size_t count = (*transfer.request.upload)[transfer.piece].copy(to, room, transfer.within);
      transfer.within += count;
      if (count > 0) return count;
    }
    return 0;
  }

  CURLcode run() {
    const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(handle, option, value); };
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_REDIR_PROTOCOLS_STR, request.url.starts_with("https") ? "https" : "http,https");
    set(CURLOPT_FOLLOWLOCATION, request.s3 ? 0L : 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_PATH_AS_IS, request.s3 ? 1L : 0L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_USERAGENT, "spool");
    set(CURLOPT_CONNECTTIMEOUT, 10L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);  // bytes a second,
    set(CURLOPT_LOW_SPEED_TIME, 20L);  // for this long
    set(CURLOPT_HEADERFUNCTION, on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, on_body);
    set(CURLOPT_WRITEDATA, this);
    if (const char* bundle = std::getenv(request.s3 ? "AWS_CA_BUNDLE" : "CURL_CA_BUNDLE")) set(CURLOPT_CAINFO, bundle);
    if (request.most > 0) set(CURLOPT_RANGE, text(request.offset, "-", request.offset + request.most - 1).c_str());
    if (request.remove) set(CURLOPT_CUSTOMREQUEST, "DELETE");
    if (request.upload != nullptr) {
      curl_off_t bytes = 0;
      for (const std::string_view part : *request.upload) bytes += std::ssize(part);
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_INFILESIZE_LARGE, bytes);
      set(CURLOPT_READFUNCTION, on_upload);
      set(CURLOPT_READDATA, this);
    }
    if (!request.key_id.empty()) {
      set(CURLOPT_AWS_SIGV4, ("aws:amz:" + request.region + ":s3").c_str());
      set(CURLOPT_USERNAME, request.key_id.c_str());
      set(CURLOPT_PASSWORD, request.secret.c_str());
    }
    curl_slist* headers = nullptr;
    for (const std::string& header : request.headers) headers = curl_slist_append(headers, header.c_str());
    set(CURLOPT_HTTPHEADER, headers);
    const CURLcode result = curl_easy_perform(handle);
    curl_slist_free_all(headers);
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
    return enough ? CURLE_OK : result;
  }
};

bool may_pass(CURLcode failure) {
  constexpr CURLcode passing[] = {
      CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT, CURLE_PARTIAL_FILE,
      CURLE_GOT_NOTHING,          CURLE_SEND_ERROR,      CURLE_RECV_ERROR,         CURLE_SEND_FAIL_REWIND,
      CURLE_SSL_CONNECT_ERROR,    CURLE_HTTP2,           CURLE_HTTP2_STREAM};
  return std::count(std::begin(passing), std::end(passing), failure) > 0;
}

}  // namespace

Response send(const Request& request) {
  const std::string server = request.url.substr(0, request.url.find_first_of("/?", request.url.find("://") + 3));
  const Clock::time_point start = Clock::now();
  for (std::chrono::milliseconds pause(100);; pause = std::min(2 * pause, std::chrono::milliseconds(5000))) {
    const auto handle = borrow_handle();
    Transfer transfer{request, handle.get()};
    const CURLcode result = transfer.run();
    const long status = transfer.response.status;
    const bool again =
        result == CURLE_OK ? (status >= 500 && status != 501) || status == 408 || status == 429 : may_pass(result);
    bool known = false;
    {
      const std::lock_guard lock(client().mutex);
      if (result == CURLE_OK && !again) client().answered.insert(server);
      known = client().answered.contains(server);
    }
    if (result == CURLE_OK && !again) return std::move(transfer.response);
    const std::string problem =
        result == CURLE_OK ? text("it answers with the HTTP status ", status) : curl_easy_strerror(result);
    require(again, request.path, "cannot reach ", server, ": ", problem, ".");
    if (Clock::now() - start > std::chrono::seconds(known ? 120 : 1))
      throw std::runtime_error(without_secrets(text(request.path, ": cannot reach ", server, ": ", problem, ".")));
    std::this_thread::sleep_for(pause);
  }
}

Response WebFiles::get(const std::string& path, int64_t offset, int64_t most) {
  std::string url;  // what a browser would make of spaces and Hangul
  for (const unsigned char byte : path) {
    url += byte <= ' ' || byte >= 0x7f ? std::string{'%', "0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16]}
                                       : std::string(1, static_cast<char>(byte));
  }
  Response response = send({path, url, offset, most});
  require(response.status / 100 == 2 || response.status == 404 || response.status == 416, path,
          "the server refuses it with the HTTP status ", response.status, ".");
  return response;
}

// By GET, since HEAD gives no reason for a refusal, and a presigned address does not allow it.
std::optional<int64_t> WebFiles::size(const std::string& path) {
  Response response = get(path, 0, 1);
  if (response.status == 404) return std::nullopt;
  if (response.status == 416) return 0;
  const std::string& range = response.headers["content-range"];
  const std::string digits =
      response.status == 206 ? range.substr(range.rfind('/') + 1) : response.headers["content-length"];
  int64_t bytes = -1;
  std::from_chars(digits.data(), digits.data() + digits.size(), bytes);
  require(bytes >= 0, path, "the server does not tell the file's size. Download it first.");
  return bytes;
}

std::vector<FileSystem::Entry> WebFiles::list(const std::string& path) {
  fail(path, "HTTP has no folders. Name a single file.");
}

std::string WebFiles::read(const std::string& path, int64_t offset, int64_t most) {
  if (most == 0) return "";
  Response response = get(path, offset, most);
  require(response.status != 404, path, "cannot be read: No such file or directory.");
  return response.status == 416 ? "" : std::move(response.body);
}

std::map<std::string, std::shared_ptr<FileSystem>> remote_file_systems() {
  const auto web = std::make_shared<WebFiles>();
  return {{"http", web}, {"https", web}, {"s3", s3_file_system()}};
}

}  // namespace spool::detail
