#pragma once

#include <filesystem>

namespace kernmill {

/// Keeps other users out of the data folder, which holds users' sources. Sets the process's umask for all
/// that is made from now on, and closes store/ and workers/ if they are there already. The folder itself is
/// closed only if it holds nothing else, since it may be one that the user shares. What cannot be closed is
/// logged.
void make_private(const std::filesystem::path& data);

}  // namespace kernmill
