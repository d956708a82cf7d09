#pragma once

// How to reach an upstream, from its name and the environment. These throw Error(invalid_request).

#include <string>

#include "cache/http_client.hpp"

namespace kernmill::cache {

/// Reads KERNMILL_UPSTREAM_TOKEN and KERNMILL_CA_FILE.
HttpClient::Options hub_options(const std::string& url);
/// `place` is BUCKET/PREFIX. Reads the usual AWS_* variables, and the credentials file that they may name.
HttpClient::Options bucket_options(const std::string& place);

}  // namespace kernmill::cache
