#pragma once

// HTTP/1.1 as bytes, with no I/O.

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "api/http.hpp"

namespace kernmill::api {

/// Makes requests of the bytes of one connection.
class RequestReader {
 public:
  explicit RequestReader(size_t max_header_bytes);
  ~RequestReader();
  RequestReader(const RequestReader&) = delete;
  RequestReader& operator=(const RequestReader&) = delete;

  /// Where the next bytes go, and how many of them came.
  std::span<char> buffer();
  void received(size_t count);
  /// The client sends no more. That is a fault in the middle of a request.
  void received_all();

  /// Goes on to the next request's header.
  void start();
  /// Goes on from a header to its body.
  void start_body(size_t max_bytes);
  /// Parses what has come. True while the header, or after start_body() the body, is neither whole nor
  /// at fault.
  bool wants_more();
  /// The answer to a request that is malformed or too large. Nothing can be read after it.
  const std::optional<Response>& fault() const;

  /// These need a header that is not at fault.
  Request take_header();
  bool expects_continue() const;
  bool keeps_alive() const;
  std::string take_body();

  bool is_head() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The status line and the header fields, with the empty line after them. Reuses `head`'s memory.
void write_head(const Response& response, bool keep_alive, std::string& head);

}  // namespace kernmill::api
