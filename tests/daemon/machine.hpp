#pragma once

#include <future>
#include <optional>

#include <gmock/gmock.h>

#include "tests/daemon/fake_compile_service.hpp"

namespace kernmill::daemon {

/// A daemon on a real store and a fake compiler.
class Machine {
 public:
  Machine() { restart(); }

  void restart() {
    daemon.reset();
    database.reset();
    daemon.emplace(database.emplace(folder.path()), compile_service, options);
  }

  CompileRequest request(int64_t batch, TuneMode tune, const Constraints& constraints = {}) const {
    return {.target = make_target(cache::dense(batch), compile_service.inventory.devices[0], constraints),
            .tune = tune};
  }

  std::future<Answer> send(CompileRequest asked, std::stop_token stop = {}) {
    const auto promise = std::make_shared<std::promise<Answer>>();
    daemon->resolver().resolve(std::move(asked), std::move(stop),
                               [promise](const Resolver::Outcome& outcome) {
                                 if (const auto* answer = std::get_if<Answer>(&outcome)) {
                                   promise->set_value(*answer);
                                 } else {
                                   promise->set_exception(std::get<std::exception_ptr>(outcome));
                                 }
                               });
    return promise->get_future();
  }

  Answer ask(int64_t batch, TuneMode tune, const Constraints& constraints = {}) {
    return send(request(batch, tune, constraints)).get();
  }

  static std::optional<ErrorCode> refusal(std::future<Answer> answer) {
    try {
      answer.get();
      return std::nullopt;
    } catch (const Error& error) {
      return error.code();
    }
  }

  /// Null if it has none.
  CachedPtr entry(int64_t batch) { return daemon->catalog().find(request(batch, TuneMode::off).target.key); }

  cache::Job job(const std::string& id) { return daemon->scheduler().job(id).value(); }

  bool reaches(const std::string& id, cache::JobState state) {
    return eventually([&] { return job(id).state == state; });
  }

  /// A background job that has had its first trials, and stands still until hold_tunes is cleared.
  Answer running_tune(int64_t batch) {
    compile_service.hold_tunes = true;
    Answer answer = ask(batch, TuneMode::background);
    EXPECT_TRUE(eventually([&] { return job(answer.job).trial_count == 2; }));
    return answer;
  }

  std::vector<int64_t> batches_tuned() const {
    std::vector<int64_t> batches;
    for (const auto& search : compile_service.searches()) batches.push_back(search.batch);
    return batches;
  }

  cache::TemporaryFolder folder;
  FakeCompileService compile_service;
  Daemon::Options options = fast_options();
  std::optional<cache::Database> database;
  std::optional<Daemon> daemon;
};

}  // namespace kernmill::daemon
