#include "cache/upstream_options.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include <fmt/core.h>
#include <boost/property_tree/ini_parser.hpp>

#include "core/error.hpp"

namespace kernmill::cache {
namespace {

/// The first of the variables that is set, without the white space that files and shells leave around it.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* set = std::getenv(name);
    std::string value = set != nullptr ? set : "";
    value.erase(value.find_last_not_of(" \t\r\n") + 1);
    if (!value.empty()) return value.substr(value.find_first_not_of(" \t\r\n"));
  }
  return {};
}

/// Versions of libcurl differ in how they sign a path that needs escaping, so none may.
bool is_plain(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return std::ranges::all_of(text, plain) && text.find("//") == std::string::npos &&
         text.find("/.") == std::string::npos;
}

std::string bucket_url(const std::string& place, const std::string& region) {
  const std::string bucket = place.substr(0, place.find('/'));
  if (bucket.empty() || bucket.starts_with('.') || !is_plain(place) || !is_plain(region)) {
    throw Error(
        ErrorCode::invalid_request,
        "a bucket is named as s3://BUCKET/PREFIX; it and AWS_REGION may hold letters, digits and - _ . /");
  }
  if (std::string endpoint = variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}); !endpoint.empty()) {
    return endpoint.erase(endpoint.find_last_not_of('/') + 1) + "/" + place;
  }
  // Amazon's certificate does not cover a host name with a bucket's dots in it.
  if (bucket.find('.') != std::string::npos)
    return fmt::format("https://s3.{}.amazonaws.com/{}", region, place);
  return fmt::format("https://{}.s3.{}.amazonaws.com{}", bucket, region, place.substr(bucket.size()));
}

HttpClient::Credentials read_profile(const std::string& file, const std::string& profile) {
  using boost::property_tree::ptree;
  try {
    ptree profiles;
    boost::property_tree::read_ini(file, profiles);
    const ptree& settings = profiles.get_child(ptree::path_type(profile, '\0'));
    return {.access_key = settings.get<std::string>("aws_access_key_id"),
            .secret_key = settings.get<std::string>("aws_secret_access_key"),
            .session_token = settings.get("aws_session_token", "")};
  } catch (const boost::property_tree::ptree_error& error) {
    throw Error(ErrorCode::invalid_request, fmt::format("the AWS profile \"{}\" cannot be read from {}: {}",
                                                        profile, file, error.what()));
  }
}

/// The variables come first, as in Amazon's own tools. Only a file can be renewed under a running daemon.
std::function<HttpClient::Credentials()> bucket_credentials() {
  HttpClient::Credentials fixed{.access_key = variable({"AWS_ACCESS_KEY_ID"}),
                                .secret_key = variable({"AWS_SECRET_ACCESS_KEY"}),
                                .session_token = variable({"AWS_SESSION_TOKEN"})};
  if (fixed.access_key.empty() != fixed.secret_key.empty()) {
    throw Error(ErrorCode::invalid_request,
                "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither for a public bucket");
  }
  std::string file = variable({"AWS_SHARED_CREDENTIALS_FILE"});
  std::string profile = variable({"AWS_PROFILE"});
  if (!fixed.access_key.empty() || (file.empty() && profile.empty())) return [fixed] { return fixed; };
  if (file.empty()) file = variable({"HOME"}) + "/.aws/credentials";
  if (profile.empty()) profile = "default";
  return [file, profile] { return read_profile(file, profile); };
}

bool allows_plain_http() { return variable({"KERNMILL_ALLOW_PLAIN_HTTP"}) == "1"; }

}  // namespace

HttpClient::Options hub_options(const std::string& url) {
  HttpClient::Credentials credentials{.bearer_token = variable({"KERNMILL_UPSTREAM_TOKEN"})};
  return {.base_url = url,
          .ca_file = variable({"KERNMILL_CA_FILE", "SSL_CERT_FILE"}),
          .credentials = [credentials] { return credentials; },
          .allows_plain_http = allows_plain_http()};
}

HttpClient::Options bucket_options(const std::string& place) {
  std::string region = variable({"AWS_REGION", "AWS_DEFAULT_REGION"});
  if (region.empty()) region = "us-east-1";
  return {.base_url = bucket_url(place, region),
          .ca_file = variable({"AWS_CA_BUNDLE", "SSL_CERT_FILE"}),
          .region = region,
          .credentials = bucket_credentials(),
          .allows_plain_http = allows_plain_http()};
}

}  // namespace kernmill::cache
