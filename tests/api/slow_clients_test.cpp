// Clients who hang up, or do not read, hold nothing that others need.

#include <deque>
#include <latch>

#include "tests/api/served.hpp"

namespace kernmill::api {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

/// Answers /N with N MiB, and never answers anything else.
struct Filler : Service {
  std::optional<Response> screen(Request&) override { return std::nullopt; }
  std::optional<Response> answer_at_once(const Request& request) override {
    if (request.path == "/never") return std::nullopt;
    return Response{.body = std::string(std::stoul(request.path.substr(1)) << 20, ' ')};
  }
  void answer_later(Request request, Reply) override { stop = request.stop; }

  std::stop_token stop;
};

class SlowClients : public Served {
 protected:
  /// The daemon's threads hold connections, and the server uses the members below, so they end in that order.
  ~SlowClients() override {
    shut_down();
    listen({});
  }

  /// Of a request whose body is left unread.
  static int status_on(Wire& wire, const std::string& line) {
    return wire.send(line, "").receive(false).status;
  }

  Filler filler;
  Allowance memory{size_t{40} << 20};
};

TEST_F(SlowClients, WhoHangUpOnAMissFreeTheirConnectionsAndTheDevice) {
  listen({.connections = 2});
  compile_service.hold_misses = true;
  {
    std::deque<Wire> clients;
    for (const int batch : {1, 2})
      clients.emplace_back(*server).send("POST /v1/compile", compile_body(batch));
    ASSERT_TRUE(daemon::eventually([&] { return compile_service.held == 2; }));
    EXPECT_EQ(call("GET /healthz").status, 503);
  }
  EXPECT_TRUE(
      daemon::eventually([&] { return compile_service.held == 0 && call("GET /healthz").status == 200; }));
}

TEST_F(SlowClients, WhoCloseOnlyTheirSendingHalfAreAnswered) {
  compile_service.hold_misses = true;
  Wire client(*server);
  client.send("POST /v1/compile", compile_body(1, kOff)).close_sending_half();
  ASSERT_TRUE(daemon::eventually([&] { return compile_service.held == 1; }));
  compile_service.hold_misses = false;
  EXPECT_THAT(client.receive().head, testing::StartsWith("HTTP/1.1 200 OK\r\n"));
}

TEST_F(SlowClients, WhoLeaveLargeAnswersUnreadHoldOnlyAFew) {
  listen({.large_answer_bytes = size_t{16} << 20}, filler);
  std::deque<Wire> stalled;
  for (int i = 0; i < 2; ++i) EXPECT_EQ(status_on(stalled.emplace_back(*server), "GET /32"), 200);
  EXPECT_THAT(call("GET /3").head, testing::AllOf(HasSubstr(" 503 "), HasSubstr("Retry-After: ")));
  EXPECT_EQ(call("GET /1").status, 200);
  stalled.pop_back();
  EXPECT_TRUE(daemon::eventually([&] { return call("GET /3").status == 200; }));
}

TEST_F(SlowClients, ShareOneBoundBetweenBodiesAndAnswers) {
  listen({.body_bytes = memory.amount(), .memory = &memory}, filler);
  Wire stalled(*server);
  EXPECT_EQ(status_on(stalled, "GET /38"), 200);
  EXPECT_EQ(call("POST /0", std::string(size_t{3} << 20, ' ')).status, 503);
  EXPECT_EQ(call("POST /0", std::string(size_t{1} << 20, ' ')).status, 200);
}

TEST_F(SlowClients, AreAnsweredEvenIfTheServiceIsStuck) {
  listen({.transfer_timeout = 1s, .answer_timeout = 1ms}, filler);
  EXPECT_THAT(call("GET /never").head, testing::AllOf(HasSubstr(" 503 "), HasSubstr("Connection: close")));
  server->finish();
  EXPECT_TRUE(filler.stop.stop_requested());
}

TEST_F(SlowClients, WhoCloseOneHalfAndLaterTheOtherAreSeenToGo) {
  listen({.transfer_timeout = 1s});
  compile_service.hold_misses = true;
  {
    Wire client(*server);
    client.send("POST /v1/compile", compile_body(1, kOff)).close_sending_half();
    ASSERT_TRUE(client.read_more());
    ASSERT_TRUE(daemon::eventually([&] { return compile_service.held == 1; }));
  }
  EXPECT_TRUE(daemon::eventually([&] { return compile_service.held == 0; }));
}

TEST_F(SlowClients, WhoWaitCountForAllTheyHoldAndHitsGoOn) {
  compile(1, kOff);
  // The first request gives its share back a moment after its answer.
  std::optional<Allowance::Share> others;
  ASSERT_TRUE(daemon::eventually([&] {
    return others.emplace(buffer_memory())
        .grow_to(buffer_memory().amount() - 2 * compile_body(2, kOff).size());
  }));
  EXPECT_EQ(call("POST /v1/compile", compile_body(2, kOff)).status, 503);
  EXPECT_EQ(call("POST /v1/compile", compile_body(1, kOff + " ")).status, 200);
}

TEST_F(SlowClients, WhoHaveGoneCostNothingAndExportsHoldUpNoOtherRequest) {
  const auto release = std::make_shared<std::latch>(1);
  while (!daemon.bulk_pool().is_full()) daemon.bulk_pool().post([release] { release->wait(); });
  Wire exporter(*server);
  exporter.send("POST /v1/export", "");
  EXPECT_EQ(call("GET /v1/devices").status, 200);

  const std::stop_source gone;
  const auto status = std::make_shared<std::atomic<int>>();
  Request request{.method = "POST", .path = "/v1/verify", .stop = gone.get_token()};
  router.answer_later(std::move(request), [status](const Response& response) { *status = response.status; });
  gone.request_stop();
  release->count_down();
  EXPECT_TRUE(daemon::eventually([&] { return *status == 503; }));
  EXPECT_EQ(exporter.receive().status, 200);
}

}  // namespace
}  // namespace kernmill::api
