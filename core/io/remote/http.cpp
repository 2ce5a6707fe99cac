// One request through libcurl, with its retries.
#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <mutex>
#include <set>
#include <spool/core/io/limits.hpp>
#include <spool/core/io/remote/remote.hpp>
#include <spool/core/io/remote/s3_text.hpp>
#include <thread>
#include <utility>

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

/// -1 if the text is none.
int64_t count_in(std::string_view digits) {
  int64_t count = -1;
  std::from_chars(digits.data(), digits.data() + digits.size(), count);
  return count;
}

/// One try. libcurl calls back from C, so no callback may throw.
struct Transfer {
  const Request& request;
  CURL* handle;
  Response response = {};
  int64_t received = 0;
  bool enough = false;
  std::exception_ptr failure = {};  // of `take`
  size_t piece = 0, within = 0;     // of the upload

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

  static size_t on_body(char* data, size_t /*one*/, size_t size, void* self) noexcept {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      transfer.take({data, size});
    } catch (...) {
      transfer.failure = std::current_exception();
    }
    return transfer.enough || transfer.failure ? 0 : size;
  }

  /// A server that knows no ranges sends the whole file. That is kept as a download, or the range is cut out of it.
  void take(std::string_view bytes) {
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
    const bool whole = response.status == 200, ranged = request.most > 0 && response.status / 100 == 2;
    const int64_t before = std::exchange(received, received + std::ssize(bytes));
    if (whole && request.download && response.file_size() >= 0) {
      if (before == 0) response.download = std::make_shared<Store>();
      response.download->add(bytes);
      return;
    }
    if (ranged && whole) bytes.remove_prefix(std::clamp<int64_t>(request.offset - before, 0, std::ssize(bytes)));
    const int64_t most = ranged ? request.most : largest_reply, held = std::ssize(response.body);
    if (response.body.size() + bytes.size() > response.body.capacity()) {
      const int64_t announced = count_in(response.headers["content-length"]);
      const int64_t wanted = std::min(most, std::max(announced, 2 * (held + std::ssize(bytes))));
      require_room(request.path, wanted);
      response.body.reserve(announced > held ? std::min(announced, wanted) : wanted);
    }
    response.body += bytes.substr(0, most - held);
    enough = std::ssize(bytes) > most - held;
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
    set(CURLOPT_FOLLOWLOCATION, request.follows && !request.s3 ? 1L : 0L);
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
    if (request.head) set(CURLOPT_NOBODY, 1L);
    if (request.remove) set(CURLOPT_CUSTOMREQUEST, "DELETE");
    if (request.upload != nullptr) {
      curl_off_t bytes = 0;
      for (const std::string_view part : *request.upload) bytes += std::ssize(part);
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_INFILESIZE_LARGE, bytes);
      set(CURLOPT_READFUNCTION, on_upload);
      set(CURLOPT_READDATA, this);
    }
    std::vector<std::string> lines = request.sign ? request.sign(request) : std::vector<std::string>();
    lines.insert(lines.end(), request.headers.begin(), request.headers.end());
    curl_slist* headers = nullptr;
    for (const std::string& line : lines) headers = curl_slist_append(headers, line.c_str());
    set(CURLOPT_HTTPHEADER, headers);
    const CURLcode result = curl_easy_perform(handle);
    curl_slist_free_all(headers);
    if (failure) std::rethrow_exception(failure);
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

bool may_pass(const Response& response) {
  const long status = response.status;
  return (status >= 500 && status != 501) || status == 408 || status == 429 ||
         (status == 400 && xml_text(response.body, "Code") == "RequestTimeout");
}

}  // namespace

int64_t Response::file_size() {
  const std::string& range = headers["content-range"];
  return status == 416 ? 0 : count_in(status == 206 ? range.substr(range.rfind('/') + 1) : headers["content-length"]);
}

Response send(const Request& request) {
  const std::string server = request.url.substr(0, request.url.find_first_of("/?", request.url.find("://") + 3));
  Clock::time_point first_failure;
  for (int tries = 1;; ++tries) {
    const auto handle = borrow_handle();
    Transfer transfer{request, handle.get()};
    const CURLcode result = transfer.run();
    const long status = transfer.response.status;
    const bool again = result == CURLE_OK ? may_pass(transfer.response) : may_pass(result);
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
    if (tries == 1) first_failure = Clock::now();
    const Clock::duration failing = Clock::now() - first_failure;
    // One try of a large upload may take longer than all the patience.
    if (known ? failing > std::chrono::minutes(2) && tries >= 4 : failing > std::chrono::seconds(1))
      throw std::runtime_error(without_secrets(text(request.path, ": cannot reach ", server, ": ", problem, ".")));
    std::this_thread::sleep_for(std::chrono::milliseconds(tries <= 6 ? 50 << tries : 5000));
  }
}

}  // namespace spool::detail
