#include "net/peer.hpp"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include <gtest/gtest.h>

#include "api/listener.hpp"
#include "net/this_host.hpp"

namespace kernmill::api {
namespace {

/// The parameter is the listener's address. The client always has an IPv6 socket.
class Connected : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (client < 0) GTEST_SKIP() << "this machine has no IPv6";
    listener = Listener({GetParam(), 0}).release();
    const net::TcpAddress bound = *net::TcpAddress::local(listener);
    sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_port = htons(bound.port), .sin6_addr = bound.ip};
    ASSERT_EQ(connect(client, reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  }
  ~Connected() override {
    for (const int socket : {listener, client, server}) close(socket);
  }

  void accept_client() { server = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC); }
  void close_client() {
    close(std::exchange(client, -1));
    pollfd end{.fd = server, .events = POLLRDHUP};
    poll(&end, 1, -1);
  }

  int listener = -1;
  int client = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  int server = -1;
};

TEST_P(Connected, EachEndKnowsTheOthersUserOnceItIsAccepted) {
  EXPECT_EQ(net::Peer(client).user(), std::nullopt);
  accept_client();
  EXPECT_EQ(net::Peer(client).user(), geteuid());
  EXPECT_EQ(net::Peer(server).user(), geteuid());
  shutdown(client, SHUT_WR);
  EXPECT_EQ(net::Peer(server).user(), geteuid());
}

TEST_P(Connected, ProcFindsTheSameSockets) {
  const net::TcpAddress near = *net::TcpAddress::local(client);
  const net::TcpAddress far = *net::TcpAddress::remote(client);
  EXPECT_FALSE(net::find_in_proc(far, near));
  accept_client();
  for (const int socket : {client, server}) {
    struct stat status{};
    fstat(socket, &status);
    const auto found = net::find_in_proc(*net::TcpAddress::local(socket), *net::TcpAddress::remote(socket));
    ASSERT_TRUE(found);
    EXPECT_EQ(found->inode, status.st_ino);
    EXPECT_EQ(found->owner, geteuid());
  }
  close_client();
  EXPECT_FALSE(net::find_in_proc(near, far));
}

TEST_P(Connected, AClosedSocketIsNotTakenForRoots) {
  accept_client();
  const net::Peer peer(server);
  close_client();
  EXPECT_EQ(peer.user(), std::nullopt);
  close(std::exchange(server, -1));
  EXPECT_EQ(peer.user(), net::Peer::kUnknownUser);
}

INSTANTIATE_TEST_SUITE_P(Families, Connected, testing::Values("127.0.0.1", "::1", "::ffff:127.0.0.1"));

TEST(ThisHost, IsKnownByItsAddressAndNotByHowANameStarts) {
  for (const char* host : {"localhost", "LocalHost", "127.0.0.1", "127.8.9.1", "[::1]", "[::ffff:127.0.0.1]",
                           "0.0.0.0", "[::]"}) {
    EXPECT_TRUE(net::stays_on_this_host(host)) << host;
  }
  for (const char* host : {"", "127.example", "127.0.0.1.example", "localhost.example", "192.0.2.127",
                           "[::2]", "[::ffff:192.0.2.1]"}) {
    EXPECT_FALSE(net::stays_on_this_host(host)) << host;
  }
}

}  // namespace
}  // namespace kernmill::api
