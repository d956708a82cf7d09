#include "core/parse/field.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/limits.hpp"

namespace kernmill {
namespace {

/// RFC 6901.
std::string extend_pointer(std::string pointer, std::string_view step) {
  pointer += '/';
  for (const char c : step) {
    if (c == '~' || c == '/') {
      pointer += c == '~' ? "~0" : "~1";
    } else {
      pointer += c;
    }
  }
  return pointer;
}

std::string describe(const Json& value) {
  if (value.is_object()) return "an object";
  if (value.is_array()) return fmt::format("a list of {}", value.size());
  if (value.is_string()) return quote(value.get_ref<const std::string&>());
  return dump_json(value);
}

template <class T>
std::string describe_range(std::string_view kind, T min, T max) {
  const bool has_min = min != std::numeric_limits<T>::lowest();
  const bool has_max = max != std::numeric_limits<T>::max();
  if (has_min && has_max) return fmt::format("{} from {} to {}", kind, min, max);
  if (has_min) return fmt::format("{} of at least {}", kind, min);
  if (has_max) return fmt::format("{} of at most {}", kind, max);
  return std::string(kind);
}

}  // namespace

Field::Field(const Json& value, ErrorCode code, std::string pointer)
    : value_(&value),
      code_(code),
      pointer_(std::move(pointer)),
      name_(pointer_.substr(pointer_.rfind('/') + 1)) {}

Field::Field(const Field& parent, const Json& value, std::string_view step, std::string name)
    : value_(&value),
      code_(parent.code_),
      pointer_(extend_pointer(parent.pointer_, step)),
      name_(std::move(name)) {}

std::string Field::label() const { return pointer_.empty() ? "the document" : quote(name_); }

void Field::fail(const std::string& detail) const { throw Error(code_, detail, pointer_); }

void Field::must_be(std::string_view expected) const {
  fail(fmt::format("{} must be {}, not {}", label(), expected, describe(*value_)));
}

bool Field::is_string() const { return value_->is_string(); }
bool Field::is_number() const { return value_->is_number(); }
bool Field::is_array() const { return value_->is_array(); }
bool Field::is_object() const { return value_->is_object(); }

bool Field::is_integer() const {
  if (value_->is_number_unsigned()) return value_->get<uint64_t>() <= std::numeric_limits<int64_t>::max();
  if (!value_->is_number_float()) return value_->is_number_integer();
  const auto real = value_->get<double>();
  return real == std::trunc(real) && std::abs(real) < 0x1p63;
}

bool Field::boolean() const {
  if (!value_->is_boolean()) must_be("true or false");
  return value_->get<bool>();
}

int64_t Field::integer(int64_t min, int64_t max) const {
  if (is_integer()) {
    const auto whole = value_->get<int64_t>();
    if (whole >= min && whole <= max) return whole;
  }
  must_be(describe_range("a whole number", min, max));
}

uint64_t Field::unsigned_integer() const {
  return value_->is_number_unsigned() ? value_->get<uint64_t>() : static_cast<uint64_t>(integer(0));
}

double Field::number(double min, double max) const {
  if (is_number()) {
    const auto real = value_->get<double>();
    if (real >= min && real <= max) return real;
  }
  must_be(describe_range("a number", min, max));
}

const std::string& Field::string(size_t max_bytes) const {
  if (!is_string()) must_be("a string");
  const auto& text = value_->get_ref<const std::string&>();
  if (text.size() > max_bytes) {
    fail(fmt::format("{} has {} bytes; the limit is {}", label(), text.size(), max_bytes));
  }
  return text;
}

size_t Field::index_among(const Names& names) const {
  if (!is_string()) must_be(fmt::format("one of \"{}\"", fmt::join(names, "\", \"")));
  const auto found = std::ranges::find(names, lower_case(string()));
  if (found == names.end()) fail(unknown_term(name_, string(), names));
  return static_cast<size_t>(found - names.begin());
}

DType Field::dtype(bool DTypeInfo::* allowed) const {
  const auto is_allowed = [&](const DTypeInfo& info) { return allowed == nullptr || info.*allowed; };
  const std::optional<DType> named = dtype_named(string());
  if (named && is_allowed(info_of(*named))) return *named;
  Names names;
  for (const DTypeInfo& info : all_dtypes()) {
    if (is_allowed(info)) names.push_back(info.name);
  }
  if (named) must_be(fmt::format("one of {}", fmt::join(names, ", ")));
  if (lower_case(string()) == "tf32") fail(R"(tf32 is not a dtype; use float32 with "math": "tf32")");
  fail(unknown_term("dtype", string(), names));
}

Shape Field::shape() const {
  if (!is_array()) must_be("a shape, such as [8, 128]");
  Shape sizes;
  for (const Field& size : items(0, kMaxRank)) sizes.push_back(size.integer(0));
  if (!within_size_limit(sizes)) {
    fail(fmt::format("{} is {}, which is past the limit of {} elements", label(), to_string(sizes),
                     kMaxElements));
  }
  return sizes;
}

std::vector<Field> Field::items(size_t min, size_t max) const {
  if (!is_array()) must_be("a list");
  const size_t count = value_->size();
  if (min == max && count != min) must_be(fmt::format("a list of {}", min));
  if (count < min) must_be(fmt::format("a list of at least {}", min));
  if (count > max) must_be(fmt::format("a list of at most {}", max));
  std::vector<Field> fields;
  fields.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const std::string index = std::to_string(i);
    fields.push_back(Field(*this, (*value_)[i], index, name_ + '[' + index + ']'));
  }
  return fields;
}

std::vector<Field> Field::one_or_more(size_t max) const {
  return is_array() ? items(1, max) : std::vector{*this};
}

void Field::require_object() const {
  if (!value_->is_object()) must_be("an object");
}

std::vector<Field> Field::members(size_t max) const {
  require_object();
  if (value_->size() > max)
    fail(fmt::format("{} has {} entries; the limit is {}", label(), value_->size(), max));
  std::vector<Field> fields;
  fields.reserve(value_->size());
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    fields.push_back(Field(*this, value, key, key));
  }
  return fields;
}

std::optional<Field> Field::find(std::string_view key) const {
  require_object();
  const auto found = value_->find(key);
  if (found == value_->end() || found->is_null()) return std::nullopt;
  return Field(*this, *found, key, std::string(key));
}

Field Field::at(std::string_view key) const {
  if (auto member = find(key)) return *std::move(member);
  throw Error(code_, fmt::format("{} is missing from {}", quote(key), label()),
              extend_pointer(pointer_, key));
}

Field Field::at_or_here(std::string_view key) const { return find(key).value_or(*this); }

bool Field::flag(std::string_view key, bool fallback) const {
  const auto member = find(key);
  return member ? member->boolean() : fallback;
}

void Field::allow_only(const Names& keys) const {
  require_object();
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    if (std::ranges::find(keys, key) == keys.end()) {
      Field(*this, value, key, key).fail(unknown_name("field", key, keys));
    }
  }
}

}  // namespace kernmill
