#include "cache/job_table.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "cache/rows.hpp"

namespace kernmill::cache {
namespace {

constexpr std::array<std::string_view, 5> kStateNames{"queued", "running", "done", "failed", "cancelled"};

std::string trial_row(const Job& job, int64_t index) {
  return row("job-trial", job.id, fmt::format("{:08}", index));
}

/// Calls `visit` with the stored name of each plain field, and the field.
void visit_fields(auto& job, auto visit) {
  visit("id", job.id);
  visit("key", job.key);
  visit("label", job.label);
  visit("device", job.device);
  visit("fingerprint", job.fingerprint);
  visit("message", job.message);
  visit("ordered", job.ordered);
  visit("requests", job.requests);
  visit("attempts", job.attempts);
  visit("budget_s", job.budget_s);
  visit("searched_s", job.searched_s);
  visit("trial_count", job.trial_count);
  visit("failed_count", job.failed_count);
  visit("first_time_us", job.first_time_us);
  visit("best_time_us", job.best_time_us);
  visit("improved", job.improved);
  visit("plan", job.plan);
  visit("created_at", job.created_at);
  visit("ended_at", job.ended_at);
}

}  // namespace

std::string random_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::string_view to_string(JobState state) { return kStateNames[static_cast<size_t>(state)]; }

std::optional<JobState> job_state_named(std::string_view name) {
  const auto index = std::ranges::find(kStateNames, name) - kStateNames.begin();
  if (index == std::ssize(kStateNames)) return std::nullopt;
  return static_cast<JobState>(index);
}

void to_json(Json& json, const Job& job) {
  json = {{"state", to_string(job.state)}};
  visit_fields(job, [&](const char* name, const auto& field) { json[name] = field; });
}

void from_json(const Json& json, Job& job) {
  job.state = job_state_named(json.at("state").get<std::string>()).value();
  visit_fields(job, [&](const char* name, auto& field) { json.at(name).get_to(field); });
}

void JobTable::save(const Job& job) {
  Batch batch;
  write_row(batch, row("job", job.id), job);
  database_.write(batch);
}

void JobTable::save(const Job& job, const Trial& latest) {
  Batch batch;
  write_row(batch, row("job", job.id), job);
  write_row(batch, trial_row(job, job.trial_count - 1), latest);
  database_.write(batch);
}

void JobTable::remove(const Job& job) {
  Batch batch;
  batch.erase(row("job", job.id));
  for (int64_t i = 0; i < job.trial_count; ++i) batch.erase(trial_row(job, i));
  database_.write(batch);
}

std::vector<Job> JobTable::all() const {
  std::vector<Job> jobs;
  for (Database::Cursor rows(database_, "job/"); rows.valid(); rows.next()) {
    if (auto job = parse_row<Job>(rows.name(), rows.value())) jobs.push_back(std::move(*job));
  }
  return jobs;
}

std::vector<Trial> JobTable::trials(const Job& job) const {
  std::vector<Trial> trials;
  for (Database::Cursor rows(database_, row("job-trial", job.id, ""));
       rows.valid() && std::ssize(trials) < job.trial_count; rows.next()) {
    if (auto trial = parse_row<Trial>(rows.name(), rows.value())) trials.push_back(std::move(*trial));
  }
  return trials;
}

}  // namespace kernmill::cache
