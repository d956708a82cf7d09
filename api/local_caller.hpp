#pragma once

#include <unistd.h>

#include <atomic>

#include "net/peer.hpp"

namespace kernmill {

/// Whoever is at the other end of one connection. Thread-safe.
class LocalCaller {
 public:
  explicit LocalCaller(int socket) : peer_(socket) {}

  /// Whether it is the daemon's user or root. Only the first call asks Linux.
  bool is_privileged() const {
    if (!is_known()) {
      const uid_t user = peer_.user().value_or(Peer::kUnknownUser);
      kind_ = user == 0 || user == geteuid() ? Kind::privileged : Kind::other;
    }
    return kind_ == Kind::privileged;
  }
  bool is_known() const { return kind_ != Kind::unknown; }

 private:
  enum class Kind { unknown, privileged, other };

  Peer peer_;
  mutable std::atomic<Kind> kind_ = Kind::unknown;
};

}  // namespace kernmill
