#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/families/config_struct.hpp"
#include "compiler/families/problem.hpp"
#include "compiler/space.hpp"

namespace kernmill::compiler {

/// Writes the thin header that specialises a kernel file, and collects the launch's arguments to match.
///
/// A source is: the macros given to define(); the prelude; a struct `Args` of all arguments, which the
/// kernel makes from PARAMETERS with ARGUMENTS; the code given to add(); the kernel's file. A CUDA
/// template takes no macros: its file is followed by a struct `Config`, and by an entry point that runs it.
/// In a dependent launch ARGUMENTS waits for the kernel before, so no kernel has an address until it has
/// waited. No text of a user's gets in: buffers are numbered, and expressions are printed from their trees.
class KernelWriter {
 public:
  /// `reach` bounds every index that the kernel forms. They have 64 bits if it, or any size, needs that.
  KernelWriter(const Problem& problem, const Size& reach);

  /// Each of these returns an expression that is valid wherever `args` is.
  std::string read(const Memory& memory);
  std::string write(const Memory& memory);
  std::string code(const Size& size);
  std::string table(const std::vector<int64_t>& values);
  /// A parameter of the kernel, which is not in `args`: its address must stay that of the parameter.
  /// `formulas` point within the map, as "/global_dim/2" does.
  void tensor_map(std::string_view name, TensorMap map, Formulas formulas = {});

  /// The prelude's `load_float16(from, count, values)` and so on. Their values are floats, or for integers
  /// and truth values ints, but for those of int64.
  std::string loader(DType dtype);
  std::string storer(DType dtype);
  /// The C type in which an element is held.
  static std::string_view storage_type(DType dtype);

  void define(std::string_view macro, const Size& value) { define(macro, std::string_view(code(value))); }
  void define(std::string_view macro, std::string_view text);
  void add(std::string_view code) { functions_ += code; }
  /// A .cuh file appears once in a source, however often it is added or included.
  void add_file(std::string_view file);
  /// Adds a file unless it has been added this way before.
  void require(std::string_view file);
  ConfigStruct& config() { return config_; }
  /// For added code that forms larger indices than the kernel does.
  void extend_reach(const Size& reach);

  /// `file` is under compiler/kernels; the entry point of map.cl is written as map_kernel, and is named after
  /// the problem, such as transpose_map.
  Step finish(std::string_view file, const Size& blocks, int64_t threads,
              int64_t dynamic_shared_bytes = 0) &&;
  /// For a CUDA template in `file`. The entry point calls `name<Config>::run()` with `args` and the address
  /// of each tensor map. `Config` gains `threads`, `cluster` and `shared_bytes`. If the template has a
  /// `set_up()` that takes the same, it runs first, and may overlap the kernel before: see cuda/set_up.cuh.
  Step instantiate(std::string_view file, std::string_view name, const Size& blocks,
                   const ResourceUsage& launch) &&;

 private:
  struct Parameter {
    std::string type;
    std::string name;
    Argument argument;
    Formulas formulas;  ///< Within the argument's value.
  };

  std::string buffer(const Memory& memory, bool written);
  std::string expanded(std::string_view file);
  std::string arguments_struct() const;
  Step make_step(std::string_view file, const Size& blocks, int64_t threads, int64_t dynamic_shared_bytes);

  std::string label_;
  bool dependent_;
  bool wide_ = false;
  std::map<uint64_t, std::string> ranged_sizes_;  ///< Their code, by fingerprint.
  std::vector<Parameter> parameters_;
  std::string macros_;
  std::string functions_;
  std::set<std::string> headers_;
  ConfigStruct config_{"Config"};
  int tables_ = 0;
  std::string tables_code_;
};

}  // namespace kernmill::compiler
