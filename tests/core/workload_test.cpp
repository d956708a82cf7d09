#include <set>
#include <utility>

#include "tests/core/helpers.hpp"

namespace kernmill {
namespace {

const std::string kConv = "'op': 'conv2d', 'inputs': {'x': [2, 4, 9, 8], 'w': [6, 4, 3, 3]}";
const std::string kGrad = "'op': 'conv2d_grad', 'inputs': {'x': [2, 4, 9, 8], 'w': [6, 4, 3, 3]}";
const std::string kUp = "'op': 'conv2d_transpose', 'inputs': {'x': [2, 4, 5, 5], 'w': [4, 3, 3, 3]}";
const std::string kPool = "'op': 'pool2d', 'inputs': {'x': [1, 2, 6, 7]}";
const std::string kReduce = "'op': 'reduce', 'inputs': {'x': [2, 3, 4]}";
const std::string kDense = "'op': 'dense', 'inputs': {'x': [5, 7], 'w': [3, 7]}";

TEST(Workload, HasTheRightResultAndParsesBackFromItsText) {
  const std::vector<std::pair<std::string, Shape>> cases{
      {kConv, {2, 6, 7, 6}},
      {kConv + ", 'stride': 2, 'padding': 'same'", {2, 6, 5, 4}},
      {kConv + ", 'dilation': [2, 1], 'padding': [0, 1, 2, 3]", {2, 6, 7, 10}},
      {"'op': 'conv2d', 'layout': 'nhwc', 'groups': 2, 'inputs': {'x': [0, 9, 8, 4], 'w': [6, 3, 1, 2]}",
       {0, 7, 8, 6}},
      {kUp + ", 'stride': 2, 'padding': 1, 'output_padding': [1, 0], 'groups': 2", {2, 6, 10, 9}},
      {kGrad + ", 'outputs': ['dw']", {6, 4, 3, 3}},
      {kPool + ", 'kernel': 2", {1, 2, 3, 3}},
      {kPool + ", 'kernel': 2, 'ceil_mode': true, 'mode': 'avg', 'count_include_pad': false", {1, 2, 3, 4}},
      {kPool + ", 'kernel': 1, 'stride': 2, 'ceil_mode': true", {1, 2, 3, 4}},
      {kPool + ", 'kernel': 7, 'stride': 2, 'ceil_mode': true", {1, 2, 1, 1}},
      {"'op': 'dense', 'inputs': {'x': [7], 'w': [3, 7], 'bias': [3], 's': []}, 'epilogue': 'out * s'", {3}},
      {"'op': 'matmul', 'inputs': {'a': [2, 1, 7, 5], 'b': [3, 7, 4]}, 'transpose_a': true", {2, 3, 5, 4}},
      {"'op': 'matmul', 'inputs': {'a': [4, 0], 'b': [5, 0]}, 'transpose_b': true, 'math': 'tf32'", {4, 5}},
      {"'op': 'elementwise', 'inputs': {'a': [3], 'unread': [2, 1]}, 'expr': '-a'", {2, 3}},
      {"'op': 'elementwise', 'inputs': {'a': [0, 1], 'b': [1, 5]}, 'expr': 'a + b'", {0, 5}},
      {kReduce, {}},
      {kReduce + ", 'axes': [-1, 0], 'keepdims': true, 'reduction': 'max'", {1, 3, 1}},
      {"'op': 'reduce', 'inputs': {'x': []}", {}},
      {"'op': 'softmax', 'inputs': {'x': [4, 0]}, 'log': true", {4, 0}},
      {"'op': 'rms_norm', 'inputs': {'x': [2, 3, 4], 'scale': [3, 4]}, 'axis': 1, 'epsilon': 0", {2, 3, 4}},
      {"'op': 'transpose', 'inputs': {'x': [2, 3, 4]}, 'perm': [2, 0, 1]", {4, 2, 3}},
  };
  std::set<std::string> keys;
  for (const auto& [text, shape] : cases) {
    const Workload workload = workload_of(text);
    EXPECT_EQ(workload.outputs().front().shape, shape) << text;
    expect_parses_back(workload);
    EXPECT_TRUE(keys.insert(workload.key()).second) << text;
  }
}

TEST(Workload, TwoSpellingsHaveOneKey) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {kConv,
       kConv + ", 'stride': [1, 1], 'padding': 'valid', 'groups': 1.0, 'layout': 'NCHW', 'dtype': 'fp32'"},
      {kConv, kConv + ", 'epilogue': '(out)', 'math': 'strict', 'dilation': null"},
      {kConv + ", 'stride': 2, 'padding': 'same'", kConv + ", 'stride': 2, 'padding': [1, 0, 1, 1]"},
      {kConv + ", 'padding': [1, 2]", kConv + ", 'padding': [1, 2, 1, 2]"},
      {kGrad,
       "'op': 'conv2d_grad', 'outputs': ['dw', 'dx'], 'inputs': {'w': [6, 4, 3, 3], 'x': [2, 4, 9, 8], 'dy': "
       "[2, 6, 7, 6]}"},
      {kDense + ", 'dtype': 'bfloat16'", kDense + ", 'dtype': 'BF16', 'math': 'tf32'"},
      {kDense + ", 'epilogue': 'max(out,0)*2.0'", kDense + ", 'epilogue': ' ( max( out, 0. ) ) * 2 '"},
      {kReduce, kReduce + ", 'axes': [2, -2, 0], 'expr': 'x', 'math': 'tf32'"},
      {kReduce + ", 'axes': 1", kReduce + ", 'axes': [-2]"},
      {kPool + ", 'kernel': 2", kPool + ", 'kernel': [2, 2], 'stride': 2, 'count_include_pad': false"},
      {"'op': 'softmax', 'inputs': {'x': [128e6, 16.0]}",
       "'op': 'softmax', 'inputs': {'x': [128000000, 16]}, 'axis': 1"},
  };
  for (const auto& [one, other] : cases) EXPECT_EQ(workload_of(one).key(), workload_of(other).key()) << other;
}

TEST(Workload, EveryAttributeReachesBothKeys) {
  const std::string matmul = "'op': 'matmul', 'inputs': {'a': [4, 4], 'b': [4, 4]}";
  const std::string norm = "'inputs': {'x': [4, 4]}, 'op': ";
  const std::string avg = kPool + ", 'kernel': 3, 'padding': 1, 'mode': 'avg'";
  const std::vector<std::string> cases{kConv,
                                       kConv + ", 'stride': [1, 2]",
                                       kConv + ", 'dilation': 2",
                                       kConv + ", 'math': 'tf32'",
                                       kConv + ", 'dtype': 'half'",
                                       kConv + ", 'epilogue': '-out'",
                                       kGrad,
                                       kGrad + ", 'outputs': 'dx'",
                                       kUp + ", 'stride': 2",
                                       kUp + ", 'stride': 2, 'groups': 2",
                                       kUp + ", 'stride': 2, 'output_padding': 1",
                                       matmul,
                                       matmul + ", 'transpose_a': true",
                                       matmul + ", 'transpose_b': true",
                                       kReduce,
                                       kReduce + ", 'keepdims': true",
                                       kReduce + ", 'reduction': 'min'",
                                       kReduce + ", 'axes': 0",
                                       kReduce + ", 'expr': 'x * x'",
                                       norm + "'softmax'",
                                       norm + "'softmax', 'log': true",
                                       norm + "'softmax', 'axis': 0",
                                       norm + "'layer_norm'",
                                       norm + "'rms_norm'",
                                       norm + "'rms_norm', 'epsilon': 1e-6",
                                       norm + "'rms_norm', 'axis': 0",
                                       avg,
                                       avg + ", 'count_include_pad': false",
                                       avg + ", 'ceil_mode': true",
                                       avg + ", 'layout': 'nhwc'",
                                       kPool + ", 'kernel': 3, 'padding': 1"};
  std::set<std::string> keys;
  for (const std::string& text : cases) {
    const Workload workload = workload_of(text);
    EXPECT_TRUE(keys.insert(workload.key()).second && keys.insert(workload.sizeless_key()).second) << text;
  }
}

// Keys are stored: a change of the canonical text would turn every cached plan into a miss.
TEST(Workload, KeepsItsCanonicalText) {
  EXPECT_EQ(workload_of(kConv).text(),
            R"({"dilation":[1,1],"dtype":"float32","groups":1,"inputs":{"w":[6,4,3,3],"x":[2,4,9,8]},)"
            R"("layout":"nchw","op":"conv2d","padding":[0,0,0,0],"stride":[1,1]})");
}

TEST(Workload, KeepsTheKeysOfTheFirstRelease) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"'op': 'conv2d_transpose', 'inputs': {'x': [2, 5, 5, 4], 'w': [4, 3, 3, 3], 'bias': [3]}, 'layout': "
       "'nhwc', 'stride': 2, 'math': 'tf32'",
       "ca482a73c97a b7184a487b5d"},
      {"'op': 'conv2d_grad', 'inputs': {'x': [2, 4, 9, 8], 'w': [6, 4, 3, 3]}, 'padding': 'same', 'dtype': "
       "'half'",
       "6bca6dc0acd3 d44241c5afc6"},
      {"'op': 'pool2d', 'inputs': {'x': [1, 2, 6, 7]}, 'kernel': 3, 'mode': 'avg'",
       "24c52ddcb99d cf0449dbd1c5"},
      {"'op': 'dense', 'inputs': {'x': [5, 7], 'w': [3, 7], 'mod': [3]}, 'epilogue': 'mod', 'math': 'tf32'",
       "b3282d211c03 7f6b4666152e"},
      {"'op': 'matmul', 'inputs': {'a': [2, 7, 5], 'b': [7, 4]}, 'transpose_a': true, 'dtype': 'bf16'",
       "4f15f45fe6b3 7f31d7b33bc8"},
      {"'op': 'elementwise', 'inputs': {'index': [3], 'strides': [2, 1], 'int8': []}, 'expr': "
       "'index*int8+1e19'",
       "b4f2e1fdbf5b da1404750a4a"},
      {"'op': 'reduce', 'inputs': {'round': [2, 3]}, 'axes': -1, 'reduction': 'max'",
       "c14bae64109d ee34acd790f3"},
      {"'op': 'softmax', 'inputs': {'x': [2, 3]}", "ad2f1fa11bcb 1332c303f977"},
      {"'op': 'layer_norm', 'inputs': {'x': [2, 3], 'bias': [3], 'scale': [3]}", "a52b053571fe af405c78c385"},
      {"'op': 'transpose', 'inputs': {'x': [2, 3]}, 'perm': [1, 0]", "62ac257d80d8 7fa722fdb31f"},
  };
  for (const auto& [text, keys] : cases) {
    const Workload workload = workload_of(text);
    EXPECT_EQ(workload.key().substr(0, 12) + ' ' + workload.sizeless_key().substr(0, 12), keys) << text;
  }
}

TEST(Workload, SamePaddingAtAnotherSizeIsANeighbour) {
  const std::string same =
      "'op': 'conv2d', 'stride': 2, 'padding': 'same', 'inputs': {'w': [6, 4, 3, 3], 'x': ";
  const Workload odd = workload_of(same + "[2, 4, 9, 9]}");
  const Workload even = workload_of(same + "[5, 4, 8, 8]}");
  EXPECT_EQ(odd.sizeless_key(), even.sizeless_key());
  EXPECT_EQ(even.sizes(), (std::vector<int64_t>{5, 4, 8, 8, 6, 4, 3, 3, 0, 0, 1, 1}));
}

/// "x:0 out:0": the inputs with a batch axis, and the results' axes that follow it.
std::string batch_axes(const Workload& workload) {
  std::string text;
  for (const TensorDesc& tensor : workload.inputs()) {
    if (const auto axis = workload.batch_axis(tensor.name))
      text += tensor.name + ':' + std::to_string(*axis) + ' ';
  }
  const Workload changed = workload.with_batch(11);
  for (size_t i = 0; i < workload.outputs().size(); ++i) {
    const TensorDesc& tensor = workload.outputs()[i];
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const int64_t size = changed.outputs()[i].shape.at(axis);
      if (size != tensor.shape[axis])
        text += tensor.name + (size == 11 ? ':' + std::to_string(axis) : "?") + ' ';
    }
  }
  return text.substr(0, text.size() - 1);
}

TEST(Workload, WithBatchChangesExactlyTheBatchAxes) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {kGrad, "x:0 dy:0 dx:0"},
      {"'op': 'dense', 'inputs': {'x': [3, 3], 'w': [3, 3], 'bias': [3], 'r': [3, 3], 's': [1, 3], 't': "
       "[3]}, 'epilogue': 'out + r * s * t'",
       "x:0 r:0 out:0"},
      {"'op': 'matmul', 'inputs': {'a': [7, 5], 'b': [7, 5]}, 'transpose_a': true", "a:1 out:0"},
      {"'op': 'matmul', 'inputs': {'a': [4, 4], 'b': [4, 4, 4]}", "b:0 out:0"},
      {"'op': 'matmul', 'inputs': {'a': [2, 4, 4], 'b': [1, 4, 4]}", "a:0 out:0"},
      {"'op': 'elementwise', 'inputs': {'a': [1, 4], 'b': [1, 1], 'c': [4]}, 'expr': 'a * c'",
       "a:0 b:0 out:0"},
      {kReduce + ", 'axes': [0], 'keepdims': true", "x:0"},
      {kReduce + ", 'axes': [1]", "x:0 out:0"},
      {"'op': 'layer_norm', 'inputs': {'x': [4, 4], 'scale': [4]}", "x:0 out:0"},
      {"'op': 'layer_norm', 'inputs': {'x': [4, 4], 'scale': [4, 4]}, 'axis': 0", "x:0 scale:0 out:0"},
      {"'op': 'transpose', 'inputs': {'x': [2, 3, 4]}, 'perm': [1, 2, 0]", "x:0 out:2"},
  };
  for (const auto& [text, axes] : cases) {
    const Workload workload = workload_of(text);
    EXPECT_EQ(batch_axes(workload), axes);
    const Workload changed = workload.with_batch(11);
    EXPECT_EQ(changed.batch(), 11);
    EXPECT_EQ(changed.sizeless_key(), workload.sizeless_key());
    std::vector<TensorDesc> inputs = workload.inputs();
    for (TensorDesc& tensor : inputs) {
      if (const auto axis = workload.batch_axis(tensor.name)) tensor.shape[*axis] = 11;
    }
    EXPECT_EQ(changed.inputs(), inputs) << text;
  }
  EXPECT_FALSE(
      workload_of("'op': 'dense', 'inputs': {'x': [7], 'w': [3, 7], 'r': [3]}, 'epilogue': 'out + r'")
          .batch());
  EXPECT_FALSE(workload_of("'op': 'elementwise', 'inputs': {'a': []}, 'expr': 'a'").batch());
}

TEST(Workload, EffortCountsWhatIsUsed) {
  const Workload both = workload_of(kGrad);
  const Workload dx = both.only(std::vector<std::string>{"dx"});
  EXPECT_EQ(dx.key(), workload_of(kGrad + ", 'outputs': ['dx']").key());
  EXPECT_EQ(dx.used_inputs(), (std::vector{*both.input("w"), *both.input("dy")}));
  EXPECT_EQ(effort_of(dx).flops, 2 * (2 * 6 * 7 * 6) * (4 * 3 * 3));
  EXPECT_EQ(effort_of(dx).bytes, 4 * (216 + 504 + 576));
  EXPECT_EQ(effort_of(both).flops, 2 * effort_of(workload_of(kConv)).flops);
  EXPECT_EQ(effort_of(workload_of(kDense)).flops, 2 * 5 * 7 * 3);
  EXPECT_EQ(
      effort_of(workload_of("'op': 'elementwise', 'inputs': {'a': [3], 'b': [2, 1]}, 'expr': '-a'")).bytes,
      4 * (3 + 6));
}

TEST(Workload, RefusesWithThePlaceAndTheCause) {
  const std::string map = "'op': 'elementwise', 'expr': '1', 'inputs': ";
  const std::string dense = "'op': 'dense', 'inputs': {'x': [5, 7], 'w': [3, 7], ";
  const std::vector<Refused> cases{
      {"", "/op", "\"op\" is missing"},
      {"'op': 'conv4d'", "/op", "expected one of"},
      {kConv + ", 'layout': 'nchw4c'", "/layout", "expected one of"},
      {"'op': 'conv2'", "/op", "did you mean \"conv2d\""},
      {"'op': 'fft'", "/op", "expected one of: conv2d, "},
      {"'op': 'dense'", "/inputs", "is missing"},
      {kConv + ", 'strides': 2", "/strides", "did you mean \"stride\""},
      {kConv + ", 'a/b~': 2", "/a~1b~0", "unknown field"},
      {kConv + ", 'stride': 0", "/stride", "from 1 to"},
      {kConv + ", 'stride': [1, 1.5]", "/stride/1", "\"stride[1]\" must be a whole number"},
      {kConv + ", 'stride': true", "/stride", "not true"},
      {kConv + ", 'stride': 4294967297", "/stride", "not 4294967297"},
      {kConv + ", 'stride': [1, 1, 1]", "/stride", "[height, width]"},
      {kConv + ", 'padding': [1, 1, 1]", "/padding", "[top, left, bottom, right]"},
      {kConv + ", 'padding': 'smae'", "/padding", "did you mean \"same\""},
      {kConv + ", 'layout': 'nhcw'", "/layout", "did you mean"},
      {kConv + ", 'dtype': 'int8'", "/dtype", "a convolution needs floats"},
      {kConv + ", 'dtype': 'float64'", "/dtype", "one of float32, float16, bfloat16, int8"},
      {kConv + ", 'dtype': 'tf32'", "/dtype", R"("math": "tf32")"},
      {kConv + ", 'groups': 4", "/groups", "divide both 4 and 6"},
      {kConv + ", 'groups': 2", "/inputs/w", "x is [2, 4, 9, 8] and w is [6, 4, 3, 3]"},
      {kConv + ", 'dilation': 5", "/inputs/w", "spans 11 by 11 pixels, but the image has only 9 by 8"},
      {"'op': 'conv2d', 'layout': 'nhwc', 'inputs': {'x': [4, 9, 8], 'w': [6, 4, 3, 3]}", "/inputs/x",
       "[N, H, W, C]"},
      {"'op': 'conv2d', 'inputs': {'x': [1, 1, 0, 4], 'w': [1, 1, 1, 1]}", "/inputs/x", "at least 1"},
      {"'op': 'conv2d_transpose', 'stride': 1e9, 'inputs': {'x': [1, 1, 1e15, 1], 'w': [1, 1, 1, 1]}",
       "/inputs", "past the limit"},
      {kUp + ", 'padding': 'same'", "/padding", "no \"same\""},
      {kUp + ", 'padding': 4", "/padding", "-1 by -1"},
      {kUp + ", 'output_padding': 1", "/output_padding", "less than the stride"},
      {kGrad + ", 'epilogue': 'out'", "/epilogue", "unknown field"},
      {kGrad + ", 'outputs': []", "/outputs", "at least 1"},
      {kGrad + ", 'outputs': ['dx', 'dx']", "/outputs/1", "twice"},
      {"'op': 'conv2d_grad', 'inputs': {'x': [1, 1, 4, 4], 'w': [1, 1, 3, 3], 'dy': [1, 1, 4, 4]}",
       "/inputs/dy", "[1, 1, 4, 4], but must be [1, 1, 2, 2]"},
      {kPool, "/kernel", "is missing"},
      {kPool + ", 'kernel': 3, 'padding': 3", "/padding", "use at most 2"},
      {kPool + ", 'kernel': [1, 9], 'stride': 1, 'ceil_mode': true", "/kernel", "spans 1 by 9"},
      {"'op': 'dense', 'inputs': {'x': [5, 7], 'w': [7, 3]}", "/inputs/w", "x is [5, 7] and w is [7, 3]"},
      {dense + "'bias': [5]}", "/inputs/bias", "[5], but must be [3]"},
      {dense + "'bais': [3]}", "/inputs/bais", "did you mean \"bias\""},
      {dense + "'bais': [3]}, 'epilogue': 'relu(out)'", "/inputs/bais", "did you mean \"bias\""},
      {dense + "'r': [2, 5, 3]}, 'epilogue': 'out + r'", "/inputs/r",
       "[2, 5, 3], which does not broadcast to out, [5, 3]"},
      {dense + "'skip': [3]}, 'epilogue': 'out + skp'", "/epilogue", "did you mean \"skip\""},
      {dense + "'bias': [3]}, 'epilogue': 'out + bias'", "/epilogue", "already part of out"},
      {"'op': 'matmul', 'inputs': {'a': [2, 3], 'b': [4, 5]}", "/inputs/b", "a is [2, 3] and b is [4, 5]"},
      {"'op': 'matmul', 'inputs': {'a': [2, 3, 3], 'b': [4, 3, 3]}", "/inputs/b", "do not broadcast"},
      {"'op': 'matmul', 'inputs': {'a': [3], 'b': [3, 3]}", "/inputs/a", "[..., M, K]"},
      {"'op': 'matmul', 'inputs': {'a': [1e9, 1], 'b': [1, 1e9]}", "/inputs",
       "a result would be [1000000000, 1000000000]"},
      {map + "{}", "/inputs", "at least one"},
      {map + "{'a': [2], 'b': [3]}", "/inputs/b", "a is [2] and b is [3]"},
      {map + "{'a': [-1]}", "/inputs/a/0", "at least 0"},
      {map + "{'a': 4}", "/inputs/a", "a shape"},
      {map + "{'a': [18446744073709551615]}", "/inputs/a/0", "whole number"},
      {map + "{'a': [0, 4294967296, 4294967296]}", "/inputs/a", "past the limit"},
      {map + "{'a': [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]}", "/inputs/a", "at most 16"},
      {map + "{'a b': [1]}", "/inputs/a b", "cannot name an input"},
      {map + "{'exp': [1]}", "/inputs/exp", "a function or a constant"},
      {map + "{'out': [1]}", "/inputs/out", "the result"},
      {kReduce + ", 'axes': []", "/axes", "leave it out"},
      {kReduce + ", 'axes': [3]", "/axes/0", "from -3 to 2"},
      {kReduce + ", 'axes': [2, -1]", "/axes/1", "twice"},
      {kReduce + ", 'keepdims': 1", "/keepdims", "true or false"},
      {"'op': 'reduce', 'inputs': {'a': [2], 'b': [2]}", "/expr", "is missing"},
      {"'op': 'reduce', 'inputs': {'x': [2, 0]}, 'axes': 1, 'reduction': 'max'", "/inputs", "has no max"},
      {"'op': 'softmax', 'inputs': {'x': []}", "/inputs/x", "at least one axis"},
      {"'op': 'layer_norm', 'inputs': {'x': [2, 3], 'scale': [2]}", "/inputs/scale", "[2], but must be [3]"},
      {"'op': 'layer_norm', 'inputs': {'x': [2, 3]}, 'epsilon': -1", "/epsilon", "from 0"},
      {"'op': 'transpose', 'inputs': {'x': [2, 3]}, 'perm': [1]", "/perm", "all 2 axes"},
  };
  expect_refused(cases);
  EXPECT_EQ(error_from([] { Workload::parse(json_of("{'op': 3}"), "/workload"); }).pointer(), "/workload/op");
}

// Users' kernels.

/// A vector add, with a JSON merge patch applied.
Workload custom(const std::string& patch = "") {
  Json json = json_of(R"({'op': 'custom', 'kernel': 'add', 'source': {'opencl': 'text'},
    'params': {'n': 1024}, 'knobs': {'TILE': [32, 64]}, 'grid': ['ceil_div(n, TILE)'], 'block': ['TILE'],
    'args': [{'name': 'a', 'role': 'input', 'dtype': 'float32', 'shape': ['n']},
             {'name': 'out', 'role': 'output', 'dtype': 'float32', 'shape': ['n']},
             {'name': 'n', 'dtype': 'int32', 'value': 'n'}],
    'reference': {'op': 'elementwise', 'inputs': {'a': ['n']}, 'expr': 'a + 1'}})");
  json.merge_patch(json_of('{' + patch + '}'));
  return Workload::parse(json);
}

std::string with_argument(const std::string& members) {
  return "'reference': null, 'args': [{'name': 'out', 'role': 'output', 'shape': [1]}, {'name': 'v', " +
         members + "}]";
}

const CustomKernel& kernel_of(const Workload& workload) { return *workload.custom(); }

const std::string kHistogramArguments =
    "'args': [{'name': 'x', 'role': 'input', 'dtype': 'uint8', 'shape': ['n'], 'range': [0, 'n / 8 - 1']},"
    "{'name': 'bins', 'role': 'output', 'dtype': 'int32', 'shape': [128], 'init': 0}]";
const std::string kHistogram = kHistogramArguments +
                               ", 'reference': {'op': 'custom', 'inputs': null, 'expr': null, 'kernel': "
                               "'slow', 'source': {'opencl': 'other'}, 'grid': 1, 'block': 1,"
                               "'args': [{'name': 'x', 'role': 'input', 'dtype': 'uint8', 'shape': ['n']}, "
                               "{'name': 'bins', 'role': 'output', 'dtype': 'int32', 'shape': [128]}]}";

TEST(CustomWorkload, ParsesBackFromItsText) {
  for (const std::string& patch :
       {std::string(), kHistogram,
        std::string("'kernel': 'ns::f< unsigned  int,TILE*2 >', 'headers': {'a/b.h': 'x'}, 'options': "
                    "['-O1'], 'tolerance': 0.5,"
                    "'knobs': {'T': ['float', 2.0, true]}, 'constraints': ['TILE <= n && !(n % 2)'], "
                    "'shared_bytes': '4 * TILE'"),
        with_argument("'role': 'scratch', 'shape': ['TILE'], 'init': '-inf'"),
        with_argument("'role': 'output', 'dtype': 'int64', 'shape': [], 'init': 9223372036854775807"),
        with_argument("'dtype': 'uint64', 'value': 18446744073709551615"),
        with_argument("'dtype': 'int64', 'value': -9223372036854775808"),
        with_argument("'dtype': 'float32', 'value': '-2'")}) {
    const Workload workload = custom(patch);
    EXPECT_EQ(Workload::parse(parse_json(workload.text())).text(), workload.text());
  }
}

TEST(CustomWorkload, TwoSpellingsHaveOneKey) {
  EXPECT_EQ(
      custom().key(),
      custom("'block': ['(TILE)', 1], 'grid': 'ceil_div(n,TILE)', 'constraints': [], 'shared_bytes': '0',"
             "'knobs': {'TILE': [32.0, 64, 32]}, 'reference': {'inputs': {'a': [1024]}}")
          .key());
  EXPECT_EQ(kernel_of(custom("'kernel': 'f< unsigned  int,TILE >'")).kernel, "f<unsigned int, TILE>");
}

TEST(CustomWorkload, OnlyParamsLeaveTheSizelessKeyAlone) {
  for (const std::string& patch : {std::string("'tolerance': 0"), kHistogram}) {
    const Workload larger = custom(patch + ", 'params': {'n': 2048}");
    EXPECT_NE(larger.key(), custom(patch).key());
    EXPECT_EQ(larger.sizeless_key(), custom(patch).sizeless_key());
    EXPECT_EQ(larger.sizes(), std::vector<int64_t>{2048});
    EXPECT_EQ(kernel_of(larger).reference->inputs().front().shape, Shape{2048});
  }
  EXPECT_NE(custom("'source': {'opencl': 'edited'}").sizeless_key(), custom().sizeless_key());
  EXPECT_NE(custom("'knobs': {'TILE': [32]}").sizeless_key(), custom().sizeless_key());
}

TEST(CustomWorkload, AReferenceKernelInheritsTheRanges) {
  const Workload workload = custom(kHistogram);
  const auto& x =
      std::get<CustomKernel::BufferArgument>(kernel_of(*kernel_of(workload).reference).args.front());
  EXPECT_EQ(x.range, (std::array{0.0, 127.0}));
}

TEST(CustomWorkload, ABuiltInReferenceChecksAKernelThatWorksInPlace) {
  for (const std::string name : {"x", "out"}) {
    const Workload workload =
        custom("'args': [{'name': '" + name + "', 'role': 'inout', 'dtype': 'fp16', 'shape': ['n']}]," +
               "'reference': {'inputs': {'a': null, '" + name + "': ['n']}, 'expr': '2 * " + name + "'}");
    EXPECT_EQ(workload.inputs(), workload.outputs());
    EXPECT_EQ(kernel_of(workload).reference->outputs(), workload.outputs());
    EXPECT_EQ(Workload::parse(parse_json(workload.text())).key(), workload.key());
  }
}

TEST(CustomWorkload, RefusesWithThePlaceAndTheCause) {
  const std::vector<Refused> cases{
      {"'knob': {}", "/knob", "did you mean \"knobs\""},
      {"'kernel': 'f(); g'", "/kernel", "a function's name"},
      {"'source': 'text'", "/source", R"("cuda", "opencl" or both)"},
      {"'source': {'opencl': null}", "/source", "or both"},
      {"'source': {'cuda': 'a\\u0000b'}", "/source/cuda", "NUL"},
      {"'headers': {'../up.h': ''}", "/headers/..~1up.h", "relative path"},
      {"'options': ['a\\nb']", "/options/0", "one line"},
      {"'params': {'n': 1.5}", "/params/n", "whole number"},
      {"'params': {'n': -1}", "/args/0/shape", "a would be [-1]"},
      {"'params': {'n': 3e9}", "/args/2/value", "does not fit its type, int32"},
      {"'params': {'min': 1}", "/params/min", "is a function"},
      {"'knobs': {'n': [1]}", "/knobs/n", "both a param and a knob"},
      {"'knobs': {'A B': [1]}", "/knobs/A B", "is not a name"},
      {"'knobs': {'A': []}", "/knobs/A", "at least 1"},
      {"'knobs': {'A': ['1\\n#include <x>']}", "/knobs/A/0", "one line"},
      {"'knobs': {'A': ['1 /*']}", "/knobs/A/0", "comment"},
      {"'knobs': {'TILE': ['big']}", "/grid/0", "TILE, whose value \"big\""},
      {"'block': ['TIEL']", "/block/0", "did you mean \"TILE\""},
      {"'block': [1, 1, 1, 1]", "/block", "at most 3"},
      {"'grid': ['1 / 0']", "/grid/0", "divides by zero"},
      {"'args': []", "/args", "no result"},
      {with_argument("'role': 'ouptut', 'shape': []"), "/args/1/role", "did you mean \"output\""},
      {with_argument("'role': 'input', 'shape': ['TILE']"), "/args/1/shape/0", "uses a knob"},
      {with_argument("'role': 'input', 'shape': [], 'dtype': 'unit8'"), "/args/1/dtype", "did you mean"},
      {with_argument("'role': 'inout', 'shape': [], 'init': 0"), "/args/1/init", "the caller fills"},
      {with_argument("'role': 'output', 'shape': [], 'dtype': 'uint8', 'init': 256"), "/args/1/init",
       "does not fit"},
      {with_argument("'role': 'output', 'shape': [], 'dtype': 'int64', 'init': 9007199254740993"),
       "/args/1/init", "2^53"},
      {with_argument("'role': 'input', 'shape': [], 'range': [2, 1]"), "/args/1/range", "is empty"},
      {with_argument("'dtype': 'uint32', 'value': -1"), "/args/1/value", "does not fit"},
      {with_argument("'dtype': 'int32', 'value': 1, 'shape': []"), "/args/1/shape", "not both"},
      {"'args': [{'name': 'a', 'role': 'output', 'shape': []}, {'name': 'a'}]", "/args/1/name",
       "two arguments"},
      {"'reference': {'expr': 'b'}", "/reference/expr", "unknown input \"b\""},
      {"'reference': {'inputs': {'b': ['n']}, 'expr': 'b'}", "/reference", "the kernel's inputs are: a"},
      {"'reference': {'inputs': {'a': ['2 * n']}}", "/reference",
       "[2048] in the reference, but [1024] in the kernel"},
      {"'reference': {'ranges': {'T': [1, 2]}}", "/reference/ranges", "no ranges"},
      {"'reference': {'out': {'strides': [2]}}", "/reference", "buffers are dense"},
      {with_argument("'role': 'output', 'shape': []").substr(18) +
           ", 'reference': {'inputs': {'a': [1]}, 'expr': '0'}",
       "/reference", "does not give \"v\""},
  };
  for (const Refused& refused : cases) refused.expect(error_from([&] { custom(refused.input); }));
}

}  // namespace
}  // namespace kernmill
