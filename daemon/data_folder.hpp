#pragma once

#include <filesystem>

namespace kernmill {

/// Closes store/ and workers/ to other users, since they hold users' sources. The folder itself is closed
/// only if it holds nothing else, since it may be one that the user shares. What cannot be closed is logged.
void make_private(const std::filesystem::path& data);

}  // namespace kernmill
