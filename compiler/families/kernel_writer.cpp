#include "compiler/families/kernel_writer.hpp"

#include <algorithm>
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

}  // namespace

KernelWriter::KernelWriter(const Problem& problem, const Size& reach)
    : label_(problem.label),
      dependent_(problem.model.cuda_capability() >= 90 &&
                 problem.constraints.features.contains(kDependentLaunchFeature)) {
  extend_reach(reach);
  if (problem.model.is_cpu()) define("FOR_CPU", 1);
}

void KernelWriter::extend_reach(const Size& reach) {
  wide_ = wide_ || std::max(reach.high(), -reach.low()) > kNarrowReach;
}

std::string_view KernelWriter::storage_type(DType dtype) {
  if (dtype == DType::float32) return "float";
  const bool is_signed = !is_float(dtype) && info_of(dtype).lowest < 0;
  switch (size_of(dtype)) {
    case 1: return is_signed ? "signed char" : "unsigned char";
    case 2: return is_signed ? "short" : "unsigned short";
    case 4: return "int";
    default: return "int64";
  }
}

std::string KernelWriter::loader(DType dtype) {
  if (!is_float(dtype) || size_of(dtype) == 1) require("integers.cl");
  if (is_float(dtype) && size_of(dtype) == 1) require("float8.cl");
  return fmt::format("load_{}", to_string(dtype));
}

std::string KernelWriter::storer(DType dtype) { return loader(dtype).replace(0, 4, "store"); }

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

void KernelWriter::require(std::string_view file) {
  if (headers_.emplace(file).second) add_file(file);
}

std::string KernelWriter::buffer(const Memory& memory, bool written) {
  extend_reach(memory.elements);
  std::string type = fmt::format("GLOBAL {}{}*", written ? "" : "const ", storage_type(memory.dtype));
  for (Parameter& parameter : parameters_) {
    const auto* known = std::get_if<BufferRef>(&parameter.argument);
    if (known == nullptr || known->name != memory.buffer) continue;
    if (written) parameter.type = type;
    return "args." + parameter.name;
  }
  parameters_.push_back({.type = std::move(type),
                         .name = fmt::format("{}{}", written ? "output" : "input", parameters_.size()),
                         .argument = BufferRef{memory.buffer}});
  return "args." + parameters_.back().name;
}

std::string KernelWriter::read(const Memory& memory) { return buffer(memory, false); }

std::string KernelWriter::write(const Memory& memory) { return buffer(memory, true); }

std::string KernelWriter::code(const Size& size) {
  extend_reach(size);
  if (!size.varies()) return fmt::format(fmt::runtime(size.value() < 0 ? "({})" : "{}"), size.value());
  // Other sizes that are equal by chance must stay apart, or the code would change with their values.
  if (size.is_ranged() && ranged_sizes_.contains(size.fingerprint()))
    return ranged_sizes_[size.fingerprint()];
  Parameter parameter{.type = "index_t", .name = fmt::format("size{}", parameters_.size())};
  parameter.argument = Scalar{DType::int64, note_size(parameter.formulas, "", size)};
  const std::string code = "args." + parameters_.emplace_back(std::move(parameter)).name;
  return size.is_ranged() ? ranged_sizes_[size.fingerprint()] = code : code;
}

std::string KernelWriter::table(const std::vector<int64_t>& values) {
  std::string name = fmt::format("table{}", tables_++);
  tables_code_ += fmt::format("CONSTANT index_t {}[] = {{{}}};\n", name, fmt::join(values, ", "));
  return name;
}

void KernelWriter::tensor_map(std::string_view name, TensorMap map, Formulas formulas) {
  parameters_.push_back(
      {"const __grid_constant__ TensorMap", std::string(name), std::move(map), std::move(formulas)});
}

void KernelWriter::define(std::string_view macro, std::string_view text) {
  macros_ += fmt::format("#define {} {}\n", macro, text);
}

std::string KernelWriter::arguments_struct() const {
  std::string fields;
  std::vector<std::string> declarations;
  std::vector<std::string> names;
  for (const auto& [type, name, argument, formulas] : parameters_) {
    declarations.push_back(
        fmt::format("{}{} {}", type, std::holds_alternative<BufferRef>(argument) ? " RESTRICT" : "", name));
    if (std::holds_alternative<TensorMap>(argument)) continue;
    fields += fmt::format("  {} {};\n", type, name);
    names.push_back(name);
  }
  return fmt::format(
      "typedef struct {{\n{}}} Args;\n#define PARAMETERS {}\n#define EARLY_ARGUMENTS {{{}}}\n#define "
      "ARGUMENTS {}\n",
      fields, fmt::join(declarations, ", "), fmt::join(names, ", "),
      dependent_ ? "(await_previous_kernel(), Args EARLY_ARGUMENTS)" : "EARLY_ARGUMENTS");
}

Step KernelWriter::finish(std::string_view file, const Size& blocks, int64_t threads,
                          int64_t dynamic_shared_bytes) && {
  add("\n");
  add_file(file);
  return make_step(file, blocks, threads, dynamic_shared_bytes);
}

Step KernelWriter::instantiate(std::string_view file, std::string_view name, const Size& blocks,
                               const ResourceUsage& launch) && {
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
  add_file("cuda/set_up.cuh");
  add(fmt::format(R"(
{0}
KERNEL{1} void {2}(PARAMETERS) {{
  SetUp<{3}<Config>>::run(Args EARLY_ARGUMENTS{4});
  {3}<Config>::run(ARGUMENTS{4});
}}
)",
                  config_.code(), cluster, entry_point_of(file), name, maps));
  return make_step(file, blocks, launch.threads, launch.shared_bytes);
}

Step KernelWriter::make_step(std::string_view file, const Size& blocks, int64_t threads,
                             int64_t dynamic_shared_bytes) {
  define("THREADS", threads);
  define("WIDE_INDEX", wide_ ? 1 : 0);
  Step step;
  step.source.kernel = fmt::format("{}_{}", label_, std::filesystem::path(file).stem().string());
  define(entry_point_of(file), std::string_view(step.source.kernel));
  const std::string prelude =
      expanded("prelude.cl") + (dependent_ ? expanded("cuda/dependent_launch.cuh") : "");
  step.source.text =
      fmt::format("{}\n{}\n{}{}\n{}", macros_, prelude, arguments_struct(), tables_code_, functions_);
  step.source.block = {threads, 1, 1};
  step.launch.grid = {note_size(step.launch.formulas, "/grid/0", blocks), 1, 1};
  step.launch.block = step.source.block;
  step.launch.shared_bytes = dynamic_shared_bytes;
  step.launch.dependent = dependent_;
  for (Parameter& parameter : parameters_) {
    auto* size = std::get_if<Scalar>(&parameter.argument);
    if (size != nullptr && !wide_) size->dtype = DType::int32;
    for (auto& [pointer, formula] : parameter.formulas) {
      step.launch.formulas.emplace(
          fmt::format("/args/{}/{}{}", step.launch.args.size(),
                      size != nullptr ? to_string(size->dtype) : "tensor_map", pointer),
          std::move(formula));
    }
    step.launch.args.push_back(std::move(parameter.argument));
  }
  return step;
}

}  // namespace kernmill::compiler
