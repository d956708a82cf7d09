#pragma once

#include "compiler/worker/validate/data/test_data.hpp"

namespace kernmill::worker {

/// Turns patterns of ±1, which have no zeros to hide a term behind, into those of Data::exact.
void make_exact(const TestData& test, Patterns& patterns);

}  // namespace kernmill::worker
