#include "core/dtype.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <utility>

#include "core/parse/names.hpp"

namespace kernmill {
namespace {

/// A float of 8 or 16 bits, told by how it splits the bits after the sign. One without an infinity spends
/// only its last code on NaN.
template <class Bits, int kExponentBits, bool kHasInfinity = true>
struct SmallFloat {
  static constexpr int kFractionBits = 8 * sizeof(Bits) - 1 - kExponentBits;
  static constexpr int kMinExponent = 2 - (1 << (kExponentBits - 1));
  static constexpr int kHiddenBit = 1 << kFractionBits;
  static constexpr int kSignBit = kHiddenBit << kExponentBits;
  /// The code of an infinity, or else of the largest number.
  static constexpr int kLargest = kSignBit - (kHasInfinity ? kHiddenBit : 2);

  static double load(const std::byte* from) {
    Bits bits = 0;
    std::memcpy(&bits, from, sizeof bits);
    const int magnitude = bits % kSignBit;
    const int binade = std::max(magnitude / kHiddenBit - 1, 0);
    double value = std::ldexp(magnitude - binade * kHiddenBit, kMinExponent + binade - kFractionBits);
    if (kHasInfinity && magnitude == kLargest) value = std::numeric_limits<double>::infinity();
    if (magnitude > kLargest) value = std::numeric_limits<double>::quiet_NaN();
    return bits >= kSignBit ? -value : value;
  }

  static void store(double value, std::byte* to) {
    int magnitude = kLargest;
    if (std::isnan(value)) magnitude += kHasInfinity ? kHiddenBit / 2 : 1;
    if (std::isfinite(value)) {
      // Rounding up from the top of a binade carries into the exponent, as it should.
      const int exponent = value == 0 ? kMinExponent : std::max(std::ilogb(value), kMinExponent);
      const double steps = std::nearbyint(std::ldexp(std::abs(value), kFractionBits - exponent));
      magnitude = std::min((exponent - kMinExponent) * kHiddenBit + static_cast<int>(steps), kLargest);
    }
    const auto bits = static_cast<Bits>(magnitude + (std::signbit(value) ? kSignBit : 0));
    std::memcpy(to, &bits, sizeof bits);
  }

  static constexpr DTypeInfo info(DType dtype, std::string_view name, double tolerance, double highest,
                                  double least_normal) {
    return {dtype,
            name,
            sizeof(Bits),
            ValueType::real,
            true,
            sizeof(Bits) > 1,
            tolerance,
            -highest,
            highest,
            least_normal,
            least_normal / kHiddenBit,
            kHasInfinity,
            load,
            store};
  }
};

template <class T>
struct Native {
  using Limits = std::numeric_limits<T>;

  static double load(const std::byte* from) {
    std::conditional_t<std::is_same_v<T, bool>, uint8_t, T> value{};
    std::memcpy(&value, from, sizeof value);
    return static_cast<double>(value);
  }

  static void store(double value, std::byte* to) {
    const T element = convert(value);
    std::memcpy(to, &element, sizeof element);
  }

  /// Integers saturate, since casting from beyond their range is undefined.
  static T convert(double value) {
    if constexpr (Limits::is_integer && !std::is_same_v<T, bool>) {
      if (std::isnan(value)) return 0;
      value = std::nearbyint(value);
      if (value <= static_cast<double>(Limits::min())) return Limits::min();
      if (value >= static_cast<double>(Limits::max())) return Limits::max();
    }
    return static_cast<T>(value);
  }

  static constexpr DTypeInfo info(DType dtype, std::string_view name, bool for_operators,
                                  double tolerance = 0) {
    constexpr bool kIsBool = std::is_same_v<T, bool>;
    return {dtype,
            name,
            sizeof(T),
            kIsBool ? ValueType::boolean : (Limits::is_integer ? ValueType::integer : ValueType::real),
            for_operators,
            !kIsBool,
            tolerance,
            static_cast<double>(Limits::lowest()),
            static_cast<double>(Limits::max()),
            Limits::is_integer ? 1 : static_cast<double>(Limits::min()),
            Limits::is_integer ? 1 : static_cast<double>(Limits::denorm_min()),
            Limits::has_infinity,
            load,
            store};
  }
};

/// In the order of DType.
constexpr std::array kDTypes{
    Native<float>::info(DType::float32, "float32", true, 3e-5),
    SmallFloat<uint16_t, 5>::info(DType::float16, "float16", 1e-3, 65504, 0x1p-14),
    SmallFloat<uint16_t, 8>::info(DType::bfloat16, "bfloat16", 8e-3, 0x1.fep127, 0x1p-126),
    Native<double>::info(DType::float64, "float64", false, 1e-9),
    Native<int8_t>::info(DType::int8, "int8", true),
    Native<int16_t>::info(DType::int16, "int16", true),
    Native<int32_t>::info(DType::int32, "int32", true),
    Native<int64_t>::info(DType::int64, "int64", true),
    Native<uint8_t>::info(DType::uint8, "uint8", true),
    Native<uint16_t>::info(DType::uint16, "uint16", false),
    Native<uint32_t>::info(DType::uint32, "uint32", false),
    Native<uint64_t>::info(DType::uint64, "uint64", false),
    Native<bool>::info(DType::boolean, "bool", true),
    // No more than bfloat16's: a tolerance of their own precision would admit the wrong neighbour.
    SmallFloat<uint8_t, 4, false>::info(DType::float8_e4m3, "float8_e4m3", 8e-3, 448, 0x1p-6),
    SmallFloat<uint8_t, 5>::info(DType::float8_e5m2, "float8_e5m2", 8e-3, 57344, 0x1p-14),
};

constexpr auto kNicknames = std::to_array<std::pair<std::string_view, DType>>({
    {"fp32", DType::float32},  {"f32", DType::float32},     {"float", DType::float32},
    {"fp16", DType::float16},  {"f16", DType::float16},     {"half", DType::float16},
    {"fp64", DType::float64},  {"f64", DType::float64},     {"double", DType::float64},
    {"bf16", DType::bfloat16}, {"boolean", DType::boolean}, {"float8_e4m3fn", DType::float8_e4m3},
    {"i8", DType::int8},       {"i16", DType::int16},       {"i32", DType::int32},
    {"i64", DType::int64},     {"u8", DType::uint8},        {"u16", DType::uint16},
    {"u32", DType::uint32},    {"u64", DType::uint64},
});

}  // namespace

std::span<const DTypeInfo> all_dtypes() { return kDTypes; }

const DTypeInfo& info_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)); }

std::optional<DType> dtype_named(std::string_view name) {
  const std::string lower = lower_case(name);
  for (const DTypeInfo& info : kDTypes) {
    if (lower == info.name) return info.dtype;
  }
  for (const auto& [nickname, dtype] : kNicknames) {
    if (lower == nickname) return dtype;
  }
  return std::nullopt;
}

bool can_hold(DType dtype, int64_t value) {
  const DTypeInfo& info = info_of(dtype);
  const auto real = static_cast<double>(value);
  return info.type == ValueType::real || (real >= info.lowest && real <= info.highest);
}

double rounded(DType dtype, double value) {
  std::array<std::byte, sizeof(double)> element{};
  store_element(dtype, value, element.data());
  return load_element(dtype, element.data());
}

}  // namespace kernmill
