#include "api/differences.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>

namespace kernmill::api {
namespace {

constexpr size_t kMaxValueTold = 80;

/// Looks inside objects, and takes lists whole: a shape differs as one thing.
void compare(const Json::json_pointer& at, const Json& requested, const Json& cached,
             std::vector<Difference>& found) {
  if (requested == cached) return;
  // An input that is dense and of the workload's dtype is spelt as its shape alone.
  if (requested.is_array() && cached.contains("shape")) {
    compare(at, {{"shape", requested}}, cached, found);
    return;
  }
  if (cached.is_array() && requested.contains("shape")) {
    compare(at, requested, {{"shape", cached}}, found);
    return;
  }
  if (!requested.is_object() || !cached.is_object()) {
    found.push_back({at.to_string(), requested, cached});
    return;
  }
  std::set<std::string> names;
  for (const Json* side : {&requested, &cached}) {
    for (const auto& member : side->items()) names.insert(member.key());
  }
  for (const std::string& name : names) {
    compare(at / name, requested.value(name, Json()), cached.value(name, Json()), found);
  }
}

/// The part of one line that is around the offset.
std::string excerpt(std::string_view text, size_t offset) {
  const size_t line_start = text.substr(0, offset).rfind('\n') + 1;
  const size_t newline = text.find('\n', offset);
  const size_t line_end = newline == std::string_view::npos ? text.size() : newline + 1;
  const size_t start = std::max(line_start, offset - std::min(offset, kMaxValueTold / 2));
  const size_t end = std::min(line_end, start + kMaxValueTold);
  return fmt::format("{}{}{}", start > line_start ? "..." : "", text.substr(start, end - start),
                     end < line_end ? "..." : "");
}

size_t first_difference(std::string_view one, std::string_view other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

}  // namespace

std::string Difference::summary() const {
  constexpr const char* kForm = "{}: {} is cached and {} is asked for";
  if (requested.is_string() && cached.is_string()) {
    const auto& had = cached.get_ref<const std::string&>();
    const auto& asked = requested.get_ref<const std::string&>();
    const size_t offset = first_difference(had, asked);
    std::string place = pointer;
    if (had.find('\n') != std::string::npos || asked.find('\n') != std::string::npos) {
      place += fmt::format(", line {}", std::ranges::count(had.substr(0, offset), '\n') + 1);
    }
    return fmt::format(kForm, place, dump_json(excerpt(had, offset)), dump_json(excerpt(asked, offset)));
  }
  const std::string had = cached.is_null() ? "none" : dump_json(cached);
  const std::string asked = requested.is_null() ? "none" : dump_json(requested);
  const bool is_long = std::max(had.size(), asked.size()) > kMaxValueTold;
  const size_t offset = is_long ? first_difference(had, asked) : 0;
  return fmt::format(kForm, pointer, excerpt(had, offset), excerpt(asked, offset));
}

std::vector<Difference> differences_between(const daemon::Target& target, const Entry& entry) {
  std::vector<Difference> found;
  const auto note = [&](const char* pointer, const Json& requested, const Json& cached) {
    compare(Json::json_pointer(pointer), requested, cached, found);
  };
  note("/workload", parse_json(target.workload.text()), parse_json(entry.plan.workload));

  // Another kind of device differs in everything, so its name says enough.
  const DeviceInfo& device = target.device;
  const Provenance& from = entry.provenance;
  const size_t before = found.size();
  note("/device/backend", to_string(device.backend), to_string(entry.plan.device.backend));
  note("/device/name", device.name, entry.plan.device.name);
  if (found.size() == before) {
    if (!from.traits.empty() && from.model != device.model())
      note("/device", device.traits(), parse_json(from.traits));
    note("/device/driver", device.driver, from.driver);
  }
  if (found.size() == before)
    note("/device/fingerprint", device.fingerprint(), entry.plan.device.fingerprint);

  if (!stands_in_for(entry, target.constraints)) {
    const auto cap = [](const Constraints& of) {
      return of.max_scratch_bytes ? Json(*of.max_scratch_bytes) : Json();
    };
    note("/features", target.constraints.features, entry.constraints.features);
    note("/max_scratch_bytes", cap(target.constraints), cap(entry.constraints));
  }
  return found;
}

}  // namespace kernmill::api
