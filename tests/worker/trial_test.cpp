// Trials of right and of deliberately broken kernels, in real workers on every device.

#include <algorithm>
#include <thread>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "core/error.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/portable.hpp"

namespace kernmill::worker {
namespace {

using testing::AllOf;
using testing::HasSubstr;

MATCHER(passes, "") {
  *result_listener << to_string(arg.status) << ": " << arg.message;
  return arg.status == TrialStatus::ok;
}

MATCHER_P2(fails, status, words, "") {
  *result_listener << to_string(arg.status) << ": " << arg.message;
  return arg.status == status && arg.message.find(words) != std::string::npos;
}

/// What the kernel below does wrong. It is an argument, so that one compile serves them all.
enum class Flaw {
  none,
  writes_half,
  drops_last_term,
  writes_past_end,
  writes_before_start,
  writes_input,
  reads_past_end,
  loses_precision,
  trusts_scratch,
  wrong_in_one_place,
  crashes,
  never_ends,
};

constexpr std::string_view kDense = R"(
KERNEL void dense(GLOBAL float* x, GLOBAL const float* w, GLOBAL float* out, GLOBAL volatile float* spare,
                  int rows, int columns, int depth, int flaw) {
  const int i = ITEM, count = rows * columns;
  if (i >= count || (flaw == 1 && i >= count / 2)) return;
  float sum = 0;
  for (int part = 0; part < depth; part += 256) {
    float inner = 0;
    for (int k = part; k < min(part + 256, depth - (flaw == 2)); ++k) {
      const float a = x[i / columns * depth + k];
      inner += (flaw == 7 ? floor(a * 1024) / 1024 : a) * w[i % columns * depth + k];
    }
    sum += inner;
  }
  if (flaw == 3 && i == 0) out[count] = sum;
  if (flaw == 4 && i == 0) out[-2] = sum;
  if (flaw == 5 && i == 0) x[5] = 7;
  if (flaw == 6 && i == count / 3) sum += 0 * x[rows * depth];
  if (flaw == 8 && spare[0] > 0) sum *= 1.000001f;
  if (flaw == 9 && i == count / 3) sum += 1;
  if (flaw == 10) *(GLOBAL volatile float*)(size_t)(8 * flaw) = sum;
  while (flaw == 11) spare[0] = sum;
  out[i] = sum;
})";

Scalar int32(int64_t value) { return {DType::int32, value}; }

std::vector<Buffer> buffers_of(const Workload& workload) {
  std::vector<Buffer> buffers;
  for (const TensorDesc& input : workload.inputs()) {
    if (std::ranges::count(workload.outputs(), input) == 0) buffers.push_back({input, Role::input});
  }
  for (const TensorDesc& output : workload.outputs()) {
    buffers.push_back({output, workload.input(output.name) != nullptr ? Role::inout : Role::output});
  }
  return buffers;
}

struct Case {
  Workload workload;
  compiler::Runnable runnable;
};

class Trials : public OnEachDevice {
 protected:
  /// A plan of one launch of `items` threads. Each source is compiled once.
  Case make(const Workload& workload, const Source& source, int64_t items, std::vector<Argument> args) {
    auto [built, is_new] = built_.try_emplace(source.digest());
    if (is_new) built->second = build_runnable(bench(), workload, {.steps = {{source}}});
    compiler::Runnable runnable = built->second;
    runnable.plan.workload = workload.text();
    runnable.plan.buffers = buffers_of(workload);
    Launch& launch = runnable.plan.launches.front();
    launch.block = source.block;
    launch.grid[0] = ceil_div(items, source.block[0]);
    launch.args = std::move(args);
    return {workload, runnable};
  }

  Case dense(Flaw flaw, int rows = 37, int columns = 5, int depth = 70) {
    const std::string json = fmt::format(
        R"({{"op": "dense", "inputs": {{"x": [{0}, {2}], "w": [{1}, {2}]}}}})", rows, columns, depth);
    Case made = make(workload_from(json), portable_source("dense", kDense), rows * columns,
                     {BufferRef{"x"}, BufferRef{"w"}, BufferRef{"out"}, BufferRef{"spare"}, int32(rows),
                      int32(columns), int32(depth), int32(static_cast<int>(flaw))});
    made.runnable.plan.buffers.push_back({{"spare", DType::float32, {1}}, Role::scratch});
    return made;
  }

  compiler::Verdict trial(const Case& tried, const Case* oracle = nullptr) {
    return bench().trial({tried.workload, tried.runnable, oracle != nullptr ? &oracle->runnable : nullptr},
                         {});
  }

 private:
  std::map<std::string, compiler::Runnable> built_;
};
KERNMILL_ON_EACH_DEVICE(Trials);

TEST_P(Trials, FindEachFlawAndSayWhereItIs) {
  const compiler::Verdict right = trial(dense(Flaw::none));
  EXPECT_THAT(right, passes());
  EXPECT_GT(right.time_us, 0);

  constexpr TrialStatus kWrong = TrialStatus::wrong_result;
  EXPECT_THAT(trial(dense(Flaw::writes_half)), fails(kWrong, "out[18, 2] was never written"));
  EXPECT_THAT(trial(dense(Flaw::writes_past_end)), fails(kWrong, "past the end of out"));
  EXPECT_THAT(trial(dense(Flaw::writes_before_start)), fails(kWrong, "at index -2"));
  EXPECT_THAT(trial(dense(Flaw::writes_input)), fails(kWrong, "wrote to an input: x[0, 5]"));
  EXPECT_THAT(trial(dense(Flaw::loses_precision)), fails(kWrong, "on inputs of random numbers"));
  EXPECT_THAT(trial(dense(Flaw::trusts_scratch)), fails(kWrong, "two runs"));

  EXPECT_THAT(trial(dense(Flaw::none, 1, 1, 500'000)), passes());
  EXPECT_THAT(trial(dense(Flaw::drops_last_term, 1, 1, 500'000)),
              fails(kWrong, "on inputs of whole numbers"));

  // One element in a million is past the reach of samples.
  EXPECT_THAT(trial(dense(Flaw::reads_past_end, 1001, 999, 3)), fails(kWrong, "out[333, 666] is nan"));
  const Case large = dense(Flaw::none, 1001, 999, 3);
  EXPECT_THAT(trial(large), passes());
  EXPECT_THAT(trial(dense(Flaw::wrong_in_one_place, 1001, 999, 3), &large),
              fails(kWrong, "out[333, 666] is"));
}

TEST_P(Trials, BlameOnlyTheKernelThatCrashesOrHangs) {
  EXPECT_THAT(trial(dense(Flaw::crashes)), fails(TrialStatus::crashed, ""));
  EXPECT_THAT(trial(dense(Flaw::none)), passes());
  EXPECT_THAT(trial(dense(Flaw::never_ends)), fails(TrialStatus::timeout, "still running"));
  EXPECT_THAT(trial(dense(Flaw::none)), passes());

  const Case endless = dense(Flaw::never_ends);
  std::stop_source source;
  const std::jthread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    source.request_stop();
  });
  const compiler::TrialRequest request{
      .workload = endless.workload, .candidate = endless.runnable, .time_to_beat_us = 1e7};
  EXPECT_THAT([&] { bench().trial(request, source.get_token()); },
              testing::Throws<Error>(testing::Property(&Error::code, ErrorCode::cancelled)));

  const compiler::Build broken = bench().build(portable_source("f", "KERNEL void f() {\n  nonsense;\n}"), {});
  EXPECT_EQ(broken.status, TrialStatus::compile_error);
  EXPECT_THAT(broken.log, AllOf(HasSubstr("nonsense"), testing::ContainsRegex("[:(]2[:)]")));
}

TEST_P(Trials, RefuseWhatCannotBeLaunched) {
  Case wide = dense(Flaw::none);
  wide.runnable.plan.launches[0].block[0] = 8192;
  EXPECT_THAT(trial(wide), fails(TrialStatus::rejected, "block of 8192 threads"));

  Case stranger = dense(Flaw::none);
  stranger.runnable.plan.buffers[0].tensor.shape[0] += 1;
  EXPECT_THAT(trial(stranger), fails(TrialStatus::rejected, "the workload has no input"));

  Case damaged = dense(Flaw::none);
  const std::string digest(64, '0');
  damaged.runnable.binaries[digest] = std::make_shared<const std::string>("not code");
  damaged.runnable.plan.launches[0].binary = digest;
  EXPECT_THAT(trial(damaged), fails(TrialStatus::launch_error, "damaged"));

  const auto fails_with = [](ErrorCode code, const std::string& words) {
    return testing::Throws<Error>(
        AllOf(testing::Property(&Error::code, code), testing::Property(&Error::what, HasSubstr(words))));
  };
  EXPECT_THAT([&] { trial(dense(Flaw::none, 1 << 20, 1, 1 << 20)); },
              fails_with(ErrorCode::too_large, "4096.00 GiB"));
  Case greedy = dense(Flaw::none);
  greedy.runnable.plan.buffers.back().tensor.shape = {int64_t{1} << 40};
  EXPECT_EQ(trial(greedy).status, TrialStatus::rejected);
  const compiler::TrialRequest from_a_larger_machine{
      .workload = greedy.workload, .candidate = greedy.runnable, .passed_before = true};
  EXPECT_THAT([&] { bench().trial(from_a_larger_machine, {}); }, fails_with(ErrorCode::too_large, "scratch"));

  WorkerPool::Options options = test_pool_options();
  options.background_memory_bytes = 1 << 20;
  WorkerPool capped(options);
  const Case large = dense(Flaw::none, 1024, 1, 1024);
  EXPECT_THAT(
      ([&] { capped.bench(device(), Urgency::background)->trial({large.workload, large.runnable}, {}); }),
      fails_with(ErrorCode::device_busy, "may use 1.0 MiB"));
  EXPECT_THAT(capped.bench(device(), Urgency::foreground)->trial({large.workload, large.runnable}, {}),
              passes());
  EXPECT_EQ(capped.trials(), 1);
  EXPECT_EQ(capped.compiles(), 0);

  EXPECT_THAT(trial(dense(Flaw::none, 4, 4, 0)), passes());
  Case empty = dense(Flaw::none, 0, 4, 4);
  empty.runnable.plan.launches.clear();
  EXPECT_THAT(trial(empty), passes());

  const Case once = dense(Flaw::none, 256, 16, 64);
  compiler::Runnable often = once.runnable;
  often.plan.launches.resize(20, often.plan.launches.front());
  EXPECT_FALSE(bench().paired_benchmark(once.workload, once.runnable, often, {}).candidate_wins);
}

constexpr std::string_view kCount = R"(
KERNEL void count(GLOBAL const int* keys, GLOBAL float* total, GLOBAL unsigned char* out, int n, int flaw) {
  const int i = ITEM;
  if (i >= n) return;
  total[i] += keys[i] < 100 || keys[i] > 355 ? 1e9f : flaw == 1 && i == 777 ? 0 : keys[i];
  if (flaw != 2 || i != 4321) out[i] = keys[i] - 100;
})";

Workload custom_workload(const std::string& args, const std::string& more = "") {
  return workload_from(
      R"({"op": "custom", "kernel": "f", "source": {"cuda": "x", "opencl": "x"}, "params": {"n": 100000},
      "grid": ["n"], "block": ["1"], "args": )" +
      args + more + "}");
}

Source users(Source source) {
  source.from_user = true;
  return source;
}

TEST_P(Trials, CheckAUsersKernelOnEveryElementAgainstAnOracle) {
  const auto count = [&](int flaw, const std::string& keys = "int32", DType n = DType::int32) {
    const Workload workload = custom_workload(R"([
        {"name": "keys", "role": "input", "dtype": ")" +
                                              keys + R"(", "shape": ["n"], "range": [100, 355]},
        {"name": "total", "role": "inout", "dtype": "float32", "shape": ["n"]},
        {"name": "out", "role": "output", "dtype": "uint8", "shape": ["n"]},
        {"name": "size", "dtype": "int32", "value": "n"}, {"name": "flaw", "dtype": "int32", "value": "0"}])");
    return make(
        workload, users(portable_source("count", kCount)), 100'000,
        {BufferRef{"keys"}, BufferRef{"total"}, BufferRef{"out"}, Scalar{n, int64_t{100'000}}, int32(flaw)});
  };
  const Case right = count(0);
  // Its bytes take every value, the poison's among them.
  EXPECT_THAT(trial(right), passes());
  EXPECT_THAT(trial(right, &right), passes());
  EXPECT_THAT(trial(count(1), &right), fails(TrialStatus::wrong_result, "total[777] is"));
  EXPECT_THAT(trial(count(2)), fails(TrialStatus::wrong_result, "out[4321] was never written"));

  EXPECT_THAT(trial(count(0, "int32", DType::int64)), fails(TrialStatus::rejected, "argument 4 ('size')"));
  EXPECT_THAT(trial(count(0, "int32", DType::float32)), fails(TrialStatus::rejected, "argument 4 ('size')"));
  // NVIDIA's OpenCL binaries do not say what a pointer points at.
  if (GetParam() != DeviceKind::opencl_gpu) {
    EXPECT_THAT(trial(count(0, "float32")), fails(TrialStatus::rejected, "argument 1 ('keys')"));
  }
  Case short_of_one = right;
  short_of_one.runnable.plan.launches[0].args.pop_back();
  EXPECT_THAT(trial(short_of_one), fails(TrialStatus::rejected, "has 5 parameters, and 4 arguments"));
}

TEST_P(Trials, CheckAUsersKernelAgainstABuiltInReferenceWithinItsTolerance) {
  const auto logarithm = [&](double factor, const std::string& more) {
    const Workload workload = custom_workload(
        R"([
        {"name": "a", "role": "input", "dtype": "float32", "shape": ["n"]},
        {"name": "y", "role": "output", "dtype": "float32", "shape": ["n"]},
        {"name": "factor", "dtype": "float32", "value": 1}])",
        R"j(, "reference": {"op": "elementwise", "inputs": {"a": ["n"]}, "expr": "log(a)"})j" + more);
    const Source source = portable_source("f", R"(
        KERNEL void f(GLOBAL const float* a, GLOBAL float* y, float factor) { y[ITEM] = log(a[ITEM]) * factor; })");
    return make(workload, users(source), 100'000,
                {BufferRef{"a"}, BufferRef{"y"}, Scalar{DType::float32, factor}});
  };
  // Half of the right results are NaN.
  EXPECT_THAT(trial(logarithm(1, "")), passes());
  EXPECT_THAT(trial(logarithm(1.001, "")), fails(TrialStatus::wrong_result, "and should be"));
  EXPECT_THAT(trial(logarithm(1.001, R"(, "tolerance": 0.01)")), passes());
}

}  // namespace
}  // namespace kernmill::worker
