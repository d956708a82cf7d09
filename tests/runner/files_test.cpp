// Model folders, signatures, and the C interface's errors. None of it needs a device.

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "runner/plan_source.hpp"
#include "runner/safetensors.hpp"
#include "runner/signature.hpp"
#include "tests/runner/toy_model.hpp"

namespace kernmill::runner {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kHeader = R"({"__metadata__": {"inputs": "[\"unread\", \"x\"]"},
  "w": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}})";

std::string safetensors(std::string_view header = kHeader, size_t data_bytes = 16) {
  std::string file(8, '\0');
  file[0] = static_cast<char>(header.size());
  return file + std::string(header) + std::string(data_bytes, '\1');
}

class Folder : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(path_);
    write("workload.json", toy_spec().workload);
    write("weights.safetensors", safetensors());
  }
  void TearDown() override { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }
  void write(const char* name, const std::string& bytes) const { std::ofstream(path_ / name) << bytes; }
  auto reading_with(const char* name, const std::string& bytes) const {
    write(name, bytes);
    return [this] { read_model_folder(path_); };
  }

 private:
  std::filesystem::path path_ = testing::TempDir() + "kernmill-folder-" + std::to_string(getpid());
};

TEST_F(Folder, GivesWeightsAndTheOrderOfInputs) {
  const ModelSpec spec = read_model_folder(path());
  ASSERT_EQ(spec.weights.size(), 1U);
  EXPECT_EQ(std::string_view(static_cast<const char*>(spec.weights[0].tensor.data), 16),
            std::string(16, '\1'));
  const Signature signature(spec, parse_json(spec.workload), true);
  EXPECT_EQ(signature.inputs().at(0).tensor.name, "unread");
  EXPECT_EQ(request_for(spec, {}).at("features"),
            Json({"dependent_launch", "offsets", "prepare", "ranges", "tensor_map"}));
  EXPECT_EQ(request_for({spec.workload}, {}).at("features"),
            Json({"dependent_launch", "offsets", "ranges", "tensor_map"}));
}

TEST_F(Folder, SaysWhichFileIsDamagedAndHow) {
  const char* weights = "weights.safetensors";
  const std::string whole = safetensors();
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_THAT(reading_with(weights, whole.substr(0, size)), refuses("weights.safetensors: it is cut off"))
        << size;
  EXPECT_THAT(reading_with(weights, whole + "more"), refuses("it is damaged"));
  EXPECT_THAT(reading_with(weights, "PK\3\4 is a zip file"), refuses("not a safetensors file"));
  EXPECT_THAT(reading_with(weights, "version https://git-lfs.github.com/spec/v1\n"), refuses("Git LFS"));
  EXPECT_THAT(reading_with(weights, safetensors("{}", 0)), refuses("lacks the weight `w`"));
  EXPECT_THAT(
      reading_with(weights, safetensors(R"({"w": {"dtype": "F32", "shape": [5], "data_offsets": [0, 16]}})")),
      refuses("has 16 bytes, but needs 20"));
  EXPECT_THAT(reading_with("workload.json", R"({"op": "gra)"),
              refuses("workload.json: it is damaged or cut off"));
  EXPECT_THAT([&] { read_model_folder(path() / "absent"); }, refuses("No such file"));
  EXPECT_THAT([&] { read_model_folder(path() / weights); }, refuses("kernmill convert"));
  EXPECT_THAT([&] { open_bundle(path() / weights); }, refuses("the bundle cannot be used"));
}

TEST(Answer, MayHaveABufferForEachWeightOfALargeModel) {
  Plan plan{.workload = R"({"op":"graph"})"};
  for (int i = 0; i < 4000; ++i) plan.buffers.push_back({{"w" + std::to_string(i), DType::float32, {4}}});
  EXPECT_EQ(read_answer({{"plan", plan}}).plan.buffers.size(), 4000);
}

TEST(SafetensorsFile, NeverPointsOutsideItselfWhateverByteIsChanged) {
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    std::string file = safetensors();
    file[random() % file.size()] = "0123456789-e\"[]{},:\xff"[random() % 20];
    try {
      for (const auto& [tensor, bytes] : Safetensors::parse(file).items) {
        EXPECT_EQ(std::ssize(bytes), tensor.bytes());
        EXPECT_LE(bytes.data() + bytes.size(), file.data() + file.size());
      }
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::invalid_request);
    }
  }
}

TEST(Sizes, FollowFromShapesFormulasAndStrides) {
  const ModelSpec spec{R"({"op": "graph", "ranges": {"A": [2, 2], "B": [3, 3], "C": [8, 64], "D": [5, 5]},
      "inputs": {"z": ["2 * B + A"], "a": {"shape": ["A", 4], "strides": ["C", 1]}}, "outputs": {}})"};
  const Signature signature(spec, parse_json(spec.workload), true);
  const auto infer = [&](const TensorDesc& z, const TensorDesc& a) {
    std::array<int64_t, 4> values{};
    signature.infer(std::array{view_of(z, nullptr), view_of(a, nullptr)}, {}, values);
    return values;
  };
  EXPECT_THAT(infer({.shape = {25}}, {.shape = {7, 4}, .strides = {12, 1}}), ElementsAre(7, 9, 12, 5));
  EXPECT_THAT([&] { infer({.shape = {24}}, {.shape = {7, 4}, .strides = {12, 1}}); },
              refuses("axis 0 of `z` is 24"));
  EXPECT_THAT([&] { infer({.shape = {25}}, {.shape = {7, 4}}); }, refuses("C must be from 8 to 64"));
  EXPECT_THAT([&] { infer({.shape = {25}}, {.shape = {1, 4}}); }, refuses("do not tell the size C"));
}

TEST_F(Folder, LoadsThroughTheCInterfaceWhoseFailuresAreErrors) {
  const auto problem = [](kernmill_error* error) {
    std::string text = error != nullptr
                           ? std::string(kernmill_error_code(error)) + ": " + kernmill_error_message(error)
                           : "";
    kernmill_error_free(error);
    return text;
  };
  kernmill_model* model = nullptr;
  EXPECT_EQ(problem(kernmill_model_load(nullptr, nullptr, &model)), "invalid_argument: `folder` is NULL");
  EXPECT_THAT(problem(kernmill_model_create("{", nullptr, 0, nullptr, &model)), HasSubstr("invalid_json: "));
  struct Newer {
    kernmill_options known;
    int64_t added;
  } options{{.url = "ftp://nowhere"}, 1};
  EXPECT_THAT(problem(kernmill_model_load(path().c_str(), &options.known, &model)), HasSubstr("struct_size"));
  options.known.struct_size = sizeof options;
  EXPECT_THAT(problem(kernmill_model_load(path().c_str(), &options.known, &model)),
              HasSubstr("an option is set"));
  options.added = 0;
  EXPECT_THAT(problem(kernmill_model_load(path().c_str(), &options.known, &model)),
              HasSubstr("not a daemon's address"));
  options.known = {.struct_size = sizeof options, .tag = "two words"};
  EXPECT_THAT(problem(kernmill_model_load(path().c_str(), &options.known, &model)), HasSubstr("a tag"));
  EXPECT_EQ(model, nullptr);

  // A model whose sizes may change asks nothing before its first call.
  options.known.struct_size = sizeof(size_t);
  ASSERT_EQ(problem(kernmill_model_load(path().c_str(), &options.known, &model)), "");
  EXPECT_EQ(kernmill_model_input_index(model, "x"), 1);
  EXPECT_EQ(kernmill_model_input_index(model, "w"), -1);
  EXPECT_STREQ(kernmill_model_input_axis(model, 1, 0), "N");
  EXPECT_STREQ(kernmill_model_output_name(model, 1), nullptr);
  std::array inputs{kernmill_model_input(model, 0), kernmill_model_input(model, 1)};
  EXPECT_EQ(kernmill_tensor_bytes(&inputs[1]), 32U);
  inputs[1].dtype.bits = 16;
  EXPECT_THAT(problem(kernmill_model_run(model, inputs.data(), 2, nullptr, 0, nullptr)),
              HasSubstr("`x` is float16"));
  kernmill_model_free(model);
}

}  // namespace
}  // namespace kernmill::runner
