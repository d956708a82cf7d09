#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "core/plan.hpp"

namespace kernmill {

/// All that decides the code of one kernel, besides the device and its compiler.
struct Source {
  std::string kernel;  ///< The entry point: a name, or a CUDA template's instance.
  std::string text;
  std::map<std::string, std::string> headers;
  std::vector<std::string> options;
  Dim3 block{1, 1, 1};     ///< PoCL makes code for one work-group size.
  bool from_user = false;  ///< Not to be trusted.
  /// The sizes of an OpenCL kernel's `__local` pointer parameters, by position. A launch cannot pass such
  /// memory, so the binary provides it.
  std::map<size_t, int64_t> local_bytes;

  std::string digest() const;
};

void to_json(Json& json, const Source& source);
void from_json(const Json& json, Source& source);

}  // namespace kernmill
