// Private: AWS's Signature Version 4, for S3. libcurl has its own, but from 8.14 on that refuses paths that are sent as
// they are, and until 8.18 it signs a "+" in a query wrongly.
#pragma once

#include <spool/core/io/remote/aws_account.hpp>
#include <spool/core/io/remote/remote.hpp>

namespace spool::detail {

/// The headers that sign a request now. Its path and query must be percent-encoded, and its query sorted.
std::vector<std::string> signed_headers(const Request& request, const AwsAccount& account);

}  // namespace spool::detail
