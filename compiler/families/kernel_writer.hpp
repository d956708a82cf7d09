#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/families/config_struct.hpp"
#include "compiler/families/problem.hpp"
#include "compiler/space.hpp"

namespace kernmill::compiler {

/// A buffer as a kernel sees it. Scratch holds float32 whatever the workload's dtype is.
struct Memory {
  std::string buffer;
  bool holds_floats = false;

  /// The prelude's functions for it.
  std::string_view load() const { return holds_floats ? "load_floats" : "load_elements"; }
  std::string_view store() const { return holds_floats ? "store_floats" : "store_elements"; }
};

/// Writes the thin header that specialises a kernel file, and collects the launch's arguments to match.
///
/// A source is: the macros given to define(); the prelude; a struct `Args` of all arguments, which the
/// kernel makes from PARAMETERS with ARGUMENTS; the code given to add(); the kernel's file. A CUDA
/// template takes no macros: its file is followed by a struct `Config`, and by an entry point that runs it.
/// No text of a user's gets in: buffers are numbered, and expressions are printed from their trees.
class KernelWriter {
 public:
  /// `reach` bounds every index that the kernel forms. They have 64 bits if it, or any size, needs that.
  KernelWriter(const Problem& problem, int64_t reach);

  /// Each of these returns an expression that is valid wherever `args` is.
  std::string read(const Memory& memory);
  std::string write(const Memory& memory);
  std::string code(Size size);
  std::string table(const std::vector<int64_t>& values);
  /// A parameter of the kernel, which is not in `args`: its address must stay that of the parameter.
  void tensor_map(std::string_view name, TensorMap map);

  void define(std::string_view macro, Size value) { define(macro, std::string_view(code(value))); }
  void define(std::string_view macro, std::string_view text);
  void add(std::string_view code) { functions_ += code; }
  /// A .cuh file appears once in a source, however often it is added or included.
  void add_file(std::string_view file);
  ConfigStruct& config() { return config_; }
  /// For added code that forms larger indices than the kernel does.
  void extend_reach(int64_t reach);

  /// `file` is under compiler/kernels; the entry point of map.cl is map_kernel.
  Step finish(std::string_view file, int64_t blocks, int64_t threads, int64_t dynamic_shared_bytes = 0) &&;
  /// For a CUDA template in `file`. The entry point calls `name<Config>::run()` with `args` and the address
  /// of each tensor map. `Config` gains `threads`, `cluster` and `shared_bytes`.
  Step instantiate(std::string_view file, std::string_view name, const ResourceUsage& launch) &&;

 private:
  struct Parameter {
    std::string type;
    std::string name;
    Argument argument;
  };

  std::string buffer(const Memory& memory, bool written);
  std::string expanded(std::string_view file);
  std::string arguments_struct() const;
  Step make_step(std::string kernel, int64_t blocks, int64_t threads, int64_t dynamic_shared_bytes);

  bool wide_;
  std::vector<Parameter> parameters_;
  std::string macros_;
  std::string functions_;
  std::set<std::string> headers_;
  ConfigStruct config_{"Config"};
  int tables_ = 0;
  std::string tables_code_;
};

}  // namespace kernmill::compiler
