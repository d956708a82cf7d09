#include "tests/api/served.hpp"

namespace kernmill::api {
namespace {

using testing::HasSubstr;

class Routes : public Served {
 protected:
  Json get(const std::string& path) {
    const Received received = call("GET " + path);
    EXPECT_EQ(received.status, 200) << path << ": " << received.body;
    return received.json();
  }

  Json explain(const std::string& body) { return call("POST /v1/explain", body).json(); }

  static std::string path(const std::string& start, const Json& name) {
    return start + name.get<std::string>();
  }
};

TEST_F(Routes, APlanAndItsBinaryCanBeFetchedByName) {
  const Json answer = compile(8, kOff);
  EXPECT_EQ(answer["origin"], "compiled");
  EXPECT_EQ(answer["job"], nullptr);
  EXPECT_EQ(get(path("/v1/plans/", answer["plan"]["id"])), answer["plan"]);
  const Received binary = call(path("GET /v1/binaries/", answer["plan"]["launches"][0]["binary"]));
  EXPECT_EQ(binary.body, "first");
  EXPECT_THAT(binary.head, HasSubstr("application/octet-stream"));
}

TEST_F(Routes, ARepeatedRequestFollowsItsEntry) {
  compile(8, kOff);
  EXPECT_EQ(compile(8, kOff)["origin"], "cache");
  const Json tuned = compile(8, kWait);
  EXPECT_EQ(compile(8, kOff)["plan"], tuned["plan"]);
  EXPECT_EQ(call(path("DELETE /v1/entries/", tuned["key"])).status, 204);
  EXPECT_EQ(call(path("GET /v1/plans/", tuned["plan"]["id"])).status, 404);
  EXPECT_EQ(compile(8, kOff)["origin"], "compiled");

  const Json stats = get("/v1/stats");
  EXPECT_EQ(stats["hits"], 3);
  EXPECT_EQ(stats["misses"], 2);
  EXPECT_EQ(stats["compiles"], 2);
  EXPECT_EQ(stats["entries"], 1);
}

TEST_F(Routes, ABadRequestGetsAProblemThatNamesTheField) {
  struct Case {
    std::string body;
    int status;
    std::string code, pointer, words;
  };
  const std::vector<Case> cases = {
      {"", 400, "invalid_json", "", ""},
      {"{\"workload\": \xff}", 400, "invalid_json", "", "line 1"},
      {std::string(100'000, '['), 400, "invalid_json", "", ""},
      {"[]", 400, "invalid_request", "", "an object"},
      {"{}", 400, "invalid_request", "/workload", "missing"},
      {cache::dense_text(8), 400, "invalid_request", "/workload", "bare workload"},
      {R"({"workload": {"op": "dnese"}})", 400, "invalid_workload", "/workload/op", "dense"},
      {compile_body(8, R"(, "budget": 1)"), 400, "invalid_request", "/budget", "budget_s"},
      {compile_body(8, R"(, "budget_s": -1)"), 400, "invalid_request", "/budget_s", "from 0 to 3600"},
      {compile_body(8, R"(, "tune": true)"), 400, "invalid_request", "/tune", "background"},
      {compile_body(8, R"(, "features": [1])"), 400, "invalid_request", "/features/0", "a string"},
      {compile_body(8, R"(, "max_scratch_bytes": 1.5)"), 400, "invalid_request", "/max_scratch_bytes",
       "whole"},
      {compile_body(8, R"(, "wait_s": 5)"), 400, "invalid_request", "/wait_s", "better_than"},
      {compile_body(8, kWait + R"(, "better_than": "x")"), 400, "invalid_request", "/better_than", "use one"},
      {compile_body(8, R"(, "device": "opencl")"), 422, "no_device", "/device", "cuda:0"},
      {compile_body(8, R"(, "cached_only": true)"), 404, "not_cached", "", "cached_only"}};
  for (const auto& [body, status, code, pointer, words] : cases) {
    SCOPED_TRACE(body.substr(0, 200));
    const Received received = call("POST /v1/compile", body);
    EXPECT_EQ(received.status, status);
    EXPECT_THAT(received.head, HasSubstr("application/problem+json"));
    EXPECT_EQ(received.json()["code"], code);
    EXPECT_EQ(received.json().value("pointer", ""), pointer);
    EXPECT_THAT(received.json().value("detail", ""), HasSubstr(words));
  }
  EXPECT_EQ(compile_service.first_answers, 0);
}

TEST_F(Routes, WhatIsNotThereIsA404AndABadQueryA400) {
  for (const std::string& name : {std::string("nope"), std::string(64, 'a'), std::string("%2e%2e")}) {
    for (const char* start : {"GET /v1/plans/", "GET /v1/binaries/", "GET /v1/jobs/", "DELETE /v1/jobs/",
                              "GET /v1/entries/", "DELETE /v1/entries/"}) {
      EXPECT_EQ(call(start + name).json()["code"], "not_found") << start << name;
    }
  }
  EXPECT_EQ(call("GET /v1/jobs/nope?wait_s=1000").status, 404);
  for (const char* target : {"jobs?state=runing", "jobs/x?wait_s=nan", "jobs/x?after=-1", "entries?limit=0",
                             "entries?limt=1", "entries?after=%f", "entries?limit=1&limit=2"}) {
    EXPECT_EQ(call(std::string("GET /v1/") + target).status, 400) << target;
  }
}

TEST_F(Routes, AWrongRouteOrMethodSaysWhatWouldBeRight) {
  EXPECT_THAT(call("GET /v1/device").body, HasSubstr("/v1/devices"));
  const Received received = call("PUT /v1/jobs/1");
  EXPECT_EQ(received.status, 405);
  EXPECT_THAT(received.head, HasSubstr("Allow: GET, HEAD, DELETE\r\n"));
}

TEST_F(Routes, FailuresCarryTheirTrialsOrATimeToAskAgain) {
  compile_service.failures_to_come = 2;
  const Received busy = call("POST /v1/compile", compile_body(8));
  EXPECT_EQ(busy.status, 503);
  EXPECT_THAT(busy.head, HasSubstr("Retry-After: "));

  compile_service.failure = ErrorCode::no_working_config;
  const Json problem = call("POST /v1/compile", compile_body(8)).json();
  EXPECT_EQ(problem["status"], 422);
  EXPECT_EQ(problem["trials"].size(), 3);
  ASSERT_EQ(problem["failures"].size(), 2);
  EXPECT_EQ(problem["failures"][0]["status"], "rejected");
  EXPECT_EQ(problem["failures"][0]["count"], 2);
}

TEST_F(Routes, AJobThatWonNoPairedBenchmarkShowsNoGain) {
  compile_service.improves = false;
  compile_service.shape_first_answer = [](Plan& plan) { plan.time_us = 1e6; };
  const Json job = get(path("/v1/jobs/", compile(8)["job"]) + "?wait_s=1000");
  EXPECT_EQ(job["improved"], false);
  EXPECT_LT(job["best_time_us"], 1e6);
  EXPECT_EQ(job["first_time_us"], job["best_time_us"]);
}

TEST_F(Routes, AJobCanBeFollowedToItsEnd) {
  compile_service.hold_tunes = true;
  const std::string job = path("/v1/jobs/", compile(8)["job"]);
  const Json begun = get(job + "?after=1&wait_s=1000");
  EXPECT_EQ(begun["state"], "running");
  EXPECT_EQ(begun["trials"].size(), 1);
  EXPECT_EQ(begun["best_time_us"], 5);
  EXPECT_EQ(get(job + "?after=2&wait_s=0.01")["trials"].size(), 0);
  EXPECT_EQ(get("/v1/jobs?state=running%2Cqueued")["jobs"].size(), 1);
  EXPECT_EQ(get("/v1/jobs?state=done")["jobs"].size(), 0);

  Wire follower(*server);
  follower.send("GET " + job + "?wait_s=1000", "");
  compile_service.hold_tunes = false;
  const Json ended = follower.receive().json();
  EXPECT_EQ(ended["state"], "done");
  EXPECT_EQ(ended["progress"], 1);
  EXPECT_EQ(ended["trials"].size(), 5);
  EXPECT_EQ(ended["plan"], compile(8)["plan"]["id"]);
  EXPECT_EQ(call("DELETE " + job).json()["state"], "done");
}

TEST_F(Routes, APollAnswersWithTheSamePlanWhenItsTimeIsUp) {
  const Json plan = compile(8, kOff)["plan"];
  const std::string poll = kOff + R"(, "better_than": )" + plan["id"].dump();
  EXPECT_EQ(compile(8, poll + R"(, "wait_s": 0.01)")["plan"], plan);
  Wire patient(*server);
  patient.send("POST /v1/compile", compile_body(8, poll));
  const Json tuned = compile(8, kWait)["plan"];
  EXPECT_EQ(patient.receive().json()["plan"], tuned);
}

TEST_F(Routes, AnEntryCanBePinnedUnpinnedAndTunedAgain) {
  compile_service.hold_tunes = true;
  const Json answer = compile(8);
  const std::string entry = path("/v1/entries/", answer["key"]);
  EXPECT_EQ(call("PUT " + entry + "/pin").json()["pinned"], true);
  EXPECT_EQ(get(path("/v1/jobs/", answer["job"]))["state"], "cancelled");
  EXPECT_EQ(call("POST " + entry + "/tune").json()["code"], "conflict");
  EXPECT_EQ(call("DELETE " + entry + "/pin").json()["pinned"], false);

  compile_service.hold_tunes = false;
  compile(8, kWait);
  const Received ordered = call("POST " + entry + "/tune", R"({"budget_s": 30})");
  EXPECT_EQ(ordered.status, 202);
  EXPECT_EQ(get(path("/v1/jobs/", ordered.json()["id"]) + "?wait_s=1000")["state"], "done");
  EXPECT_EQ(compile_service.searches().back().budget_s, 30);
}

TEST_F(Routes, EntriesAreListedInPages) {
  for (const int64_t batch : {1, 2, 3}) compile(batch, kOff);
  const Json first = get("/v1/entries?limit=2");
  ASSERT_EQ(first["entries"].size(), 2);
  EXPECT_THAT(first["entries"][0].value("label", ""), HasSubstr("dense float32 x["));
  const Json last = get(path("/v1/entries?limit=1&after=", first["next"]));
  EXPECT_EQ(last["entries"].size(), 1);
  EXPECT_EQ(last["next"], nullptr);
}

TEST_F(Routes, ExplainsAHit) {
  compile(8, kWait);
  const Json explained = explain(compile_body(8));
  EXPECT_EQ(explained["hit"], true);
  EXPECT_EQ(explained["trials"].size(), 5);
  EXPECT_THAT(explained["sources"][0].value("text", ""), HasSubstr("best for 8"));
  EXPECT_EQ(explained["roofline"]["flops"], 2 * 8 * 64 * 32);
  EXPECT_EQ(get("/v1/stats")["hits"], 0);
}

TEST_F(Routes, ExplainsAMissByItsNearestEntry) {
  EXPECT_EQ(explain(compile_body(8))["entry"], nullptr);
  compile(8, kOff);
  compile(100, kOff);
  EXPECT_EQ(explain(compile_body(9))["differences"],
            Json::parse(R"([{"pointer": "/workload/inputs/x", "requested": [9, 32], "cached": [8, 32],
                             "summary": "/workload/inputs/x: [8,32] is cached and [9,32] is asked for"}])"));

  Json half = Json::parse(compile_body(100));
  half["workload"]["dtype"] = "float16";
  EXPECT_EQ(
      explain(half.dump())["reason"],
      R"(The nearest entry differs in /workload/dtype: "float32" is cached and "float16" is asked for.)");

  const daemon::Target old = daemon::make_target(cache::dense(7), cache::hopper("570.0"), {});
  daemon.catalog().admit({old, cache::artifact_for(old.workload, old.device, "old")});
  EXPECT_EQ(explain(compile_body(7))["differences"],
            Json::parse(R"([{"pointer": "/device/driver", "requested": "580.1", "cached": "570.0",
                             "summary": "/device/driver: \"570.0\" is cached and \"580.1\" is asked for"}])"));
  EXPECT_EQ(compile_service.first_answers, 2);
}

TEST_F(Routes, SaysWhatItHasAndThatItIsReady) {
  EXPECT_EQ(get("/v1/devices")["devices"][0]["fingerprint"], cache::hopper().fingerprint());
  EXPECT_EQ(get("/healthz")["alive"], true);
  EXPECT_EQ(get("/readyz")["ready"], true);
}

}  // namespace
}  // namespace kernmill::api
