// A hub and its lenders, over real HTTP.

#include "tests/api/served.hpp"
#include "tests/cache/keys.hpp"
#include "tests/daemon/machine.hpp"

namespace kernmill::api {
namespace {

using testing::HasSubstr;

const std::string kOrin = R"(, "device": "orin")";

DeviceInfo orin() {
  return {.id = "cuda:0",
          .backend = Backend::cuda,
          .name = "Jetson Orin",
          .driver = "540",
          .compute_capability = 87};
}

class Lending : public Served {
 protected:
  Lending() { lend(one, 1); }

  void lend(daemon::Machine& machine, size_t lenders_by_then) {
    machine.compile_service.inventory.devices = {orin()};
    machine.options.lend_to = server->url();
    machine.restart();
    ASSERT_TRUE(daemon::eventually([&] { return lenders() == lenders_by_then; }));
  }

  size_t lenders() {
    const auto lent = daemon.devices().lent();
    return lent.empty() ? 0 : lent[0].hosts.size();
  }

  /// Returns once the first lender has the request, and holds it.
  std::future<Received> held_miss() {
    one.compile_service.hold_misses = true;
    auto answer = std::async([this] { return call("POST /v1/compile", compile_body(8, kOrin + kOff)); });
    EXPECT_TRUE(daemon::eventually([&] { return one.compile_service.first_answers == 1; }));
    return answer;
  }

  daemon::Machine one;
  daemon::Machine two;
};

TEST_F(Lending, ALentDeviceIsListedAndTunedOnWithAllItsTrials) {
  const Json devices = call("GET /v1/devices").json().at("devices");
  ASSERT_EQ(devices.size(), 2);
  EXPECT_EQ(devices[1].at("fingerprint"), orin().fingerprint());
  EXPECT_EQ(devices[1].at("lenders").size(), 1);

  const Json answer = compile(8, kOrin + kWait);
  EXPECT_EQ(answer["plan"]["device"]["fingerprint"], orin().fingerprint());
  EXPECT_EQ(answer["plan"]["tuned"], true);
  EXPECT_EQ(call("GET /v1/binaries/" + answer["plan"]["launches"][0]["binary"].get<std::string>()).body,
            "best for 8");
  const Json job = call("GET /v1/jobs/" + answer["job"].get<std::string>()).json();
  EXPECT_EQ(job["trials"].size(), 5);
  EXPECT_THAT(job.dump(), HasSubstr("is undefined\\n  more"));
  EXPECT_EQ(compile(9, fmt::format(R"(, "device": "{}")", orin().fingerprint()) + kOff)["origin"], "adapted");
  EXPECT_EQ(compile_service.first_answers, 0);
  EXPECT_EQ(compile(8, kOff)["plan"]["device"]["name"], cache::hopper().name);
}

TEST_F(Lending, AnErrorComesBackWhole) {
  one.compile_service.failure = ErrorCode::no_working_config;
  one.compile_service.failures_to_come = 1;
  const Json problem = call("POST /v1/compile", compile_body(8, kOrin)).json();
  EXPECT_EQ(problem["code"], "no_working_config");
  EXPECT_EQ(problem["detail"], "as told");
  EXPECT_EQ(problem["trials"].size(), 3);
}

TEST_F(Lending, AnotherLenderTakesOverFromOneThatGoes) {
  auto answer = held_miss();
  lend(two, 2);
  one.daemon.reset();
  EXPECT_EQ(answer.get().status, 200);
  EXPECT_EQ(two.compile_service.first_answers, 1);
}

TEST_F(Lending, WithTheLastLenderGoneMissesSayWhyAndHitsGoOn) {
  compile(1, kOrin + kOff);
  one.compile_service.first_answers = 0;
  auto answer = held_miss();
  one.daemon.reset();
  const Received broken_off = answer.get();
  EXPECT_EQ(broken_off.status, 503);
  EXPECT_THAT(broken_off.body, HasSubstr("went away in the middle of the work"));
  EXPECT_EQ(call("GET /v1/devices").json().at("devices").size(), 1);
  EXPECT_EQ(call("POST /v1/compile", compile_body(8, kOrin)).json()["code"], "no_device");
  EXPECT_EQ(compile(1, kOrin)["origin"], "cache");
}

TEST_F(Lending, ACancelledTuneStopsOnTheLender) {
  one.compile_service.hold_tunes = true;
  const std::string job = compile(8, kOrin)["job"];
  ASSERT_TRUE(daemon::eventually([&] { return one.compile_service.held == 1; }));
  call("DELETE /v1/jobs/" + job);
  EXPECT_TRUE(daemon::eventually([&] { return one.compile_service.held == 0; }));
}

TEST_F(Lending, APlanForAnotherWorkloadIsNotStored) {
  one.compile_service.shape_first_answer = [](Plan& plan) { plan.workload = cache::dense(99).text(); };
  EXPECT_EQ(call("POST /v1/compile", compile_body(8, kOrin)).status, 503);
  EXPECT_EQ(daemon.catalog().store().totals().entries, 0);
}

TEST_F(Lending, ALenderWithTrustedKeysTakesNoUnsignedOrder) {
  const cache::TestKey key;
  one.daemon.reset();
  ASSERT_TRUE(daemon::eventually([&] { return lenders() == 0; }));
  one.options.keyring = cache::Keyring({}, key.known);
  lend(one, 1);
  EXPECT_THAT(call("POST /v1/compile", compile_body(8, kOrin)).body, HasSubstr("its log says why"));
  EXPECT_EQ(one.compile_service.first_answers, 0);
}

TEST(LenderPool, OneThatDoesNotComeBackAfterAnAnswerIsDropped) {
  daemon::TaskPool io_pool(1);
  daemon::LenderPool lenders(io_pool, {.hold = std::chrono::hours(1), .lease = std::chrono::milliseconds(1)});
  // It is told at once to stop the order that it names.
  lenders.receive({.lender = "a", .host = "host", .devices = {orin()}, .running = {"unknown"}}, {},
                  [](const auto&) {});
  EXPECT_TRUE(daemon::eventually([&] { return lenders.devices().at(0).hosts.empty(); }));
  io_pool.finish();
}

TEST(LenderPool, OneThatFallsSilentIsDropped) {
  using std::chrono::milliseconds;
  daemon::TaskPool io_pool(1);
  daemon::LenderPool lenders(io_pool, {.hold = milliseconds(1), .lease = milliseconds(1)});
  const std::stop_source stop;
  lenders.receive({.lender = "a", .host = "host", .devices = {orin()}}, stop.get_token(), [](const auto&) {});
  EXPECT_TRUE(daemon::eventually([&] { return lenders.devices().at(0).hosts.empty(); }));
  stop.request_stop();
  io_pool.finish();
}

}  // namespace
}  // namespace kernmill::api
