#pragma once

#include <algorithm>
#include <cstddef>

#include "core/allowance.hpp"

namespace kernmill::api {

inline constexpr size_t kSmallBodyBytes = size_t{64} << 10;
inline constexpr size_t kLargeAnswerBytes = size_t{2} << 20;

/// The memory that an answer holds while it is sent.
class ResponseReservation {
 public:
  ResponseReservation(Allowance& memory, Allowance& large_answers)
      : most_counted_(large_answers.amount() / 2),
        memory_(memory, kSmallBodyBytes),
        among_large_(large_answers) {}

  bool take(size_t bytes) {
    if (bytes > kLargeAnswerBytes && !among_large_.grow_to(std::min(bytes, most_counted_))) return false;
    return memory_.grow_to(bytes);
  }

 private:
  size_t most_counted_;
  Allowance::Share memory_;
  Allowance::Share among_large_;
};

}  // namespace kernmill::api
