#include <algorithm>

#include "core/digest.hpp"
#include "daemon/lending/lender_pool.hpp"

namespace kernmill::daemon {
namespace {

using Kind = lending::Order::Kind;

[[noreturn]] void refuse_answer() {
  throw Error(ErrorCode::unavailable, "a lender answered with something else than it was asked for");
}

/// The lender has run the gates. This only sees that the plan belongs under the target's key.
void require_fit(const Artifact& artifact, const Target& target) {
  const Plan& plan = artifact.plan;
  if (plan.workload != target.workload.text() || plan.device.fingerprint != target.device.fingerprint() ||
      !plan.satisfies(target.constraints) || !std::ranges::all_of(artifact.source_digests, is_sha256)) {
    refuse_answer();
  }
}

class BorrowingService final : public CompileService {
 public:
  BorrowingService(CompileService& local, LenderPool& lenders) : local_(local), lenders_(lenders) {}

  worker::Inventory probe() override { return local_.probe(); }
  std::string revision() const override { return local_.revision(); }
  bool busy_with_others(const DeviceInfo& device) override {
    return !is_lent(device) && local_.busy_with_others(device);
  }
  int64_t compiles() const override { return local_.compiles(); }
  int64_t trials() const override { return local_.trials(); }

  compiler::FirstAnswer first_answer(const Target& target, std::span<const Artifact> neighbours,
                                     const JobControl& control) override {
    if (!is_lent(target.device)) return local_.first_answer(target, neighbours, control);
    if (!control.may_compile) throw Error(ErrorCode::no_device, "a lender cannot be kept from compiling");
    auto first = run<compiler::FirstAnswer>(
        {.kind = Kind::first_answer, .target = target, .artifacts = {neighbours.begin(), neighbours.end()}},
        control);
    require_fit(first.artifact, target);
    return first;
  }

  compiler::Tuned tune(const Target& target, const Artifact& incumbent, std::span<const Config> seeds,
                       std::chrono::duration<double> budget, const JobControl& control) override {
    if (!is_lent(target.device)) return local_.tune(target, incumbent, seeds, budget, control);
    auto tuned = run<compiler::Tuned>({.kind = Kind::tune,
                                       .target = target,
                                       .artifacts = {incumbent},
                                       .seeds = {seeds.begin(), seeds.end()},
                                       .budget_s = budget.count(),
                                       .cold_inputs = control.cold_inputs},
                                      control);
    require_fit(tuned.artifact, target);
    return tuned;
  }

  compiler::Verdict revalidate(const Target& target, const Artifact& artifact,
                               const JobControl& control) override {
    if (!is_lent(target.device)) return local_.revalidate(target, artifact, control);
    return run<compiler::Verdict>({.kind = Kind::revalidate, .target = target, .artifacts = {artifact}},
                                  control);
  }

  std::vector<Source> sources(const Target& target, const Config& config) const override {
    return local_.sources(target, config);
  }
  std::map<std::string, std::string> validators() const override { return local_.validators(); }
  void add_validator(const std::string& name, const std::string& binary) override {
    local_.add_validator(name, binary);
  }

 private:
  template <class Result>
  Result run(lending::Order order, const JobControl& control) {
    lending::Outcome outcome = lenders_.run(std::move(order), control);
    if (!std::holds_alternative<Result>(outcome)) refuse_answer();
    return std::get<Result>(std::move(outcome));
  }

  CompileService& local_;
  LenderPool& lenders_;
};

}  // namespace

std::unique_ptr<CompileService> borrowing_service(CompileService& local, LenderPool& lenders) {
  return std::make_unique<BorrowingService>(local, lenders);
}

}  // namespace kernmill::daemon
