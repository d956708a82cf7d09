#pragma once

#include <string>
#include <string_view>

#include "compiler/families/kernel_writer.hpp"
#include "compiler/region/attention.hpp"

namespace kernmill::compiler {

/// Writes what any kernel of attention needs to know of its region, whatever its tiles are. The functions
/// take a Point of kernels/attention/point.cl. The region and the writer must outlive it.
class AttentionCode {
 public:
  /// Defines SIZE, VALUE_SIZE, KV_HEADS, GROUP, ROWS, KEYS and VECTOR. Operands are loaded and results are
  /// stored `vector` elements at a time, which divides both sizes; a log-sum-exp has one.
  AttentionCode(KernelWriter& writer, const Region& region, int64_t vector);

  /// Defines OPERAND_Q and so on, and `void load_operand(Args, int operand, Point, float* values)` for these.
  /// If there are pages: PAGES, PAGE_SIZE and `page_of(Args, Point)`.
  void define_loads(const std::vector<Attention::Operand>& operands);
  /// Defines RESULT_OUT and so on, and `void store_result(Args, int result, Point, const float* values)`,
  /// which does all writes that follow from that result, if it is among these.
  void define_stores(const std::vector<Attention::Result>& results);
  /// Defines length_of(), is_visible(), may_see_some(), sees_all() and dropout_of(), of (Args, Point); and
  /// score_of() and slope_of(), which also take the product.
  void define_pairs();

  /// Makes the functions that follow load two neighbouring keys' 16-bit floats as one word where they can,
  /// which halves the loads of a thread that has both.
  void load_keys_in_twos() { in_twos_ = true; }

  /// `given` is the value that the function takes as a float after the Point.
  void define_function(std::string_view name, const Expression& value, bool takes_given = false);
  /// Its value at a Point that is named `at`.
  std::string code_of(const Affine& affine);

 private:
  std::string load_code(const Expression& load, const std::vector<std::string>& indices,
                        std::string_view name);
  /// A statement that loads or stores `count` elements along a vector, in pieces as wide as they may be.
  std::string move_code(const Access& access, int64_t count, bool stores, std::string_view values);

  KernelWriter& writer_;
  const Region& region_;
  const Attention& attention_;
  int64_t vector_;
  bool in_twos_ = false;
};

/// About how many instructions a pair takes besides its products.
double pair_instructions(const Attention& attention);
/// Those of the operands and the results. A cache may be far larger than what the queries read of it.
double attention_bytes(const Region& region);

}  // namespace kernmill::compiler
