#include "daemon/settings.hpp"

#include <cstdlib>

#include "core/error.hpp"

namespace kernmill::daemon {

std::filesystem::path default_data_folder() {
  // The XDG specification says to ignore a relative path.
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache && *cache == '/') {
    return std::filesystem::path(cache) / "kernmill";
  }
  if (const char* home = std::getenv("HOME"); home && *home) {
    return std::filesystem::path(home) / ".cache" / "kernmill";
  }
  throw Error(ErrorCode::invalid_request,
              "neither XDG_CACHE_HOME nor HOME is set; name a folder with --data");
}

}  // namespace kernmill::daemon
