#pragma once

#include <optional>

#include "compiler/families/attention/attention_code.hpp"

namespace kernmill::compiler {

/// The factor, if the score is no more than the product times a positive constant of ordinary size.
std::optional<double> plain_scale(const Attention& attention);

/// Adds `Config::Pairs`, which kernels/attention/softmax.cuh takes. It calls define_pairs(), and names those
/// functions length(), is_visible(), may_see_some(), sees_all(), score(), slope() and dropout(). Besides:
/// `has_score`, or else scale(); `has_dropout`; and `reads_keys`, if a function reads memory by the key.
ConfigStruct& add_pairs(KernelWriter& writer, AttentionCode& code, const Region& region);

}  // namespace kernmill::compiler
