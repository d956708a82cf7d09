#pragma once

#include <string>
#include <utility>
#include <vector>

#include "api/access.hpp"
#include "api/http.hpp"
#include "api/routes.hpp"

namespace kernmill::api {

/// The API of one daemon. Thread-safe. Stop the daemon before its router goes.
class Router final : public Service {
 public:
  /// Both must outlive it.
  Router(daemon::Daemon& daemon, const Access& access);

  /// Each route, as "GET /v1/jobs/{id}", with the scope that it needs.
  static std::vector<std::pair<std::string, Scope>> table();

  std::optional<Response> screen(Request& request) override;
  std::optional<Response> answer_at_once(const Request& request) override;
  void answer_later(Request request, Reply reply) override;

 private:
  void dispatch(const Request& request, const Reply& reply);

  daemon::Daemon& daemon_;
  daemon::RequestLog& request_log_;
  const Access& access_;
  Shortcuts shortcuts_;
  daemon::Metrics metrics_;
};

}  // namespace kernmill::api
