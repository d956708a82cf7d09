#pragma once

// Linux's table of the TCP sockets in this network namespace.

#include <netinet/in.h>
#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace kernmill::net {

/// An IPv4 address is held in its v4-mapped form, since a socket of either family can have it.
struct TcpAddress {
  in6_addr ip{};
  uint16_t port = 0;

  /// Of a socket's own end, and of its other end. Empty if it has none.
  static std::optional<TcpAddress> local(int socket);
  static std::optional<TcpAddress> remote(int socket);
};

struct TcpSocket {
  uid_t owner = 0;
  uint32_t inode = 0;
};

/// The connected socket with these addresses, if a process holds it. One that is closed, in TIME_WAIT or not
/// yet accepted is held by none, though Linux lists it as root's.
std::optional<TcpSocket> find_tcp_socket(const TcpAddress& local, const TcpAddress& remote);

/// Its two sources. The first takes microseconds and needs a kernel with inet_diag; the second, milliseconds.
std::optional<TcpSocket> find_by_sock_diag(const TcpAddress& local, const TcpAddress& remote);
std::optional<TcpSocket> find_in_proc(const TcpAddress& local, const TcpAddress& remote);

}  // namespace kernmill::net
