#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <thread>

#include "cache/remote.hpp"
#include "daemon/bounded_map.hpp"
#include "daemon/devices.hpp"
#include "daemon/intake.hpp"

namespace kernmill {

/// Keeps the catalog in agreement with an upstream. Misses read through it; its own thread sends the outbox,
/// and looks for better plans for the entries in use. After a failure only that thread tries the upstream,
/// until it answers again. Thread-safe.
class Replicator {
 public:
  struct Options {
    std::shared_ptr<Remote> remote;                    ///< Null for a daemon with no upstream.
    std::chrono::milliseconds record_timeout{2000};    ///< For all the records that one miss looks at.
    std::chrono::milliseconds binary_timeout{5000};    ///< For one plan's binaries, while a miss waits.
    std::chrono::milliseconds errand_timeout{60'000};  ///< For a transfer that nobody waits for.
    /// The pause after a failure, and between two looks at a key in use. It doubles while nothing changes.
    std::chrono::milliseconds shortest_pause{1000};
    std::chrono::milliseconds longest_pause{30'000};
  };

  struct State {
    std::string name;
    std::string trouble;   ///< Empty while it can be read and written.
    int64_t received = 0;  ///< Records, since the start.
    int64_t sent = 0;
    int64_t unsent = 0;  ///< In the outbox, counted up to a thousand.
  };

  Replicator(Catalog& catalog, Intake& intake, const Devices& devices, Options options);
  ~Replicator() { stop(); }
  Replicator(const Replicator&) = delete;
  Replicator& operator=(const Replicator&) = delete;

  /// Whether a miss should look upstream now.
  bool is_up() const { return up_; }
  /// Nothing if there is no upstream.
  std::optional<State> state() const;

  /// Brings the upstream's plan for the target into the catalog, if it outranks ours and passes the gates,
  /// and says so. If the upstream has none, brings a twin of it, unchecked. Never throws.
  bool read_through(const Target& target, const std::stop_token& stop);

  /// Gives the outbox a moment to empty, and joins the thread.
  void stop();

 private:
  using Clock = std::chrono::steady_clock;

  /// What both sides had when a key was last compared. While neither changes, nothing is transferred.
  struct Agreement {
    Rank own;
    std::string version;
    Clock::duration pause{};
    Clock::time_point due_at;
  };

  // replicator.cpp
  bool look_up(const Target& target, const std::stop_token& stop);
  std::optional<Record> read(const std::string& key, const Remote::Fetched& fetched) const;
  bool take(const Record& record, const Oversight& oversight);
  std::optional<Binaries> download(const Entry& entry, const Patience& patience);
  void go_down(const RemoteError& error);
  Clock::duration pause_after(Clock::duration pause) const;

  // replicator_thread.cpp
  void work(const std::stop_token& stop);
  void catch_up(bool has_news, const std::stop_token& stop);
  void probe(const std::stop_token& stop) const;
  void send_outbox(const std::stop_token& stop);
  void refresh(const std::stop_token& stop);
  void try_settle(const std::string& key, const std::stop_token& stop, const Store::News* news = nullptr);
  bool settle(const std::string& key, const std::stop_token& stop);
  bool offer(const Record& record, const std::string& seen_version, const std::stop_token& stop);
  void agree(const std::string& key, Agreement agreement);

  Catalog& catalog_;
  Intake& intake_;
  const Devices& devices_;
  Options options_;
  std::atomic<bool> up_;
  std::atomic<int64_t> received_ = 0;
  std::atomic<int64_t> sent_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  bool has_news_ = true;
  bool sending_ = false;
  std::string outage_;
  std::string write_trouble_;
  Clock::duration retry_pause_{};
  Clock::time_point retry_at_;

  // The thread's own.
  BoundedMap<Agreement> agreements_;
  std::set<std::string> used_;    ///< Since they were last compared.
  Clock::time_point used_up_to_;  ///< The time of use that used_ is complete to.
  Clock::time_point resend_at_;
  Clock::time_point write_at_;
  std::jthread thread_;
};

}  // namespace kernmill
