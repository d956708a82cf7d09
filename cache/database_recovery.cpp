// How the Database is opened, and how it gets over a failing disk and damaged files.

#include <thread>

#include "cache/database_state.hpp"
#include "cache/salvage.hpp"
#include "core/error.hpp"
#include "log/log.hpp"

namespace kernmill::cache {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kRetryPause = 2s;
constexpr auto kReadersTimeout = 10s;

/// Keeps a flag up for as long as it lasts.
class Raised {
 public:
  explicit Raised(std::atomic<bool>& flag) : flag_(flag) { flag_ = true; }
  ~Raised() { flag_ = false; }
  Raised(const Raised&) = delete;
  Raised& operator=(const Raised&) = delete;

 private:
  std::atomic<bool>& flag_;
};

}  // namespace

void Database::State::note_read(const rocksdb::Status& status) {
  const std::scoped_lock lock(mutex);
  if (!rocks::is_damage(status)) {
    log::warning("some of the store's rows cannot be read: {}", status.ToString());
  } else if (damage.empty()) {
    damage = status.ToString();
    log::error("the store is damaged: {}", damage);
  }
}

void Database::State::note_failure(const rocksdb::Status& status) {
  if (rocks::is_damage(status) && damage.empty()) {
    damage = status.ToString();
    log::error("the store is damaged: {}", damage);
  } else if (failure.empty()) {
    log::error("the store cannot be written, so new plans are kept in memory for now: {}", status.ToString());
  }
  failure = status.ToString();
}

void Database::State::look_for_files() {
  std::unique_lock lock(mutex);
  if (!db || !damage.empty()) return;
  const auto mode = failure.empty() ? rocks::Mode::read_write : rocks::Mode::read_only;
  lock.unlock();
  if (folder.is_in_place() && rocks::has_its_files(folder.rows(), mode)) return;
  lock.lock();
  // What is at that path now may be another daemon's.
  db->DisableFileDeletions();
  failure = damage = fmt::format("its files were removed from {}", folder.path().string());
  log::error("the store is damaged: {}", damage);
  // Whoever is removing them gets time to finish.
  retry_at = Clock::now() + kRetryPause;
}

/// Readers are not made to queue behind this, since one that has a cursor may need another to finish.
Database::State::ExclusiveAccess Database::State::wait_for_exclusive_access() {
  for (const auto deadline = Clock::now() + kReadersTimeout; Clock::now() < deadline;) {
    ExclusiveAccess locks;
    locks.first = std::unique_lock(writing);
    locks.second = std::unique_lock(mutex);
    if (db.use_count() <= 1) return locks;
    locks = {};
    std::this_thread::sleep_for(1ms);
  }
  throw Error(ErrorCode::unavailable, "the store is too busy to be opened again");
}

/// Settles for reading if it cannot write, and returns why not.
rocksdb::Status Database::State::reopen() {
  rocksdb::Status status = rocks::open(rocks::options(), folder.rows(), rocks::Mode::read_write, db);
  if (status.ok()) return write_held();
  const rocksdb::Status reading = rocks::open(rocks::options(), folder.rows(), rocks::Mode::read_only, db);
  return reading.IsCorruption() ? reading : status;
}

rocksdb::Status Database::State::write_held() {
  rocksdb::Status status =
      held.empty() ? rocksdb::Status::OK() : write_changes(*db, held, Durability::on_disk);
  if (status.ok()) {
    held.clear();
    held_bytes = 0;
    failure.clear();
  }
  return status;
}

Database::Database(const fs::path& folder) : state_(std::make_unique<State>(folder)) {
  State& state = *state_;
  const auto refuse_as_newer = [&](const std::string& evidence) {
    state.folder.refuse(fmt::format(
        "was written by a newer RocksDB than this Kernmill's {} ({}); export a bundle with the Kernmill that "
        "wrote it, and give this one another --data folder",
        rocks::version(), evidence));
  };
  if (const auto table = rocks::unsupported_table(state.folder.rows())) refuse_as_newer(*table);
  const auto newer_writer = rocks::newer_writer(state.folder.rows());

  const bool was_repairing = fs::exists(state.folder.salvage());
  const rocksdb::Status status =
      was_repairing ? rocksdb::Status::Corruption("its repair was interrupted") : state.reopen();
  if (status.ok()) return;
  if (status.ToString().find("While lock file") != std::string::npos) state.folder.refuse_as_in_use();
  if (newer_writer && !state.db && !was_repairing && !status.IsIOError()) {
    refuse_as_newer(fmt::format("{}: {}", *newer_writer, status.ToString()));
  }
  if (!state.db && !rocks::is_damage(status))
    state.folder.refuse("cannot be opened: " + status.ToString(), /*is_transient=*/true);
  state.note_failure(status);
}

Database::~Database() {
  State& state = *state_;
  if (state.held.empty() || (state.damage.empty() && state.reopen().ok())) return;
  log::write(log::Level::error, "the store's latest changes are lost, since it still cannot be written");
}

std::string Database::trouble() const {
  const std::scoped_lock lock(state_->mutex);
  if (!state_->damage.empty()) return "the store is damaged, and has yet to be repaired: " + state_->damage;
  return state_->failure.empty() ? "" : "the store cannot be written: " + state_->failure;
}

bool Database::is_read_only() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->damage.empty() && !state_->failure.empty() && state_->held_bytes < kMaxHeldBytes / 2 &&
         state_->folder.is_read_only();
}

bool Database::is_damaged() const {
  const std::scoped_lock writing(state_->writing);
  state_->look_for_files();
  const std::scoped_lock lock(state_->mutex);
  return !state_->damage.empty();
}

/// Each attempt holds up the readers, so it waits until it is likely to succeed.
bool Database::State::is_worth_trying() {
  std::unique_lock lock(mutex);
  if (Clock::now() < retry_at) return false;
  lock.unlock();
  return folder.takes_writes();
}

void Database::State::try_reopening() {
  const ExclusiveAccess alone = wait_for_exclusive_access();
  const bool had_failed = !failure.empty();
  const rocksdb::Status status = reopen();
  if (status.ok()) {
    if (had_failed) log::info("the store can be written again, and has caught up");
    return;
  }
  retry_at = Clock::now() + kRetryPause;
  note_failure(status);
  // What is written without sight of the rows will not agree with them.
  if (!db && damage.empty()) damage = failure;
}

void Database::resume() {
  const std::unique_lock repairing(state_->repairing, std::try_to_lock);
  if (repairing && !trouble().empty() && !is_damaged() && state_->is_worth_trying()) state_->try_reopening();
}

void Database::scrub() {
  const std::scoped_lock repairing(state_->repairing);
  if (is_damaged()) return;
  // Memory still has all that the log should, and opening is what reads RocksDB's own bookkeeping.
  if (trouble().empty() && state_->handle()->Flush({}).ok()) state_->try_reopening();
  const std::shared_ptr<rocksdb::DB> db = state_->handle();
  if (!db) return;
  if (const rocksdb::Status status = db->VerifyChecksum(); !status.ok()) state_->note_read(status);
}

bool Database::State::try_salvaging(const std::function<void()>& put_in_order) {
  ExclusiveAccess alone = wait_for_exclusive_access();
  try {
    if (folder.is_in_place()) {
      // Memory has all that a lost or damaged log should.
      if (db) db->Flush({});
    } else {
      folder.take();
    }
    db.reset();
    db = salvage(folder);
    if (const rocksdb::Status status = write_held(); !status.ok())
      throw std::runtime_error(status.ToString());
    damage.clear();
    alone = {};
    put_in_order();
    if (const rocksdb::Status status = handle()->SyncWAL(); !status.ok())
      throw std::runtime_error(status.ToString());
    fs::remove_all(folder.salvage());
    return true;
  } catch (const std::exception& error) {
    if (!alone.first) {
      alone.first = std::unique_lock(writing);
      alone.second = std::unique_lock(mutex);
    }
    // Rows that are not in order must not be served.
    db.reset();
    failure = damage = error.what();
    retry_at = Clock::now() + kRetryPause;
    log::error("the store cannot be repaired yet: {}", error.what());
    return false;
  }
}

bool Database::repair(const std::function<void()>& put_in_order) {
  const std::scoped_lock repairing(state_->repairing);
  if (!is_damaged() || !state_->is_worth_trying()) return false;
  const Raised salvaging(state_->salvaging);
  return state_->try_salvaging(put_in_order);
}

bool Database::is_being_repaired() const { return state_->salvaging; }

}  // namespace kernmill::cache
