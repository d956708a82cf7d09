#pragma once

#include <vector>

#include "compiler/bench.hpp"
#include "runtime/loaded_plan.hpp"

namespace kernmill::worker {

/// Runs of one plan that each find some inputs outside the device's cache, as a model's layers find their
/// weights. The runs take turns among copies of those inputs, and the cache is flushed before each batch.
class ColdRuns {
 public:
  /// What it needs of the device's memory: twice the cache for the copies, and as much to flush it with.
  static int64_t memory_bytes(int64_t cache_bytes) { return 4 * span_of(cache_bytes); }

  /// Copies the cold inputs, and what the plan has prepared, into `memory`. All that it is given must outlive
  /// it and its stopwatch.
  ColdRuns(runtime::Device& device, const runtime::LoadedPlan& plan, const runtime::Bindings& buffers,
           const compiler::ColdInputs& cold, int repeats, const runtime::Memory& memory, int64_t cache_bytes);

  /// The buffers of each turn. The first are the plan's own.
  const std::vector<runtime::Bindings>& turns() const { return turns_; }
  /// Gives the microseconds of one run, from batches of `repeats` runs.
  runtime::Stopwatch stopwatch() const;

 private:
  static int64_t span_of(int64_t bytes) { return round_up(bytes, runtime::Device::kViewAlignment); }

  runtime::Device& device_;
  const runtime::LoadedPlan& plan_;
  int repeats_;
  int64_t cache_bytes_;
  runtime::Memory flush_from_;
  runtime::Memory flush_to_;
  std::vector<runtime::Memory> copies_;
  std::vector<runtime::Bindings> turns_;
};

}  // namespace kernmill::worker
