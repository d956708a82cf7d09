#pragma once

#include <stop_token>
#include <utility>
#include <variant>

#include "compiler/worker/process.hpp"
#include "core/error.hpp"

namespace kernmill::worker {

/// The answer that was asked for, or how the worker was lost. Throws the worker's own Error.
template <typename Answer>
std::variant<Answer, WorkerProcess::Loss> await(WorkerProcess& process, WorkerProcess::Seconds timeout,
                                                const std::stop_token& stop,
                                                WorkerProcess::Seconds grace = {}) {
  auto outcome = process.await(timeout, stop, grace);
  if (const auto* loss = std::get_if<WorkerProcess::Loss>(&outcome)) return *loss;
  auto& body = std::get<protocol::Reply>(outcome).body;
  if (const auto* failure = std::get_if<protocol::Failure>(&body))
    throw Error(failure->code, failure->detail);
  if (auto* answer = std::get_if<Answer>(&body)) return std::move(*answer);
  throw Error(ErrorCode::unavailable, "a worker answered another question than it was asked");
}

}  // namespace kernmill::worker
