#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/parse/names.hpp"
#include "core/tensor.hpp"

namespace kernmill {

/// A JSON value from outside, and its place in the document. Every reader checks type and range, which the
/// library's conversions do not, and throws an Error that points here. The document must outlive it.
class Field {
 public:
  static constexpr size_t kAnyLength = std::numeric_limits<size_t>::max();

  explicit Field(const Json& value, ErrorCode code = ErrorCode::invalid_request, std::string pointer = {});

  const Json& json() const { return *value_; }
  const std::string& pointer() const { return pointer_; }
  /// What messages call this value: a member's key, or "stride[1]" for an item.
  const std::string& name() const { return name_; }

  [[noreturn]] void fail(const std::string& detail) const;
  /// Fails with `"stride" must be <expected>, not <this value>`.
  [[noreturn]] void must_be(std::string_view expected) const;

  bool is_string() const;
  bool is_number() const;
  bool is_array() const;
  bool is_object() const;
  /// Whether this is a whole number that fits an int64, however it is spelt: 16, 16.0 or 128e6.
  bool is_integer() const;

  bool boolean() const;
  int64_t integer(int64_t min = std::numeric_limits<int64_t>::min(),
                  int64_t max = std::numeric_limits<int64_t>::max()) const;
  uint64_t unsigned_integer() const;
  double number(double min = std::numeric_limits<double>::lowest(),
                double max = std::numeric_limits<double>::max()) const;
  const std::string& string(size_t max_bytes = kAnyLength) const;
  /// The index of this string among `names`, whatever its case; or the enumerator with that value.
  template <class Index = size_t>
  Index choice(const Names& names) const {
    return static_cast<Index>(index_among(names));
  }
  /// One of those that have this flag, if one is given.
  DType dtype(bool DTypeInfo::* allowed = nullptr) const;
  /// Within the limits on rank and size.
  Shape shape() const;

  std::vector<Field> items(size_t min = 0, size_t max = kAnyLength) const;
  /// The items of a list that is not empty, or else this value alone.
  std::vector<Field> one_or_more(size_t max = kAnyLength) const;
  /// In the order of their keys.
  std::vector<Field> members(size_t max = kAnyLength) const;
  /// A member that is null counts as absent.
  std::optional<Field> find(std::string_view key) const;
  /// A member that must be there.
  Field at(std::string_view key) const;
  /// A member, or else this object: the place to blame for a value that may be a default.
  Field at_or_here(std::string_view key) const;
  /// An optional boolean member.
  bool flag(std::string_view key, bool fallback = false) const;
  /// Refuses any other member, and offers the nearest of `keys` in its place.
  void allow_only(const Names& keys) const;

 private:
  Field(const Field& parent, const Json& value, std::string_view step, std::string name);

  size_t index_among(const Names& names) const;
  void require_object() const;
  std::string label() const;

  const Json* value_;
  ErrorCode code_;
  std::string pointer_;
  std::string name_;
};

}  // namespace kernmill
