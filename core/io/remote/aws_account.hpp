// Private: whose keys S3 is asked with, and where, by the variables and files of AWS's tools.
#pragma once

#include <map>
#include <string>

namespace spool::detail {

struct AwsAccount {
  std::string key_id, secret, token;  // all empty for anonymous requests
  std::string region = {}, endpoint = {};
};

/// The environment comes first, then the credentials file, then the config file. An instance's metadata service is
/// never asked.
AwsAccount find_aws_account();

/// The sections of such a file, and their keys in small letters. A key that is indented under another is "outer.inner".
using AwsSection = std::map<std::string, std::string>;
std::map<std::string, AwsSection> parse_aws_file(std::string_view file);

}  // namespace spool::detail
