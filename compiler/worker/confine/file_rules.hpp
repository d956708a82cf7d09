#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "compiler/worker/descriptor.hpp"

namespace kernmill::worker {

/// The version of Landlock that this machine's Linux offers; 0 if it has none, or has it turned off.
int landlock_version();

/// A Landlock ruleset: what is not allowed is denied. Throws std::system_error.
class FileRules {
 public:
  enum class Access {
    list,    ///< The names in folders.
    read,    ///< Also files' contents, and running them.
    modify,  ///< Also writing to the files that are there.
    own,     ///< Also making, moving and removing files.
  };

  /// Nothing at or beneath a secret is allowed by allowing a folder above it.
  explicit FileRules(const std::vector<std::filesystem::path>& secrets);

  /// Covers all that is beneath a folder. A path that does not exist is passed over.
  void allow(const std::filesystem::path& path, Access access);
  /// Binds the calling thread and all that it starts, for good.
  void enforce();

 private:
  void add_rule(const std::filesystem::path& path, uint64_t rights);

  std::vector<std::filesystem::path> secrets_;
  uint64_t known_rights_ = 0;
  Descriptor ruleset_;
};

}  // namespace kernmill::worker
