#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace kernmill {

enum class DType {
  float32,
  float16,
  bfloat16,
  float64,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean,
  float8_e4m3,
  float8_e5m2,
};

/// What arithmetic is done in: float32, int64, or truth values.
enum class ValueType { real, integer, boolean };

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int64_t bytes;
  ValueType type;
  /// Whether built-in operators, and users' kernels, take it.
  bool for_operators;
  bool for_custom_kernels;
  /// A float may be off by this much of (its own size + its tensor's root mean square).
  double tolerance;
  /// The ends of its finite values. Those of the 64-bit integers are rounded.
  double lowest;
  double highest;
  /// Of a float's positive values.
  double least_normal;
  double least_subnormal;
  bool has_infinity;

  double (*load)(const std::byte* from);
  void (*store)(double value, std::byte* to);
};

std::span<const DTypeInfo> all_dtypes();
const DTypeInfo& info_of(DType dtype);
/// Knows nicknames such as fp16 and bf16 too.
std::optional<DType> dtype_named(std::string_view name);

inline std::string_view to_string(DType dtype) { return info_of(dtype).name; }
inline int64_t size_of(DType dtype) { return info_of(dtype).bytes; }
inline bool is_float(DType dtype) { return info_of(dtype).type == ValueType::real; }
/// Whether `value` lies in an integer type's range. True for the float types.
bool can_hold(DType dtype, int64_t value);

/// Reads or writes one element. Writing rounds to nearest even. Types without an infinity saturate.
inline double load_element(DType dtype, const std::byte* from) { return info_of(dtype).load(from); }
inline void store_element(DType dtype, double value, std::byte* to) { info_of(dtype).store(value, to); }
/// What `value` becomes by being stored.
double rounded(DType dtype, double value);

}  // namespace kernmill
