#pragma once

// Entries that the command line names by the start of their key.

#include <string>

#include "clients/cli/commands.hpp"

namespace kernmill::cli {

/// Whether a word that may name a file is to be taken for a key.
bool is_key(const std::string& word);
/// Throws client::Problem if there is none, and UsageError if there are several.
Json entry_with_key(const Context& context, const std::string& start);

[[noreturn]] void refuse_as_not_cached(const std::string& detail);

}  // namespace kernmill::cli
