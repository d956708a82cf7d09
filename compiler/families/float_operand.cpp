#include "compiler/families/float_operand.hpp"

#include <string>

#include <fmt/core.h>

namespace kernmill::compiler {

void define_float_operand(KernelWriter& writer, std::string_view name, const Memory& memory) {
  std::string loader = writer.loader(memory.dtype);
  if (!is_float(memory.dtype)) {
    writer.require("integers_as_floats.cl");
    loader += "_as_floats";
  }
  writer.define(name, writer.read(memory));
  writer.define(fmt::format("{}_TYPE", name), KernelWriter::storage_type(memory.dtype));
  writer.define(fmt::format("{}_LOAD", name), loader);
}

}  // namespace kernmill::compiler
