// s3://bucket/key, with settings by AWS's conventions. It never asks an instance's metadata service.
#include <algorithm>
#include <chrono>
#include <mutex>
#include <spool/core/io/remote/remote.hpp>
#include <spool/core/io/remote/s3_text.hpp>

namespace spool::detail {
namespace {

std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

struct Account {
  std::string key_id, secret, token, region, endpoint;

  /// The environment comes first, then the credentials file, then the config file.
  Account() {
    const std::string named = variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}),
                      profile = named.empty() ? "default" : named;
    const auto section = [](std::string file, const char* usual, const std::string& name) {
      if (file.empty()) file = variable({"HOME"}) + usual;
      return ini_section(file_system("").size(file) > 0 ? file_system("").read(file, 0, 1 << 24) : "", name);
    };
    auto stored = section(variable({"AWS_SHARED_CREDENTIALS_FILE"}), "/.aws/credentials", profile);
    stored.merge(
        section(variable({"AWS_CONFIG_FILE"}), "/.aws/config", profile == "default" ? profile : "profile " + profile));
    const bool given = !variable({"AWS_ACCESS_KEY_ID"}).empty();
    require(given || named.empty() || !stored.empty(), "AWS_PROFILE",
            "neither ~/.aws/credentials nor ~/.aws/config has '", named, "'.");
    key_id = given ? variable({"AWS_ACCESS_KEY_ID"}) : stored["aws_access_key_id"];
    secret = given ? variable({"AWS_SECRET_ACCESS_KEY"}) : stored["aws_secret_access_key"];
    token = given ? variable({"AWS_SESSION_TOKEN"}) : stored["aws_session_token"];
    require(key_id.empty() == secret.empty(), "S3",
            "there is an access key without its secret, or the reverse. Set both AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY.");
    require((key_id + token).find_first_of("\r\n") == std::string::npos, "S3",
            "the access key or the session token holds a line break.");
    region = variable({"AWS_REGION", "AWS_DEFAULT_REGION"});
    if (region.empty()) region = stored.contains("region") ? stored["region"] : "us-east-1";
    endpoint = variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
    if (endpoint.empty()) endpoint = stored["endpoint_url"];
    require(endpoint.empty() || endpoint.starts_with("http://") || endpoint.starts_with("https://"), "AWS_ENDPOINT_URL",
            "'", endpoint, "' must begin with http:// or https://.");
  }
};

struct Location {
  std::string bucket, key;

  explicit Location(const std::string& path) {
    const size_t first = path.find("://") + 3, slash = std::min(path.find('/', first), path.size());
    bucket = path.substr(first, slash - first);
    key = path.substr(std::min(slash + 1, path.size()));
    require(!bucket.empty() && percent_encode(bucket) == bucket, path,
            "this names no bucket. The form is s3://bucket/key.");
  }

  std::string prefix() const { return join_path(key, ""); }
};

class S3 : public WebFiles {
 public:
  std::optional<int64_t> size(const std::string& path) override {
    const Location place(path);
    if (place.key != place.prefix()) {
      // Some servers answer for a folder as for an empty file.
      if (const auto bytes = WebFiles::size(path); bytes > 0 || (bytes && !page(path, "", 1).any)) return bytes;
    }
    return page(path, "", 1).any || place.key.empty() ? std::optional(folder) : std::nullopt;
  }

  std::vector<Entry> list(const std::string& path) override {
    std::vector<Entry> entries;
    std::string token;
    do {
      const Listing some = page(path, token, 1000);
      entries.insert(entries.end(), some.entries.begin(), some.entries.end());
      require(token.empty() || some.next_token != token, path, "the server lists the same page again and again.");
      token = some.next_token;
    } while (!token.empty());
    return entries;
  }

  void write(const std::string& path, const std::vector<std::string_view>& pieces) override {
    size_t bytes = 0;
    for (const std::string_view piece : pieces) bytes += piece.size();
    require(bytes <= size_t{5} << 30, path, "spool uploads files of up to 5 GiB. Write this one to a disk.");
    ask({.path = path, .url = percent_encode(Location(path).key, "/"), .upload = &pieces}, {});
  }

  void remove(const std::string& path) override {
    ask({.path = path, .url = percent_encode(Location(path).key, "/"), .remove = true}, {404});
  }

  /// As the AWS console does: by an empty key that ends in a slash.
  void make_folder(const std::string& path) override {
    Location(path).key.empty() ? static_cast<void>(size(path)) : write(join_path(path, ""), {});
  }

 private:
  Response get(const std::string& path, int64_t offset, int64_t most) override {
    return ask({path, percent_encode(Location(path).key, "/"), offset, most}, {404, 416});
  }

  Listing page(const std::string& path, const std::string& token, int most) {
    const std::string prefix = Location(path).prefix();
    // In the order and the encoding of the signature, which an older libcurl does not see to.
    const std::string query =
        text("?", token.empty() ? "" : "continuation-token=" + percent_encode(token) + "&",
             "delimiter=%2F&list-type=2&max-keys=", most, prefix.empty() ? "" : "&prefix=", percent_encode(prefix));
    return parse_listing(path, ask({path, query}, {}).body, prefix);
  }

  /// `request.url` is what follows the bucket. Any refusal but those `expected` is an error.
  Response ask(const Request& request, std::initializer_list<long> expected) {
    const std::string bucket = Location(request.path).bucket;
    Account account = account_for(bucket, "");
    Response response = send(addressed(request, bucket, account));
    if (const std::string home = response.headers["x-amz-bucket-region"];
        response.status >= 300 && !home.empty() && home != account.region) {
      response = send(addressed(request, bucket, account = account_for(bucket, home)));
    }
    if (response.status / 100 == 2) return response;
    // Only the code is shown: the rest of an error may repeat the credentials.
    const std::string code = percent_encode(xml_text(response.body, "Code").substr(0, 60));
    require(code != "NoSuchBucket", request.path, "there is no bucket '", bucket,
            "'. Check its name, and AWS_ENDPOINT_URL.");
    if (std::count(expected.begin(), expected.end(), response.status) > 0) return response;
    throw Refused(
        text(request.path, ": the server refuses (", response.status, code.empty() ? "" : " ", code, "). ",
             account.key_id.empty()
                 ? "No credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
                 : "Check the credentials, their rights and the region."));
  }

  static Request addressed(Request request, const std::string& bucket, const Account& account) {
    require(percent_encode(account.region) == account.region, request.path, "'", account.region, "' is no region.");
    const std::string host =
        text("s3.", account.region, account.region.starts_with("cn-") ? ".amazonaws.com.cn" : ".amazonaws.com");
    const bool in_host =
        bucket.find_first_of("._ABCDEFGHIJKLMNOPQRSTUVWXYZ") == std::string::npos;  // else no certificate fits
    request.url = (!account.endpoint.empty() ? join_path(account.endpoint, bucket)
                   : in_host                 ? text("https://", bucket, ".", host)
                                             : text("https://", host, "/", bucket)) +
                  "/" + request.url;
    request.s3 = true;
    std::tie(request.region, request.key_id, request.secret) = std::tie(account.region, account.key_id, account.secret);
    if (!account.key_id.empty()) request.headers.emplace_back("x-amz-content-sha256: UNSIGNED-PAYLOAD");
    if (!account.key_id.empty() && !account.token.empty())
      request.headers.push_back("x-amz-security-token: " + account.token);
    return request;
  }

  /// The settings are read again each minute, so that a long run picks up renewed credentials.
  Account account_for(const std::string& bucket, const std::string& found_region) {
    const std::lock_guard lock(mutex_);
    const auto now = std::chrono::steady_clock::now();
    if (!account_ || now - read_at_ > std::chrono::minutes(1)) std::tie(account_, read_at_) = std::pair(Account(), now);
    if (!found_region.empty()) regions_[bucket] = found_region;
    Account account = *account_;
    if (regions_.contains(bucket)) account.region = regions_[bucket];
    return account;
  }

  std::mutex mutex_;
  std::optional<Account> account_;
  std::chrono::steady_clock::time_point read_at_;
  std::map<std::string, std::string> regions_;
};

}  // namespace

std::shared_ptr<FileSystem> s3_file_system() { return std::make_shared<S3>(); }

}  // namespace spool::detail
