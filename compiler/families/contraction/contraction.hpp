#pragma once

#include <array>
#include <optional>
#include <vector>

#include "compiler/families/axes.hpp"
#include "compiler/families/contraction/storage.hpp"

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

  struct Operand {
    Memory memory;
    Sizes shape;  ///< As it is stored.
    Stride origin;
    /// A pixel outside this reads as zero, or is not written. Zero along an axis that is never left.
    Pair image{0, 0};
    /// For each image axis and phase, what is added to the origin. Empty if nothing is.
    std::array<std::vector<Stride>, 2> phase_origins;
  };

  Loops batch;
  Loops rows;
  Loops columns;  ///< They end with the result's fastest axis.
  Loops k;
  Operand a;
  Operand b;
  Operand out;
  bool channels_last = false;  ///< Of the images among the operands.
  /// For each image axis, the number of taps in each phase. There is one phase unless a gradient is strided.
  std::array<std::vector<int64_t>, 2> phase_taps;

  int64_t phases() const;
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
  /// The widest aligned vector along that index, up to `most`.
  int64_t vector(bool along_k, int64_t most) const;
  /// The elements between neighbours along that index.
  int64_t stride(bool along_k) const;
  bool is_padded() const { return tensor->image != Pair{0, 0}; }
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

/// Empty if the problem is no contraction.
std::optional<Contraction> contraction_of(const Problem& problem, const Storage& storage);

}  // namespace kernmill::compiler
