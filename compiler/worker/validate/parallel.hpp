#pragma once

#include <cstdint>
#include <functional>

namespace kernmill::worker {

/// Calls `task`, which must not throw, for 0 to count - 1 on several threads. A task may call this
/// too, and is helped by the threads that have no task of their own.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task);

int parallel_threads();

}  // namespace kernmill::worker
