#include <spool/core/io/remote/s3_text.hpp>

#include <charconv>
#include <map>

namespace spool::detail {
namespace {

constexpr size_t none = std::string_view::npos;

/// What is inside each <tag>. S3's elements do not nest in their own kind.
std::vector<std::string_view> xml_elements(std::string_view xml, const std::string& tag) {
  const std::string open = "<" + tag + ">", close = "</" + tag + ">";
  std::vector<std::string_view> found;
  for (size_t first = xml.find(open); first != none;) {
    const size_t last = xml.find(close, first += open.size());
    if (last == none) break;
    found.push_back(xml.substr(first, last - first));
    first = xml.find(open, last);
  }
  return found;
}

/// Servers write only ASCII as numbered references.
std::string unescape(std::string_view xml) {
  static const std::map<std::string_view, char> named{
      {"amp", '&'}, {"lt", '<'}, {"gt", '>'}, {"quot", '"'}, {"apos", '\''}};
  std::string plain;
  for (size_t at = 0; at < xml.size(); ++at) {
    const size_t length = xml[at] == '&' ? xml.substr(at, 10).find(';') : none;
    const std::string_view name = length == none ? "" : xml.substr(at + 1, length - 1);
    int code = named.contains(name) ? named.at(name) : 0;
    if (const bool hex = name.starts_with("#x"); name.starts_with('#'))
      std::from_chars(name.data() + (hex ? 2 : 1), name.data() + name.size(), code, hex ? 16 : 10);
    const bool reference = 0 < code && code < 128;
    plain += reference ? static_cast<char>(code) : xml[at];
    if (reference) at += length;
  }
  return plain;
}

}  // namespace

std::string percent_encode(std::string_view text, std::string_view kept) {
  constexpr std::string_view plain = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~",
                             digits = "0123456789ABCDEF";
  std::string encoded;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    encoded += plain.find(letter) != none || kept.find(letter) != none
                   ? std::string{letter}
                   : std::string{'%', digits[byte / 16], digits[byte % 16]};
  }
  return encoded;
}

std::string xml_text(std::string_view xml, const std::string& tag) {
  const std::vector<std::string_view> all = xml_elements(xml, tag);
  return all.empty() ? "" : unescape(all[0]);
}

Listing parse_listing(const std::string& path, std::string_view xml, const std::string& prefix) {
  require(xml.find("</ListBucketResult>") != none, path,
          "the server's answer is no list of keys. Check AWS_ENDPOINT_URL.");
  Listing page;
  for (const bool folders : {false, true}) {
    for (const std::string_view element : xml_elements(xml, folders ? "CommonPrefixes" : "Contents")) {
      std::string name = xml_text(element, folders ? "Prefix" : "Key");
      require(name.starts_with(prefix), path, "the server lists a key outside the folder: '", name, "'.");
      page.any = true;
      const bool is_folder = name.ends_with('/');
      name.erase(0, prefix.size());
      if (is_folder && !name.empty()) name.pop_back();
      if (!name.empty()) page.entries.push_back({name, is_folder});
    }
  }
  if (xml_text(xml, "IsTruncated") != "true") return page;
  page.next_token = xml_text(xml, "NextContinuationToken");
  require(!page.next_token.empty(), path, "the server cuts its list off, and does not say how to go on.");
  return page;
}

}  // namespace spool::detail
