#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <optional>
#include <string>

#include <gmock/gmock.h>

#include "api/router.hpp"
#include "api/server.hpp"
#include "tests/daemon/fake_compile_service.hpp"

namespace kernmill::api {

struct Received {
  int status = 0;  ///< Zero if the server closed the connection instead.
  std::string head;
  std::string body;

  Json json() const { return Json::parse(body); }
};

/// A connection to the test's own server. It sends bytes as they are given, which no real client would.
class Wire {
 public:
  explicit Wire(const Server& server) : fd_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const std::string url = server.url();
    sockaddr_in address{.sin_family = AF_INET,
                        .sin_port = htons(std::stoi(url.substr(url.rfind(':') + 1))),
                        .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const timeval timeout{.tv_sec = 20};
    setsockopt(fd_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    EXPECT_EQ(connect(fd_, reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  }
  ~Wire() { close(fd_); }
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;

  Wire& send(const std::string& bytes) {
    EXPECT_EQ(::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
    return *this;
  }

  Wire& send(const std::string& line, const std::string& body,
             const std::string& headers = "Host: localhost\r\n") {
    return send(
        fmt::format("{} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}", line, headers, body.size(), body));
  }

  void close_sending_half() const { shutdown(fd_, SHUT_WR); }

  Received receive(bool has_body = true) {
    while (unread_.find("\r\n\r\n") == std::string::npos) {
      if (!read_more()) return {};
    }
    Received received{.head = take(unread_.find("\r\n\r\n") + 4)};
    received.status = std::stoi(received.head.substr(9));
    const size_t field = received.head.find("Content-Length: ");
    const size_t length =
        has_body && field != std::string::npos ? std::stoul(received.head.substr(field + 16)) : 0;
    while (unread_.size() < length) {
      if (!read_more()) return {};
    }
    received.body = take(length);
    return received;
  }

  bool read_more() {
    std::array<char, 4096> bytes{};
    const ssize_t count = recv(fd_, bytes.data(), bytes.size(), 0);
    EXPECT_GE(count, 0) << "the connection was reset, or the server hangs";
    if (count > 0) unread_.append(bytes.data(), count);
    return count > 0;
  }

 private:
  std::string take(size_t count) {
    std::string taken = unread_.substr(0, count);
    unread_.erase(0, count);
    return taken;
  }

  int fd_;
  std::string unread_;
};

/// A real server, router and store over a fake compiler.
class Served : public testing::Test {
 protected:
  Served() { listen({}); }
  ~Served() override { shut_down(); }

  void listen(const Server::Limits& limits) { listen(limits, router); }
  void listen(const Server::Limits& limits, Service& service) {
    server.emplace(Listener({"127.0.0.1", 0}), limits).start(service);
  }

  void shut_down() {
    server->drain();
    daemon.stop();
    server->finish();
  }

  Received call(const std::string& line, const std::string& body = "") {
    return Wire(*server).send(line, body).receive();
  }

  /// `fields` start with a comma.
  static std::string compile_body(int64_t batch, const std::string& fields = "") {
    return R"({"workload": )" + cache::dense_text(batch) + fields + "}";
  }

  Json compile(int64_t batch, const std::string& fields = "") {
    const Received received = call("POST /v1/compile", compile_body(batch, fields));
    EXPECT_EQ(received.status, 200) << received.body;
    return received.json();
  }

  cache::TemporaryFolder folder;
  daemon::FakeCompileService compile_service;
  cache::Database database{folder.path()};
  daemon::Daemon daemon{database, compile_service, daemon::fast_options()};
  Access access;
  Router router{daemon, access};
  std::optional<Server> server;
};

inline const std::string kOff = R"(, "tune": "off")";
inline const std::string kWait = R"(, "tune": "wait")";

}  // namespace kernmill::api
