#include "compiler/families/kernel_writer.hpp"

#include <cstdlib>
#include <filesystem>

#include <fmt/format.h>

namespace kernmill::compiler {

std::string_view embedded_kernel(std::string_view path);

namespace {

/// Leaves room for the last block to run past the end before it checks.
constexpr int64_t kNarrowReach = (int64_t{1} << 31) - (int64_t{1} << 22);

std::string entry_point_of(std::string_view file) {
  return std::filesystem::path(file).stem().string() + "_kernel";
}

std::string_view dtype_macro(DType dtype) {
  switch (dtype) {
    case DType::float16: return "ELEMENT_IS_FLOAT16";
    case DType::bfloat16: return "ELEMENT_IS_BFLOAT16";
    default: return "ELEMENT_IS_FLOAT32";
  }
}

}  // namespace

KernelWriter::KernelWriter(const Problem& problem, int64_t reach) : wide_(reach > kNarrowReach) {
  define(dtype_macro(problem.workload.dtype()), 1);
}

void KernelWriter::extend_reach(int64_t reach) { wide_ = wide_ || reach > kNarrowReach; }

/// A kernel file with its `#include "..."` lines replaced, as OpenCL has no portable way to pass headers.
std::string KernelWriter::expanded(std::string_view file) {
  if (file.ends_with(".cuh") && !headers_.emplace(file).second) return "";
  constexpr std::string_view kInclude = "\n#include \"";
  std::string_view rest = embedded_kernel(fmt::format("kernels/{}", file));
  std::string text;
  for (size_t at = rest.find(kInclude); at != std::string_view::npos; at = rest.find(kInclude)) {
    const size_t name = at + kInclude.size();
    const size_t quote = rest.find('"', name);
    text.append(rest.substr(0, at + 1)).append(expanded(rest.substr(name, quote - name)));
    rest.remove_prefix(quote + 1);
  }
  return text.append(rest);
}

void KernelWriter::add_file(std::string_view file) { add(expanded(file)); }

std::string KernelWriter::buffer(const Memory& memory, bool written) {
  for (const Parameter& parameter : parameters_) {
    const auto* known = std::get_if<BufferRef>(&parameter.argument);
    if (known != nullptr && known->name == memory.buffer) return "args." + parameter.name;
  }
  parameters_.push_back({.type = fmt::format("GLOBAL {}{}*", written ? "" : "const ",
                                             memory.holds_floats ? "float" : "element_t"),
                         .name = fmt::format("{}{}", written ? "output" : "input", parameters_.size()),
                         .argument = BufferRef{memory.buffer}});
  return "args." + parameters_.back().name;
}

std::string KernelWriter::read(const Memory& memory) { return buffer(memory, false); }

std::string KernelWriter::write(const Memory& memory) { return buffer(memory, true); }

std::string KernelWriter::code(Size size) {
  extend_reach(std::abs(size.value()));
  if (!size.varies()) return fmt::format(fmt::runtime(size.value() < 0 ? "({})" : "{}"), size.value());
  parameters_.push_back({.type = "index_t",
                         .name = fmt::format("size{}", parameters_.size()),
                         .argument = Scalar{DType::int64, size.value()}});
  return "args." + parameters_.back().name;
}

std::string KernelWriter::table(const std::vector<int64_t>& values) {
  std::string name = fmt::format("table{}", tables_++);
  tables_code_ += fmt::format("CONSTANT index_t {}[] = {{{}}};\n", name, fmt::join(values, ", "));
  return name;
}

void KernelWriter::tensor_map(std::string_view name, TensorMap map) {
  parameters_.push_back(
      {.type = "const __grid_constant__ TensorMap", .name = std::string(name), .argument = std::move(map)});
}

void KernelWriter::define(std::string_view macro, std::string_view text) {
  macros_ += fmt::format("#define {} {}\n", macro, text);
}

std::string KernelWriter::arguments_struct() const {
  std::string fields;
  std::vector<std::string> declarations;
  std::vector<std::string> names;
  for (const auto& [type, name, argument] : parameters_) {
    declarations.push_back(
        fmt::format("{}{} {}", type, std::holds_alternative<BufferRef>(argument) ? " RESTRICT" : "", name));
    if (std::holds_alternative<TensorMap>(argument)) continue;
    fields += fmt::format("  {} {};\n", type, name);
    names.push_back(name);
  }
  return fmt::format("typedef struct {{\n{}}} Args;\n#define PARAMETERS {}\n#define ARGUMENTS {{{}}}\n",
                     fields, fmt::join(declarations, ", "), fmt::join(names, ", "));
}

Step KernelWriter::finish(std::string_view file, int64_t blocks, int64_t threads,
                          int64_t dynamic_shared_bytes) && {
  add("\n");
  add_file(file);
  return make_step(entry_point_of(file), blocks, threads, dynamic_shared_bytes);
}

Step KernelWriter::instantiate(std::string_view file, std::string_view name, const ResourceUsage& launch) && {
  config_.add_int("threads", launch.threads);
  config_.add_int("cluster", launch.cluster);
  config_.add_int("shared_bytes", launch.shared_bytes);
  std::string maps;
  for (const Parameter& parameter : parameters_) {
    if (std::holds_alternative<TensorMap>(parameter.argument)) maps += ", &" + parameter.name;
  }
  const std::string cluster =
      launch.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", launch.cluster) : "";
  add("\n");
  add_file(file);
  add(fmt::format("\n{}\nKERNEL{} void {}(PARAMETERS) {{ {}<Config>::run(ARGUMENTS{}); }}\n", config_.code(),
                  cluster, entry_point_of(file), name, maps));
  return make_step(entry_point_of(file), launch.blocks, launch.threads, launch.shared_bytes);
}

Step KernelWriter::make_step(std::string kernel, int64_t blocks, int64_t threads,
                             int64_t dynamic_shared_bytes) {
  define("THREADS", threads);
  define("WIDE_INDEX", wide_ ? 1 : 0);
  Step step;
  step.source.kernel = std::move(kernel);
  step.source.text = fmt::format("{}\n{}\n{}{}\n{}", macros_, expanded("prelude.cl"), arguments_struct(),
                                 tables_code_, functions_);
  step.source.block = {threads, 1, 1};
  step.launch.grid = {blocks, 1, 1};
  step.launch.block = step.source.block;
  step.launch.shared_bytes = dynamic_shared_bytes;
  for (Parameter& parameter : parameters_) {
    if (auto* size = std::get_if<Scalar>(&parameter.argument); size != nullptr && !wide_)
      size->dtype = DType::int32;
    step.launch.args.push_back(std::move(parameter.argument));
  }
  return step;
}

}  // namespace kernmill::compiler
