#include "compiler/families/cuda_template.hpp"

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

namespace kernmill::compiler {
namespace {

/// An operand's type, as the kernels and as PTX name it.
struct ElementNames {
  std::string_view tag;
  std::string_view ptx;
};

ElementNames names_of(DType dtype) {
  switch (dtype) {
    case DType::float16: return {"Float16", "f16"};
    case DType::bfloat16: return {"BFloat16", "bf16"};
    case DType::float32: return {"Float32", "tf32"};
    default: throw std::logic_error(fmt::format("tensor cores take no {}", to_string(dtype)));
  }
}

}  // namespace

bool tensor_cores_take(DType a, DType b) {
  return a == b && (a == DType::float16 || a == DType::bfloat16 || a == DType::float32);
}

void add_operand(KernelWriter& writer, ConfigStruct& operand, const Memory& memory) {
  operand.add_type("Element", names_of(memory.dtype).tag);
  operand.add_function({"const Element::Storage*", "data", "Args args", writer.read(memory)});
}

ConfigStruct& add_result(KernelWriter& writer, int64_t vector) {
  ConfigStruct& result = writer.config().nested("Result");
  result.add_int("vector", vector);
  result.add_type("Results", "::Results");
  result.add_function({"void", "epilogue", "Args args, index_t at, float* values, Results* results",
                       "::epilogue(args, at, values, results)"});
  result.add_function(
      {"void", "store", "Args args, index_t at, const Results* results", "::store(args, at, results)"});
  result.add_function(
      {"void", "finish", "Args args, index_t at, float* values", "::finish(args, at, values)"});
  return result;
}

void define_wgmma(KernelWriter& writer, int64_t n, DType dtype) {
  constexpr int64_t kInstructionKBytes = 32;
  const int64_t count = n / 2;
  std::vector<std::string> registers;
  std::vector<std::string> operands;
  for (int64_t i = 0; i < count; ++i) {
    registers.push_back(fmt::format("%{}", i + 2));
    operands.push_back(fmt::format("\"+f\"(c[{}])", i));
  }
  // Only the instructions for 16-bit types can transpose.
  const bool transposes = size_of(dtype) == 2;
  const ElementNames names = names_of(dtype);
  writer.add_file("cuda/wgmma.cuh");
  writer.add(fmt::format(
      R"(
template <>
struct WgmmaInstruction<{n}, {tag}> {{
  template <bool Adds, bool TransposesA, bool TransposesB>
  static INLINE void issue(float (&c)[{count}], uint64 a, uint64 b) {{
    asm volatile("wgmma.mma_async.sync.aligned.m64n{n}k{k}.f32.{ptx}.{ptx}"
                 " {{{registers}}}, %0, %1, %{adds}, 1, 1{flags};"
                 : "+l"(a), "+l"(b), {operands}
                 : "n"(+Adds){flag_operands});
  }}
  template <bool Adds, bool TransposesB>
  static INLINE void issue(float (&c)[{count}], const unsigned (&a)[4], uint64 b) {{
    uint64 unused = 0;
    asm volatile("wgmma.mma_async.sync.aligned.m64n{n}k{k}.f32.{ptx}.{ptx}"
                 " {{{registers}}}, {{{words}}}, %1, %{adds}, 1, 1{b_flag};"
                 : "+l"(unused), "+l"(b), {operands}
                 : "n"(+Adds), "n"(+TransposesB), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
  }}
}};
)",
      fmt::arg("n", n), fmt::arg("k", kInstructionKBytes / size_of(dtype)), fmt::arg("tag", names.tag),
      fmt::arg("ptx", names.ptx), fmt::arg("count", count), fmt::arg("adds", count + 2),
      fmt::arg("registers", fmt::to_string(fmt::join(registers, ", "))),
      fmt::arg("operands", fmt::to_string(fmt::join(operands, ", "))),
      fmt::arg("words", fmt::format("%{}, %{}, %{}, %{}", count + 4, count + 5, count + 6, count + 7)),
      fmt::arg("b_flag", transposes ? fmt::format(", %{}", count + 3) : ""),
      fmt::arg("flags", transposes ? fmt::format(", %{}, %{}", count + 3, count + 4) : ""),
      fmt::arg("flag_operands", transposes ? R"(, "n"(+TransposesA), "n"(+TransposesB))" : "")));
}

}  // namespace kernmill::compiler
