#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "core/allowance.hpp"

namespace kernmill::cache {

class RemoteError : public std::runtime_error {
 public:
  enum class Kind {
    unreachable,  ///< No answer in time, or not one that makes sense.
    forbidden,    ///< The credentials do not allow it.
    rejected,     ///< The remote will not take this record now, though it may take others.
  };

  RemoteError(Kind kind, const std::string& what) : std::runtime_error(what), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

/// A caller gives up at this time, or once it is asked to stop.
struct Deadline {
  std::chrono::steady_clock::time_point time;
  std::stop_token stop;
};

/// One server, through libcurl. It verifies certificates, follows no redirect, and keeps its connections
/// open. A token goes to another host only over TLS, and to this one by no proxy. Thread-safe.
class HttpClient {
 public:
  struct Credentials {
    std::string bearer_token;
    /// With these, requests are signed for S3.
    std::string access_key;
    std::string secret_key;
    std::string session_token;
  };

  struct Options {
    std::string base_url;
    std::string ca_file;  ///< Empty for the system's authorities.
    std::string region;   ///< Of a bucket.
    /// Called for each request, from any thread, since they may be renewed. Throws Error.
    std::function<Credentials()> credentials = [] { return Credentials(); };
    bool allows_plain_http = false;  ///< For tokens to another host.
  };

  struct Request {
    const char* method = "GET";
    std::string path;
    std::vector<std::string> headers;
    std::string_view body;
    size_t max_reply_bytes = size_t{1} << 20;
  };

  struct Reply {
    long status = 0;
    std::string etag;
    std::string bucket_region;
    std::string body;
    std::shared_ptr<Allowance::Share>
        reservation;  ///< The body's part of buffer_memory(), unless it is small.
  };

  /// Throws Error(invalid_request) if the URL is malformed, or the credentials are or may not be sent to it.
  explicit HttpClient(Options options);

  const std::string& base_url() const { return options_.base_url; }
  const std::string& region() const { return options_.region; }
  /// Throws RemoteError unless a whole reply comes in time. After a transient failure, such as a dropped
  /// connection or a 503, any request but a POST is sent again a few times, until the deadline.
  /// Throws Error(unavailable) if there is no room for the reply now.
  Reply send(const Request& request, const Deadline& deadline);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Handle take_handle();
  Credentials checked_credentials() const;
  Reply send_once(const Request& request, const Deadline& deadline);
  void configure(void* curl, const Credentials& credentials, const Deadline& deadline) const;

  Options options_;
  bool is_loopback_ = false;
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

}  // namespace kernmill::cache
