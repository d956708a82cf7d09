// The shapes, spellings and refusals of the operators that workload_test.cpp does not cover. Their values are
// compared with NumPy's in tests/end_to_end/test_regions.py.

#include <set>

#include "tests/core/helpers.hpp"

namespace kernmill {
namespace {

std::string op(const std::string& name, const std::string& inputs, const std::string& attributes = "") {
  return "'op': '" + name + "', 'inputs': {" + inputs + '}' + (attributes.empty() ? "" : ", " + attributes);
}

const std::string kX = "'x': [2, 6, 5]";
const std::string kIntegers = "'x': {'shape': [2, 6, 5], 'dtype': 'int32'}";
const std::string kTable = "'w': [9, 4], 'index': [2, 3]";
const std::string kFactors = "'a': [5, 300], 'b': [300, 200]";
const std::string kExperts = "'a': [5, 3], 'b': [4, 3, 2]";
const std::string kPieces = "'a': [2, 3], 'b': [2, 4]";

TEST(Operators, HaveTheRightResultsAndParseBack) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {op("conv1d", kX + ", 'w': [4, 3, 2]", "'groups': 2, 'padding': [1, 0]"), "out: float32 [2, 4, 5]"},
      {op("conv1d_transpose", kX + ", 'w': [5, 3, 7]", "'layout': 'nwc', 'stride': 2"),
       "out: float32 [2, 13, 7]"},
      {op("conv1d_grad", kX + ", 'w': [4, 6, 2]", "'outputs': ['dbias', 'dx'], 'dbias': {'dtype': 'half'}"),
       "dx: float32 [2, 6, 5]; dbias: float16 [4]"},
      {op("conv2d_transpose_grad", "'x': [2, 4, 5, 5], 'w': [4, 3, 3, 3], 'dy': [2, 3, 7, 7]",
          "'out': {'dtype': 'half'}"),
       "dx: float16 [2, 4, 5, 5]; dw: float16 [4, 3, 3, 3]"},
      {op("conv3d", "'x': [1, 2, 5, 6, 7], 'w': [3, 2, 1, 2, 3]", "'stride': [1, 2, 3], 'padding': 'same'"),
       "out: float32 [1, 3, 5, 3, 3]"},
      {op("pool1d", kIntegers, "'kernel': 2, 'dtype': 'int32', 'outputs': ['out', 'indices']"),
       "out: int32 [2, 6, 2]; indices: int64 [2, 6, 2]"},
      {op("pool3d", "'x': [1, 4, 5, 6, 2]", "'kernel': 2, 'layout': 'ndhwc', 'mode': 'avg'"),
       "out: float32 [1, 2, 2, 3, 2]"},
      {op("pool2d_grad", "'x': [1, 2, 6, 7]", "'kernel': 2, 'dtype': 'half'"), "dx: float16 [1, 2, 6, 7]"},
      {op("matmul", "'a': [2, 3], 'b': [3, 4]", "'dtype': 'int8', 'out': {'dtype': 'int32'}"),
       "out: int32 [2, 4]"},
      {op("scaled_matmul", kFactors + ", 'a_scale': [], 'b_scale': [1, 200]"), "out: float32 [5, 200]"},
      {op("scaled_matmul", kFactors + ", 'a_scale': [5, 3], 'b_scale': [3, 2]"), "out: float32 [5, 200]"},
      {op("grouped_matmul", kExperts + ", 'offsets': [4]", "'dtype': 'bf16'"), "out: bfloat16 [5, 2]"},
      {op("cast", kX, "'to': 'bool'"), "out: bool [2, 6, 5]"},
      {op("random", "'seed': [], 'offset': [1]", "'shape': [3, 2], 'dtype': 'bf16'"), "out: bfloat16 [3, 2]"},
      {op("argmax", kX, "'dtype': 'half'"), "out: int64 []"},
      {op("argmin", kX, "'axis': 1, 'keepdims': true, 'out': {'dtype': 'int32'}"), "out: int32 [2, 1, 5]"},
      {op("cumsum", kX, "'reverse': true, 'exclusive': true"), "out: float32 [2, 6, 5]"},
      {op("layer_norm", kX, "'dtype': 'half', 'outputs': ['variance', 'out']"),
       "out: float16 [2, 6, 5]; variance: float32 [2, 6]"},
      {op("group_norm", kX + ", 'scale': [6]", "'groups': 3, 'dtype': 'half', 'outputs': 'mean'"),
       "mean: float32 [2, 3]"},
      {op("batch_norm", kX, "'axis': -1, 'outputs': ['out', 'mean']"),
       "out: float32 [2, 6, 5]; mean: float32 [5]"},
      {op("batch_norm", kX + ", 'running_mean': [6], 'running_var': [6]"), "out: float32 [2, 6, 5]"},
      {op("reshape", kX, "'shape': [4, -1]"), "out: float32 [4, 15]"},
      {op("broadcast", "'x': [6, 1]", "'shape': [2, 6, 3]"), "out: float32 [2, 6, 3]"},
      {op("slice", kX, "'axis': 1, 'start': -2, 'step': -2"), "out: float32 [2, 3, 5]"},
      {op("slice", kX, "'start': -9223372036854775808, 'step': -1"), "out: float32 [0, 6, 5]"},
      {op("concatenate", kPieces, "'axis': 1, 'order': ['b', 'a', 'b']"), "out: float32 [2, 11]"},
      {op("pad", kX, "'pads': [[0, 0], [2, -1], [0, 4]], 'mode': 'reflect'"), "out: float32 [2, 7, 9]"},
      {op("pad", "'x': [0]", "'pads': [[1, 2]], 'value': '-inf'"), "out: float32 [3]"},
      {op("resize", kX, "'size': [null, 3, 8], 'mode': 'linear'"), "out: float32 [2, 3, 8]"},
      {op("resize_grad", kX + ", 'dy': [2, 3, 8]", "'size': [null, 3, 8]"), "dx: float32 [2, 6, 5]"},
      {op("gather", kX + ", 'index': [2, 9, 4]", "'axis': 1"), "out: float32 [2, 9, 4]"},
      {op("scatter", kX + ", 'index': [7, 1, 2], 'src': [7, 2, 2]"), "out: float32 [2, 6, 5]"},
      {op("scatter_add", kX + ", 'index': [7, 1, 2], 'src': [7, 2, 2]"), "out: float32 [2, 6, 5]"},
      {op("embedding", kTable), "out: float32 [2, 3, 4]"},
      {op("embedding", kTable, "'axis': 1"), "out: float32 [9, 2, 3]"},
      {op("embedding_grad", kTable, "'padding_idx': -1"), "dw: float32 [9, 4]"},
  };
  std::set<std::string> keys;
  for (const auto& [text, results] : cases) {
    const Workload workload = workload_of(text);
    EXPECT_EQ(results_of(workload), results) << text;
    expect_parses_back(workload);
    EXPECT_TRUE(keys.insert(workload.key()).second) << text;
    if (const auto batch = workload.batch()) {
      EXPECT_EQ(workload.with_batch(*batch).key(), workload.key());
    }
  }
}

TEST(Operators, IndicesAreInt64WhateverTheWorkloadsDtype) {
  EXPECT_EQ(workload_of(op("embedding", kTable, "'dtype': 'half'")).input("index")->dtype, DType::int64);
  EXPECT_EQ(*workload_of(op("pool1d_grad", kX, "'kernel': 2")).input("indices"),
            (TensorDesc{"indices", DType::int64, {2, 6, 2}}));
}

TEST(Operators, TwoSpellingsHaveOneKey) {
  expect_one_key({
      {op("slice", kX, "'axis': 1"),
       op("slice", kX, "'axis': -2, 'start': 0, 'stop': 9223372036854775807, 'step': 1")},
      {op("slice", kX, "'axis': 1, 'start': 2, 'stop': 5"),
       op("slice", kX, "'axis': 1, 'start': -4, 'stop': -1")},
      {op("slice", kX, "'step': -1"), op("slice", kX, "'step': -1, 'start': -1, 'stop': -100")},
      {op("reshape", kX, "'shape': [4, 15]"), op("reshape", kX, "'shape': [-1, 15]")},
      {op("resize", kX, "'size': [null, null, 9]"), op("resize", kX, "'size': [2, 6, 9], 'mode': 'nearest'")},
      {op("pad", "'x': [2]", "'pads': [[1, 0]]"), op("pad", "'x': [2]", "'pads': [[1, 0]], 'value': 0.0")},
      {op("cast", kX, "'to': 'float16'"), op("cast", kX, "'to': 'half', 'out': {'dtype': 'fp16'}")},
      {op("layer_norm", kX), op("layer_norm", kX, "'outputs': ['out']")},
      {op("embedding_grad", kTable, "'padding_idx': 8"),
       op("embedding_grad", kTable + ", 'dy': [2, 3, 4]", "'padding_idx': -1")},
      {op("embedding", kTable), op("embedding", "'w': [9, 4], 'index': {'shape': [2, 3], 'dtype': 'int64'}")},
  });
}

TEST(Operators, RefuseWithThePlaceAndTheCause) {
  const std::string pads = "'pads': [[0, 0], [0, 0], ";
  expect_refused({
      {op("conv1d", kX + ", 'w': [4, 6, 2]", "'layout': 'nchw'"), "/layout", "ncw"},
      {op("conv3d", kX + ", 'w': [4, 6, 2]"), "/inputs/x", "[N, C, D, H, W]"},
      {op("conv1d_grad", kX + ", 'w': [4, 6, 2]", "'dbias': {}"), "/dbias", "not among the \"outputs\""},
      {op("conv1d_grad", kX + ", 'w': [4, 6, 2], 'dy': {'shape': [2, 4, 4], 'dtype': 'int8'}"),
       "/inputs/dy/dtype", "a gradient is a float"},
      {op("pool1d", kIntegers, "'kernel': 2, 'mode': 'avg'"), "/inputs/x/dtype", "an average needs floats"},
      {op("pool1d", kX, "'kernel': 2, 'mode': 'avg', 'outputs': 'indices'"), "/outputs", "only a maximum"},
      {op("pool1d_grad", kX + ", 'indices': [2, 6, 2]", "'kernel': 2, 'mode': 'avg'"), "/inputs/indices",
       "only a maximum"},
      {op("pool1d_grad", kX + ", 'indices': {'shape': [2, 6, 2], 'dtype': 'half'}", "'kernel': 2"),
       "/inputs/indices/dtype", "must hold integers"},
      {op("scaled_matmul", kFactors + ", 'a_scale': [5, 300], 'b_scale': []"), "/inputs/a_scale",
       "must be [] or [1 or 5, 1 or 3]"},
      {op("scaled_matmul", kFactors + ", 'a_scale': [], 'b_scale': [200]"), "/inputs/b_scale",
       "must be [] or [1 or 3, 1 or 2 or 200]"},
      {op("scaled_matmul", kFactors + ", 'a_scale': [], 'b_scale': []", "'dtype': 'int8'"), "/dtype",
       "a scale is a float"},
      {op("grouped_matmul", kExperts + ", 'offsets': [5]"), "/inputs/offsets", "must be [4]"},
      {op("grouped_matmul", kExperts + ", 'offsets': [4], 'a_scale': []"), "/inputs/b_scale", "is missing"},
      {op("grouped_matmul", kExperts + ", 'offsets': [4]", "'transpose_b': true"), "/inputs/b",
       "K must be equal"},
      {op("grouped_matmul", kExperts + ", 'offsets': [4]", "'dtype': 'int8'"), "/dtype",
       "need a_scale and b_scale"},
      {op("cast", kX), "/to", "is missing"},
      {op("random", "'seed': [2]", "'shape': [3]"), "/inputs/seed", "seed is [2], but must have one element"},
      {op("random", "'seed': []", "'shape': [3], 'dtype': 'int32'"), "/dtype", "a float type"},
      {op("random", "'seed': []", "'shape': [3], 'out': {'dtype': 'bool'}"), "/out/dtype", "a float type"},
      {op("argmax", "'x': [2, 0]", "'axis': 1"), "/inputs", "is empty"},
      {op("cumsum", "'x': []"), "/inputs/x", "at least one axis"},
      {op("softmax", kIntegers), "/inputs/x/dtype", "x is int32, but this operator needs floats"},
      {op("rms_norm", kX, "'dtype': 'bool'"), "/dtype", "needs floats"},
      {op("group_norm", kX, "'groups': 4"), "/groups", "a divisor of the 6 channels"},
      {op("batch_norm", kX, "'axis': 0"), "/axis", "axis 0 is the batch"},
      {op("batch_norm", kX + ", 'running_mean': [6]"), "/inputs/running_var", "is missing"},
      {op("batch_norm", kX + ", 'scale': [5]"), "/inputs/scale", "one for each channel"},
      {op("reshape", kX, "'shape': [7, -1]"), "/shape", "60 elements do not make"},
      {op("reshape", kX, "'shape': [-1, -1]"), "/shape/1", "at least 0"},
      {op("reshape", "'x': [0, 3]", "'shape': [0, -1]"), "/shape", "could be any size"},
      {op("reshape", kX, "'shape': [4294967296, 4294967296, 60]"), "/shape", "do not make"},
      {op("broadcast", kX, "'shape': [6, 5]"), "/shape", "does not broadcast"},
      {op("slice", kX, "'step': 0"), "/step", "other than 0"},
      {op("concatenate", kPieces, "'order': ['a', 'b']"), "/inputs/b", "only axis 0 may differ"},
      {op("concatenate", kPieces, "'order': ['a'], 'axis': 1"), "/order", "does not list the input b"},
      {op("concatenate", kPieces, "'order': ['a', 'c']"), "/order/1", "unknown input"},
      {op("pad", kX, "'pads': [[1, 1]]"), "/pads", "a list of 3"},
      {op("pad", kX, pads + "[-3, -3]]"), "/pads/2", "would cut more"},
      {op("pad", kX, pads + "[5, 0]], 'mode': 'reflect'"), "/pads/2", "too short"},
      {op("pad", kX, pads + "[1, 0]], 'mode': 'circular', 'value': 1"), "/value", "only the mode"},
      {op("resize_grad", kX + ", 'dy': [2, 3, 7]", "'size': [null, 3, 8]"), "/inputs/dy",
       "must be [2, 3, 8]"},
      {op("resize", kX, "'size': [4]"), "/size", "a list of 3"},
      {op("resize", kX, "'size': [2, 6, 0]"), "/size/2", "from 1"},
      {op("resize", kX, "'size': [2, 6, 9], 'align_corners': true"), "/align_corners", "only the mode"},
      {op("resize", kIntegers, "'size': [2, 6, 9], 'mode': 'linear'"), "/inputs/x/dtype", "needs floats"},
      {op("resize", "'x': [1, 1, 1, 1]", "'size': [2, 2, 2, 2]"), "/size", "the limit is 3"},
      {op("gather", kX + ", 'index': [2, 7, 5]"), "/inputs/index", "none of them longer but for axis 0"},
      {op("gather", "'x': [4], 'index': {'shape': [2], 'dtype': 'bool'}"), "/inputs/index/dtype",
       "must hold integers"},
      {op("scatter", "'x': [4], 'index': [3], 'src': [2]"), "/inputs/index", "src is [2]"},
      {op("embedding_grad", kTable + ", 'dy': [6, 4]"), "/inputs/dy", "must be [2, 3, 4]"},
      {op("embedding_grad", kTable, "'padding_idx': 9"), "/padding_idx", "from -9 to 8"},
  });
}

}  // namespace
}  // namespace kernmill
