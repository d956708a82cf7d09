#include "net/this_host.hpp"

#include <arpa/inet.h>

#include <string>

#include "core/parse/names.hpp"

namespace kernmill::net {

bool stays_on_this_host(std::string_view host) {
  if (lower_case(host) == "localhost") return true;
  const bool is_v6 = host.starts_with('[') && host.ends_with(']');
  const std::string text =
      is_v6 ? std::string(host.substr(1, host.size() - 2)) : "::ffff:" + std::string(host);
  in6_addr ip{};
  if (inet_pton(AF_INET6, text.c_str(), &ip) != 1) return false;
  // A daemon on every address announces the unspecified one, and Linux takes that for loopback.
  if (IN6_IS_ADDR_V4MAPPED(&ip)) return ip.s6_addr[12] == IN_LOOPBACKNET || ip.s6_addr32[3] == INADDR_ANY;
  return IN6_IS_ADDR_LOOPBACK(&ip) || IN6_IS_ADDR_UNSPECIFIED(&ip);
}

}  // namespace kernmill::net
