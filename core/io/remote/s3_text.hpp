// Private: the texts that S3 brings: addresses, and the server's XML.
#pragma once

#include <spool/core/io/file_system.hpp>

namespace spool::detail {

/// Percent-encodes all but letters, digits, "-._~" and what is in `kept`, as AWS's signatures do.
std::string percent_encode(std::string_view text, std::string_view kept = "");

/// The text of the first <tag>, or "".
std::string xml_text(std::string_view xml, const std::string& tag);

/// One page of the answer to ListObjectsV2.
struct Listing {
  std::vector<FileSystem::Entry> entries;
  bool any = false;  // key has the prefix, if only the folder's own marker
  std::string next_token;
};
Listing parse_listing(const std::string& path, std::string_view xml, const std::string& prefix);

}  // namespace spool::detail
