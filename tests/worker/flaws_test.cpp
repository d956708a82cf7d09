// Kernels that are right on ordinary numbers in ordinary memory, and wrong beyond. Each flaw is an argument,
// so that one compile serves a kernel's right form and all of its broken ones.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/support/devices.hpp"
#include "tests/support/portable.hpp"

namespace kernmill::worker {
namespace {

using testing::HasSubstr;

/// `x` and `out` have `rows` rows of `length`, or `out` has one element of each row.
constexpr std::string_view kRows = R"(
KERNEL void rows(GLOBAL const float* x, GLOBAL float* out, GLOBAL float* spare, int rows, int length, int op,
                 int flaw) {
  const int r = ITEM;
  if (r >= rows) return;
  const float infinity = 1 / (float)(r - r * (length > 0));
  GLOBAL const float* row = x + r * length;
  GLOBAL float* to = out + r * length;
  if (op <= 1) {
    float best = flaw == 1 ? out[r] : flaw == 2 ? spare[r] : flaw == 3 ? 0 : op == 0 ? -infinity : infinity;
    for (int j = 0; j < length + (flaw == 4 && r == rows - 1); ++j)
      best = op == 0 ? fmax(best, row[j]) : fmin(best, row[j]);
    out[r] = best;
  } else if (op == 2) {
    float top = flaw == 0 ? row[0] : 0, sum = 0;
    for (int j = 0; j < length && flaw != 1; ++j) top = fmax(top, row[j]);
    for (int j = 0; j < length; ++j) sum += exp(row[j] - top);
    for (int j = 0; j < length; ++j) to[j] = exp(row[j] - top) / sum;
  } else {
    float mean = 0, squares = 0;
    for (int j = 0; j < length; ++j) mean += row[j];
    mean /= length;
    for (int j = 0; j < length; ++j) squares += flaw == 1 ? row[j] * row[j] : (row[j] - mean) * (row[j] - mean);
    const float variance = squares / length - (flaw == 1 ? mean * mean : 0);
    for (int j = 0; j < length; ++j) to[j] = (row[j] - mean) * rsqrt(variance + 1e-5f);
  }
})";

/// Threads from `count` on are past the end.
constexpr std::string_view kMap = R"(
KERNEL void map(GLOBAL float* x, GLOBAL float* out, int count, int form, int wrong_at) {
  const int i = ITEM;
  if (i >= count) return;
  const float v = x[i], e = exp(2 * v);
  float y = tanh(v);
  if (form == 1) y = (e - 1) / (e + 1);
  if (form == 2) y = fmax(v, -6.0f);
  if (form == 3) y = fmin(v, 6.0f);
  if (form == 4) y = v > 20 ? v : log1p(exp(v));
  if (form == 5) y = v != v ? v : fmax(v, -6.0f);
  if (form == 6) y = v + (v < 0) * (-3e38f * form);
  if (form == 7) y = v == v && signbit(v) ? 1 : 0;
  out[i] = i == wrong_at ? 9 : y;
})";

/// A transposed convolution of one row with a stride of 2, in each channel.
constexpr std::string_view kSpread = R"(
KERNEL void spread(GLOBAL const float* x, GLOBAL const float* w, GLOBAL float* out, int flaw) {
  const int channel = ITEM / 32, pixel = ITEM % 32;
  if (channel >= 64) return;
  float sum = 0;
  for (int tap = 0; tap < 2; ++tap) {
    const bool meets = pixel % 2 == tap;
    if (meets || flaw) sum += (meets ? x[channel * 16 + pixel / 2] : 0) * w[channel * 2 + tap];
  }
  out[ITEM] = sum;
})";

enum class RowOp { max, min, softmax, layer_norm };
enum class Form { tanh, tanh_by_exp, at_least, at_most, softplus, at_least_or_nan, infinite_mask, sign_bit };

Argument int32(auto value) { return Scalar{DType::int32, static_cast<int64_t>(value)}; }

/// A user's kernel with the buffers of a built-in operator, and perhaps with that as its reference.
Workload as_users(const Workload& builtin, const Json& patch = Json::object()) {
  Json args{{{"name", "x"}, {"role", "input"}, {"shape", builtin.input("x")->shape}},
            {{"name", "out"}, {"role", "output"}, {"shape", builtin.outputs().front().shape}}};
  Json json{{"op", "custom"}, {"kernel", "f"}, {"source", {{"opencl", "x"}, {"cuda", "x"}}}, {"grid", 1},
            {"block", 1},     {"args", args},  {"reference", parse_json(builtin.text())}};
  json.merge_patch(patch);
  return Workload::parse(json);
}

Workload elementwise(std::string_view expression, int count = 1000) {
  return workload_from(
      fmt::format(R"({{"op": "elementwise", "inputs": {{"x": [{}]}}, "expr": "{}"}})", count, expression));
}

Workload over_rows(RowOp op, int rows = 37, int length = 50) {
  constexpr std::array kNames{R"(reduce", "axes": [1], "reduction": "max)",
                              R"(reduce", "axes": [1], "reduction": "min)", "softmax", "layer_norm"};
  return workload_from(fmt::format(R"({{"op": "{}", "inputs": {{"x": [{}, {}]}}}})",
                                   kNames.at(static_cast<size_t>(op)), rows, length));
}

class Flaws : public OnEachDevice {
 protected:
  compiler::Runnable make(const Workload& workload, Source source, int64_t items,
                          std::vector<Argument> args) {
    source.block = {32, 1, 1};
    auto [built, is_new] = built_.try_emplace(source.kernel);
    if (is_new) built->second = build_runnable(bench(), workload, {.steps = {{source}}});
    compiler::Runnable runnable = built->second;
    const Tensor& output = workload.outputs().front();
    for (const Tensor& input : workload.inputs())
      runnable.plan.buffers.push_back({input, input == output ? Role::inout : Role::input});
    if (workload.input(output.name) == nullptr) runnable.plan.buffers.push_back({output, Role::output});
    Launch& launch = runnable.plan.launches.front();
    launch.block = source.block;
    launch.grid[0] = ceil_div(items, source.block[0]);
    launch.args = std::move(args);
    return runnable;
  }

  /// "ok", or what is wrong.
  std::string outcome(const Workload& workload, const compiler::Runnable& runnable) {
    const compiler::Verdict verdict = bench().trial({workload, runnable, nullptr, timing}, {});
    return std::string(to_string(verdict.status)) + verdict.message;
  }

  std::string try_rows(const Workload& workload, RowOp op, int flaw) {
    const Shape& shape = workload.input("x")->shape;
    compiler::Runnable runnable = make(workload, portable_source("rows", kRows), shape[0],
                                       {BufferRef{"x"}, BufferRef{"out"}, BufferRef{"spare"}, int32(shape[0]),
                                        int32(shape[1]), int32(op), int32(flaw)});
    runnable.plan.buffers.push_back({{"spare", DType::float32, {shape[0]}}, Role::scratch});
    return outcome(workload, runnable);
  }

  compiler::Runnable map(const Workload& workload, Form form, int too_many = 0, int wrong_at = -1) {
    const Tensor& output = workload.outputs().front();
    const int64_t count = output.shape.front() + too_many;
    return make(workload, portable_source("map", kMap), count,
                {BufferRef{"x"}, BufferRef{output.name}, int32(count), int32(form), int32(wrong_at)});
  }

  std::string try_map(const Workload& workload, Form form, int too_many = 0) {
    return outcome(workload, map(workload, form, too_many));
  }

  compiler::TrialRequest::Timing timing = compiler::TrialRequest::Timing::quick;

 private:
  std::map<std::string, compiler::Runnable> built_;
};
KERNMILL_ON_EACH_DEVICE(Flaws);

TEST_P(Flaws, AMaximumOrMinimumThatReadsWhatItShouldNotIsFound) {
  for (const RowOp op : {RowOp::max, RowOp::min}) {
    for (const Json& patch : {Json::object(), Json{{"reference", nullptr}}}) {
      const Workload workload = as_users(over_rows(op), patch);
      EXPECT_EQ(try_rows(workload, op, 0), "ok");
      for (const int flaw : {1, 2, 4})
        EXPECT_THAT(try_rows(workload, op, flaw), HasSubstr("before writing it, or reads outside")) << flaw;
    }
    EXPECT_THAT(try_rows(as_users(over_rows(op)), op, 3), HasSubstr("is 0 and should be"));
  }
}

TEST_P(Flaws, AnUpdateInPlacePastTheEndIsFound) {
  const Json in_place = parse_json(R"({"args": [{"name": "x", "role": "inout", "shape": [1000]}]})");
  for (const auto& [form, text] :
       {std::pair{Form::tanh, "tanh(x)"}, {Form::at_least, "max(x, -6)"}, {Form::at_most, "min(x, 6)"}}) {
    const Workload workload = as_users(elementwise(text), in_place);
    EXPECT_EQ(try_map(workload, form), "ok") << text;
    EXPECT_THAT(try_map(workload, form, 1), HasSubstr("wrote past the end of x")) << text;
  }
}

TEST_P(Flaws, ALargeMeanFindsWhatCancelsOrUnderflows) {
  for (const int length : {50, 4096}) {
    const Workload norm = as_users(over_rows(RowOp::layer_norm, 9, length));
    EXPECT_EQ(try_rows(norm, RowOp::layer_norm, 0), "ok");
    EXPECT_THAT(try_rows(norm, RowOp::layer_norm, 1), HasSubstr("with a large mean"));
  }
  const Workload softmax = as_users(over_rows(RowOp::softmax));
  EXPECT_EQ(try_rows(softmax, RowOp::softmax, 0), "ok");
  EXPECT_THAT(try_rows(softmax, RowOp::softmax, 1), HasSubstr("of whole numbers"));
  EXPECT_THAT(try_rows(softmax, RowOp::softmax, 2), HasSubstr("with a large mean"));
}

TEST_P(Flaws, ABuiltInOperatorIsHeldToMoreThanAUsersKernel) {
  EXPECT_THAT(try_rows(over_rows(RowOp::layer_norm, 9, 768), RowOp::layer_norm, 0),
              HasSubstr("should be 0; "));
  EXPECT_THAT(try_rows(over_rows(RowOp::max), RowOp::max, 0), HasSubstr("should be nan"));
  EXPECT_THAT(try_map(elementwise("max(x, -6)"), Form::at_least), HasSubstr("nan for x = "));
  EXPECT_EQ(try_map(elementwise("max(x, -6)"), Form::at_least_or_nan), "ok");
  EXPECT_THAT(try_map(elementwise("x + (x < 0) * -3.4028235e38"), Form::infinite_mask),
              HasSubstr("wrong_result"));
  EXPECT_THAT(try_map(elementwise("x < 0"), Form::sign_bit), HasSubstr("should be 0 for x = -0;"));

  const Workload transposed = workload_from(R"({"op": "conv2d_transpose", "stride": [1, 2], "groups": 64,
      "inputs": {"x": [1, 64, 1, 16], "w": [64, 1, 1, 2]}})");
  const auto spread = [&](int flaw) {
    return outcome(transposed, make(transposed, portable_source("spread", kSpread), int64_t{64} * 32,
                                    {BufferRef{"x"}, BufferRef{"w"}, BufferRef{"out"}, int32(flaw)}));
  };
  EXPECT_EQ(spread(0), "ok");
  EXPECT_THAT(spread(1), HasSubstr("of extreme values"));

  timing = compiler::TrialRequest::Timing::recheck;
  EXPECT_EQ(spread(1), "ok") << "a stored plan is not lost to inputs that it was never held to";
}

TEST_P(Flaws, AUsersKernelMeetsLargeValuesUnlessItsRangeSaysOtherwise) {
  EXPECT_THAT(try_map(as_users(elementwise("tanh(x)")), Form::tanh_by_exp),
              testing::AllOf(HasSubstr("of extreme values"), HasSubstr("`range`")));
  const Json ranged =
      parse_json(R"({"args": [{"name": "x", "role": "input", "shape": [1000], "range": [-9, 9]},
      {"name": "out", "role": "output", "shape": [1000]}]})");
  EXPECT_EQ(try_map(as_users(elementwise("tanh(x)"), ranged), Form::tanh_by_exp), "ok");
  EXPECT_EQ(try_map(as_users(elementwise("log(1 + exp(x))")), Form::softplus), "ok")
      << "it is the reference that overflows";
}

TEST_P(Flaws, APlanThatPassedIsJudgedAgainWhereALaterOneDiffers) {
  const Workload workload = as_users(elementwise("tanh(x)", 1'000'000));
  const compiler::Runnable right = map(workload, Form::tanh);
  const compiler::Runnable wrong = map(workload, Form::tanh, 0, 654'321);
  ASSERT_EQ(outcome(workload, wrong), "ok") << "one element in a million is past the reach of samples";

  const compiler::Verdict verdict = bench().trial({workload, right, &wrong}, {});
  EXPECT_EQ(verdict.status, TrialStatus::ok);
  EXPECT_THAT(verdict.oracle_error, HasSubstr("out[654321] is 9"));

  const compiler::Verdict reverse = bench().trial({workload, wrong, &right}, {});
  EXPECT_THAT(reverse.message, HasSubstr("out[654321] is 9"));
  EXPECT_EQ(reverse.oracle_error, "");
}

}  // namespace
}  // namespace kernmill::worker
