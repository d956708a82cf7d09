#pragma once

// Test data that random numbers never reach: a large mean, the ends of a dtype's range, infinities and NaN.

#include <random>

#include "compiler/worker/validate/data/test_data.hpp"

namespace kernmill::worker {

/// Whether Data::offset, or Data::special, can find anything in this workload.
bool takes_offset_data(const TestData& test);
bool takes_special_data(const TestData& test);

/// Each turns patterns of Data::real into its own kind, and leaves the rounding to their dtypes to the
/// caller.
void make_offset(const TestData& test, Patterns& patterns);
void make_special(const TestData& test, Patterns& patterns, std::mt19937& random);

}  // namespace kernmill::worker
