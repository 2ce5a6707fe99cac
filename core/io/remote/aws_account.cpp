#include <spool/core/io/remote/aws_account.hpp>

#include <locale>
#include <spool/core/io/file_system.hpp>
#include <tuple>

namespace spool::detail {
namespace {

constexpr size_t nowhere = std::string_view::npos;

std::string trimmed(std::string_view text, const char* edges = " \t\r") {
  const size_t first = text.find_first_not_of(edges);
  return first == nowhere ? "" : std::string(text.substr(first, text.find_last_not_of(edges) + 1 - first));
}

std::string in_small_letters(std::string text) {
  for (char& letter : text) letter = std::tolower(letter, std::locale::classic());
  return text;
}

std::string first_given(std::initializer_list<std::string> values) {
  const auto* found =
      std::find_if(values.begin(), values.end(), [](const std::string& value) { return !value.empty(); });
  return found == values.end() ? "" : *found;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::map<std::string, AwsSection> read_aws_file(const char* path_variable, const char* usual) {
  std::string path = first_given({variable(path_variable), usual});
  if (path.starts_with("~/")) path.replace(0, 1, variable("HOME"));
  const int64_t size = file_system("").size(path).value_or(0);
  require(size <= 1 << 24, path, "a file of AWS's settings may have up to 16 MiB.");
  const std::string content = size > 0 ? file_system("").read(path, 0, size) : "";
  require(content.find('\0') == nowhere, path, "this is not UTF-8. Save it so.");
  return parse_aws_file(content);
}

/// `profile  "my name"` -> `profile my name`.
std::string section_name(const std::string& heading) {
  const size_t space = heading.find_first_of(" \t");
  return space == nowhere ? heading : heading.substr(0, space) + " " + trimmed(heading.substr(space), " \t\"'");
}

/// AWS's tools would get other keys for such a profile than we can, so going on without them would mislead.
void refuse_if_set(const AwsSection& settings, const std::string& profile, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (!settings.contains(key)) continue;
    throw Refused(text("the AWS profile '", profile, "' has ", key,
                       ", which spool does not support. Put its keys in the environment:\n"
                       "  eval \"$(aws configure export-credentials --format env)\"\n"
                       "Or, for a public bucket, unset AWS_PROFILE and set AWS_CONFIG_FILE=/dev/null."));
  }
}

}  // namespace

std::map<std::string, AwsSection> parse_aws_file(std::string_view file) {
  if (file.starts_with("\xef\xbb\xbf")) file.remove_prefix(3);
  std::map<std::string, AwsSection> sections;
  AwsSection* section = nullptr;
  std::string outer;  // the last key, if it had no value
  size_t outer_indent = 0;
  for (size_t first = 0, last = 0; last != nowhere; first = last + 1) {
    last = file.find('\n', first);
    const std::string_view raw = file.substr(first, last - first);
    const std::string line = trimmed(raw);
    const size_t indent = raw.find_first_not_of(" \t"), equals = line.find_first_of("=:");
    if (line.starts_with('[')) {
      section = &sections[section_name(trimmed(line.substr(1, line.find(']') - 1)))];
      outer.clear();
    } else if (section != nullptr && equals != nowhere && !line.starts_with('#') && !line.starts_with(';')) {
      const std::string key = in_small_letters(trimmed(line.substr(0, equals))),
                        value = trimmed(line.substr(equals + 1));
      const bool nested = !outer.empty() && indent > outer_indent;
      if (!value.empty()) (*section)[nested ? text(outer, ".", key) : key] = value;
      if (!nested) std::tie(outer, outer_indent) = std::pair(value.empty() ? key.substr(0, 100) : "", indent);
    }
  }
  return sections;
}

AwsAccount find_aws_account() {
  const std::string profile = first_given({variable("AWS_PROFILE"), variable("AWS_DEFAULT_PROFILE"), "default"});
  auto credentials = read_aws_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
       config = read_aws_file("AWS_CONFIG_FILE", "~/.aws/config");
  AwsAccount account{variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"), variable("AWS_SESSION_TOKEN")};
  require(!account.key_id.empty() || profile == "default" || credentials.contains(profile) ||
              config.contains("profile " + profile),
          "AWS_PROFILE", "neither ~/.aws/credentials nor ~/.aws/config has '", profile, "'.");
  AwsSection &secrets = credentials[profile], &configured = config["profile " + profile];
  if (profile == "default") configured.merge(config[profile]);
  AwsSection settings = secrets;
  settings.insert(configured.begin(), configured.end());

  if (account.key_id.empty()) {
    const bool in_credentials = secrets.contains("aws_access_key_id");
    refuse_if_set(settings, profile, {"role_arn", "web_identity_token_file", "sso_account_id", "sso_role_name"});
    if (!in_credentials) refuse_if_set(settings, profile, {"login_session", "credential_process"});
    AwsSection& keys = in_credentials ? secrets : configured;
    account = {keys["aws_access_key_id"], keys["aws_secret_access_key"], keys["aws_session_token"]};
  }
  require(account.key_id.empty() == account.secret.empty(), "S3",
          "there is an access key without its secret, or the reverse. Set both AWS_ACCESS_KEY_ID and "
          "AWS_SECRET_ACCESS_KEY.");
  require((account.key_id + account.token).find_first_of("\r\n") == nowhere, "S3",
          "the access key or the session token holds a line break.");
  account.region =
      first_given({variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"), settings["region"], "us-east-1"});

  const std::string ignored =
      first_given({variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"), settings["ignore_configured_endpoint_urls"]});
  if (in_small_letters(ignored) == "true") return account;
  const std::string services = "services " + settings["services"];
  require(settings["services"].empty() || config.contains(services), "~/.aws/config", "the profile '", profile,
          "' needs a section [", services, "], but there is none.");
  account.endpoint =
      first_given({variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"), config[services]["s3.endpoint_url"],
                   settings["s3.endpoint_url"], settings["endpoint_url"]});
  require(
      account.endpoint.empty() || account.endpoint.starts_with("http://") || account.endpoint.starts_with("https://"),
      "AWS_ENDPOINT_URL", "'", account.endpoint, "' must begin with http:// or https://.");
  return account;
}

}  // namespace spool::detail
