#include "compiler/worker/validate/pattern.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "core/op.hpp"

namespace kernmill::worker {

static_assert(std::endian::native == std::endian::little, "an element is the low bytes of a 64-bit word");

bool Pattern::is_whole() const {
  return std::ranges::all_of(choices,
                             [](double value) { return std::isnan(value) || value == std::floor(value); });
}

void Pattern::set_integers(std::vector<int64_t> values) {
  integers = std::move(values);
  choices.assign(integers.begin(), integers.end());
}

int64_t Pattern::integer_of(size_t choice) const {
  return choice < integers.size() ? integers[choice] : cast_to_integer(DType::int64, value_of(choice));
}

uint64_t Pattern::bits_of(size_t choice, DType dtype) const {
  if (choice >= integers.size() || dtype != DType::int64) return worker::bits_of(dtype, value_of(choice));
  return static_cast<uint64_t>(integers[choice]);
}

std::string Pattern::describe(int64_t index, DType dtype) const {
  return describe_element(dtype, bits_of(choice(index), dtype));
}

uint64_t bits_of(DType dtype, double value) {
  uint64_t bits = 0;
  store_element(dtype, value, reinterpret_cast<std::byte*>(&bits));
  return bits;
}

double value_of(DType dtype, uint64_t bits) {
  return load_element(dtype, reinterpret_cast<const std::byte*>(&bits));
}

int64_t integer_of(DType dtype, uint64_t bits) {
  return cast_to_integer(dtype == DType::boolean ? DType::uint8 : dtype, static_cast<int64_t>(bits));
}

std::string describe_element(DType dtype, uint64_t bits) {
  if (is_float(dtype)) return fmt::format("{:.{}g}", value_of(dtype, bits), size_of(dtype) == 8 ? 17 : 8);
  return dtype == DType::uint64 ? std::to_string(bits) : std::to_string(integer_of(dtype, bits));
}

}  // namespace kernmill::worker
