// /v1/lending: what a hub's lenders call.

#include "api/problem.hpp"
#include "api/routes.hpp"

namespace kernmill::api::routes {

void offer_devices(const Call& call, const Reply& reply) {
  if (!call.daemon.resolver().may_compile()) {
    reply(problem(409, "conflict", "this daemon was started with --no-compile, and takes no lenders"));
    return;
  }
  const cache::Keyring& keyring = call.daemon.keyring();
  daemon::LenderPool& lenders = call.daemon.lenders();
  const daemon::lending::Offer offer = daemon::lending::unpack_offer(call.request.body, keyring);
  call.request.stop_after(lenders.hold());
  lenders.receive(offer, call.request.stop, [&keyring, reply](const daemon::lending::Orders& orders) {
    try {
      reply({.content_type = "application/zstd", .body = pack(orders, keyring)});
    } catch (const std::exception&) {
      reply(problem(std::current_exception()));
    }
  });
}

Response report_work(const Call& call) {
  call.daemon.lenders().receive(daemon::lending::unpack_report(call.request.body, call.daemon.keyring()));
  return {.status = 204};
}

}  // namespace kernmill::api::routes
