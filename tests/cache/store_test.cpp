#include "cache/store.hpp"

#include <fstream>
#include <map>

#include <gmock/gmock.h>

#include "cache/job_table.hpp"
#include "cache/shape_index.hpp"
#include "cache/store_folder.hpp"
#include "core/error.hpp"
#include "log/log.hpp"
#include "tests/cache/samples.hpp"

namespace kernmill::cache {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::ThrowsMessage;

constexpr int64_t kNow = 1'000'000;
constexpr int64_t kHour = Store::kReplacedPlanSeconds;

class StoreTest : public testing::Test {
 protected:
  StoreTest() { reopen(); }

  void close() {
    store.reset();
    database.reset();
  }

  void reopen() {
    close();
    store.emplace(database.emplace(folder.path()));
  }

  Entry put(const Workload& workload, const std::string& code, bool tuned = false,
            const DeviceInfo& device = hopper(), int64_t now = kNow) {
    Artifact artifact = artifact_for(workload, device, code);
    artifact.plan.tuned = tuned;
    const Entry entry = entry_for(artifact, device);
    store->put(entry, artifact.binaries, {{.config = artifact.plan.config, .time_us = 10}}, now);
    return entry;
  }

  void overwrite(const std::string& row, const std::string& value) {
    Batch batch;
    batch.put(row, value);
    database->write(batch);
  }

  std::vector<std::string> rows() {
    std::vector<std::string> names;
    for (Database::Cursor all(*database, ""); all.valid(); all.next()) names.emplace_back(all.name());
    return names;
  }

  auto files() {
    std::map<std::filesystem::path, std::filesystem::file_time_type> times;
    for (const auto& file : std::filesystem::recursive_directory_iterator(folder.path())) {
      times[file.path()] = file.last_write_time();
    }
    return times;
  }

  /// As rows and columns.
  std::vector<std::pair<int64_t, int64_t>> neighbours_of(const Workload& workload) {
    std::vector<std::pair<int64_t, int64_t>> sizes;
    for (const std::string& key : ShapeIndex(*database).neighbours(workload, hopper())) {
      const Json inputs = parse_json(store->entry(key)->plan.workload)["inputs"];
      sizes.emplace_back(inputs["x"][0], inputs["w"][0]);
    }
    return sizes;
  }

  TemporaryFolder folder;
  std::optional<Database> database;
  std::optional<Store> store;
};

TEST_F(StoreTest, KeepsEverythingOverARestart) {
  const Entry entry = put(dense(8), std::string("a\0b", 3));
  const Store::Totals totals = store->totals();
  reopen();
  EXPECT_EQ(Json(*store->entry(entry.key)), Json(entry));
  EXPECT_EQ(store->plan(entry.plan.id()), dump_json(entry.plan));
  EXPECT_EQ(store->binary(entry.plan.launches[0].binary), std::string("a\0b", 3));
  EXPECT_THAT(store->trials(entry.key), SizeIs(1));
  EXPECT_EQ(store->totals().entries, 1);
  EXPECT_EQ(store->totals().bytes, totals.bytes);
}

TEST_F(StoreTest, RefusesAStoreInUseAndLeavesItAlone) {
  const auto before = files();
  EXPECT_THAT([&] { const Database second(folder.path()); }, ThrowsMessage<Error>(HasSubstr("in use")));
  EXPECT_EQ(files(), before);
}

TEST_F(StoreTest, RefusesANewerFormatAndLeavesItAlone) {
  close();
  std::ofstream(folder.path() / "format") << StoreFolder::kFormat + 1;
  const auto before = files();
  EXPECT_THAT([&] { reopen(); }, ThrowsMessage<Error>(HasSubstr("has format 2")));
  EXPECT_EQ(files(), before);
}

TEST_F(StoreTest, AReplacedPlanAndItsBinaryStayForAnHour) {
  const Entry old = put(dense(8), "slow");
  const Entry present = put(dense(8), "fast", true);
  store->collect(kNow + kHour - 1);
  EXPECT_EQ(store->plan(old.plan.id()), dump_json(old.plan));
  EXPECT_TRUE(store->binary(sha256("slow")));
  EXPECT_THAT(store->keys_using(sha256("slow")), IsEmpty());

  store->collect(kNow + kHour);
  EXPECT_FALSE(store->plan(old.plan.id()));
  EXPECT_FALSE(store->binary(sha256("slow")));
  EXPECT_TRUE(store->plan(present.plan.id()));
  EXPECT_EQ(store->totals().entries, 1);
}

TEST_F(StoreTest, APlanThatComesBackIntoUseDoesNotExpire) {
  const Entry first = put(dense(8), "a");
  put(dense(8), "b");
  put(dense(8), "a");
  store->collect(kNow + kHour);
  EXPECT_TRUE(store->plan(first.plan.id()));
  EXPECT_TRUE(store->binary(sha256("a")));
  EXPECT_FALSE(store->binary(sha256("b")));
}

TEST_F(StoreTest, APlanReplacedTwiceGetsItsHourFromTheSecondTime) {
  const Entry first = put(dense(8), "a");
  put(dense(8), "b");
  put(dense(8), "a");
  put(dense(8), "b", false, hopper(), kNow + 10);
  store->collect(kNow + kHour);
  EXPECT_TRUE(store->plan(first.plan.id()));
}

TEST_F(StoreTest, ASharedBinaryIsCountedOnceAndGoesWithItsLastUser) {
  const std::string code(100'000, 'x');
  const Entry first = put(dense(8), code);
  const int64_t one = store->totals().bytes;
  const Entry second = put(dense(9), code);
  EXPECT_EQ(store->totals().bytes, 2 * one - std::ssize(code));
  store->remove(first.key);
  EXPECT_THAT(store->keys_using(sha256(code)), ElementsAre(second.key));
  EXPECT_TRUE(store->binary(sha256(code)));
  store->remove(second.key);
  EXPECT_FALSE(store->binary(sha256(code)));
}

TEST_F(StoreTest, RemovingEverythingLeavesNoRowAndNoBytes) {
  put(dense(8), "a");
  put(dense(8), "a", true);
  put(dense(8), "b", true);
  put(dense(9), "b");
  for (const std::string& key : store->keys({}, 10)) EXPECT_TRUE(store->remove(key));
  store->collect(kNow + kHour);
  EXPECT_THAT(rows(), ElementsAre("totals"));
  EXPECT_EQ(store->totals().entries, 0);
  EXPECT_EQ(store->totals().bytes, 0);
}

TEST_F(StoreTest, AnEntryWithoutItsBinaryChangesNothing) {
  Entry entry = put(dense(8), "a");
  const auto before = rows();
  entry.plan.launches[0].binary = sha256("b");
  EXPECT_THROW(store->put(entry, {}, {}, kNow), Error);
  EXPECT_THROW(store->put(entry, {{sha256("b"), std::make_shared<std::string>("not b")}}, {}, kNow), Error);
  EXPECT_EQ(rows(), before);
}

TEST_F(StoreTest, ADamagedBinaryReadsAsAbsentUntilItIsPutAgain) {
  put(dense(8), "code");
  overwrite("binary/" + sha256("code"), "c0de");
  EXPECT_FALSE(store->binary(sha256("code")));
  put(dense(9), "code");
  EXPECT_EQ(store->binary(sha256("code")), "code");
}

TEST_F(StoreTest, ADamagedEntryReadsAsAbsentAndCanBeReplaced) {
  const Entry entry = put(dense(8), "a");
  overwrite("entry/" + entry.key, R"({"key": 3)");
  EXPECT_FALSE(store->entry(entry.key));
  put(dense(8), "b");
  EXPECT_TRUE(store->entry(entry.key));
  EXPECT_FALSE(store->binary(sha256("a")));
  EXPECT_EQ(store->totals().entries, 1);
}

TEST_F(StoreTest, ADeletionOutranksTheEntryAndTheNextEntryOutranksIt) {
  const Entry entry = put(dense(8), "a");
  store->put_tombstone({entry.key, entry.generation + 1}, /*announce=*/true);
  EXPECT_FALSE(store->entry(entry.key));
  EXPECT_EQ(store->first_generation(entry.key), entry.generation + 2);
}

TEST_F(StoreTest, ListsKeysInPages) {
  for (int rows = 1; rows <= 5; ++rows) put(dense(rows), "a");
  const auto all = store->keys({}, 100);
  ASSERT_THAT(all, SizeIs(5));
  EXPECT_THAT(store->keys(all[1], 2), ElementsAre(all[2], all[3]));
}

TEST_F(StoreTest, NeighboursOfTheSameLineComeFirstAndByRatio) {
  for (const int64_t rows : {1, 9, 17, 300, 4096}) put(dense(rows), "a");
  put(dense(15, 65), "a");
  put(dense(4000, 65), "a");
  put(dense(15, 16), "a");
  put(Workload::parse(parse_json(R"({"op": "softmax", "inputs": {"x": [15, 32]}})")), "a");
  using P = std::pair<int64_t, int64_t>;
  EXPECT_THAT(neighbours_of(dense(15)),
              ElementsAre(P(17, 64), P(9, 64), P(1, 64), P(300, 64), P(4096, 64), P(15, 65), P(15, 16)));
}

TEST_F(StoreTest, UntunedNeighboursDoNotCrowdOutATunedOne) {
  put(dense(5000, 128), "a", true);
  for (int64_t rows = 100; rows < 140; ++rows) put(dense(rows), "a");
  const auto found = neighbours_of(dense(120));
  EXPECT_THAT(found, SizeIs(ShapeIndex::kMaxNeighbours));
  EXPECT_THAT(found, Contains(std::pair<int64_t, int64_t>(5000, 128)));
}

TEST_F(StoreTest, AnotherDriverIsANeighbourAndAnotherModelIsNot) {
  DeviceInfo other = hopper();
  other.name = "NVIDIA H200";
  const Entry elsewhere = put(dense(8), "a", true, other);
  const Entry older = put(dense(8), "a", true, hopper("570.0"));
  const ShapeIndex index(*database);
  EXPECT_THAT(index.neighbours(dense(8), hopper()), ElementsAre(older.key));
  EXPECT_THAT(index.similar_shapes(dense(8)), Contains(elsewhere.key));
}

TEST_F(StoreTest, JobsAndTheirTrialsSurviveARestart) {
  Job job{.id = "j1", .key = "k", .state = JobState::running, .attempts = 2, .budget_s = 1.5};
  for (int64_t tile = 0; tile < 12; ++tile) {
    ++job.trial_count;
    JobTable(*database).save(job, {{{"TILE", tile}}, TrialStatus::compile_error, {}, "line 1\nline 2"});
  }
  reopen();
  JobTable table(*database);
  EXPECT_EQ(Json(table.all()), Json::array({job}));
  const auto trials = table.trials(job);
  ASSERT_THAT(trials, SizeIs(12));
  EXPECT_EQ(trials[10].config.at("TILE"), KnobValue(int64_t{10}));
  EXPECT_EQ(trials[10].message, "line 1\nline 2");
  table.remove(job);
  EXPECT_THAT(rows(), IsEmpty());
}

TEST(EntryKey, OnlyConstraintsLeaveTheStemAlone) {
  const std::string key = entry_key("w", "d", {});
  EXPECT_TRUE(is_sha256(key));
  EXPECT_NE(key_stem(entry_key("v", "d", {})), key_stem(key));
  EXPECT_NE(key_stem(entry_key("w", "e", {})), key_stem(key));
  for (const Constraints& constraints : {Constraints{.features = {}}, Constraints{.max_scratch_bytes = 0}}) {
    EXPECT_NE(entry_key("w", "d", constraints), key);
    EXPECT_EQ(key_stem(entry_key("w", "d", constraints)), key_stem(key));
  }
}

TEST(Log, EscapesWhatCouldForgeALineOrDriveATerminal) {
  EXPECT_EQ(log::escaped("a\nb\r\x1b[2J\u009b µs"), R"(a\nb\x0d\x1b[2J\x9b µs)");
}

}  // namespace
}  // namespace kernmill::cache
