#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <string_view>
#include <vector>

namespace kernmill::compiler {

/// A generated function that returns one expression.
struct InlineFunction {
  std::string result;
  std::string name;
  std::string parameters;
  std::string value;

  /// Its definition, with `prefix` before its name.
  std::string code(std::string_view prefix = "") const;
};

/// Writes the `struct Config` with which a CUDA kernel's template is instantiated. What is known when the
/// kernel is compiled is a constexpr member; what comes from its arguments is a static function.
class ConfigStruct {
 public:
  explicit ConfigStruct(std::string_view name) : name_(name) {}

  /// The nested struct of that name, which is added if it is new. It lives as long as this one.
  ConfigStruct& nested(std::string_view name);

  void add_type(std::string_view name, std::string_view type);
  void add_bool(std::string_view name, bool value);
  void add_int(std::string_view name, int64_t value);
  /// A constant that is as wide as the kernel's indices.
  void add_index(std::string_view name, int64_t value);
  /// `index_t name(Args args)`, from KernelWriter::code().
  void add_size(std::string_view name, std::string code);
  void add_function(const InlineFunction& function);

  std::string code(std::string_view indent = "") const;

 private:
  std::string name_;
  std::list<ConfigStruct> nested_;
  std::vector<std::string> members_;
};

}  // namespace kernmill::compiler
