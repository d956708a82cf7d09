#pragma once

// What a hub and its lenders tell each other. A lender posts an Offer, which the hub holds until it has
// Orders for it; it posts a Report on each order as the work goes on. Each Offer says what the lender is
// working on, so no lost message leaves the two at odds for longer than one round.

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cache/keyring.hpp"
#include "daemon/compile/compile_service.hpp"

namespace kernmill::daemon::lending {

struct Offer {
  std::string lender;  ///< Tells this run of a daemon from any other.
  std::string host;    ///< For people.
  std::vector<DeviceInfo> devices;
  std::set<std::string> running;  ///< Orders' ids.
};

/// One call of a CompileService.
struct Order {
  enum class Kind { first_answer, tune, revalidate };

  std::string id;
  Kind kind = Kind::first_answer;
  Target target;
  std::vector<Artifact> artifacts;  ///< The neighbours; or the one plan to tune or to check.
  std::vector<Config> seeds;
  double budget_s = 0;
  compiler::ColdInputs cold_inputs;
};

struct Orders {
  std::vector<Order> start;
  std::set<std::string> stop;
};

/// Nothing while the work goes on.
using Outcome =
    std::variant<std::monostate, compiler::FirstAnswer, compiler::Tuned, compiler::Verdict, Error>;

struct Report {
  std::string lender;
  std::string order;
  std::vector<Trial> trials;  ///< Since the last report.
  Outcome outcome;
};

/// Each message is an Archive, signed as a whole: most hold code that the other side will run or serve.
std::string pack(const Offer& offer, const cache::Keyring& keyring);
std::string pack(const Orders& orders, const cache::Keyring& keyring);
std::string pack(const Report& report, const cache::Keyring& keyring);

/// These throw Error(invalid_request) if the message is malformed, or lacks a trusted signature.
Offer unpack_offer(std::string_view bytes, const cache::Keyring& keyring);
Orders unpack_orders(std::string_view bytes, const cache::Keyring& keyring);
Report unpack_report(std::string_view bytes, const cache::Keyring& keyring);

}  // namespace kernmill::daemon::lending
