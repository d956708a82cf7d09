#pragma once

#include <array>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "core/json.hpp"

namespace kernmill::cli {

/// The fields of a request that decide its key, besides the workload.
inline constexpr std::array kKeyFields{"device", "features", "max_scratch_bytes"};

/// One workload of a file.
struct FileRequest {
  std::string name;          ///< From a manifest; may be empty.
  std::string location;      ///< The workload's JSON pointer within the file.
  Json body;                 ///< For POST /v1/compile.
  bool is_recorded = false;  ///< A daemon was asked for it at these very sizes.
};

/// Reads a workload, a request, a manifest, or a list of workloads; "-" is standard input. A manifest's
/// `dims` are expanded. The workloads themselves are left for the daemon to judge. Throws UsageError.
///
/// `batches` take the place of a dim named `B` or `batch`; with no such dim, of each workload's batch size,
/// unless it was recorded.
std::vector<FileRequest> read_requests(const std::string& path, const std::vector<int64_t>& batches = {});

}  // namespace kernmill::cli
