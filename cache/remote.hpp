#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cache/http_client.hpp"
#include "cache/record.hpp"

namespace kernmill::cache {

/// A place where machines leave records for each other: a hub or a bucket. Nothing that it returns has been
/// checked. Thread-safe. Its calls block, and throw RemoteError.
class Remote {
 public:
  struct Fetched {
    std::string version;  ///< Empty if the key has no record.
    std::string text;     ///< Left out if the version is the known one.
  };

  virtual ~Remote() = default;

  /// For people; it holds no credentials.
  virtual std::string name() const = 0;

  virtual Fetched record(const std::string& key, const std::string& known_version,
                         const Deadline& deadline) = 0;
  /// The key of a tuned entry with this model_key().
  virtual std::optional<std::string> twin(const std::string& model_key, const Deadline& deadline) = 0;
  virtual std::optional<std::string> binary(const std::string& digest, const Deadline& deadline) = 0;
  /// Offers a record that outranks the version that was seen there. False if another machine wrote first.
  virtual bool send(const Record& record, const Binaries& binaries, const std::string& seen_version,
                    const Deadline& deadline) = 0;
};

/// What a hub or a bucket meant by an unwelcome reply.
RemoteError error_in(const HttpClient::Reply& reply, RemoteError::Kind kind = RemoteError::Kind::unreachable);

bool is_bucket(std::string_view url);
/// `url` is a hub's, or s3://bucket/prefix. Takes credentials from the environment, and sends nothing.
/// Throws Error(invalid_request).
std::unique_ptr<Remote> open_remote(const std::string& url);

}  // namespace kernmill::cache
