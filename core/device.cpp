#include "core/device.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/digest.hpp"
#include "core/parse/field.hpp"

namespace kernmill {
namespace {

struct Limit {
  const char* name;
  int64_t DeviceLimits::* member;
  /// Memory and clocks are left out of fingerprints: they differ between like machines, and between boots.
  bool identifies = true;
};

constexpr auto kLimits = std::to_array<Limit>({
    {"units", &DeviceLimits::units},
    {"max_block_threads", &DeviceLimits::max_block_threads},
    {"max_shared_bytes", &DeviceLimits::max_shared_bytes},
    {"unit_shared_bytes", &DeviceLimits::unit_shared_bytes},
    {"unit_threads", &DeviceLimits::unit_threads},
    {"unit_registers", &DeviceLimits::unit_registers},
    {"warp_size", &DeviceLimits::warp_size},
    {"vector_width", &DeviceLimits::vector_width},
    {"cache_bytes", &DeviceLimits::cache_bytes},
    {"memory_bytes", &DeviceLimits::memory_bytes, false},
    {"max_buffer_bytes", &DeviceLimits::max_buffer_bytes, false},
    {"clock_mhz", &DeviceLimits::clock_mhz, false},
    {"memory_gb_per_s", &DeviceLimits::memory_gb_per_s, false},
});

std::array<int64_t, 3> read_extents(const Field& field) {
  const std::vector<Field> axes = field.items(3, 3);
  return {axes[0].integer(0), axes[1].integer(0), axes[2].integer(0)};
}

std::string describe_model(const DeviceInfo& device) {
  std::string text = fmt::format("device 1\nbackend {}\nname {:?}\nvendor {:?}\ncpu {}\ncapability {}\n",
                                 to_string(device.backend), device.name, device.vendor, device.is_cpu,
                                 device.compute_capability);
  text += fmt::format("max_block {}\nmax_grid {}\n", fmt::join(device.limits.max_block, " "),
                      fmt::join(device.limits.max_grid, " "));
  for (const Limit& limit : kLimits) {
    if (limit.identifies) text += fmt::format("{} {}\n", limit.name, device.limits.*limit.member);
  }
  return text;
}

}  // namespace

std::string_view to_string(Backend backend) { return backend == Backend::cuda ? "cuda" : "opencl"; }

std::string DeviceInfo::fingerprint() const {
  return sha256(fmt::format("{}driver {:?}\n", describe_model(*this), driver));
}

std::string DeviceInfo::model() const { return sha256(describe_model(*this)); }

Json DeviceInfo::traits() const {
  Json identifying = {{"max_block", limits.max_block}, {"max_grid", limits.max_grid}};
  for (const Limit& limit : kLimits) {
    if (limit.identifies) identifying[limit.name] = limits.*limit.member;
  }
  return {{"backend", to_string(backend)},
          {"name", name},
          {"vendor", vendor},
          {"is_cpu", is_cpu},
          {"compute_capability", compute_capability},
          {"limits", std::move(identifying)}};
}

void to_json(Json& json, const DeviceInfo& device) {
  Json limits = {{"max_block", device.limits.max_block}, {"max_grid", device.limits.max_grid}};
  for (const Limit& limit : kLimits) limits[limit.name] = device.limits.*limit.member;
  json = {{"id", device.id},
          {"backend", to_string(device.backend)},
          {"name", device.name},
          {"vendor", device.vendor},
          {"uuid", device.uuid},
          {"driver", device.driver},
          {"is_cpu", device.is_cpu},
          {"compute_capability", device.compute_capability},
          {"fingerprint", device.fingerprint()},
          {"limits", std::move(limits)}};
}

void from_json(const Json& json, DeviceInfo& device) {
  const Field field(json);
  const Field limits = field.at("limits");
  device = {
      .id = field.at("id").string(),
      .backend = field.at("backend").choice<Backend>({"cuda", "opencl"}),
      .name = field.at("name").string(),
      .vendor = field.at("vendor").string(),
      .uuid = field.at("uuid").string(),
      .driver = field.at("driver").string(),
      .is_cpu = field.at("is_cpu").boolean(),
      .compute_capability = static_cast<int>(field.at("compute_capability").integer(0, INT32_MAX)),
      .limits = {.max_block = read_extents(limits.at("max_block")),
                 .max_grid = read_extents(limits.at("max_grid"))},
  };
  for (const Limit& limit : kLimits) device.limits.*limit.member = limits.at(limit.name).integer(0);
}

}  // namespace kernmill
