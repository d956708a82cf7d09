#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/worker/validate/arena.hpp"
#include "compiler/worker/validate/harness.hpp"

namespace kernmill::worker {

/// What outputs, scratch and fences hold before a run. Code that ignores one of these cannot ignore all.
enum class Poison {
  nan,       ///< A NaN that no arithmetic makes, so that it is told from a right one.
  huge,      ///< For code that swallows a NaN, such as `fmax`.
  negative,  ///< As huge, for `fmin`.
};

uint64_t poison_bits(Poison poison, DType dtype);

/// The buffers of one or two plans on the device, each between two fences. Plans share the inputs and outputs
/// that they have in common. An arena holds one stage at a time.
class Stage {
 public:
  static constexpr int64_t kFenceBytes = 16384;

  /// Throws Error(device_busy).
  Stage(Harness& harness, Arena& arena, std::span<const Plan* const> plans,
        std::optional<int64_t> memory_cap);

  int64_t bytes() const;
  const runtime::Bindings& bindings(size_t plan) const { return bindings_.at(plan); }
  const Region& region(size_t plan, const std::string& name) const;
  std::vector<std::byte> download(size_t plan, const std::string& name) const;

  /// `patterns` must outlive the stage, or the next call.
  void fill_inputs(const Patterns& patterns);
  /// Poisons outputs, scratch and fences, and fills `inout` buffers again.
  void reset(Poison poison);
  /// Says which fence has been written in any run, or which input since it was filled.
  std::optional<std::string> find_trespass();

 private:
  struct Placed {
    Buffer buffer;
    Region region;
    runtime::Memory view;
  };

  std::array<Painting, 2> fences(const Placed& placed) const;
  Painting contents(const Placed& placed) const;
  void paint_fences();
  void look_for_trespass(bool in_inputs_too);

  Harness& harness_;
  std::vector<Placed> placed_;
  std::vector<runtime::Bindings> bindings_;
  const Patterns* patterns_ = nullptr;
  Poison poison_ = Poison::nan;          ///< Of the fences.
  std::optional<std::string> trespass_;  ///< The first that was found.
};

/// The device memory that a buffer takes on a stage.
int64_t staged_bytes(const Tensor& tensor);

}  // namespace kernmill::worker
