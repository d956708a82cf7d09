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
struct Region {
  runtime::MemoryHandle memory = nullptr;
  int64_t offset = 0;  ///< In bytes.
  DType dtype = DType::float32;
  int64_t count = 0;
};

/// What a region is filled with: a pattern, or if that is null the same bits throughout.
struct Painting {
  Region region;
  const Pattern* pattern = nullptr;
  uint64_t bits = 0;
};

/// An earlier right result to compare with.
struct Baseline {
  runtime::MemoryHandle memory = nullptr;
  double least = 0;  ///< Elements smaller than this may differ freely: they are what cancellation left.
};

/// What one look at every element of an output finds.
struct Survey {
  std::optional<int64_t> unwritten;  ///< The first that is still poison.
  std::vector<int64_t> suspects;     ///< A few that are far from the baseline or, with none, not finite.
  uint32_t checksum = 0;
};

/// The source of the harness. It is built once for a device, and is no workload's compile. Bundles carry its
/// binaries under this source's digest: after any change to it, a machine with no compiler needs a new
/// bundle.
Source harness_source(const DeviceInfo& device);

/// The validator's hands on a device: harness.cl, loaded. Tensors stay there.
class Harness {
 public:
  Harness(runtime::Device& device, const std::string& binary);

  runtime::Device& device() const { return device_; }

  void paint(const Painting& painting);

  struct Damage {
    size_t painting = 0;
    int64_t index = 0;
  };
  /// The first element that no longer holds what was painted.
  std::optional<Damage> verify(std::span<const Painting> paintings);

  Survey survey(const Region& region, uint64_t poison, const std::optional<Baseline>& baseline);
  std::vector<double> gather(const Region& region, std::span<const int64_t> indices);

 private:
  /// Launches `kernel` on a part of a region; `arguments` follow the four that say which.
  void launch(runtime::Kernel& kernel, const Region& region, int64_t first, int64_t count,
              std::vector<Argument> arguments, runtime::MemoryHandle earlier = nullptr);
  /// Returns how many reports it used.
  int64_t launch_paint(const Painting& painting, std::optional<int64_t> first_report);
  void clear_reports(int64_t count);
  std::vector<uint32_t> read_reports(int64_t count);

  runtime::Device& device_;
  std::unique_ptr<runtime::Kernel> paint_;
  std::unique_ptr<runtime::Kernel> survey_;
  std::unique_ptr<runtime::Kernel> gather_;
  int64_t block_;          ///< Threads, within the limits of all three.
  runtime::Memory table_;  ///< A pattern's choices, or the indices to gather.
  runtime::Memory reports_;
};

}  // namespace kernmill::worker
