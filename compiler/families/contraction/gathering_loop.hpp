#pragma once

#include "compiler/families/contraction/tensor_core_loop.hpp"

namespace kernmill::compiler {

/// How gather_loader.cuh moves one operand, and what each 16-byte chunk of its tile costs.
struct Route {
  bool along_k = true;
  bool outer_major = false;
  bool copied = false;
  bool linear = false;
  bool even = false;
  int64_t vector = 1;

  double instructions = 0;  ///< Of the thread that moves the chunk.
  double l1_cycles = 0;     ///< For a warp's 32 chunks.
  double held_registers = 0;
  double coordinate_registers = 0;
  /// That a thread works out for a chunk, or once for all if it goes along K.
  double k_coordinates = 1;
};

/// A main loop on tensor cores whose threads fill the stages: the host's side of gather_loader.cuh.
class GatheringLoop : public TensorCoreLoop {
 public:
  explicit GatheringLoop(const ContractionProblem& posed);

 protected:
  /// What each of the threads that fill one stage needs.
  struct Loading {
    double setup_instructions = 0;
    double step_instructions = 0;
    double registers = 0;
    double step_l1_cycles = 0;  ///< Of them all.

    double build_seconds() const;
  };

  static std::vector<Knob> tile_knobs(const CostModel& model);

  const std::array<Route, 2>& routes() const { return routes_; }
  std::array<bool, 2> outer_major() const { return {routes_[0].outer_major, routes_[1].outer_major}; }
  Loading loading(const Tiling& tiling, int64_t gatherers) const;
  /// A writer whose Config has all but what the kernel itself needs.
  KernelWriter start_gathering(const Tiling& tiling) const;

 private:
  std::array<Route, 2> routes_;
};

}  // namespace kernmill::compiler
