#include "compiler/worker/confine/file_rules.hpp"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

namespace kernmill::worker {
namespace {

namespace fs = std::filesystem;

// Debian 12's header ends at version 2.
constexpr uint64_t kTruncate = uint64_t{1} << 14;     // Version 3.
constexpr uint64_t kScopeSignals = uint64_t{1} << 1;  // Version 6.
struct Ruleset {
  uint64_t files = 0;
  uint64_t network = 0;
  uint64_t scopes = 0;
};

constexpr uint64_t kRightsOfFiles =
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate;

uint64_t rights_of(FileRules::Access access) {
  constexpr uint64_t kModify = kRightsOfFiles | LANDLOCK_ACCESS_FS_READ_DIR;
  switch (access) {
    case FileRules::Access::list: return LANDLOCK_ACCESS_FS_READ_DIR;
    case FileRules::Access::read: return kModify & ~(LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate);
    case FileRules::Access::modify: return kModify;
    case FileRules::Access::own:
      return ~uint64_t{LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK};
  }
  return 0;
}

/// Each version added the next bit.
uint64_t rights_known_to(int version) {
  const uint64_t last = version >= 3   ? kTruncate
                        : version == 2 ? LANDLOCK_ACCESS_FS_REFER
                                       : LANDLOCK_ACCESS_FS_MAKE_SYM;
  return (2 * last) - 1;
}

bool is_above(const fs::path& folder, const fs::path& path) {
  const auto [in_folder, in_path] = std::ranges::mismatch(folder, path);
  return in_folder == folder.end() && in_path != path.end();
}

[[noreturn]] void fail(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), "Landlock cannot " + what);
}

}  // namespace

int landlock_version() {
  const long version = syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
  return static_cast<int>(std::max(version, 0L));
}

FileRules::FileRules(const std::vector<fs::path>& secrets) {
  for (const fs::path& secret : secrets) {
    std::error_code missing;
    if (fs::path real = fs::canonical(secret, missing); !missing) secrets_.push_back(std::move(real));
  }
  const int version = landlock_version();
  known_rights_ = rights_known_to(version);
  const Ruleset handled{.files = known_rights_, .scopes = version >= 6 ? kScopeSignals : 0};
  ruleset_.reset(static_cast<int>(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0)));
  if (ruleset_.get() < 0) fail("make a ruleset");
}

void FileRules::allow(const fs::path& path, Access access) {
  std::error_code missing;
  const fs::path real = fs::canonical(path, missing);
  if (missing || std::ranges::count(secrets_, real) > 0) return;
  if (std::ranges::none_of(secrets_, [&](const fs::path& secret) { return is_above(real, secret); })) {
    add_rule(real, rights_of(access));
    return;
  }
  // Landlock has no rule that denies, so the way down to a secret is allowed piece by piece. A link's target
  // is judged where it lies.
  for (const fs::directory_entry& child : fs::directory_iterator(real, missing)) {
    if (!child.is_symlink(missing)) allow(child.path(), access);
  }
}

void FileRules::add_rule(const fs::path& path, uint64_t rights) {
  Descriptor place;
  place.reset(open(path.c_str(), O_PATH | O_CLOEXEC));
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) rights &= kRightsOfFiles;
  const landlock_path_beneath_attr rule{.allowed_access = rights & known_rights_, .parent_fd = place.get()};
  if (place.get() < 0 || rule.allowed_access == 0) return;
  if (syscall(SYS_landlock_add_rule, ruleset_.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0)
    fail("allow " + path.string());
}

void FileRules::enforce() {
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      syscall(SYS_landlock_restrict_self, ruleset_.get(), 0) != 0)
    fail("enforce a ruleset");
  ruleset_.reset();
}

}  // namespace kernmill::worker
