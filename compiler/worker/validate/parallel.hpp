#pragma once

#include <cstdint>
#include <functional>

namespace kernmill::worker {

/// Calls `task`, which must not throw, for 0 to count - 1 on several threads. While they are busy, as they
/// are within a task, it uses just the caller's.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task);

int parallel_threads();

}  // namespace kernmill::worker
