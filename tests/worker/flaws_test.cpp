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

/// Copies x [rows, columns] to a result with these strides.
constexpr std::string_view kCopy = R"(
KERNEL void copy(GLOBAL const float* x, GLOBAL float* out, int rows, int columns, int row_stride, int column_stride,
                 int flaw) {
  const int row = ITEM / columns, column = ITEM % columns, offset = row * row_stride + column * column_stride;
  if (row >= rows) return;
  const bool here = row == 700 && column == 2;
  if (flaw != 1 || !here) out[offset] = x[ITEM] + (flaw == 2 && here);
  if (flaw == 3 && here) out[offset + 1] = 7;
  if (flaw == 4 && (size_t)out % 8 != 0) out[offset] = 0;
})";

constexpr std::string_view kGather = R"(
KERNEL void pick(GLOBAL const float* x, GLOBAL const I64* index, GLOBAL float* out, int size, int count, int flaw) {
  if (ITEM >= count) return;
  I64 at = flaw == 1 ? (int)index[ITEM] : index[ITEM];
  if (at < 0 && flaw != 2) at += size;
  if (flaw == 3) at = at < 0 ? 0 : at >= size ? size - 1 : at;
  out[ITEM] = at >= 0 && at < size - (flaw == 4) ? x[at] : 0;
})";

/// Two outputs of one input: x - 3, and x > 0.
constexpr std::string_view kIntegers = R"(
KERNEL void integers(GLOBAL const I64* x, GLOBAL I64* less, GLOBAL char* positive, int count, int flaw) {
  if (ITEM >= count) return;
  const I64 v = x[ITEM];
  less[ITEM] = (I64)((U64)v - 3) ^ (flaw == 1 && v > (I64)1 << 60);
  if (flaw != 4 || ITEM != 5) positive[ITEM] = flaw == 2 ? v >= 0 : flaw == 3 ? -(v > 0) : v > 0;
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

Workload copy_to(std::string_view out, int rows = 1000) {
  return workload_from(fmt::format(
      R"({{"op": "elementwise", "inputs": {{"x": [{}, 3]}}, "expr": "x", "out": {}}})", rows, out));
}

class Flaws : public OnEachDevice {
 protected:
  compiler::Runnable make(const Workload& workload, Source source, int64_t items,
                          std::vector<Argument> args) {
    source.block = {32, 1, 1};
    auto [built, is_new] = built_.try_emplace(source.kernel);
    if (is_new) built->second = build_runnable(bench(), workload, {.steps = {{source}}});
    compiler::Runnable runnable = built->second;
    for (const TensorDesc& input : workload.inputs())
      runnable.plan.buffers.push_back(
          {input, input == workload.outputs().front() ? Role::inout : Role::input});
    for (const TensorDesc& output : workload.outputs()) {
      if (workload.input(output.name) == nullptr) runnable.plan.buffers.push_back({output, Role::output});
    }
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
    const TensorDesc& output = workload.outputs().front();
    const int64_t count = output.shape.front() + too_many;
    return make(workload, portable_source("map", kMap), count,
                {BufferRef{"x"}, BufferRef{output.name}, int32(count), int32(form), int32(wrong_at)});
  }

  std::string try_map(const Workload& workload, Form form, int too_many = 0) {
    return outcome(workload, map(workload, form, too_many));
  }

  compiler::Runnable copy(const Workload& workload, int flaw) {
    const TensorDesc& out = workload.outputs().front();
    const Shape strides = out.effective_strides();
    return make(workload, portable_source("copy", kCopy), element_count(out.shape),
                {BufferRef{"x"}, BufferRef{"out"}, int32(out.shape[0]), int32(out.shape[1]),
                 int32(strides[0]), int32(strides[1]), int32(flaw)});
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

TEST_P(Flaws, AStridedResultIsJudgedByItsElementsAndGuardedByItsGaps) {
  for (const char* out :
       {R"({"strides": [1, 1000]})", R"({"strides": [7, 2]})", R"({"strides": [1500, 1]})"}) {
    const Workload workload = copy_to(out);
    EXPECT_EQ(outcome(workload, copy(workload, 0)), "ok") << out;
    EXPECT_THAT(outcome(workload, copy(workload, 1)), HasSubstr("out[700, 2] was never written")) << out;
  }
  const Workload gapped = copy_to(R"({"strides": [1500, 1]})");
  EXPECT_THAT(outcome(gapped, copy(gapped, 3)),
              HasSubstr("out of bounds, in a gap between the elements of out: 7 at offset 1050003"));

  for (const char* out : {R"({"strides": [1, 200000]})", R"({"strides": [4, 1]})"}) {
    const Workload large = copy_to(out, 200'000);
    const compiler::Runnable right = copy(large, 0);
    EXPECT_THAT(bench().trial({large, copy(large, 2), &right}, {}).message, HasSubstr("out[700, 2] is "))
        << out;
  }
}

TEST_P(Flaws, ABufferHasNoMoreAlignmentThanItPromises) {
  const Workload aligned = copy_to("{}");
  EXPECT_EQ(outcome(aligned, copy(aligned, 4)), "ok");
  const Workload unaligned = copy_to(R"({"alignment": 4})");
  EXPECT_EQ(outcome(unaligned, copy(unaligned, 0)), "ok");
  if (device().backend == Backend::cuda) {
    EXPECT_THAT(outcome(unaligned, copy(unaligned, 4)), HasSubstr("is 0 and should be"));
  }
}

TEST_P(Flaws, AWrongIndexIsFound) {
  const Workload workload = workload_from(
      R"({"op": "gather", "inputs": {"x": [50], "index": {"shape": [900], "dtype": "int64"}}})");
  const auto pick = [&](int flaw) {
    return outcome(workload, make(workload, portable_source("pick", kGather), 900,
                                  {BufferRef{"x"}, BufferRef{"index"}, BufferRef{"out"}, int32(50),
                                   int32(900), int32(flaw)}));
  };
  EXPECT_EQ(pick(0), "ok");
  for (const int flaw : {1, 2, 3, 4}) EXPECT_THAT(pick(flaw), HasSubstr("and should be")) << flaw;
}

TEST_P(Flaws, EachOutputOfIntegersMustBeRightToTheLastBit) {
  const Workload workload =
      workload_from(R"({"op": "graph", "inputs": {"x": {"shape": [500], "dtype": "int64"}},
      "nodes": [{"op": "elementwise", "inputs": {"x": "x"}, "expr": "x - 3"},
                {"op": "elementwise", "inputs": {"x": "x"}, "expr": "x > 0"}],
      "outputs": {"less": 0, "positive": 1}})");
  const auto run = [&](int flaw) {
    return outcome(workload,
                   make(workload, portable_source("integers", kIntegers), 500,
                        {BufferRef{"x"}, BufferRef{"less"}, BufferRef{"positive"}, int32(500), int32(flaw)}));
  };
  EXPECT_EQ(run(0), "ok");
  EXPECT_THAT(run(1),
              testing::ContainsRegex(R"(less\[[0-9]+\] is [0-9]{19} and should be [0-9]{19} for x = )"));
  EXPECT_THAT(run(2), testing::ContainsRegex(R"(positive\[[0-9]+\] is 1 and should be 0 for x = 0;)"));
  EXPECT_THAT(run(3), HasSubstr("is 255 and should be 1"));
  EXPECT_THAT(run(4), HasSubstr("positive[5] was never written"));
}

}  // namespace
}  // namespace kernmill::worker
