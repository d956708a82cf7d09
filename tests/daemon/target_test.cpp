// What names a workload: its keys, which never change, and its label.

#include "daemon/target.hpp"

#include <algorithm>
#include <set>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

namespace kernmill::daemon {
namespace {

/// Single quotes stand for double ones.
Workload parsed(std::string members) {
  std::ranges::replace(members, '\'', '"');
  return Workload::parse(parse_json('{' + members + '}'));
}

const DeviceInfo kHopper{.backend = Backend::cuda,
                         .name = "NVIDIA H200",
                         .vendor = "NVIDIA",
                         .driver = "580.82.07, CUDA 13.0",
                         .compute_capability = 90,
                         .limits = {.units = 132, .max_block_threads = 1024, .memory_bytes = 1 << 30}};
const DeviceInfo kCpu{.name = "pthread", .driver = "3.1", .is_cpu = true, .limits = {.vector_width = 8}};

const std::string kImages = "'inputs': {'x': [2, 4, 9, 9], 'w': [4, 4, 3, 3]}";
const std::string kKernel =
    "'op': 'custom', 'kernel': 'k', 'grid': [1], 'block': [1], 'args': [{'name': 'y', 'role': 'output', "
    "'shape': [1]}]";

struct Pinned {
  std::string workload;
  std::string_view key;
  std::string_view sizeless_key;
  std::string_view entry_key;  ///< On kHopper, for a request with no constraints.
};

// The first 16 digits of what version 0.1.0 gave. Stores and buckets are full of these: if one changes, mend
// the code and not the table.
// clang-format off
const std::vector<Pinned> kPinned{
    {"'op': 'conv2d', " + kImages,
     "7233ac239c3b6eaf", "5e8f19f4e0490c4f", "12578d630e664b6f"},
    {"'op': 'conv2d', 'dtype': 'float16', 'layout': 'nhwc', 'stride': [2, 1], 'padding': 'same', 'dilation': 2, 'groups': 2,"
     " 'inputs': {'x': [2, 9, 9, 4], 'w': [6, 3, 3, 2], 'bias': [6], 'skip': [6]}, 'epilogue': 'relu(out + skip) * 0.1'",
     "ba399d2f1d03eaff", "3590be8775060f57", "9dbabcfacc82b67f"},
    {"'op': 'conv2d_transpose', 'stride': 2, 'output_padding': 1, " + kImages,
     "39c306167d59b51d", "629f58d371bbcb05", "b01ec874e9d23592"},
    {"'op': 'conv2d_grad', " + kImages,
     "de62416e8d4b47e5", "c11df9b7027050fc", "0dc85babd4538ff8"},
    {"'op': 'conv2d_grad', 'outputs': ['dw'], 'math': 'tf32', " + kImages,
     "48cce42c0afe6ac0", "1d6d56973d5c47ab", "02bd67556dca4f6f"},
    {"'op': 'dense', 'inputs': {'x': [8, 16], 'w': [4, 16], 'bias': [4]}",
     "53d877e701658a1f", "6b592f875d2be508", "d6f11439434e5fac"},
    {"'op': 'matmul', 'dtype': 'bfloat16', 'transpose_b': true, 'inputs': {'a': [3, 8, 16], 'b': [4, 16]}",
     "0196281dd6a7cd48", "f5b4a389769e66cf", "a63f14f8c181062e"},
    {"'op': 'elementwise', 'inputs': {'a': [4, 6], 'b': []}, 'expr': 'where(a>=1e-3, -a/pi, max(b, -inf)) - (a - 2)'",
     "68dea5854a9f9468", "2c69f4fba9759d15", "e82fcb9236a7d60a"},
    {"'op': 'reduce', 'inputs': {'x': [4, 6]}",
     "536054bbbdaee9fe", "22e123fcc6a2b439", "c8bfed89f9c89cef"},
    {"'op': 'reduce', 'reduction': 'mean', 'axes': [-1], 'keepdims': true, 'inputs': {'x': [4, 6]}, 'expr': 'x * x'",
     "c6873caa813ea957", "acd90c99c75e9d68", "ca8ffbaafe26bf73"},
    {"'op': 'softmax', 'inputs': {'x': [4, 6]}",
     "1e7a7d77a30adb21", "1332c303f977ae61", "1e17c0b1dbf9317d"},
    {"'op': 'softmax', 'axis': 0, 'log': true, 'inputs': {'x': [4, 6]}",
     "56dcc109d4d0a2b1", "9289c7ff0b6e6282", "d34e358a79927ef0"},
    {"'op': 'layer_norm', 'inputs': {'x': [4, 6], 'scale': [6], 'bias': [6]}",
     "64364c8c69574425", "af405c78c385925d", "a95eba98b38de2bb"},
    {"'op': 'rms_norm', 'epsilon': 1e-6, 'inputs': {'x': [4, 6]}",
     "8fa3ec8de195fc52", "e303b837f336d204", "c27dda9a64bf1f6e"},
    {"'op': 'pool2d', 'kernel': 2, 'inputs': {'x': [2, 4, 9, 9]}",
     "20f36419ee9ec67f", "29f9a57098009ba7", "2da95a1b1d509e48"},
    {"'op': 'pool2d', 'mode': 'avg', 'kernel': 3, 'stride': 2, 'padding': 1, 'ceil_mode': true, 'inputs': {'x': [2, 4, 9, 9]}",
     "975e272e9d81a3be", "b177c2c04bae9a17", "c6e718147df2bc6f"},
    {"'op': 'transpose', 'perm': [2, 0, 1], 'inputs': {'x': [2, 3, 4]}",
     "9d99741341579bab", "1c4617d12841180f", "c343853f0d9a54cd"},
    {kKernel + ", 'source': {'opencl': 'a\\nb\\n'}",
     "61a7560904b76a29", "77495425fcd6ff9a", "8de742898eaa9f90"},
    {kKernel + ", 'source': {'opencl': 'a\\r\\nb'}",
     "b24adc70acf2cecc", "f32e616865d6b5ff", "e5e32262738671ec"},
    {"'op': 'custom', 'kernel': 'k<float,TILE>', 'source': {'cuda': 'a', 'opencl': 'b'}, 'headers': {'h.h': 'c'}, 'options': ['-w'],"
     " 'params': {'n': 64}, 'knobs': {'TILE': [16, 32], 'T': ['int', 0.5]}, 'constraints': ['n % TILE == 0'], 'tolerance': 0.01,"
     " 'args': [{'name': 'x', 'role': 'input', 'shape': ['n'], 'range': [0, 'n']}, {'name': 'y', 'role': 'output', 'shape': ['n'], 'init': 0},"
     " {'name': 's', 'role': 'scratch', 'dtype': 'int8', 'shape': ['TILE']}, {'name': 'a', 'dtype': 'float32', 'value': 2.5},"
     " {'name': 'n', 'dtype': 'int32', 'value': 'n'}], 'grid': ['ceil_div(n, TILE)'], 'block': ['TILE', 1], 'shared_bytes': '4 * TILE',"
     " 'reference': {'op': 'elementwise', 'inputs': {'x': ['n']}, 'expr': '2.5 * x'}",
     "115ebb7ec097fdf5", "0ac27042af334dc4", "b4791f30228f7daf"},
};
// clang-format on

TEST(Keys, OfEveryOperatorAreThoseOfTheFirstRelease) {
  for (const Pinned& pinned : kPinned) {
    SCOPED_TRACE(pinned.workload);
    const Workload workload = parsed(pinned.workload);
    EXPECT_EQ(workload.key().substr(0, 16), pinned.key);
    EXPECT_EQ(workload.sizeless_key().substr(0, 16), pinned.sizeless_key);
    EXPECT_EQ(make_target(workload, kHopper, {}).key.substr(0, 16), pinned.entry_key);
  }
}

TEST(Keys, OfDevicesAndConstraintsAreThoseOfTheFirstRelease) {
  const auto key = [](const DeviceInfo& device, const Constraints& constraints) {
    return make_target(parsed(kPinned.front().workload), device, constraints).key;
  };
  EXPECT_EQ(key(kHopper, {}), "12578d630e664b6f9dbd7516f810abe9b9c3b05c66611cc8dd902226ba3abebe");
  EXPECT_EQ(key(kHopper, {.features = {}}),
            "12578d630e664b6f9dbd7516f810abe9b9c3b05c66611cc8c96b5d5deae40af0");
  EXPECT_EQ(key(kHopper, {.max_scratch_bytes = 4096}),
            "12578d630e664b6f9dbd7516f810abe9b9c3b05c66611cc846b6e2d3bc47941e");
  EXPECT_EQ(key(kCpu, {}), "244e9b3a1232f130046bc9db273102bb88dae011af39dd6dc96b5d5deae40af0");
  // A feature that no plan of the workload could use is no part of its key.
  EXPECT_EQ(key(kHopper, {.features = {"tensor_map", "from_a_later_version"}}), key(kHopper, {}));
  EXPECT_EQ(Constraints().features, Features{"tensor_map"});
}

TEST(Labels, TellWorkloadsApart) {
  const std::string sum =
      "'op': 'elementwise', 'inputs': {'x': [4]}, 'expr': 'x + 1.5 * x + 2.5 * x + 3.5 * x + 4.5 * x + 5.5 * "
      "x + 6.5 * x + ";
  std::vector<std::string> workloads{sum + "1'", sum + "2'", "'op': 'conv2d', 'stride': 2, " + kImages,
                                     "'op': 'conv2d', 'math': 'tf32', " + kImages};
  for (const Pinned& pinned : kPinned) workloads.push_back(pinned.workload);
  std::set<std::string> labels;
  for (const std::string& workload : workloads)
    EXPECT_TRUE(labels.insert(label_of(parsed(workload))).second) << workload;
}

TEST(Labels, LeaveOutDefaults) {
  EXPECT_EQ(label_of(parsed("'op': 'softmax', 'inputs': {'x': [64, 1000]}")), "softmax float32 x[64, 1000]");
  EXPECT_EQ(label_of(parsed("'op': 'conv2d', 'stride': 2, 'epilogue': 'relu(out)', " + kImages)),
            "conv2d float32 x[2, 4, 9, 9] w[4, 4, 3, 3] epilogue=\"relu(out)\" stride=[2,2]");
}

TEST(Labels, ShowViewsRangesAndAGraphsNamesAsText) {
  EXPECT_EQ(label_of(parsed("'op': 'softmax', 'ranges': {'T': [2, 9]}, "
                            "'inputs': {'x': {'shape': ['T', 8], 'dtype': 'float16', 'strides': [1, 'T']}}")),
            "softmax float32 x[T, 8](float16, strides [1, T]) T=2..9");
  EXPECT_THAT(
      label_of(parsed(R"('op': 'graph', 'inputs': {'a\nb': [2]}, 'nodes': [], 'outputs': {'y': 'a\nb'})")),
      testing::AllOf(testing::StartsWith(R"(graph float32 "a\)"), testing::Not(testing::HasSubstr("\n"))));
}

TEST(Targets, HaveTheFeatureForRangesOnlyWithRanges) {
  const Workload plain = parsed("'op': 'softmax', 'inputs': {'x': [4]}");
  EXPECT_EQ(make_target(plain, {}, {.features = {"ranges"}}).key, make_target(plain, {}, {}).key);
  const Workload ranged = parsed("'op': 'softmax', 'ranges': {'T': [2, 9]}, 'inputs': {'x': ['T']}");
  EXPECT_EQ(make_target(ranged, {}, {}).constraints.features, Features{"ranges"});
}

}  // namespace
}  // namespace kernmill::daemon
