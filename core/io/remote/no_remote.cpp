// In a build without libcurl.
#include <spool/core/io/remote/remote.hpp>

std::map<std::string, std::shared_ptr<spool::detail::OwnFileSystem>> spool::detail::remote_file_systems() { return {}; }
