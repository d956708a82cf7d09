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
    case DType::float8_e4m3: return {"Float8E4M3", "e4m3"};
    case DType::float8_e5m2: return {"Float8E5M2", "e5m2"};
    case DType::int8: return {"Int8", "s8"};
    case DType::uint8: return {"UInt8", "u8"};
    default: throw std::logic_error(fmt::format("tensor cores take no {}", to_string(dtype)));
  }
}

}  // namespace

bool tensor_cores_take(DType a, DType b) {
  return a == b && (a == DType::float16 || a == DType::bfloat16 || a == DType::float32);
}

bool byte_tensor_cores_take(DType a, DType b) {
  return size_of(a) == 1 && size_of(b) == 1 && a != DType::boolean && info_of(a).type == info_of(b).type;
}

void add_operand(KernelWriter& writer, ConfigStruct& operand, const Memory& memory) {
  operand.add_type("Element", names_of(memory.dtype).tag);
  operand.add_function({"const Element::Storage*", "data", "Args args", writer.read(memory)});
}

ConfigStruct& add_result(KernelWriter& writer, int64_t vector, ValueType sums) {
  const std::string_view values = sums == ValueType::real ? "values" : "nullptr, values";
  ConfigStruct& result = writer.config().nested("Result");
  result.add_int("vector", vector);
  result.add_type("Sum", sums == ValueType::real ? "float" : "int64");
  result.add_type("Results", "::Results");
  result.add_function({"void", "epilogue", "Args args, index_t at, Sum* values, Results* results",
                       fmt::format("::epilogue(args, at, {}, results)", values)});
  result.add_function(
      {"void", "store", "Args args, index_t at, const Results* results", "::store(args, at, results)"});
  result.add_function({"void", "finish", "Args args, index_t at, Sum* values",
                       fmt::format("::finish(args, at, {})", values)});
  return result;
}

void define_wgmma(KernelWriter& writer, int64_t n, DType a, DType b) {
  constexpr int64_t kInstructionKBytes = 32;
  const int64_t count = n / 2;
  std::vector<std::string> registers;
  std::vector<std::string> operands;
  for (int64_t i = 0; i < count; ++i) {
    registers.push_back(fmt::format("%{}", i + 2));
    operands.push_back(fmt::format("\"+{}\"(c[{}])", is_float(a) ? 'f' : 'r', i));
  }
  // Only the instructions for 16-bit types can transpose.
  const bool transposes = size_of(a) == 2;
  const std::string types =
      fmt::format("{}.{}.{}", is_float(a) ? "f32" : "s32", names_of(a).ptx, names_of(b).ptx);
  writer.add_file("cuda/wgmma.cuh");
  writer.add(fmt::format(
      R"(
template <>
struct WgmmaInstruction<{n}, {a_tag}, {b_tag}> {{
  template <bool Adds, bool TransposesA, bool TransposesB>
  static INLINE void issue({sum} (&c)[{count}], uint64 a, uint64 b) {{
    asm volatile("wgmma.mma_async.sync.aligned.m64n{n}k{k}.{types}"
                 " {{{registers}}}, %0, %1, %{adds}{signs}{flags};"
                 : "+l"(a), "+l"(b), {operands}
                 : "n"(+Adds){flag_operands});
  }}
  template <bool Adds, bool TransposesB>
  static INLINE void issue({sum} (&c)[{count}], const unsigned (&a)[4], uint64 b) {{
    uint64 unused = 0;
    asm volatile("wgmma.mma_async.sync.aligned.m64n{n}k{k}.{types}"
                 " {{{registers}}}, {{{words}}}, %1, %{adds}{signs}{b_flag};"
                 : "+l"(unused), "+l"(b), {operands}
                 : "n"(+Adds), "n"(+TransposesB), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
  }}
}};
)",
      fmt::arg("n", n), fmt::arg("k", kInstructionKBytes / size_of(a)), fmt::arg("a_tag", names_of(a).tag),
      fmt::arg("b_tag", names_of(b).tag), fmt::arg("types", types),
      fmt::arg("sum", is_float(a) ? "float" : "int"), fmt::arg("signs", is_float(a) ? ", 1, 1" : ""),
      fmt::arg("count", count), fmt::arg("adds", count + 2),
      fmt::arg("registers", fmt::to_string(fmt::join(registers, ", "))),
      fmt::arg("operands", fmt::to_string(fmt::join(operands, ", "))),
      fmt::arg("words", fmt::format("%{}, %{}, %{}, %{}", count + 4, count + 5, count + 6, count + 7)),
      fmt::arg("b_flag", transposes ? fmt::format(", %{}", count + 3) : ""),
      fmt::arg("flags", transposes ? fmt::format(", %{}, %{}", count + 3, count + 4) : ""),
      fmt::arg("flag_operands", transposes ? R"(, "n"(+TransposesA), "n"(+TransposesB))" : "")));
}

}  // namespace kernmill::compiler
