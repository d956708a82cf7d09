#include "daemon/data_folder.hpp"

#include <algorithm>

#include "cache/log.hpp"

namespace kernmill {
namespace {

namespace fs = std::filesystem;

constexpr fs::perms kOthers = fs::perms::group_all | fs::perms::others_all;

/// Whether nobody else can enter the folder now.
bool close_to_others(const fs::path& folder) {
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  if (!fs::is_directory(status) || (status.permissions() & kOthers) == fs::perms::none) return true;
  // Such as /tmp, which is there to be shared.
  if ((status.permissions() & fs::perms::sticky_bit) != fs::perms::none) return false;
  fs::permissions(folder, kOthers, fs::perm_options::remove, error);
  return !error;
}

}  // namespace

void make_private(const fs::path& data) {
  const auto own = {data / "store", data / "workers"};
  const auto is_own = [&](const fs::path& path) { return std::ranges::count(own, path) > 0; };
  std::error_code ignored;
  const bool is_closed =
      std::ranges::all_of(fs::directory_iterator(data, ignored), is_own) && close_to_others(data);
  for (const fs::path& folder : own) {
    if (close_to_others(folder) || is_closed) continue;
    log::warning("other users can read {}, and its mode cannot be changed from here", folder.string());
  }
}

}  // namespace kernmill
