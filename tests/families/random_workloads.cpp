#include "tests/families/random_workloads.hpp"

#include <numeric>

#include <nlohmann/json.hpp>

#include "compiler/space.hpp"
#include "core/error.hpp"

namespace kernmill::compiler::test {
namespace {

Shape laid_out(bool channels_last, const Shape& nchw) {
  return channels_last ? Shape{nchw[0], nchw[2], nchw[3], nchw[1]} : nchw;
}

}  // namespace

int64_t RandomWorkloads::extent(int64_t most) {
  const int64_t multiple = std::min(most, one_of<int64_t>({1, 1, 2, 8, 8, 64}));
  return between(0, 9) == 0 ? 1 : multiple * between(1, most / multiple);
}

Shape RandomWorkloads::shape(int64_t rank, int64_t most) {
  Shape sizes;
  for (int64_t axis = 0; axis < rank; ++axis) sizes.push_back(extent(axis + 1 == rank ? 4 * most : most));
  return sizes;
}

Shape RandomWorkloads::broadcast_from(const Shape& whole) {
  Shape sizes(whole.begin() + between(0, std::ssize(whole)) / 2, whole.end());
  for (int64_t& size : sizes) size = between(0, 2) == 0 ? 1 : size;
  return sizes;
}

Workload RandomWorkloads::valid(const std::function<void(Json&)>& draft) {
  constexpr int kAttempts = 100;
  for (int attempt = 1;; ++attempt) {
    Json json{{"dtype", one_of({"float32", "float32", "float16", "bfloat16"})}};
    draft(json);
    try {
      const Workload workload = Workload::parse(json);
      const auto groups = output_groups(workload);
      return workload.only(groups[static_cast<size_t>(between(0, std::ssize(groups) - 1))]);
    } catch (const Error&) {
      if (attempt == kAttempts) throw;
    }
  }
}

Workload RandomWorkloads::with_epilogue(const Workload& plain) {
  Json json = Json::parse(plain.text());
  if (plain.dtype() == DType::float32 && coin()) json["math"] = "tf32";
  if (plain.outputs()[0].name == "out" && coin()) {
    json["inputs"]["skip"] = broadcast_from(plain.outputs()[0].shape);
    json["epilogue"] = one_of({"relu(out + skip)", "out * skip"});
  }
  return Workload::parse(json);
}

void RandomWorkloads::add_window(Json& json, const Shape& kernel) {
  for (size_t axis = 0; axis < kernel.size(); ++axis) json["stride"][axis] = one_of({1, 1, 1, 2, 2, 3});
  for (size_t axis = 0; axis < kernel.size(); ++axis) json["dilation"][axis] = one_of({1, 1, 1, 1, 2, 3});
  for (size_t side = 0; side < 2 * kernel.size(); ++side)
    json["padding"][side] = between(0, kernel[side % kernel.size()] / 2);
}

Workload RandomWorkloads::convolution() {
  return with_epilogue(valid([&](Json& json) {
    const std::string op = one_of({"conv2d", "conv2d_transpose", "conv2d_grad", "conv2d_grad"});
    const bool last = between(0, 2) > 0;
    const bool narrow = between(0, 2) == 0;
    const int64_t groups = narrow ? extent(24) : one_of({1, 1, 1, 2, 3});
    const int64_t in = narrow ? one_of({1, 1, 2, 4, 4, 8, 12, 16, 24}) : extent(128 / groups);
    const int64_t out = narrow ? one_of<int64_t>({in, in, in, 8}) : extent(128 / groups);
    const Shape kernel{one_of({1, 1, 2, 3, 3, 5}), one_of({1, 1, 2, 3, 3, 4})};
    const bool transposed = op == "conv2d_transpose";
    json.update({{"op", op}, {"groups", groups}, {"layout", last ? "nhwc" : "nchw"}});
    // Tiny images lose axes, and the rest merge in unusual ways.
    json["inputs"]["x"] = laid_out(
        last, {between(1, 3), groups * in, between(1, one_of({2, 14, 14})), between(1, one_of({3, 20, 20}))});
    json["inputs"]["w"] =
        laid_out(last, {groups * (transposed ? in : out), transposed ? out : in, kernel[0], kernel[1]});
    if (op != "conv2d_grad" && coin()) json["inputs"]["bias"] = Shape{groups * out};
    add_window(json, kernel);
    if (transposed) json["output_padding"] = between(0, 2) / 2;
  }));
}

Workload RandomWorkloads::product() {
  return with_epilogue(valid([&](Json& json) {
    const int64_t m = extent(280);
    const int64_t n = extent(280);
    const int64_t k = extent(one_of({64, 256, 1280}));
    Shape leading(static_cast<size_t>(between(0, 2)));
    for (int64_t& size : leading) size = between(1, 3);
    const auto matrix = [&](int64_t rows, int64_t columns, bool transposed) {
      Shape sizes = broadcast_from(leading);
      sizes.insert(sizes.end(), {transposed ? columns : rows, transposed ? rows : columns});
      return sizes;
    };
    if (between(0, 2) == 0) {
      json.update({{"op", "dense"},
                   {"inputs", {{"x", matrix(m, k, false)}, {"w", Shape{n, k}}, {"bias", Shape{n}}}}});
      return;
    }
    const bool transpose_a = coin();
    const bool transpose_b = coin();
    json.update({{"op", "matmul"}, {"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
    json["inputs"]["a"] = matrix(m, k, transpose_a);
    json["inputs"]["b"] = matrix(k, n, transpose_b);
  }));
}

Workload RandomWorkloads::map() {
  return valid([&](Json& json) {
    const Shape whole = shape(between(1, 4), 16);
    if (coin()) {
      json.update({{"op", "elementwise"}, {"inputs", {{"a", whole}, {"b", broadcast_from(whole)}}}});
      json["inputs"]["c"] = broadcast_from(whole);
      json["expr"] = one_of({"a * b + c", "where(a > b, gelu(c), -b)", "max(b, c) / (1 + pow(a, 2))"});
      return;
    }
    Shape perm(whole.size());
    std::iota(perm.begin(), perm.end(), 0);
    for (int64_t axis = std::ssize(perm) - 1; axis > 0; --axis)
      std::iter_swap(perm.begin() + axis, perm.begin() + between(0, axis));
    json.update({{"op", "transpose"}, {"inputs", {{"x", whole}}}, {"perm", perm}});
  });
}

Workload RandomWorkloads::reduction() {
  return valid([&](Json& json) {
    const int64_t rank = between(1, 4);
    const Shape whole = shape(rank, rank < 3 ? 256 : 16);
    Shape axes;
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (coin()) axes.push_back(axis);
    }
    json.update({{"op", "reduce"},
                 {"axes", axes},
                 {"expr", "x - y"},
                 {"inputs", {{"x", whole}, {"y", broadcast_from(whole)}}}});
    json["reduction"] = one_of({"sum", "mean", "max", "min"});
  });
}

Workload RandomWorkloads::normalization() {
  return valid([&](Json& json) {
    const int64_t rank = between(1, 3);
    const Shape whole = shape(rank, rank < 3 ? 256 : 24);
    const int64_t axis = between(0, rank - 1);
    const std::string op = one_of({"softmax", "softmax", "layer_norm", "rms_norm"});
    json.update({{"op", op}, {"axis", axis}, {"inputs", {{"x", whole}}}});
    if (op == "softmax") json["log"] = coin();
    for (const char* name : {"scale", "bias"}) {
      if (op != "softmax" && coin()) json["inputs"][name] = Shape(whole.begin() + axis, whole.end());
    }
  });
}

Workload RandomWorkloads::pooling() {
  return valid([&](Json& json) {
    const bool last = coin();
    const Shape kernel{one_of({1, 2, 3, 3, 9}), one_of({1, 2, 3, 3, 8})};
    const bool global = between(0, 4) == 0;
    const Shape size = global ? kernel : Shape{between(1, 20), between(1, 40)};
    json.update(
        {{"op", "pool2d"}, {"kernel", kernel}, {"layout", last ? "nhwc" : "nchw"}, {"ceil_mode", coin()}});
    json["inputs"]["x"] = laid_out(last, {between(1, 3), extent(24), size[0], size[1]});
    if (!global) add_window(json, kernel);
    if (coin()) json.update({{"mode", "avg"}, {"count_include_pad", coin()}, {"dilation", 1}});
  });
}

}  // namespace kernmill::compiler::test
