#pragma once

#include <array>
#include <optional>
#include <vector>

#include "compiler/families/axes.hpp"
#include "compiler/region/region.hpp"

namespace kernmill::compiler {

/// Dense layers, matrix products and all three directions of convolution, as one form:
///
///     out[batch, row, column] = sum over k of a[batch, row, k] * b[batch, column, k]
///
/// Each of the four indices runs over a list of loops, and a loop says how far one of its steps moves in
/// each tensor. Address code, vector widths and tensor maps all follow from that.
struct Contraction {
  struct Loop {
    Size extent;
    Stride a;
    Stride b;
    Stride out;
    /// For the taps of a strided data gradient: the image axis whose phase decides how many there are.
    std::optional<size_t> phase_axis;
  };
  /// The slowest first.
  using Loops = std::vector<Loop>;

  /// For each of kPixelParts.
  using Bounds = std::array<int64_t, kPixelAxes>;

  /// What the phase along one image axis adds to an origin: so many steps.
  struct PhaseOrigins {
    Stride step;
    std::vector<int64_t> counts;  ///< By phase. Empty if nothing is added.
  };

  /// The result has no memory: its offsets are flat indices over the region's kept loops.
  struct Operand {
    Memory memory;
    Stride origin;
    /// A pixel outside this reads as zero, or is not written. Zero along an axis that is never left.
    Bounds image{};
    std::array<PhaseOrigins, kPixelAxes> phase_origins;
    std::optional<Size> dense_elements;  ///< If it fills the start of its buffer, with its axes in any order.
    std::optional<Image> pitched;        ///< The image under the window, if it is flat and is_pitched().
  };

  Loops batch;
  Loops rows;
  Loops columns;  ///< They end with the result's fastest axis, where they can.
  Loops k;
  Operand a;
  Operand b;
  Operand out;
  bool pixels_are_k = false;  ///< As in a filter gradient.
  bool grouped = false;       ///< Each of the batch has only some of the rows, which the kernel must look up.
  /// For each image axis, the number of taps in each phase. There is one phase unless a gradient is strided.
  std::array<std::vector<int64_t>, kPixelAxes> phase_taps;

  /// Of the image axes from `first` on.
  int64_t phases(size_t first = 0) const;
  /// The K of the average phase.
  double mean_k() const;
  /// A bound on every index and coordinate.
  int64_t reach() const;
};

/// One of the two operands, with the loops that it sees.
struct GemmOperand {
  std::string_view name;  ///< "a" or "b"
  const Contraction::Operand* tensor;
  Axes batch;
  Axes outer;  ///< The rows of `a`, the columns of `b`.
  Axes k;

  /// Whether neighbours in memory are neighbours along K, rather than along the outer index.
  bool along_k() const;
  /// The widest aligned vector along that index, up to `most`. None needs more than kFullAlignment.
  int64_t vector(bool along_k, int64_t most) const;
  /// The elements between neighbours along that index.
  int64_t stride(bool along_k) const;
  bool is_padded() const { return tensor->image != Contraction::Bounds{}; }
  bool is_padded_in_depth() const { return tensor->image[0] != 0; }
  /// The registers that hold one of its Coordinates.
  int64_t coordinate_registers() const { return is_padded_in_depth() ? 4 : (is_padded() ? 3 : 1); }
  int64_t element_bytes() const { return tensor->memory.element_bytes(); }
  /// The elements in 16 bytes.
  int64_t chunk() const { return kFullAlignment / element_bytes(); }
};

/// They point into the contraction.
std::array<GemmOperand, 2> operands_of(const Contraction& contraction);

Size extent_of(const Contraction::Loops& loops);
/// Merged.
Axes axes_of(const Contraction::Loops& loops, Stride Contraction::Loop::* tensor);
/// The widest aligned vector of results along the columns, up to `most`.
int64_t result_vector(const Contraction& contraction, int64_t most);

/// The lowest and the highest pixel along an image axis to which the operand's origin and `loops` lead.
Pair pixel_range(const Contraction::Operand& operand, const Contraction::Loops& loops,
                 Stride Contraction::Loop::* tensor, size_t axis);

/// Forgets the pixels along image axes that no index can leave, which lets loops merge and vectors form.
/// The operand `kept`, 0 or 1, stays as it is.
Contraction without_idle_bounds(Contraction contraction, std::optional<size_t> kept = std::nullopt);

/// Leaves a GEMM's rows (side 0) or columns (side 1) only the loops that make one axis of their operand. The
/// slower ones join the batch.
void keep_one_axis(Contraction& contraction, size_t side);

/// For a region that is a GEMM, segmented or not, or a convolution.
Contraction contraction_of(const Region& region);

}  // namespace kernmill::compiler
