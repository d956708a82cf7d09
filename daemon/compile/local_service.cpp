#include "compiler/worker/harness_cache.hpp"
#include "daemon/compile/compile_service.hpp"
#include "daemon/compile/reusing_bench.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

compiler::Task task_of(const Target& target, compiler::Bench& bench, const JobControl& control) {
  return {.workload = target.workload,
          .constraints = target.constraints,
          .bench = bench,
          .stop = control.stop,
          .on_trial = control.on_trial,
          .give_way = control.give_way};
}

Error may_not_compile() { return {ErrorCode::no_device, "this daemon was started with --no-compile"}; }

/// A device as if it had no compiler: it still runs trials of the binaries that there are.
class BenchWithoutCompiler final : public compiler::Bench {
 public:
  explicit BenchWithoutCompiler(std::unique_ptr<compiler::Bench> bench) : bench_(std::move(bench)) {}

  const DeviceInfo& device() const override { return bench_->device(); }
  int parallel_builds() const override { return 1; }
  compiler::Build build(const Source&, std::stop_token) override { throw may_not_compile(); }
  compiler::Verdict trial(const compiler::TrialRequest& request, std::stop_token stop) override {
    return bench_->trial(request, stop);
  }
  compiler::PairedTimes paired_benchmark(const Workload&, const compiler::Runnable&,
                                         const compiler::Runnable&, std::stop_token) override {
    throw may_not_compile();
  }

 private:
  std::unique_ptr<compiler::Bench> bench_;
};

class LocalService final : public CompileService {
 public:
  LocalService(worker::WorkerPool::Options options, bool may_compile)
      : validators_(options.folder),
        imported_validators_(options.folder / "imported"),
        pool_(std::move(options)),
        may_compile_(may_compile) {}

  worker::Inventory probe() override { return pool_.probe(); }
  std::string revision() const override { return compiler::compiler_revision(); }
  bool busy_with_others(const DeviceInfo& device) override { return pool_.busy_with_others(device); }
  int64_t compiles() const override { return pool_.compiles(); }
  int64_t trials() const override { return pool_.trials(); }

  compiler::FirstAnswer first_answer(const Target& target, std::span<const Artifact> neighbours,
                                     const JobControl& control) override {
    const auto bench = bench_for(target, worker::Urgency::foreground, control);
    return with_a_validator([&] {
      if (!control.stored_build) return compiler::first_answer(task_of(target, *bench, control), neighbours);
      ReusingBench reusing(*bench, builds_, control.stored_build);
      compiler::FirstAnswer first = compiler::first_answer(task_of(target, reusing, control), neighbours);
      first.adapted = first.adapted || reusing.used_only_stored();
      return first;
    });
  }

  compiler::Tuned tune(const Target& target, const Artifact& incumbent, std::span<const Config> seeds,
                       std::chrono::duration<double> budget, const JobControl& control) override {
    if (!may_compile_) throw may_not_compile();
    const auto bench =
        pool_.bench(target.device, worker::Urgency::background, control.nobody_waits, control.cold_inputs);
    compiler::Tuned tuned = compiler::tune(task_of(target, *bench, control), incumbent, seeds, budget);
    // A plan's time is compared with those of other plans, which were taken with warm caches.
    if (!control.cold_inputs.empty())
      tuned.artifact.plan.time_us =
          warm_time_us(target, tuned, control).value_or(incumbent.plan.time_us / tuned.speedup);
    return tuned;
  }

  compiler::Verdict revalidate(const Target& target, const Artifact& artifact,
                               const JobControl& control) override {
    const auto bench = bench_for(target, control.urgency, control);
    return with_a_validator([&] {
      try {
        return compiler::revalidate(task_of(target, *bench, control), artifact);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::no_device) throw;
      }
      // Its reference is a user's kernel, which cannot be compiled here. All other checks still apply.
      const compiler::Runnable candidate{artifact.plan, artifact.binaries};
      return bench->trial({.workload = target.workload,
                           .candidate = candidate,
                           .timing = compiler::TrialRequest::Timing::quick,
                           .passed_before = true},
                          control.stop);
    });
  }

  std::vector<Source> sources(const Target& target, const Config& config) const override {
    return compiler::sources_of(target.workload, target.device, config, target.constraints);
  }

  std::map<std::string, std::string> validators() const override {
    std::map<std::string, std::string> all = validators_.all();
    all.merge(imported_validators_.all());
    return all;
  }

  void add_validator(const std::string& name, const std::string& binary) override {
    imported_validators_.add(name, binary);
    if (!may_compile_) validators_.add(name, binary);
  }

 private:
  std::unique_ptr<compiler::Bench> bench_for(const Target& target, worker::Urgency urgency,
                                             const JobControl& control) {
    std::unique_ptr<compiler::Bench> bench = pool_.bench(target.device, urgency);
    if (may_compile_ && control.may_compile) return bench;
    return std::make_unique<BenchWithoutCompiler>(std::move(bench));
  }

  /// Empty if the incumbent stays, or if the device cannot say now, which is not worth the loss of a search.
  std::optional<double> warm_time_us(const Target& target, const compiler::Tuned& tuned,
                                     const JobControl& control) {
    if (!tuned.improved) return std::nullopt;
    try {
      const compiler::Verdict verdict = revalidate(target, tuned.artifact, {.stop = control.stop});
      if (verdict.status == TrialStatus::ok) return verdict.time_us;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
    }
    return std::nullopt;
  }

  /// Plans are judged by a validator that was compiled here, unless that cannot be done.
  template <class Work>
  std::invoke_result_t<Work> with_a_validator(const Work& work) {
    try {
      return work();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable || !use_imported_validators()) throw;
    }
    return work();
  }

  /// False if there are none.
  bool use_imported_validators() const {
    const std::map<std::string, std::string> imported = imported_validators_.all();
    for (const auto& [name, binary] : imported) validators_.add(name, binary);
    return !imported.empty();
  }

  worker::HarnessCache validators_;
  worker::HarnessCache imported_validators_;
  worker::WorkerPool pool_;
  ReusingBench::Shared builds_;
  bool may_compile_;
};

worker::Confinement confinement_of(const DaemonSettings& settings) {
  if (settings.confinement == "off") return worker::Confinement::off;
  return settings.confinement == "optional" ? worker::Confinement::optional : worker::Confinement::required;
}

}  // namespace

std::unique_ptr<CompileService> local_service(const DaemonSettings& settings,
                                              const std::filesystem::path& folder) {
  return std::make_unique<LocalService>(
      worker::WorkerPool::Options{
          .program = std::filesystem::read_symlink("/proc/self/exe"),
          .folder = folder,
          .background_cores = settings.tune_cores,
          .background_memory_bytes = settings.tune_memory_bytes,
          .confinement = confinement_of(settings),
          .secrets = {folder.parent_path(), settings.token_file, settings.tls_key, settings.signing_key},
          .warn = [](const std::string& fault) { log::warning("{}", fault); }},
      !settings.no_compile);
}

}  // namespace kernmill::daemon
