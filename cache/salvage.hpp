#pragma once

#include <memory>

#include "cache/rocks.hpp"
#include "cache/store_folder.hpp"

namespace kernmill::cache {

/// Makes a new database of every row that can be read from the files of the old one, which must be closed.
/// It needs none of the old one's bookkeeping, and room for one more file. In exchange a row may be missing,
/// or have an earlier value, or be back after it was erased; but none has a value that it never had.
///
/// It leaves salvage/ for the caller to remove once the rows are in order. While that is there,
/// calling again goes on from where a kill or a failure left off. Throws std::exception.
std::shared_ptr<rocksdb::DB> salvage(const StoreFolder& folder);

}  // namespace kernmill::cache
