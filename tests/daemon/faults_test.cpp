// A disk that takes no writes, and a device that keeps failing.

#include <sys/resource.h>

#include <csignal>

#include "daemon/sharing/bundles.hpp"
#include "tests/daemon/daemon_fixture.hpp"

namespace kernmill::daemon {
namespace {

using enum TuneMode;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

/// While it lives no file of this process may grow, which unlike a full disk takes no privilege.
class NoRoom {
 public:
  NoRoom() {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit none{0, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &none);
  }
  ~NoRoom() { setrlimit(RLIMIT_FSIZE, &before_); }
  NoRoom(const NoRoom&) = delete;
  NoRoom& operator=(const NoRoom&) = delete;

 private:
  rlimit before_{};
};

using FaultsTest = DaemonTest;

TEST_F(FaultsTest, WithNoRoomMissesAndTunesGoOnAndReachTheDiskLater) {
  ask(1, off);
  std::optional<NoRoom> no_room(std::in_place);
  const Answer tuned = ask(8, wait);
  EXPECT_THAT(daemon->trouble(), HasSubstr("cannot be written"));
  EXPECT_TRUE(daemon->catalog().store().plan(tuned.cached->plan_id));
  EXPECT_EQ(daemon->catalog().neighbours(request(9, off).target).size(), 2);

  no_room.reset();
  EXPECT_TRUE(eventually([&] { return daemon->trouble().empty(); }));
  restart();
  EXPECT_EQ(entry(8)->plan_id, tuned.cached->plan_id);
  EXPECT_TRUE(daemon->catalog().artifact(entry(8)->entry));
  EXPECT_EQ(daemon->catalog().store().totals().entries, 2);
}

TEST_F(FaultsTest, WithNoRoomPinsDeletionsAndImportsFailAndChangeNothing) {
  Machine builder;
  builder.ask(2, off);
  const std::string bundle = export_bundle(*builder.daemon, {});
  const std::string key = ask(1, off).cached->entry.key;
  const NoRoom no_room;
  const auto refused = ThrowsMessage<Error>(HasSubstr("cannot be written"));
  EXPECT_THAT([&] { daemon->catalog().set_pinned(key, true); }, refused);
  EXPECT_THAT([&] { daemon->catalog().remove(key); }, refused);
  EXPECT_THAT([&] { import_bundle(*daemon, bundle); }, refused);
  EXPECT_FALSE(entry(1)->entry.pinned);
  EXPECT_FALSE(entry(2));
}

TEST_F(FaultsTest, WhatIsHeldInMemoryIsBounded) {
  const NoRoom no_room;
  const auto write = [&](const std::string& row) {
    cache::Batch batch;
    batch.put(row, std::string(cache::Database::kMaxHeldBytes / 3, 'x'));
    database->write(batch);
  };
  for (const char* row : {"a", "a", "a", "b"}) write(row);
  EXPECT_THROW(write("c"), Error);
  EXPECT_FALSE(database->get("c"));
}

TEST_F(FaultsTest, ADeviceThatKeepsFailingIsNamedUntilItWorksAgainUnasked) {
  compile_service.failure = ErrorCode::unavailable;
  compile_service.failures_to_come = INT32_MAX;
  for (int i = 0; i < DeviceWatch::kSuspectAfter; ++i) EXPECT_TRUE(refusal(send(request(1, off))));
  EXPECT_TRUE(eventually([&] { return !daemon->trouble().empty(); }));
  EXPECT_THAT(daemon->trouble(), HasSubstr("cuda:0 (NVIDIA H100 80GB HBM3) keeps failing: as told"));
  compile_service.failures_to_come = 0;
  EXPECT_TRUE(eventually([&] { return daemon->trouble().empty(); }));
}

TEST(DeviceWatch, DoesNotBlameTheDeviceForOneWorkload) {
  FakeCompileService compile_service;
  DeviceWatch watch(compile_service, {});
  compile_service.failure = ErrorCode::no_working_config;
  compile_service.failures_to_come = DeviceWatch::kSuspectAfter;
  while (compile_service.failures_to_come > 0) {
    EXPECT_THROW(watch.first_answer(make_target(cache::dense(1), cache::hopper(), {}), {}, {}), Error);
  }
  watch.examine({});
  EXPECT_EQ(compile_service.first_answers, DeviceWatch::kSuspectAfter + 1);
  EXPECT_THAT(watch.trouble(), IsEmpty());
}

TEST(DeviceWatch, WithNoCompilerTriesTheCheckThatFailed) {
  FakeCompileService compile_service;
  DeviceWatch watch(compile_service, {});
  compile_service.failure = ErrorCode::no_device;
  compile_service.failures_to_come = INT32_MAX;
  compile_service.full_check = []() -> compiler::Verdict {
    throw Error(ErrorCode::unavailable, "it fell off the bus");
  };
  for (int i = 0; i < DeviceWatch::kSuspectAfter; ++i) {
    EXPECT_THROW(watch.revalidate(make_target(cache::dense(1), cache::hopper(), {}), {}, {}), Error);
  }
  watch.examine({});
  EXPECT_THAT(watch.trouble(), HasSubstr("fell off the bus"));
  compile_service.full_check = [] { return compiler::Verdict(); };
  watch.examine({});
  EXPECT_THAT(watch.trouble(), IsEmpty());
}

}  // namespace
}  // namespace kernmill::daemon
