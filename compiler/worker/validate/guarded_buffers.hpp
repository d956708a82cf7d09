#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/worker/validate/arena.hpp"
#include "compiler/worker/validate/harness.hpp"

namespace kernmill::worker {

/// What outputs, scratch and guards hold before a run. Code that ignores one of these cannot ignore all.
enum class Poison {
  nan,       ///< A NaN that no arithmetic makes, so that it is told from a right one.
  huge,      ///< For code that swallows a NaN, such as `fmax`.
  negative,  ///< As huge, for `fmin`.
};

uint64_t poison_bits(Poison poison, DType dtype);

/// The buffers of one or two plans on the device, each between two guard zones. Plans share the inputs and
/// outputs that they have in common. An arena holds one such set at a time.
class GuardedBuffers {
 public:
  static constexpr int64_t kGuardBytes = 16384;

  /// Throws Error(device_busy).
  GuardedBuffers(Harness& harness, Arena& arena, std::span<const Plan* const> plans,
                 std::optional<int64_t> memory_cap);

  int64_t bytes() const;
  const runtime::Bindings& bindings(size_t plan) const { return bindings_.at(plan); }
  const DeviceSpan& span(size_t plan, const std::string& name) const;
  /// The whole buffer, with any gaps.
  std::vector<std::byte> download(size_t plan, const std::string& name) const;
  /// Looks at every element of an output of the first plan for `poison`, and gives row-major indices. Also
  /// checks that its gaps, which are guards, hold what the last reset() put there.
  ScanResult scan(const TensorDesc& output, Poison poison, const std::optional<Baseline>& baseline);

  /// `patterns` must outlive this object, or the next call.
  void fill_inputs(const Patterns& patterns);
  /// Poisons outputs, scratch and guards, and fills `inout` buffers again.
  void reset(Poison poison);
  /// Says which guard has been written in any run, or gap in any that was scanned, or which input since it
  /// was filled.
  std::optional<std::string> find_out_of_bounds_write();

 private:
  struct Placed {
    Buffer buffer;
    DeviceSpan span;
    runtime::Memory view;
  };

  std::array<Fill, 2> guards(const Placed& placed) const;
  Fill contents(const Placed& placed) const;
  void fill_guards();
  void check_bounds(bool in_inputs_too);

  Harness& harness_;
  std::vector<Placed> placed_;
  std::vector<runtime::Bindings> bindings_;
  const Patterns* patterns_ = nullptr;
  Poison poison_ = Poison::nan;                     ///< Of the guards.
  std::optional<std::string> out_of_bounds_write_;  ///< The first that was found.
};

/// The device memory that a buffer takes with its guards.
int64_t guarded_bytes(const TensorDesc& tensor);

}  // namespace kernmill::worker
