#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/workload.hpp"

namespace kernmill {

/// Single quotes stand for double ones, which keeps the tables readable.
inline Json json_of(std::string text) {
  std::ranges::replace(text, '\'', '"');
  return parse_json(text);
}

/// The members of a workload, without its braces.
inline Workload workload_of(std::string_view members) {
  return Workload::parse(json_of('{' + std::string(members) + '}'));
}

inline std::string repeat(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

template <class Action>
Error error_from(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  ADD_FAILURE() << "nothing was refused";
  return {ErrorCode::cancelled, ""};
}

/// A bad input, where its error points, and a part of what that says.
struct Refused {
  std::string input;
  std::string pointer;
  std::string detail;

  void expect(const Error& error) const {
    EXPECT_EQ(error.pointer(), pointer) << input;
    EXPECT_THAT(error.what(), testing::HasSubstr(detail)) << input;
  }
};

inline void expect_refused(const std::vector<Refused>& workloads) {
  for (const Refused& refused : workloads) {
    SCOPED_TRACE(refused.input);
    const Error error = error_from([&] { workload_of(refused.input); });
    EXPECT_EQ(error.code(), ErrorCode::invalid_workload);
    refused.expect(error);
  }
}

inline void expect_parses_back(const Workload& workload) {
  const Workload again = Workload::parse(parse_json(workload.text()));
  EXPECT_EQ(again.text(), workload.text());
  EXPECT_EQ(again.inputs(), workload.inputs()) << workload.text();
  EXPECT_EQ(again.outputs(), workload.outputs()) << workload.text();
}

/// Pairs of spellings of one workload.
inline void expect_one_key(const std::vector<std::pair<std::string, std::string>>& pairs) {
  for (const auto& [one, other] : pairs) {
    EXPECT_EQ(workload_of(one).text(), workload_of(other).text());
    expect_parses_back(workload_of(other));
  }
}

/// "out: float32 [2, 3]; mean: float32 [2]"
inline std::string results_of(const Workload& workload) {
  std::string text;
  for (const TensorDesc& output : workload.outputs()) {
    text += (text.empty() ? "" : "; ") + output.name + ": " + std::string(to_string(output.dtype)) + ' ' +
            to_string(output.shape);
  }
  return text;
}

}  // namespace kernmill
