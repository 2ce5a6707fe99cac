// s3://bucket/key.
#include <algorithm>
#include <chrono>
#include <mutex>
#include <set>
#include <spool/core/io/limits.hpp>
#include <spool/core/io/remote/aws_signature.hpp>
#include <spool/core/io/remote/s3_text.hpp>

namespace spool::detail {
namespace {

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
      if (const auto bytes = WebFiles::size(path); bytes > 0 || (bytes && !has_keys(path))) return bytes;
    }
    return has_keys(path) || place.key.empty() ? std::optional(folder) : std::nullopt;
  }

  std::vector<Entry> list(const std::string& path) override { return listing(path, false).entries; }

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
  Response get(Request request) override {
    request.url = percent_encode(Location(request.path).key, "/");
    return ask(request, {404, 412, 416});
  }

  bool has_keys(const std::string& path) { return listing(path, true).any; }

  /// All pages, or with `first_key` those until one has a key. Any page may be empty, as after many keys were deleted.
  Listing listing(const std::string& path, bool first_key) {
    constexpr int64_t most_names = 10'000'000, most_empty_pages = 10'000;
    Listing all;
    std::set<size_t> tokens;
    int64_t empty_pages = 0;
    do {
      const Listing some = page(path, all.next_token, first_key && all.next_token.empty() ? 1 : 1000);
      require(std::ssize(all.entries) + std::ssize(some.entries) <= most_names, path,
              "a folder may have up to 10,000,000 names. Pack the images into TFRecord files.");
      if (all.entries.size() + some.entries.size() > all.entries.capacity())
        require_room(path, 256 * std::ssize(all.entries));
      all.entries.insert(all.entries.end(), some.entries.begin(), some.entries.end());
      all.any = all.any || some.any;
      all.next_token = some.next_token;
      empty_pages += some.entries.empty() ? 1 : 0;
      require(empty_pages <= most_empty_pages, path, "the server has listed 10,000 empty pages, which is the limit.");
      require(tokens.insert(std::hash<std::string>()(all.next_token)).second, path,
              "the server lists the same page again and again.");
    } while (!all.next_token.empty() && !(first_key && all.any));
    return all;
  }

  Listing page(const std::string& path, const std::string& token, int most) {
    const std::string prefix = Location(path).prefix();
    // In the order and the encoding of the signature.
    const std::string query =
        text("?", token.empty() ? "" : "continuation-token=" + percent_encode(token) + "&",
             "delimiter=%2F&list-type=2&max-keys=", most, prefix.empty() ? "" : "&prefix=", percent_encode(prefix));
    return parse_listing(path, ask({path, query}, {}).body, prefix);
  }

  /// `request.url` is what follows the bucket. Any refusal but those `expected` is an error.
  Response ask(const Request& request, std::initializer_list<long> expected) {
    const std::string bucket = Location(request.path).bucket;
    AwsAccount account = account_for(bucket, "");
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

  static Request addressed(Request request, const std::string& bucket, const AwsAccount& account) {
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
    if (!account.key_id.empty())
      request.sign = [account](const Request& sent) { return signed_headers(sent, account); };
    return request;
  }

  /// The settings are read again each minute, so that a long run picks up renewed credentials.
  AwsAccount account_for(const std::string& bucket, const std::string& found_region) {
    const std::lock_guard lock(mutex_);
    const auto now = std::chrono::steady_clock::now();
    if (!account_ || now - read_at_ > std::chrono::minutes(1))
      std::tie(account_, read_at_) = std::pair(find_aws_account(), now);
    if (!found_region.empty()) regions_[bucket] = found_region;
    AwsAccount account = *account_;
    if (regions_.contains(bucket)) account.region = regions_[bucket];
    return account;
  }

  std::mutex mutex_;
  std::optional<AwsAccount> account_;
  std::chrono::steady_clock::time_point read_at_;
  std::map<std::string, std::string> regions_;
};

}  // namespace

std::shared_ptr<OwnFileSystem> s3_file_system() { return std::make_shared<S3>(); }

}  // namespace spool::detail
