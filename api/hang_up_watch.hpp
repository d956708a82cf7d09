#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <cstddef>
#include <stop_token>
#include <string_view>
#include <utility>

namespace kernmill::api {

/// Stops a request whose client goes while its answer is awaited. For the connection's own thread.
///
/// A client may close its own half of the connection, and still wait. One that has gone answers the next byte
/// with a reset, and every answer starts alike, so each look sends one more byte of that start. Once they
/// have run out the client may still be there, so the wait goes on, and TCP's keepalives draw the reset.
class HangUpWatch {
 public:
  explicit HangUpWatch(int socket) : socket_(socket) {}

  /// The socket must stay open until end(). Over TLS, a client that closes its half has gone.
  void begin(std::stop_source request, bool over_tls) {
    request_ = std::move(request);
    over_tls_ = over_tls;
  }
  void end() { request_ = std::stop_source(std::nostopstate); }

  void look() {
    constexpr std::string_view kStart = "HTTP/1.1 ";
    // This sees an end that waits behind unread bytes, such as TLS's close_notify.
    if (!request_.stop_possible() || !has_event(POLLRDHUP)) return;
    if (!over_tls_ && sent_ahead_ < kStart.size() &&
        send(socket_, &kStart[sent_ahead_], 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1) {
      ++sent_ahead_;
    }
    if (over_tls_ || has_event(POLLHUP)) request_.request_stop();
  }

  /// How many bytes of the answer have been sent.
  size_t take_sent_ahead() { return std::exchange(sent_ahead_, 0); }

 private:
  bool has_event(short event) const {
    pollfd watched{.fd = socket_, .events = event};
    return poll(&watched, 1, 0) > 0;
  }

  int socket_;
  std::stop_source request_{std::nostopstate};
  bool over_tls_ = false;
  size_t sent_ahead_ = 0;
};

}  // namespace kernmill::api
