// In a build without libcurl.
#include <spool/core/io/remote/remote.hpp>

std::map<std::string, std::shared_ptr<spool::detail::OwnFileSystem>> spool::detail::remote_file_systems() { return {}; }

std::optional<spool::detail::HubFile> spool::detail::fetch_hub_file(
    const std::string& name, const std::string& /*url*/, const std::string& /*token*/,
    const std::function<void(std::string_view, int64_t, int64_t)>& /*take*/) {
  fail(name, "there is no such folder here, and a build without libcurl cannot download models.");
}
