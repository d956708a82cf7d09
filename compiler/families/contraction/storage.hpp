#pragma once

#include <string>
#include <vector>

#include "compiler/families/family.hpp"
#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

/// Where a contraction finds its tensors: as they were given, or in copies that a first launch makes.
///
/// Tensor cores are fed fastest along K, in whole 16-byte vectors. A copy with that axis last, and
/// padded with zeros, costs one pass over a tensor that the main loop then reads many times.
class Storage {
 public:
  /// As given.
  explicit Storage(const Problem& problem) : problem_(problem) {}
  /// With copies of the operands that would gain, if any.
  static Storage repacked(const Problem& problem);

  bool has_copies() const { return !copies_.empty(); }
  Memory memory(std::string_view tensor) const;
  /// These two have the tensor's own order of axes.
  Sizes shape(std::string_view tensor) const;
  Sizes strides(std::string_view tensor) const;
  /// The slowest axis first.
  Sizes stored_shape(std::string_view tensor) const;

  /// The family with the copies' launch before its own.
  std::unique_ptr<Family> before(std::unique_ptr<Family> family) const;

 private:
  class Repacked;

  struct Copy {
    std::string tensor;
    size_t axis;  ///< Goes last.
    Size padded;
  };

  const Copy* copy_of(std::string_view tensor) const;
  /// Of the two operands' axes that are summed over.
  void copy_along_k(const std::array<std::pair<std::string, size_t>, 2>& operands, bool channels_first);

  const Problem& problem_;
  std::vector<Copy> copies_;
};

}  // namespace kernmill::compiler
