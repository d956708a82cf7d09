#include "core/allowance.hpp"

#include <gtest/gtest.h>

namespace kernmill {
namespace {

TEST(Allowance, CountsOnlyWhatAShareHoldsPastItsExemptPart) {
  Allowance allowance(10);
  {
    Allowance::Share large(allowance, 4);
    EXPECT_TRUE(large.grow_to(14));
    Allowance::Share small(allowance, 4);
    EXPECT_TRUE(small.grow_to(4));
    EXPECT_FALSE(small.grow_to(5));
  }
  EXPECT_FALSE(Allowance::Share(allowance).grow_to(11));
  EXPECT_TRUE(Allowance::Share(allowance).grow_to(10));
}

}  // namespace
}  // namespace kernmill
