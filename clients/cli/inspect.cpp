// The commands that ask the daemon and print its answer: compile, explain and devices.

#include <fmt/core.h>

#include "clients/cli/keys.hpp"
#include "clients/cli/report.hpp"
#include "clients/cli/selection.hpp"

namespace kernmill::cli {
namespace {

std::string describe_roofline(const Json& roofline) {
  if (!roofline.at("fraction").is_number()) return "unknown: the driver does not tell this device's peaks";
  const bool is_memory = roofline.at("bound") == "memory";
  return fmt::format("{:.0f}% of the {} bound, an estimated {} {}",
                     100 * roofline.at("fraction").get<double>(), text_of(roofline, "bound"),
                     three_digits(roofline.at(is_memory ? "peak_gb_per_s" : "peak_gflop_per_s")),
                     is_memory ? "GB/s" : "GFLOP/s");
}

std::vector<Row> hit_facts(const Json& explanation) {
  const Json& entry = explanation.at("entry");
  const Json& plan = entry.at("plan");
  std::vector<Row> rows = plan_facts(plan);
  rows.insert(rows.begin(), {{"workload", plan_title(plan)},
                             {"tuned", plan.at("tuned") == true ? "yes" : "no"},
                             {"pinned", entry.at("pinned") == true ? "yes" : "no"}});
  rows.push_back({"key", short_key(entry.at("key"))});
  rows.push_back({"time", plan_speed(plan, plan.at("time_us"))});
  if (const Json& roofline = explanation.at("roofline"); !roofline.is_null()) {
    rows.push_back({"roofline", describe_roofline(roofline)});
  }
  if (const Json& job = explanation.at("job"); !job.is_null()) {
    rows.push_back({"job", job.is_string() ? job.get<std::string>() : text_of(job, "id")});
  }
  return rows;
}

std::vector<Row> miss_facts(const Json& explanation) {
  std::vector<Row> rows{{"device", text_of(explanation.at("device"), "name")}};
  if (const Json& entry = explanation.at("entry"); !entry.is_null()) {
    rows.push_back(
        {"nearest", fmt::format("{} (key {})", text_of(entry, "label"), short_key(entry.at("key")))});
  }
  for (const Json& difference : explanation.at("differences")) {
    rows.push_back({"differs", text_of(difference, "summary")});
  }
  return rows;
}

std::string describe_source(const Json& source) {
  std::string text = "\nSource of " + text_of(source, "kernel");
  for (const Json& option : source.at("options")) text += ' ' + option.get<std::string>();
  text += '\n' + indent(text_of(source, "text"), 4);
  for (const auto& [name, header] : source.at("headers").items()) {
    text += fmt::format("\nHeader {}\n{}", name, indent(header.get<std::string>(), 4));
  }
  return text;
}

}  // namespace

Status compile(const Context& context, const Selection& selection) {
  return for_each_request(context, selection, select_requests(selection), [&](const FileRequest& request) {
    const Json answer = ask_for_plan(context, request.body);
    if (context.json) {
      print_named_json(request, answer);
      return;
    }
    const Json& plan = answer.at("plan");
    std::vector<Row> facts = answer_facts(answer);
    facts.push_back({"time", plan_speed(plan, plan.at("time_us"))});
    print_named(request, plan_title(plan), facts);
  });
}

Status explain(const Context& context, const Selection& selection, bool brief) {
  const auto show = [&](const FileRequest& request) {
    const Json explanation = context.daemon.send("POST", "/v1/explain", request.body);
    if (context.json) {
      print_named_json(request, explanation);
      return;
    }
    const bool is_hit = explanation.at("hit");
    print_named(request, (is_hit ? "Hit. " : "Miss. ") + text_of(explanation, "reason"),
                is_hit ? hit_facts(explanation) : miss_facts(explanation));
    if (brief) return;
    print(describe_trials(explanation));
    for (const Json& source : explanation.at("sources")) print(describe_source(source));
  };
  if (!is_key(selection.file)) return for_each_request(context, selection, select_requests(selection), show);
  show({.body = {{"key", entry_with_key(context, selection.file).at("key")}}});
  return Status::ok;
}

Status list_devices(const Context& context) {
  const Json answer = context.daemon.get("/v1/devices");
  if (context.json) {
    print_json(answer);
    return Status::ok;
  }
  std::vector<Row> rows{{"ID", "NAME", "UNITS", "MEMORY", "DRIVER", "FINGERPRINT"}};
  for (const Json& device : answer.at("devices")) {
    const Json& limits = device.at("limits");
    rows.push_back({text_of(device, "id"), text_of(device, "name"), dump_json(limits.at("units")),
                    format_bytes(limits.at("memory_bytes")), text_of(device, "driver"),
                    text_of(device, "fingerprint")});
  }
  print(rows.size() > 1 ? format_table(rows) : "The daemon has no device.\n");
  for (const Json& note : answer.at("notes")) print("note: " + note.get<std::string>() + '\n');
  return Status::ok;
}

}  // namespace kernmill::cli
