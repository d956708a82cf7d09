#include "clients/cli/files.hpp"

#include <unistd.h>

#include <filesystem>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "clients/cli/npy.hpp"
#include "clients/cli/request_file.hpp"
#include "clients/cli/text.hpp"

namespace kernmill::cli {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

auto is_refused_with(const auto&... words) { return ThrowsMessage<UsageError>(AllOf(HasSubstr(words)...)); }

class RequestFile : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }

  std::vector<FileRequest> read(std::string_view bytes) const {
    write_bytes(path_, bytes);
    return read_requests(path_);
  }

 private:
  std::string path_ = testing::TempDir() + "kernmill-requests-" + std::to_string(getpid());
};

/// Of text within Latin-1.
std::string widen(std::string_view text, size_t width, bool big_endian) {
  std::string wide;
  for (const char c : text) wide += std::string(width - 1, '\0').insert(big_endian ? width - 1 : 0, 1, c);
  return wide;
}

TEST_F(RequestFile, ReadsEveryEncodingAndLineEndAlike) {
  const auto text = [](const std::string& end, const std::string& accent) {
    return "// A comment" + end + R"({"name": "caf)" + accent + "\"," + end +
           R"("workload": {"op": "softmax"}})" + end;
  };
  const std::string utf8 = text("\n", "\xC3\xA9");
  const std::string latin1 = text("\r\n", "\xE9");
  for (const std::string& bytes :
       {utf8, "\xEF\xBB\xBF" + utf8, text("\r\n", "\xC3\xA9"), text("\r", "\xC3\xA9"),
        "\xFF\xFE" + widen(latin1, 2, false), "\xFE\xFF" + widen(latin1, 2, true), widen(latin1, 2, false),
        widen(latin1, 2, true), "\xFF\xFE\0\0"s + widen(latin1, 4, false),
        "\0\0\xFE\xFF"s + widen(latin1, 4, true)}) {
    const std::vector<FileRequest> requests = read(bytes);
    ASSERT_EQ(requests.size(), 1);
    EXPECT_EQ(requests[0].name, "caf\xC3\xA9");
    EXPECT_EQ(dump_json(requests[0].body), R"({"workload":{"op":"softmax"}})");
  }
}

TEST_F(RequestFile, KnowsWhereEachWorkloadIs) {
  for (const auto& [text, location] : std::map<std::string, std::string>{
           {R"({"op": "softmax"})", ""},
           {R"({"workload": {"op": "softmax"}})", "/workload"},
           {R"([{"op": "softmax"}])", "/0"},
           {R"([{"workload": {"op": "softmax"}, "note": 1}])", "/0/workload"},
           {R"({"workloads": [{"workload": {"op": "softmax"}, "tune": "never"}]})",
            "/workloads/0/workload"}}) {
    const FileRequest request = read(text).at(0);
    EXPECT_EQ(request.location, location);
    EXPECT_EQ(dump_json(request.body), R"({"workload":{"op":"softmax"}})");
  }
}

TEST_F(RequestFile, ALoneRequestKeepsItsOptions) {
  EXPECT_EQ(read(R"({"workload": {}, "tune": "wait"})").at(0).body.at("tune"), "wait");
}

TEST_F(RequestFile, MayNameItsSchema) {
  for (const char* text :
       {R"({"$schema": "s", "op": "x"})", R"({"$schema": "s", "workload": {"op": "x"}})"}) {
    EXPECT_EQ(dump_json(read(text).at(0).body), R"({"workload":{"op":"x"}})");
  }
}

TEST_F(RequestFile, ExpandsOnlyTheDimsThatAWorkloadUses) {
  std::vector<std::string> found;
  for (const FileRequest& request : read(R"({"dims": {"B": [1, 8.0], "T": [2, 3]}, "workloads": [
           {"name": "both", "workload": {"inputs": {"x": ["B * 12", "T"]}}},
           {"workload": {"params": {"n": "T"}, "expr": "B"}},
           {"name": "none", "workload": {"inputs": {"x": []}}}]})")) {
    found.push_back(request.name + ' ' + dump_json(request.body.at("workload")));
  }
  EXPECT_THAT(found, testing::ElementsAre(
                         R"(both B=1 T=2 {"inputs":{"x":[12,2]}})", R"(both B=1 T=3 {"inputs":{"x":[12,3]}})",
                         R"(both B=8 T=2 {"inputs":{"x":[96,2]}})", R"(both B=8 T=3 {"inputs":{"x":[96,3]}})",
                         R"(T=2 {"expr":"B","params":{"n":2}})", R"(T=3 {"expr":"B","params":{"n":3}})",
                         R"(none {"inputs":{"x":[]}})"));
}

TEST_F(RequestFile, DimsReachDescriptorsAndLeaveRangesAndNamesAlone) {
  const auto expanded = [&](const std::string& workload) {
    return read(R"({"dims": {"B": 4, "T": [1, 2]}, "workloads": [)" + workload + "]}")
        .at(0)
        .body.at("workload");
  };
  EXPECT_EQ(
      expanded(R"({"ranges": {"T": [1, "B * 2"]}, "out": {"dtype": "bool", "strides": [1, "B"]}, "inputs":
                         {"x": {"shape": ["B", "B * T"], "dtype": "int8", "strides": ["T", 0]}}})"),
      parse_json(R"({"ranges": {"T": [1, 8]}, "out": {"dtype": "bool", "strides": [1, 4]}, "inputs":
                           {"x": {"shape": [4, "4 * T"], "dtype": "int8", "strides": ["T", 0]}}})"));
  EXPECT_EQ(expanded(R"({"inputs": {"B": ["B"]}, "nodes": [{"inputs": {"x": "B"}, "shape": [1, "B"]}],
                         "outputs": {"shape": ["n", "dx"]}})"),
            parse_json(R"({"inputs": {"B": [4]}, "nodes": [{"inputs": {"x": "B"}, "shape": [1, 4]}],
                           "outputs": {"shape": ["n", "dx"]}})"));
}

TEST_F(RequestFile, NamesThePlaceAndTheCause) {
  EXPECT_THAT([&] { read("{\r\n\r\n\"op\": softmax}"); }, is_refused_with("kernmill-requests-", "line 3"));
  EXPECT_THAT([&] { read(widen("{\n}", 2, false) + "x"); }, is_refused_with("line 2", "UTF-16LE"));
  EXPECT_THAT([&] { read("[{}, 7]"); }, is_refused_with("expected a workload", "(at /1)"));
  EXPECT_THAT([&] { read(R"({"workloads": {}})"); }, is_refused_with("must be a list"));
  EXPECT_THAT([&] { read(R"({"dims": {"B": [-1]}, "workloads": []})"); }, is_refused_with("(at /dims/B/0)"));
  EXPECT_THAT([&] { read(R"({"dims": {"B": [1]}, "workloads": [{"inputs": {"x": ["T"]}}]})"); },
              is_refused_with("`dims` has no `T`", "(at /workloads/0/inputs/x/0)"));
  EXPECT_THAT([] { read_requests("/"); }, is_refused_with("cannot read /", "directory"));
}

template <typename T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

TEST(Npy, EveryTruncationIsRefused) {
  const TensorDesc tensor{"x", DType::int16, {2, 3}};
  const std::string elements = bytes_of<int16_t>({1, 2, 3, 4, 5, 6});
  const std::string file = encode_npy(elements, tensor);
  EXPECT_EQ(decode_npy(file, tensor), elements);
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_THROW(decode_npy(file.substr(0, size), tensor), UsageError) << size;
  }
}

TEST(Npy, ConvertsOnlyWhatTheDtypeCanHold) {
  const auto convert = [](double value, DType dtype) {
    return decode_npy(encode_npy(bytes_of<double>({value}), {"x", DType::float64, {}}), {"x", dtype, {}});
  };
  EXPECT_EQ(convert(0.1, DType::float32), bytes_of<float>({0.1F}));
  EXPECT_EQ(convert(-128, DType::int8), bytes_of<int8_t>({-128}));
  EXPECT_EQ(convert(255, DType::uint8), bytes_of<uint8_t>({255}));
  EXPECT_THAT([&] { convert(128, DType::int8); }, is_refused_with("element 0 is 128", "int8"));
  EXPECT_THROW(convert(-1, DType::uint32), UsageError);
  EXPECT_THROW(convert(0.5, DType::int32), UsageError);
  EXPECT_THROW(convert(1e5, DType::float16), UsageError);
  EXPECT_EQ(convert(1, DType::boolean), "\1");
  EXPECT_THROW(convert(2, DType::boolean), UsageError);
  EXPECT_EQ(convert(448, DType::float8_e4m3), "\x7E");
  EXPECT_THROW(convert(500, DType::float8_e4m3), UsageError);
}

TEST(Npy, FollowsAViewsStrides) {
  const std::string file = encode_npy("abcd", {"x", DType::uint8, {2, 2}});
  const TensorDesc view{"x", DType::uint8, {2, 2}, {1, 3}};
  EXPECT_EQ(decode_npy(file, view), "ac\0bd"s);
  EXPECT_EQ(encode_npy("ac?bd", view), file);
  const TensorDesc repeated{"x", DType::uint8, {2, 2}, {0, 1}};
  EXPECT_EQ(decode_npy(encode_npy("ab", repeated), repeated), "ab");
  EXPECT_THAT([&] { decode_npy(file, repeated); }, is_refused_with("put them in one place"));
}

TEST(Text, ReadsSizesAsPeopleWriteThem) {
  EXPECT_EQ(parse_bytes("0"), 0);
  EXPECT_EQ(parse_bytes("512m"), 512 << 20);
  EXPECT_EQ(parse_bytes("1.5 GiB"), 3 << 29);
  EXPECT_EQ(parse_bytes("20GB"), int64_t{20} << 30);
  for (const char* bad : {"", "G", "-1", "1X", "1GG", "nan", "1e30"})
    EXPECT_THROW(parse_bytes(bad), UsageError) << bad;
}

TEST(Text, ForeignTextCannotSteerTheTerminal) {
  EXPECT_EQ(printable("a\x1b[2J\tb\r\nc\rd\0"s), "a\\u001b[2J\tb\nc\\u000dd\\u0000");
  EXPECT_EQ(printable("\u009B2J \u00A9 \u011B"), "\\u009b2J \u00A9 \u011B");
}

TEST(Text, AlignsColumnsAndUnits) {
  EXPECT_EQ(
      format_table(
          {{"time", format_time(1250)}, {"scratch", format_bytes(17052800)}, {"a", progress_bar(0.25)}}),
      "time     1.25 ms\nscratch  16.3 MiB\na        [#####...............]  25%\n");
}

}  // namespace
}  // namespace kernmill::cli
