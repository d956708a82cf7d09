// A hub and a bucket are read alike, at /v1/records/KEY, /v1/twins/MODEL_KEY and /v1/binaries/DIGEST. They
// differ in who keeps the order of records: a hub does so itself, and a bucket has only conditional writes.

#include "cache/remote.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include <openssl/evp.h>
#include <nlohmann/json.hpp>

#include "cache/bundle.hpp"
#include "cache/upstream_options.hpp"
#include "core/digest.hpp"
#include "core/error.hpp"

namespace kernmill::cache {
namespace {

using Reply = HttpClient::Reply;
using Kind = RemoteError::Kind;

constexpr size_t kMaxBinaryBytes = size_t{64} << 20;
constexpr size_t kMaxExcerptBytes = 300;
constexpr std::string_view kBucketScheme = "s3://";

std::string member_of(const std::string& text, const char* name) {
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return json.is_object() && json.contains(name) && json[name].is_string() ? json[name].get<std::string>()
                                                                           : "";
}

std::string element_of(const std::string& xml, std::string_view name) {
  const size_t tag = xml.find(fmt::format("<{}>", name));
  if (tag == std::string::npos) return {};
  const size_t start = tag + name.size() + 2;
  return xml.substr(start, xml.find('<', start) - start);
}

/// A hub says what is wrong in a problem document, and S3 in XML.
std::string explanation_in(const std::string& body) {
  if (!element_of(body, "Code").empty()) {
    // The rest may repeat the request, with its credentials.
    return fmt::format("{}: {}", element_of(body, "Code"), element_of(body, "Message"));
  }
  const std::string detail = member_of(body, "detail");
  return detail.empty() ? body : detail;
}

RemoteError write_error_in(const Reply& reply) {
  const bool is_for_this_record = reply.status == 400 || reply.status == 413 || reply.status == 422;
  return error_in(reply, is_for_this_record ? Kind::rejected : Kind::unreachable);
}

/// A bucket with Object Lock takes no object without it.
std::string content_md5(std::string_view body) {
  constexpr int kDigestBytes = 16;
  std::array<unsigned char, kDigestBytes> digest{};
  std::array<unsigned char, size_t{2} * kDigestBytes> text{};
  if (EVP_Q_digest(nullptr, "MD5", "-fips", body.data(), body.size(), digest.data(), nullptr) != 1) {
    throw RemoteError(Kind::unreachable, "OpenSSL cannot compute the MD5 that S3 asks for");
  }
  const int size = EVP_EncodeBlock(text.data(), digest.data(), kDigestBytes);
  return "Content-MD5: " + std::string(text.begin(), text.begin() + size);
}

class HttpRemote : public Remote {
 public:
  explicit HttpRemote(HttpClient::Options options) : http_(std::move(options)) {}

  std::string name() const override { return http_.base_url(); }

  std::optional<std::string> twin(const std::string& model_key, const Deadline& deadline) override {
    const Reply reply = read({.path = "/v1/twins/" + model_key}, deadline);
    std::string key = reply.status == 200 ? member_of(reply.body, "key") : "";
    return is_sha256(key) ? std::optional(std::move(key)) : std::nullopt;
  }

  std::optional<std::string> binary(const std::string& digest, const Deadline& deadline) override {
    Reply reply = read({.path = "/v1/binaries/" + digest, .max_reply_bytes = kMaxBinaryBytes}, deadline);
    return reply.status == 200 ? std::optional(std::move(reply.body)) : std::nullopt;
  }

 protected:
  /// Whether a 404 with this body is for the one thing, and not what a wrong address says of everything.
  virtual bool is_absence(const std::string& body) const = 0;

  /// The reply's status says that the thing is there, is unchanged or is absent.
  Reply read(const HttpClient::Request& request, const Deadline& deadline) {
    Reply reply = exchange(request, deadline);
    const bool absent = reply.status == 404 && is_absence(reply.body);
    if (reply.status != 200 && reply.status != 204 && reply.status != 304 && !absent) throw error_in(reply);
    return reply;
  }

  Reply exchange(const HttpClient::Request& request, const Deadline& deadline) {
    Reply reply = http_.send(request, deadline);
    if (http_.region().empty() || (reply.status != 301 && reply.status != 307 && reply.status != 400))
      return reply;
    const std::string region =
        reply.bucket_region.empty() ? element_of(reply.body, "Region") : reply.bucket_region;
    if (region.empty() || region == http_.region()) return reply;
    throw RemoteError(Kind::forbidden,
                      fmt::format("the bucket is in the region {0}, not {1}; set AWS_REGION={0}",
                                  region.substr(0, kMaxExcerptBytes), http_.region()));
  }

 private:
  HttpClient http_;
};

class Hub final : public HttpRemote {
 public:
  using HttpRemote::HttpRemote;

  Fetched record(const std::string& key, const std::string& known_version,
                 const Deadline& deadline) override {
    const std::string query = known_version.empty() ? "" : "?unless=" + known_version;
    Reply reply =
        read({.path = "/v1/records/" + key + query, .max_reply_bytes = Record::kMaxBytes}, deadline);
    if (reply.status != 200) return {.version = reply.status == 404 ? "" : known_version};
    std::string version = sha256(reply.body);
    return {std::move(version), std::move(reply.body)};
  }

  bool send(const Record& record, const Binaries& binaries, const std::string& /*seen_version*/,
            const Deadline& deadline) override {
    const std::string bundle = Bundle{.records = {record}, .binaries = binaries}.pack();
    const Reply reply =
        exchange({.method = "PUT", .path = "/v1/records/" + record.key(), .body = bundle}, deadline);
    if (reply.status != 204 && reply.status != 409) throw write_error_in(reply);
    return reply.status == 204;
  }

 private:
  bool is_absence(const std::string& body) const override {
    return member_of(body, "code") == "not_found" && !member_of(body, "detail").starts_with("unknown route");
  }
};

class Bucket final : public HttpRemote {
 public:
  using HttpRemote::HttpRemote;

  Fetched record(const std::string& key, const std::string& known_version,
                 const Deadline& deadline) override {
    HttpClient::Request request{.path = "/v1/records/" + key, .max_reply_bytes = Record::kMaxBytes};
    if (!known_version.empty()) request.headers.push_back("If-None-Match: " + known_version);
    Reply reply = read(request, deadline);
    if (reply.status != 200) return {.version = reply.status == 404 ? "" : known_version};
    if (reply.etag.empty()) throw RemoteError(Kind::unreachable, "it gave no ETag, as S3 would");
    return {std::move(reply.etag), std::move(reply.body)};
  }

  /// The record goes last, so that whoever reads it finds the rest.
  bool send(const Record& record, const Binaries& binaries, const std::string& seen_version,
            const Deadline& deadline) override {
    for (const auto& [digest, bytes] : binaries)
      require_done(put("/v1/binaries/" + digest, *bytes, deadline));
    if (const Entry* entry = record.entry(); entry != nullptr && entry->plan.tuned) {
      require_done(put("/v1/twins/" + model_key(*entry), dump_json({{"key", entry->key}}), deadline));
    }
    const Reply reply = put("/v1/records/" + record.key(), record.text(), deadline,
                            {seen_version.empty() ? "If-None-Match: *" : "If-Match: " + seen_version});
    const bool lost_race =
        reply.status == 409 || reply.status == 412 || (reply.status == 404 && !seen_version.empty());
    if (!lost_race) require_done(reply);
    return !lost_race;
  }

 private:
  bool is_absence(const std::string& body) const override {
    return element_of(body, "Code") != "NoSuchBucket";
  }

  Reply put(std::string path, std::string_view body, const Deadline& deadline,
            std::vector<std::string> headers = {}) {
    headers.push_back(content_md5(body));
    return exchange({.method = "PUT", .path = std::move(path), .headers = std::move(headers), .body = body},
                    deadline);
  }

  static void require_done(const Reply& reply) {
    if (reply.status != 200) throw write_error_in(reply);
  }
};

}  // namespace

RemoteError error_in(const HttpClient::Reply& reply, RemoteError::Kind kind) {
  return {reply.status == 401 || reply.status == 403 ? Kind::forbidden : kind,
          fmt::format("it answered with status {}: {}", reply.status,
                      explanation_in(reply.body).substr(0, kMaxExcerptBytes))};
}

bool is_bucket(std::string_view url) { return url.starts_with(kBucketScheme); }

std::unique_ptr<Remote> open_remote(const std::string& url) {
  if (!is_bucket(url)) return std::make_unique<Hub>(hub_options(url));
  return std::make_unique<Bucket>(bucket_options(url.substr(kBucketScheme.size())));
}

}  // namespace kernmill::cache
