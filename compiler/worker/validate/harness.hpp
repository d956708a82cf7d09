#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/worker/validate/pattern.hpp"
#include "runtime/device.hpp"

namespace kernmill::worker {

/// Consecutive elements in device memory.
struct DeviceSpan {
  runtime::MemoryHandle memory = nullptr;
  int64_t offset = 0;  ///< In bytes.
  DType dtype = DType::float32;
  int64_t count = 0;
};

/// What a span is filled with: a pattern, or if that is null the same bits throughout.
struct Fill {
  DeviceSpan span;
  const Pattern* pattern = nullptr;
  uint64_t bits = 0;
};

/// An earlier right result to compare with.
struct Baseline {
  runtime::MemoryHandle memory = nullptr;
  double least = 0;  ///< Elements smaller than this may differ freely: they are what cancellation left.
};

/// Which elements a scan picks out, in terms of their bits. Floats of one sign are ordered like those.
struct Suspicion {
  Suspicion(DType dtype, const std::optional<Baseline>& baseline);

  uint64_t infinity = ~uint64_t{0};  ///< With no baseline: a magnitude of at least this.
  uint64_t least = 0;                ///< With one: at least this magnitude in either,
  uint64_t slack = 0;                ///< and more than so many steps apart, which is about the tolerance.
};

/// What one scan of every element of an output finds.
struct ScanResult {
  std::optional<int64_t> unwritten;  ///< The first that is still poison.
  std::vector<int64_t> suspects;     ///< A few that are far from the baseline or, with none, not finite.
  uint32_t checksum = 0;
};

/// The source of the harness. It is built once for a device, and is no workload's compile. Bundles carry its
/// binaries under this source's digest: after any change to it, a machine with no compiler needs a new
/// bundle.
Source harness_source(const DeviceInfo& device);

/// Fills and inspects tensors where they are, on the device, with the kernels of harness.cl.
class Harness {
 public:
  Harness(runtime::Device& device, const std::string& binary);

  runtime::Device& device() const { return device_; }

  void fill(const Fill& fill);

  struct Mismatch {
    size_t fill = 0;
    int64_t index = 0;
  };
  /// The first element that no longer holds what it was filled with.
  std::optional<Mismatch> verify(std::span<const Fill> fills);

  ScanResult scan(const DeviceSpan& span, uint64_t poison, const std::optional<Baseline>& baseline);
  /// The bits of those elements.
  std::vector<uint64_t> gather(const DeviceSpan& span, std::span<const int64_t> indices);

 private:
  /// Launches `kernel` on a part of a span; `arguments` follow the four that say which.
  void launch(runtime::Kernel& kernel, const DeviceSpan& span, int64_t first, int64_t count,
              std::vector<Argument> arguments, runtime::MemoryHandle earlier = nullptr);
  /// Returns how many reports it used.
  int64_t launch_fill(const Fill& fill, std::optional<int64_t> first_report);
  void clear_reports(int64_t count);
  std::vector<uint32_t> read_reports(int64_t count);

  runtime::Device& device_;
  std::unique_ptr<runtime::Kernel> fill_;
  std::unique_ptr<runtime::Kernel> scan_;
  std::unique_ptr<runtime::Kernel> gather_;
  int64_t block_;          ///< Threads, within the limits of all three.
  runtime::Memory table_;  ///< A pattern's choices, or the indices to gather.
  runtime::Memory reports_;
};

}  // namespace kernmill::worker
