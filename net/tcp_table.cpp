#include "net/tcp_table.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <span>
#include <sstream>
#include <string>

#include <fmt/format.h>

namespace kernmill::net {
namespace {

std::optional<TcpAddress> address_by(decltype(getsockname) get, int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  if (get(socket, reinterpret_cast<sockaddr*>(&storage), &size) != 0) return std::nullopt;
  if (storage.ss_family == AF_INET6) {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(&storage);
    return TcpAddress{v6->sin6_addr, ntohs(v6->sin6_port)};
  }
  if (storage.ss_family != AF_INET) return std::nullopt;
  const auto* v4 = reinterpret_cast<const sockaddr_in*>(&storage);
  TcpAddress mapped{.port = ntohs(v4->sin_port)};
  mapped.ip.s6_addr32[2] = htonl(0xFFFF);
  mapped.ip.s6_addr32[3] = v4->sin_addr.s_addr;
  return mapped;
}

int family_of(const TcpAddress& address) { return IN6_IS_ADDR_V4MAPPED(&address.ip) ? AF_INET : AF_INET6; }

std::span<const uint32_t> words_of(const TcpAddress& address, int family) {
  return std::span(address.ip.s6_addr32).last(family == AF_INET ? 1 : 4);
}

/// sock_diag answers with the listener where there is no connection.
std::optional<TcpSocket> if_held(TcpSocket socket, int state) {
  if (socket.inode == 0 || state == TCP_LISTEN || state == TCP_SYN_SENT) return std::nullopt;
  return socket;
}

std::optional<TcpSocket> find_in_file(int family, const TcpAddress& local, const TcpAddress& remote) {
  const std::string addresses =
      fmt::format(": {:08X}:{:04X} {:08X}:{:04X} ", fmt::join(words_of(local, family), ""), local.port,
                  fmt::join(words_of(remote, family), ""), remote.port);
  std::ifstream table(family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6");
  for (std::string line; std::getline(table, line);) {
    const size_t at = line.find(addresses);
    if (at == std::string::npos) continue;
    std::istringstream fields(line.substr(at + addresses.size()));
    TcpSocket socket;
    int state = 0;
    std::string other;
    fields >> std::hex >> state >> other >> other >> other >> std::dec >> socket.owner >> other >>
        socket.inode;
    if (const auto held = if_held(socket, state)) return held;
  }
  return std::nullopt;
}

}  // namespace

std::optional<TcpAddress> TcpAddress::local(int socket) { return address_by(getsockname, socket); }
std::optional<TcpAddress> TcpAddress::remote(int socket) { return address_by(getpeername, socket); }

std::optional<TcpSocket> find_by_sock_diag(const TcpAddress& local, const TcpAddress& remote) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request{};
  struct {
    nlmsghdr header;
    inet_diag_msg found;
  } reply{};
  const int family = family_of(local);
  request.header = {
      .nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  request.query.sdiag_family = family;
  request.query.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.query.id;
  id.idiag_sport = htons(local.port);
  id.idiag_dport = htons(remote.port);
  std::ranges::copy(words_of(local, family), id.idiag_src);
  std::ranges::copy(words_of(remote, family), id.idiag_dst);
  std::ranges::fill(id.idiag_cookie, INET_DIAG_NOCOOKIE);

  const int netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (netlink < 0) return std::nullopt;
  // The kernel has answered by the time that send() returns.
  const bool answered = send(netlink, &request, sizeof request, 0) == sizeof request &&
                        recv(netlink, &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply;
  close(netlink);
  if (!answered || reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) return std::nullopt;
  return if_held({reply.found.idiag_uid, reply.found.idiag_inode}, reply.found.idiag_state);
}

std::optional<TcpSocket> find_in_proc(const TcpAddress& local, const TcpAddress& remote) {
  // The files are no snapshot: a row can be passed over when its neighbour goes.
  for (int attempt = 0; attempt < 2; ++attempt) {
    for (const int family : {AF_INET, AF_INET6}) {
      if (family == AF_INET && family_of(local) == AF_INET6) continue;
      if (const auto found = find_in_file(family, local, remote)) return found;
    }
  }
  return std::nullopt;
}

std::optional<TcpSocket> find_tcp_socket(const TcpAddress& local, const TcpAddress& remote) {
  // A kernel without inet_diag gives the same error as one that has no such socket.
  static std::atomic<bool> has_inet_diag = false;
  const auto found = find_by_sock_diag(local, remote);
  if (found) has_inet_diag = true;
  return has_inet_diag ? found : find_in_proc(local, remote);
}

}  // namespace kernmill::net
