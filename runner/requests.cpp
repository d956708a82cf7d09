#include "runner/requests.hpp"

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace kernmill::runner {
namespace {

/// A size gets exact plans for this many values, such as a batch and the last, shorter one.
constexpr size_t kExactValues = 2;
constexpr size_t kMaxRefused = 1024;

bool has_all_constants(const Json& workload, const std::vector<Weight>& weights) {
  std::set<std::string_view> names;
  for (const Weight& weight : weights) names.insert(weight.name);
  if (!workload.contains("inputs")) return true;
  const Json& inputs = workload["inputs"];
  return !inputs.is_object() ||
         std::ranges::all_of(inputs.get_ref<const Json::object_t&>(), [&](const auto& item) {
           const auto& [name, input] = item;
           return !input.contains("constant") || input["constant"] != Json(true) || names.contains(name);
         });
}

/// Why a source gave no plan.
enum class Refusal {
  not_cached,  ///< It may not compile, but may have another plan that serves.
  invalid,     ///< It cannot compile these ranges.
  other,
};

Refusal classify(const std::exception_ptr& failure) {
  std::string code;
  try {
    std::rethrow_exception(failure);
  } catch (const client::Problem& problem) {
    code = problem.document().value("code", "");
  } catch (const Error& error) {
    code = to_string(error.code());
  } catch (...) {
    return Refusal::other;
  }
  if (code == "not_cached" || code == "forbidden") return Refusal::not_cached;
  const bool is_invalid = code == "invalid_workload" || code == "invalid_request" || code == "too_large" ||
                          code == "no_working_config" || code == "internal";
  return is_invalid ? Refusal::invalid : Refusal::other;
}

/// With `better_than`, the daemon counts no miss and does not list the workload in its manifest.
bool is_cached(PlanSource& source, Json request, const client::Wait& wait) {
  request.update(
      {{"tune", "off"}, {"cached_only", true}, {"better_than", std::string(64, '0')}, {"wait_s", 0}});
  try {
    return source.get(request, wait) != nullptr;
  } catch (const client::Problem&) {
    return false;
  }
}

}  // namespace

Json request_for(Json workload, const std::vector<Weight>& weights, const ModelOptions& options) {
  const bool is_graph = workload.contains("op") && workload["op"] == "graph";
  Features features{std::string(kTensorMapFeature)};
  if (workload.contains("ranges")) features.emplace(kRangesFeature);
  if (is_graph) features.insert({std::string(kOffsetsFeature), std::string(kDependentLaunchFeature)});
  // A constant that the caller passes in each call is an input like any other.
  if (is_graph && has_all_constants(workload, weights)) features.emplace(kPrepareFeature);

  Json request = {{"device", options.device.empty() ? "auto" : options.device},
                  {"tune", options.tune},
                  {"features", features}};
  request["workload"] = std::move(workload);
  if (options.budget_s) request["budget_s"] = *options.budget_s;
  if (options.max_scratch_bytes) request["max_scratch_bytes"] = *options.max_scratch_bytes;
  if (options.cached_only) request["cached_only"] = true;
  return request;
}

Json with_ranges(Json request, const Ranges& ranges) {
  for (const auto& [name, range] : ranges) {
    request["workload"]["ranges"][name] =
        range.multiple_of == 1 ? Json{range.min, range.max} : ranges_to_json({{name, range}})[name];
  }
  return request;
}

Json request_for(const ModelSpec& spec, const ModelOptions& options, const Ranges& ranges) {
  return with_ranges(request_for(parse_json(spec.workload), spec.weights, options), ranges);
}

Range bucket_of(int64_t size) {
  const auto top =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(size, 1, kMaxElements))));
  return size > kMaxElements ? Range{size, size} : Range{top / 2 + 1, top};
}

bool contains(const Ranges& ranges, const Config& sizes) {
  return std::ranges::all_of(ranges, [&](const auto& item) {
    const auto size = sizes.find(item.first);
    return size != sizes.end() && item.second.contains(std::get<int64_t>(size->second));
  });
}

template <class Predicate>
Ranges SizePolicy::buckets(const Config& sizes, const Predicate& varies) const {
  Ranges ranges = signature_.ranges();
  size_t varying =
      std::ranges::count_if(ranges, [](const auto& item) { return item.second.min < item.second.max; });
  for (auto& [name, range] : ranges) {
    if (!signature_.is_resizable(range)) continue;
    const int64_t value = std::get<int64_t>(sizes.at(name));
    range = varying < kMaxRanges && varies(name, value != range.min) ? bucket_of(value) : Range{value, value};
    varying += range.min < range.max ? 1 : 0;
  }
  return ranges;
}

Ranges SizePolicy::exact(const Config& sizes) const {
  return buckets(sizes, [](const std::string& /*name*/, bool /*differs*/) { return false; });
}

bool SizePolicy::keeps_changing(const std::string& name) const {
  return seen_.at(name).size() > kExactValues;
}

std::vector<Ranges> SizePolicy::candidates(PlanSource& source, const Json& request, const Config& sizes,
                                           const client::Wait& wait) {
  const Ranges fixed = exact(sizes);
  std::vector<Ranges> all;
  const auto add = [&](const Ranges& ranges) {
    if (std::ranges::count(all, ranges) == 0 && !refused_.contains(to_string(ranges))) all.push_back(ranges);
  };
  if (source.improves()) {
    add(buckets(sizes, [&](const std::string& name, bool /*differs*/) { return keeps_changing(name); }));
    // A size that was warmed for a deployment must not cause a compile.
    if (!all.empty() && all.front() != fixed && is_cached(source, with_ranges(request, fixed), wait))
      all.clear();
    add(fixed);
    add(buckets(sizes,
                [&](const std::string& name, bool differs) { return differs || keeps_changing(name); }));
    add(buckets(sizes, [](const std::string& /*name*/, bool /*differs*/) { return true; }));
    return all;
  }
  add(fixed);
  for (const Ranges& known : source.known_ranges()) {
    if (!contains(known, sizes)) continue;
    Ranges ranges = fixed;
    for (const auto& [name, range] : known) {
      if (signature_.is_resizable(signature_.ranges().at(name))) ranges[name] = range;
    }
    add(ranges);
  }
  return all;
}

Fetched SizePolicy::fetch(PlanSource& source, const Json& request, const Config& sizes,
                          const client::Wait& wait) {
  for (const auto& [name, value] : sizes) {
    if (seen_[name].size() <= kExactValues) seen_[name].insert(std::get<int64_t>(value));
  }
  const Ranges fixed = exact(sizes);
  std::exception_ptr exact_failure;
  for (const Ranges& ranges : candidates(source, request, sizes, wait)) {
    Fetched fetched{ranges, with_ranges(request, ranges)};
    try {
      fetched.plan = source.get(fetched.request, wait);
      return fetched;
    } catch (...) {
      const Refusal refusal = classify(std::current_exception());
      if (refusal == Refusal::other || (ranges == fixed && refusal == Refusal::invalid)) throw;
      if (ranges == fixed) exact_failure = std::current_exception();
      if (refusal == Refusal::invalid && refused_.size() < kMaxRefused) refused_.insert(to_string(ranges));
    }
  }
  std::rethrow_exception(exact_failure);
}

}  // namespace kernmill::runner
