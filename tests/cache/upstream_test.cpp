// Where a token may go. Opening a remote sends nothing.

#include <cstdlib>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "cache/remote.hpp"
#include "core/error.hpp"

namespace kernmill::cache {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class UpstreamTokens : public testing::Test {
 protected:
  UpstreamTokens() { set("KERNMILL_ALLOW_PLAIN_HTTP", ""); }
  ~UpstreamTokens() override {
    for (const std::string& name : names_) unsetenv(name.c_str());
  }

  void set(const char* name, const char* value) {
    names_.emplace_back(name);
    setenv(name, value, 1);
  }

  static void expect_refusal(const std::string& url) {
    EXPECT_THAT([&] { open_remote(url); }, ThrowsMessage<Error>(HasSubstr("KERNMILL_ALLOW_PLAIN_HTTP=1")))
        << url;
  }

 private:
  std::vector<std::string> names_;
};

TEST_F(UpstreamTokens, AHubsGoesToAnotherHostOnlyOverTls) {
  set("KERNMILL_UPSTREAM_TOKEN", "");
  EXPECT_NO_THROW(open_remote("http://hub.invalid"));

  set("KERNMILL_UPSTREAM_TOKEN", "secret");
  for (const char* host :
       {"hub.invalid", "192.0.2.1", "127.0.0.1.invalid", "localhost.invalid", "[2001:db8::1]"}) {
    expect_refusal(std::string("http://") + host);
    EXPECT_NO_THROW(open_remote(std::string("https://") + host));
  }
  for (const char* host : {"localhost", "LOCALHOST:1", "127.0.0.2:1", "[::1]:1"}) {
    EXPECT_NO_THROW(open_remote(std::string("http://") + host)) << host;
  }
  set("KERNMILL_ALLOW_PLAIN_HTTP", "0");
  expect_refusal("http://hub.invalid");
  set("KERNMILL_ALLOW_PLAIN_HTTP", "1");
  EXPECT_NO_THROW(open_remote("http://hub.invalid"));
}

TEST_F(UpstreamTokens, SoDoesASessionsWhileAKeyOnlySigns) {
  set("AWS_ENDPOINT_URL_S3", "http://s3.invalid");
  set("AWS_ACCESS_KEY_ID", "name");
  set("AWS_SECRET_ACCESS_KEY", "secret");
  set("AWS_SESSION_TOKEN", "");
  EXPECT_NO_THROW(open_remote("s3://team"));
  set("AWS_SESSION_TOKEN", "token");
  expect_refusal("s3://team");
}

}  // namespace
}  // namespace kernmill::cache
