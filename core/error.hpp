#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/trial.hpp"

namespace kernmill {

/// The `code` of a problem document. The names are public and never change.
enum class ErrorCode {
  invalid_json,
  invalid_request,
  invalid_workload,
  not_found,
  not_cached,
  no_device,
  too_large,          ///< The workload could never fit the device.
  no_working_config,  ///< Every configuration failed; the trials say how.
  device_busy,        ///< The device has no room now. Asking again later may work.
  unavailable,        ///< Any other transient failure, such as a killed worker or a shutdown.
  cancelled,
};

std::string_view to_string(ErrorCode code);

/// A failure that the user can act on: `what()` says what is wrong and what would be right.
/// Kernmill's own bugs are std::logic_error.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& detail, std::string pointer = {}, std::vector<Trial> trials = {})
      : std::runtime_error(detail), code_(code), pointer_(std::move(pointer)), trials_(std::move(trials)) {}

  ErrorCode code() const { return code_; }
  /// The JSON pointer of the field at fault, or empty.
  const std::string& pointer() const { return pointer_; }
  const std::vector<Trial>& trials() const { return trials_; }

 private:
  ErrorCode code_;
  std::string pointer_;
  std::vector<Trial> trials_;
};

}  // namespace kernmill
