#pragma once

#include <unistd.h>

#include <atomic>
#include <optional>

#include "net/peer.hpp"

namespace kernmill::api {

/// Whoever is at the other end of one connection. Thread-safe.
class LocalCaller {
 public:
  explicit LocalCaller(int socket) : socket_(socket) {}

  /// Must come first, on the connection's thread while it is open. A daemon with tokens never pays for it.
  void note_addresses() const {
    if (!peer_) peer_.emplace(socket_);
  }

  /// Whether it is the daemon's user or root. Only the first call asks Linux.
  bool is_privileged() const {
    if (!is_known()) {
      const uid_t user = peer_.value().user().value_or(net::Peer::kUnknownUser);
      kind_ = user == 0 || user == geteuid() ? Kind::privileged : Kind::other;
    }
    return kind_ == Kind::privileged;
  }
  bool is_known() const { return kind_ != Kind::unknown; }

 private:
  enum class Kind { unknown, privileged, other };

  int socket_;
  mutable std::optional<net::Peer> peer_;
  mutable std::atomic<Kind> kind_ = Kind::unknown;
};

}  // namespace kernmill::api
