#pragma once

// What sets a request apart from a cached entry.

#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "daemon/target.hpp"

namespace kernmill::api {

struct Difference {
  std::string pointer;
  Json requested;
  Json cached;

  /// One short clause. Of long values it shows the part where they first differ: "/workload/source/cuda, line
  /// 7: ... is cached and ... is asked for".
  std::string summary() const;
};

std::vector<Difference> differences_between(const daemon::Target& target, const Entry& entry);

}  // namespace kernmill::api
