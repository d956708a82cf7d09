#include "api/differences.hpp"
#include "tests/api/served.hpp"

namespace kernmill::api {
namespace {

using testing::HasSubstr;

class Explain : public Served {
 protected:
  Json explain(const std::string& body) { return call("POST /v1/explain", body).json(); }

  std::string cache_for(const DeviceInfo& device) {
    const daemon::Target target = daemon::make_target(cache::dense(7), device, {});
    return daemon.catalog().admit({target, cache::artifact_for(target.workload, device, "code")})->entry.key;
  }
};

TEST_F(Explain, NamesTheLimitsInWhichTwoDevicesOfOneNameDiffer) {
  DeviceInfo smaller = cache::hopper("570.0");
  smaller.limits.units = 66;
  smaller.limits.clock_mhz = 1000;
  cache_for(smaller);
  const Json explained = explain(compile_body(7));
  EXPECT_EQ(explained["reason"],
            "The nearest entry differs in /device/limits/units: 66 is cached and 132 is asked for; and in "
            R"(/device/driver: "570.0" is cached and "580.1" is asked for.)");
}

TEST_F(Explain, TakesAKeyEvenOfAnotherMachinesDevice) {
  const Json own = explain(dump_json({{"key", cache_for(cache::hopper())}}));
  EXPECT_EQ(own, explain(compile_body(7)));
  EXPECT_EQ(own["sources"].size(), 1);

  const Json foreign = explain(dump_json({{"key", cache_for(cache::hopper("570.0"))}}));
  EXPECT_EQ(foreign["entry"]["provenance"]["driver"], "570.0");
  EXPECT_EQ(foreign["device"], nullptr);
  EXPECT_EQ(explain(dump_json({{"key", sha256("none")}}))["code"], "not_found");
  EXPECT_EQ(explain(R"({"key": 1})")["pointer"], "/key");
}

TEST(Difference, ShowsWhereLongValuesFirstDiffer) {
  const std::string start = "// " + std::string(200, '-') + "\nvoid run() {\n";
  EXPECT_EQ((Difference{"/source", start + "  a + b;\n}", start + "  a - b;\n}"}.summary()),
            R"(/source, line 3: "  a - b;\n" is cached and "  a + b;\n" is asked for)");
  EXPECT_EQ((Difference{"/source", start, start + "}"}.summary()),
            R"(/source, line 3: "}" is cached and "" is asked for)");
  EXPECT_EQ((Difference{"/source", "", "\n"}.summary()),
            R"(/source, line 1: "\n" is cached and "" is asked for)");

  const std::string list = Difference{"/args", {start, 1}, {start, 2}}.summary();
  EXPECT_THAT(list, HasSubstr(",2] is cached and ..."));
  EXPECT_THAT(list, HasSubstr(",1] is asked for"));
}

}  // namespace
}  // namespace kernmill::api
