#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "daemon/compile/compile_service.hpp"

namespace kernmill::daemon {

/// Passes work on to this machine's compile service, and knows which of its devices keep failing. A run of
/// failures only makes a device suspect, since the workloads may be at fault: a trivial kernel decides.
class DeviceWatch final : public CompileService {
 public:
  static constexpr int kSuspectAfter = 3;

  /// A failing device is tried again every `period`.
  DeviceWatch(CompileService& compile_service, std::chrono::milliseconds period)
      : compile_service_(compile_service), period_(period) {}

  /// Which devices fail, and how; empty if none does.
  std::string trouble() const;
  /// Tries the devices that are suspect or failing, so that one recovers even if no request comes its way.
  void examine(const std::stop_token& stop);

  compiler::FirstAnswer first_answer(const Target& target, std::span<const Artifact> neighbours,
                                     const JobControl& control) override;
  compiler::Tuned tune(const Target& target, const Artifact& incumbent, std::span<const Config> seeds,
                       std::chrono::duration<double> budget, const JobControl& control) override;
  compiler::Verdict revalidate(const Target& target, const Artifact& artifact,
                               const JobControl& control) override;

  worker::Inventory probe() override { return compile_service_.probe(); }
  std::string revision() const override { return compile_service_.revision(); }
  bool busy_with_others(const DeviceInfo& device) override {
    return compile_service_.busy_with_others(device);
  }
  int64_t compiles() const override { return compile_service_.compiles(); }
  int64_t trials() const override { return compile_service_.trials(); }
  std::vector<Source> sources(const Target& target, const Config& config) const override {
    return compile_service_.sources(target, config);
  }
  std::map<std::string, std::string> validators() const override { return compile_service_.validators(); }
  void add_validator(const std::string& name, const std::string& binary) override {
    compile_service_.add_validator(name, binary);
  }

 private:
  struct Check {
    Target target;
    Artifact artifact;
  };

  struct Suspect {
    DeviceInfo device;
    int failures = 0;
    std::optional<Check> untried;  ///< Stands in for the plain kernel where nothing can be compiled.
    std::string verdict;           ///< Empty until an examination has failed.
    std::chrono::steady_clock::time_point examine_at;
  };

  template <class Work>
  std::invoke_result_t<Work> watched(const Target& target, const Artifact* checked, const Work& work);
  std::string fault_of(const Suspect& suspect, const std::stop_token& stop);
  static void mark_failing(Suspect& suspect, std::string_view fault);
  void clear(const DeviceInfo& device);

  CompileService& compile_service_;
  std::chrono::milliseconds period_;
  mutable std::mutex mutex_;
  std::map<std::string, Suspect> suspects_;  ///< By their ids.
};

}  // namespace kernmill::daemon
