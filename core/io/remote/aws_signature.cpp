#include <spool/core/io/remote/aws_signature.hpp>

#include <fmt/chrono.h>
#include <fmt/ranges.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <array>
#include <ctime>

namespace spool::detail {
namespace {

using Hash = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

const unsigned char* bytes_of(const std::string& text) { return reinterpret_cast<const unsigned char*>(text.data()); }

std::string hexadecimal(const Hash& hash) { return fmt::format("{:02x}", fmt::join(hash, "")); }

Hash sha256(const std::string& message) {
  Hash hash{};
  if (SHA256(bytes_of(message), message.size(), hash.data()) == nullptr)
    throw std::runtime_error("OpenSSL has no SHA-256.");
  return hash;
}

template <class Key>
Hash hmac(const Key& key, const std::string& message) {
  Hash hash{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(message), message.size(), hash.data(),
           nullptr) == nullptr)
    throw std::runtime_error("OpenSSL has no HMAC.");
  return hash;
}

}  // namespace

std::vector<std::string> signed_headers(const Request& request, const AwsAccount& account) {
  const std::string& url = request.url;
  const size_t host = url.find("://") + 3, path = url.find('/', host), query = std::min(url.find('?'), url.size());
  const std::string time = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(std::time(nullptr))), day = time.substr(0, 8);
  const char* payload = "UNSIGNED-PAYLOAD";
  std::map<std::string, std::string> headers{
      {"host", url.substr(host, path - host)}, {"x-amz-content-sha256", payload}, {"x-amz-date", time}};
  if (!account.token.empty()) headers["x-amz-security-token"] = account.token;

  std::vector<std::string> lines, names;
  std::string canonical_headers;
  for (const auto& [name, value] : headers) {
    lines.push_back(fmt::format("{}: {}", name, value));
    names.push_back(name);
    canonical_headers += fmt::format("{}:{}\n", name, value);
  }
  const char* method = request.upload != nullptr ? "PUT" : request.remove ? "DELETE" : "GET";
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", method, url.substr(path, query - path),
                  url.substr(std::min(query + 1, url.size())), canonical_headers, fmt::join(names, ";"), payload);
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, account.region);
  const Hash key = hmac(hmac(hmac(hmac("AWS4" + account.secret, day), account.region), "s3"), "aws4_request");
  const Hash signature =
      hmac(key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, hexadecimal(sha256(canonical))));
  lines.push_back(fmt::format("Authorization: AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                              account.key_id, scope, fmt::join(names, ";"), hexadecimal(signature)));
  return lines;
}

}  // namespace spool::detail
