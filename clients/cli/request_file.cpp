#include "clients/cli/request_file.hpp"

#include <map>
#include <optional>
#include <regex>
#include <set>

#include <fmt/core.h>

#include "clients/cli/files.hpp"
#include "core/error.hpp"
#include "core/integer_expression.hpp"
#include "core/parse/field.hpp"
#include "core/workload.hpp"

namespace kernmill::cli {
namespace {

constexpr size_t kMaxCombinations = 100'000;

using Dims = std::map<std::string, std::vector<int64_t>>;

[[noreturn]] void refuse(const std::string& pointer, const std::string& detail) {
  throw Error(ErrorCode::invalid_request, detail, pointer);
}

Dims read_dims(const Field& manifest) {
  Dims dims;
  if (const auto given = manifest.find("dims")) {
    for (const Field& dim : given->members()) {
      for (const Field& size : dim.one_or_more()) dims[dim.name()].push_back(size.integer(0));
    }
  }
  return dims;
}

/// Whether a string at this place in a workload is a size, and not a dtype, a name or another expression.
bool holds_size(const std::string& pointer) {
  static const std::regex kSize(
      "/params/[^/]+|/ranges/.+|/inputs/[^/]+/[0-9]+|"
      "(/inputs/[^/]+|/outputs/[^/]+|/(?!outputs/|reference/)[^/]+)/(shape|strides)/[0-9]+|"
      "(/nodes/[0-9]+)?/(shape/[0-9]+|start|stop|pads/[0-9]+/[01])");
  constexpr size_t kLongest = 1024;  // Matching recurses for each character.
  return pointer.size() <= kLongest && std::regex_match(pointer, kSize);
}

/// The sizes that are written as expressions, by their JSON pointer within the workload.
std::map<std::string, IntegerExpression> symbolic_sizes(const FileRequest& request) {
  std::map<std::string, IntegerExpression> sizes;
  const Json values = request.body.at("workload").flatten();
  for (const auto& [pointer, value] : values.items()) {
    if (value.is_string() && holds_size(pointer)) {
      sizes[pointer] = IntegerExpression::parse(value.get<std::string>(), request.location + pointer);
    }
  }
  return sizes;
}

IntegerExpression substituted(IntegerExpression size, const Config& values) {
  if (values.contains(size.name)) return {.number = size.evaluate(values)};
  for (IntegerExpression& operand : size.operands) operand = substituted(operand, values);
  return size;
}

std::vector<Config> combinations(const std::set<std::string>& names, const Dims& dims) {
  std::vector<Config> all(1);
  for (const std::string& name : names) {
    std::vector<Config> wider;
    for (const Config& partial : all) {
      for (const int64_t size : dims.at(name)) wider.emplace_back(partial)[name] = size;
      if (wider.size() > kMaxCombinations) {
        refuse("/dims", fmt::format("a workload stands for more than {} combinations", kMaxCombinations));
      }
    }
    all = std::move(wider);
  }
  return all;
}

/// Appends the workload for each combination of the dims that it uses. The names of its own ranges stay.
void expand(const FileRequest& request, const Dims& dims, std::vector<FileRequest>& requests) {
  const auto sizes = symbolic_sizes(request);
  const Json& workload = request.body.at("workload");
  std::set<std::string> names;
  for (const auto& [pointer, size] : sizes) {
    for (const std::string& name : size.names()) {
      if (workload.contains("ranges") && workload["ranges"].contains(name)) continue;
      if (!dims.contains(name)) refuse(request.location + pointer, fmt::format("`dims` has no `{}`", name));
      names.insert(name);
    }
  }
  for (const Config& values : combinations(names, dims)) {
    FileRequest& concrete = requests.emplace_back(request);
    if (!values.empty()) concrete.name += (request.name.empty() ? "" : " ") + to_string(values);
    for (const auto& [pointer, size] : sizes) {
      const IntegerExpression rest = substituted(size, values);
      concrete.body["workload"][Json::json_pointer(pointer)] =
          rest.names().empty() ? Json(rest.evaluate({})) : Json(rest.text());
    }
  }
}

/// A workload, or an object that holds one beside its name.
FileRequest read_entry(const Json& entry, const std::string& pointer) {
  if (!entry.is_object()) {
    refuse(pointer,
           fmt::format(R"(expected a workload, such as {{"op": "softmax", "inputs": {{"x": [8, 100]}}}}, )"
                       "but found JSON of the type {}",
                       entry.type_name()));
  }
  if (!entry.contains("workload")) return {.location = pointer, .body = {{"workload", entry}}};
  const Json name = entry.value("name", Json());
  Json body = {{"workload", entry.at("workload")}};
  const Json recorded = entry.value("recorded", Json());
  for (const char* field : kKeyFields) {
    if (recorded.contains(field)) body[field] = recorded.at(field);
  }
  return {.name = name.is_null()     ? ""
                  : name.is_string() ? name.get<std::string>()
                                     : dump_json(name),
          .location = pointer + "/workload",
          .body = std::move(body),
          .is_recorded = recorded.is_object()};
}

std::vector<FileRequest> read_list(const Json& entries, const std::string& pointer, const Dims& dims) {
  if (!entries.is_array()) refuse(pointer, "`workloads` must be a list");
  std::vector<FileRequest> requests;
  for (size_t index = 0; index < entries.size(); ++index) {
    FileRequest request = read_entry(entries[index], fmt::format("{}/{}", pointer, index));
    if (dims.empty()) {
      requests.push_back(std::move(request));
    } else {
      expand(request, dims, requests);
    }
  }
  return requests;
}

std::vector<FileRequest> read_document(const Json& document) {
  if (document.is_array()) return read_list(document, "", {});
  if (document.contains("workloads")) {
    return read_list(document.at("workloads"), "/workloads", read_dims(Field(document)));
  }
  FileRequest request = read_entry(document, "");
  if (document.contains("workload")) {  // Only a lone request brings options of its own.
    request.body.update(document);
    for (const char* name : {"name", "recorded"}) request.body.erase(name);
  }
  return {request};
}

/// False if the document has no dim for the batch.
bool replace_batch_dim(Json& document, const std::vector<int64_t>& batches) {
  for (const char* name : {"B", "batch"}) {
    const Json::json_pointer dim(std::string("/dims/") + name);
    if (!document.contains(dim)) continue;
    document[dim] = batches;
    return true;
  }
  return false;
}

/// Empty if it has no batch, or is not a workload; the daemon will say why not.
std::optional<Workload> batched_workload(const FileRequest& request) {
  try {
    Workload workload = Workload::parse(request.body.at("workload"));
    return workload.batch() ? std::optional(std::move(workload)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Workload with_batch(const Workload& workload, int64_t batch, const FileRequest& request) {
  try {
    return workload.with_batch(batch);
  } catch (const Error& error) {
    refuse(request.location + error.pointer(), fmt::format("with --batch {}: {}", batch, error.what()));
  }
}

std::vector<FileRequest> at_batches(const std::vector<FileRequest>& requests,
                                    const std::vector<int64_t>& batches) {
  std::vector<FileRequest> resized;
  std::set<std::string> seen;
  for (const FileRequest& request : requests) {
    if (request.is_recorded) {
      refuse(request.location,
             "--batch cannot resize recorded workloads, in which a first axis may be the batch times a "
             "length or "
             "a number of heads. Run the program at each batch size and record again, or write the sizes "
             "with `dims`");
    }
    const auto workload = batched_workload(request);
    if (!workload) {
      resized.push_back(request);
      continue;
    }
    for (const int64_t batch : batches) {
      const Workload variant = with_batch(*workload, batch, request);
      if (!seen.insert(variant.key()).second) continue;
      FileRequest& copy = resized.emplace_back(request);
      copy.body["workload"] = parse_json(variant.text());
      if (!copy.name.empty()) copy.name += fmt::format(" batch={}", batch);
    }
  }
  return resized;
}

}  // namespace

std::vector<FileRequest> read_requests(const std::string& path, const std::vector<int64_t>& batches) {
  try {
    Json document = parse_json(read_text(path));
    if (document.is_object()) document.erase("$schema");  // It is there for an editor.
    if (batches.empty() || replace_batch_dim(document, batches)) return read_document(document);
    return at_batches(read_document(document), batches);
  } catch (const Error& error) {
    const std::string place = error.pointer().empty() ? "" : fmt::format(" (at {})", error.pointer());
    throw UsageError(fmt::format("{}: {}{}", name_of(path), error.what(), place));
  }
}

}  // namespace kernmill::cli
