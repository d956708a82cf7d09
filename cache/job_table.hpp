#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/database.hpp"
#include "core/json.hpp"
#include "core/trial.hpp"

namespace kernmill::cache {

enum class JobState { queued, running, done, failed, cancelled };

std::string_view to_string(JobState state);
std::optional<JobState> job_state_named(std::string_view name);

/// 16 hexadecimal digits.
std::string random_id();

/// One tune of one entry. Times named `_at` are Unix seconds.
struct Job {
  std::string id;
  std::string key;
  std::string label;
  std::string device;  ///< Its id.
  std::string fingerprint;
  JobState state = JobState::queued;
  std::string message;
  bool ordered = false;  ///< Someone asked for this very tune, and did not just use the plan.
  int64_t requests = 0;
  int attempts = 0;
  double budget_s = 0;
  double searched_s = 0;
  int64_t trial_count = 0;
  int64_t failed_count = 0;
  double first_time_us = 0;
  double best_time_us = 0;
  bool improved = false;
  std::string plan;  ///< The tuned plan's id, once it is done.
  int64_t created_at = 0;
  int64_t ended_at = 0;

  bool ended() const { return state != JobState::queued && state != JobState::running; }
};

void to_json(Json& json, const Job& job);
void from_json(const Json& json, Job& job);

/// Keeps jobs over a restart. Writes throw Error(unavailable).
///
///     job/ID                the Job's JSON
///     job-trial/ID/NUMBER   one Trial's JSON
class JobTable {
 public:
  explicit JobTable(Database& database) : database_(database) {}

  void save(const Job& job);
  /// Saves a job together with its latest trial, which `job.trial_count` includes.
  void save(const Job& job, const Trial& latest);
  void remove(const Job& job);

  std::vector<Job> all() const;
  std::vector<Trial> trials(const Job& job) const;

 private:
  Database& database_;
};

}  // namespace kernmill::cache
