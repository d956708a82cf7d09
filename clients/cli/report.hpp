#pragma once

// The daemon's documents as text. Several lines come with a newline at their end.

#include <string>
#include <vector>

#include "clients/cli/commands.hpp"
#include "clients/cli/text.hpp"
#include "core/json.hpp"
#include "core/workload.hpp"

namespace kernmill::cli {

void print_json(const Json& document);

/// A field that holds a string; empty if it is null or missing.
std::string text_of(const Json& object, const char* field);
/// Enough of a key to name its entry on a command line.
std::string short_key(const Json& key);

/// "conv2d float32 x[8, 3, 224, 224] w[64, 3, 7, 7] -> out[8, 64, 112, 112]"
std::string plan_title(const Json& plan);
/// The time with the GFLOP/s and GB/s that it means for the plan's workload.
std::string describe_speed(const Effort& effort, double time_us);
/// The same for a plan's workload, at its largest sizes.
std::string plan_speed(const Json& plan, double time_us);
/// Label and value: the device, configuration, launches and validation.
std::vector<Row> plan_facts(const Json& plan);

/// The `trials` of a job or an explanation that worked, fastest first, and then its `failures`.
std::string describe_trials(const Json& document);

/// The whole problem, failures included. `pointer` stands in for its own.
std::string describe_problem(const client::Problem& problem, const std::string& pointer);
Status status_of(const client::Problem& problem);

}  // namespace kernmill::cli
