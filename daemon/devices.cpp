#include "daemon/devices.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>
#include <tuple>

#include <fmt/core.h>

#include "core/error.hpp"
#include "core/parse/names.hpp"

namespace kernmill::daemon {
namespace {

/// Lower-case words with a space on each side, so that "h100" is found in "NVIDIA H100-SXM" and "a10" is
/// not found in "NVIDIA A100".
std::string words_of(std::string_view text) {
  std::string words = " ";
  for (const unsigned char c : text) {
    if (std::isalnum(c)) {
      words += static_cast<char>(std::tolower(c));
    } else if (words.back() != ' ') {
      words += ' ';
    }
  }
  return words.back() == ' ' ? words : words + ' ';
}

/// Drivers and tools write one UUID with and without its dashes and its "GPU-" or "MIG-".
std::string bare_uuid(std::string_view text) {
  std::string digits = words_of(text);
  std::erase(digits, ' ');
  return digits.starts_with("gpu") || digits.starts_with("mig") ? digits.substr(3) : digits;
}

bool names_exactly(std::string_view selector, const DeviceInfo& device) {
  const std::string words = words_of(selector);
  return words == " auto " || words == words_of(device.id) || words == words_of(to_string(device.backend)) ||
         words == words_of(device.name) || selector == device.fingerprint() ||
         (!device.uuid.empty() && bare_uuid(selector) == bare_uuid(device.uuid));
}

bool names_in_part(std::string_view selector, const DeviceInfo& device) {
  const std::string words = words_of(selector);
  return words != " " && words_of(device.name).find(words) != std::string::npos;
}

std::vector<const DeviceInfo*> named_by(std::string_view selector, const std::vector<DeviceInfo>& devices,
                                        const std::vector<LenderPool::Lent>& lent = {}) {
  std::vector<const DeviceInfo*> found;
  for (const auto names : {names_exactly, names_in_part}) {
    for (const DeviceInfo& device : devices) {
      if (names(selector, device)) found.push_back(&device);
    }
    for (const LenderPool::Lent& one : lent) {
      if (names(selector, *one.device)) found.push_back(one.device);
    }
    if (!found.empty()) break;
  }
  return found;
}

/// Whether the selector is a back end, or an id, of which there is no device at all.
bool names_empty_backend(std::string_view selector, const std::vector<DeviceInfo>& devices) {
  for (const Backend backend : {Backend::cuda, Backend::opencl}) {
    if (words_of(selector.substr(0, selector.find(':'))) != words_of(to_string(backend))) continue;
    return std::ranges::count(devices, backend, &DeviceInfo::backend) == 0;
  }
  return false;
}

auto speed_rank(const DeviceInfo& device) {
  return std::tuple(device.backend == Backend::cuda, !device.is_cpu,
                    device.limits.units * std::max<int64_t>(device.limits.clock_mhz, 1));
}

}  // namespace

Devices::Devices(CompileService& compile_service, std::string_view wanted, const LenderPool* lenders)
    : none_wanted_(wanted == "none"), lenders_(lenders) {
  if (none_wanted_) {
    notes_.emplace_back("It was started with --devices none.");
    return;
  }
  worker::Inventory inventory = compile_service.probe();
  devices_ = std::move(inventory.devices);
  notes_ = std::move(inventory.notes);
  std::ranges::stable_sort(devices_, std::greater(), speed_rank);
  if (wanted != "all") keep_only(wanted);
}

void Devices::keep_only(std::string_view list) {
  std::vector<std::string> ids;
  std::istringstream selectors{std::string(list) + ","};
  for (std::string selector; std::getline(selectors, selector, ',');) {
    const auto found = named_by(selector, devices_);
    if (found.empty()) {
      throw Error(
          names_empty_backend(selector, devices_) ? ErrorCode::unavailable : ErrorCode::no_device,
          fmt::format("--devices names \"{}\", and there is no such device. {}", selector, describe()));
    }
    for (const DeviceInfo* device : found) ids.push_back(device->id);
  }
  std::erase_if(devices_, [&](const DeviceInfo& device) { return std::ranges::count(ids, device.id) == 0; });
  notes_.push_back(fmt::format("It was started with --devices {}.", list));
}

std::vector<LenderPool::Lent> Devices::lent() const {
  std::vector<LenderPool::Lent> lent =
      lenders_ != nullptr ? lenders_->devices() : std::vector<LenderPool::Lent>();
  std::ranges::stable_sort(lent, std::greater(), [](const LenderPool::Lent& one) {
    return std::tuple(!one.hosts.empty(), speed_rank(*one.device));
  });
  return lent;
}

const DeviceInfo& Devices::select(std::string_view selector, const Workload& workload) const {
  const auto* custom = workload.custom();
  const auto found = named_by(selector, devices_, lent());
  for (const DeviceInfo* device : found) {
    if (!custom || custom->source.contains(device->backend)) return *device;
  }
  if (found.empty()) {
    throw Error(ErrorCode::no_device, fmt::format("no device matches {}. {}", quote(selector), describe()),
                "/device");
  }
  throw Error(
      ErrorCode::no_device,
      fmt::format("the kernel has no {} source, which {} needs; add one, or ask for another device. {}",
                  to_string(found.front()->backend), found.front()->id, describe()),
      "/workload/source");
}

const DeviceInfo* Devices::with_fingerprint(std::string_view fingerprint, std::string_view id) const {
  const DeviceInfo* found = nullptr;
  for (const DeviceInfo& device : devices_) {
    if (device.fingerprint() == fingerprint && (!found || device.id == id)) found = &device;
  }
  return found;
}

const DeviceInfo* Devices::own_or_lent(std::string_view fingerprint, std::string_view id) const {
  const DeviceInfo* found = with_fingerprint(fingerprint, id);
  for (const LenderPool::Lent& one : lent()) {
    if (one.device->fingerprint() == fingerprint && (!found || one.device->id == id)) found = one.device;
  }
  return found;
}

std::string Devices::describe() const {
  std::string text = devices_.empty() ? "This daemon has no device" : "This daemon has ";
  for (const DeviceInfo& device : devices_) {
    text += fmt::format("{}{} ({})", &device == devices_.data() ? "" : ", ", device.id, device.name);
  }
  text += '.';
  for (const auto& [device, hosts] : lent()) {
    if (!hosts.empty()) text += fmt::format(" It is lent {} ({}).", device->id, device->name);
  }
  for (const std::string& note : notes_) text += " " + note + (note.ends_with('.') ? "" : ".");
  return text;
}

}  // namespace kernmill::daemon
