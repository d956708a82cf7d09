#include "daemon/lending/messages.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cache/archive.hpp"
#include "core/digest.hpp"
#include "core/parse/field.hpp"

namespace kernmill::daemon::lending {
namespace {

constexpr int kProtocol = 1;
constexpr size_t kMaxNameBytes = 255;
constexpr size_t kMaxDevices = 64;
constexpr size_t kMaxMessageBytes = size_t{256} << 20;
constexpr double kMaxBudgetSeconds = 86'400;

const Names kKinds{"first_answer", "tune", "revalidate"};

std::string statement_of(const Json& message) {
  return fmt::format("kernmill lending {}\nmessage {}\n", kProtocol, sha256(dump_json(message)));
}

std::string seal(const Json& message, cache::Archive archive, const cache::Keyring& keyring) {
  archive.index = dump_json(
      {{"protocol", kProtocol}, {"message", message}, {"signature", keyring.sign(statement_of(message))}});
  return archive.pack();
}

template <class Read>
auto open(std::string_view bytes, const cache::Keyring& keyring, const Read& read) {
  try {
    const cache::Archive archive = cache::Archive::unpack(bytes, kMaxMessageBytes);
    const Json json = parse_json(archive.index);
    const Field index(json);
    if (index.at("protocol").integer() != kProtocol) index.fail("it is from another version of Kernmill");
    if (!keyring.accepts(statement_of(index.at("message").json()), index.at("signature").string())) {
      index.fail("its sender has no --signing-key that is among the --trusted-keys of its receiver");
    }
    return read(index.at("message"), archive);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::unavailable) throw;
    throw Error(ErrorCode::invalid_request, fmt::format("the message cannot be used: {}", error.what()));
  }
}

template <class Strings>
Strings read_strings(const Field& list) {
  Strings strings;
  for (const Field& item : list.items()) strings.insert(strings.end(), item.string(kMaxNameBytes));
  return strings;
}

/// For the types whose from_json() goes through a Field.
template <class Item>
std::vector<Item> read_list(const Field& list, size_t max = Field::kAnyLength) {
  std::vector<Item> items;
  for (const Field& item : list.items(0, max)) items.push_back(item.json().get<Item>());
  return items;
}

Json write_artifact(const Artifact& artifact, cache::Archive& archive) {
  archive.files.insert(artifact.binaries.begin(), artifact.binaries.end());
  return {{"plan", artifact.plan}, {"source_digests", artifact.source_digests}};
}

Artifact read_artifact(const Field& field, const cache::Archive& archive) {
  Artifact artifact{field.at("plan").json().get<Plan>(),
                    read_strings<std::vector<std::string>>(field.at("source_digests"))};
  if (artifact.source_digests.size() != artifact.plan.launches.size()) {
    field.fail("a plan has one source digest for each launch");
  }
  artifact.binaries = archive.binaries_of(artifact.plan);
  return artifact;
}

Json write_order(const Order& order, cache::Archive& archive) {
  const Constraints& constraints = order.target.constraints;
  Json json = {{"id", order.id},
               {"kind", kKinds.at(static_cast<size_t>(order.kind))},
               {"workload", parse_json(order.target.workload.text())},
               {"device", order.target.device},
               {"features", constraints.features},
               {"artifacts", Json::array()},
               {"seeds", Json::array()},
               {"budget_s", order.budget_s}};
  if (!order.cold_inputs.empty()) json["cold_inputs"] = order.cold_inputs;
  if (constraints.max_scratch_bytes) json["max_scratch_bytes"] = *constraints.max_scratch_bytes;
  for (const Artifact& artifact : order.artifacts)
    json["artifacts"].push_back(write_artifact(artifact, archive));
  for (const Config& seed : order.seeds) json["seeds"].push_back(config_to_json(seed));
  return json;
}

Order read_order(const Field& field, const cache::Archive& archive) {
  Constraints constraints{.features = read_strings<Features>(field.at("features"))};
  if (const auto cap = field.find("max_scratch_bytes")) constraints.max_scratch_bytes = cap->integer(0);
  Order order{.id = field.at("id").string(kMaxNameBytes),
              .kind = field.at("kind").choice<Order::Kind>(kKinds),
              .target = make_target(Workload::parse(field.at("workload").json()),
                                    field.at("device").json().get<DeviceInfo>(), std::move(constraints)),
              .budget_s = field.at("budget_s").number(0, kMaxBudgetSeconds)};
  for (const Field& artifact : field.at("artifacts").items(order.kind == Order::Kind::first_answer ? 0 : 1)) {
    order.artifacts.push_back(read_artifact(artifact, archive));
  }
  for (const Field& seed : field.at("seeds").items()) order.seeds.push_back(read_config(seed));
  if (const auto cold = field.find("cold_inputs")) {
    for (const Field& name : cold->items()) order.cold_inputs.push_back(name.string(kMaxNameBytes));
  }
  return order;
}

void write_outcome(const Outcome& outcome, Json& report, cache::Archive& archive) {
  if (const auto* first = std::get_if<compiler::FirstAnswer>(&outcome)) {
    report["first_answer"] = {{"artifact", write_artifact(first->artifact, archive)},
                              {"adapted", first->adapted}};
  } else if (const auto* tuned = std::get_if<compiler::Tuned>(&outcome)) {
    report["tuned"] = {{"artifact", write_artifact(tuned->artifact, archive)},
                       {"improved", tuned->improved},
                       {"speedup", tuned->speedup}};
  } else if (const auto* verdict = std::get_if<compiler::Verdict>(&outcome)) {
    report["verdict"] = Trial{{}, verdict->status, verdict->time_us, verdict->message};
  } else if (const auto* error = std::get_if<Error>(&outcome)) {
    report["error"] = {{"code", to_string(error->code())},
                       {"detail", error->what()},
                       {"pointer", error->pointer()},
                       {"trials", error->trials()}};
  }
}

ErrorCode read_error_code(const Field& field) {
  Names names;
  for (int code = 0; code <= static_cast<int>(ErrorCode::cancelled); ++code) {
    names.push_back(to_string(static_cast<ErrorCode>(code)));
  }
  return field.choice<ErrorCode>(names);
}

Outcome read_outcome(const Field& report, const cache::Archive& archive) {
  if (const auto first = report.find("first_answer")) {
    return compiler::FirstAnswer{read_artifact(first->at("artifact"), archive), first->flag("adapted")};
  }
  if (const auto tuned = report.find("tuned")) {
    const auto speedup = tuned->find("speedup");
    return compiler::Tuned{read_artifact(tuned->at("artifact"), archive), tuned->flag("improved"),
                           speedup ? speedup->number(1) : 1};
  }
  if (const auto verdict = report.find("verdict")) {
    const auto trial = verdict->json().get<Trial>();
    return compiler::Verdict{trial.status, trial.time_us.value_or(0), trial.message};
  }
  if (const auto error = report.find("error")) {
    return Error(read_error_code(error->at("code")), error->at("detail").string(),
                 error->at("pointer").string(), read_list<Trial>(error->at("trials")));
  }
  return {};
}

}  // namespace

std::string pack(const Offer& offer, const cache::Keyring& keyring) {
  return seal({{"lender", offer.lender},
               {"host", offer.host},
               {"devices", offer.devices},
               {"running", offer.running}},
              {}, keyring);
}

Offer unpack_offer(std::string_view bytes, const cache::Keyring& keyring) {
  return open(bytes, keyring, [](const Field& message, const cache::Archive&) {
    return Offer{message.at("lender").string(kMaxNameBytes), message.at("host").string(kMaxNameBytes),
                 read_list<DeviceInfo>(message.at("devices"), kMaxDevices),
                 read_strings<std::set<std::string>>(message.at("running"))};
  });
}

std::string pack(const Orders& orders, const cache::Keyring& keyring) {
  cache::Archive archive;
  Json message = {{"start", Json::array()}, {"stop", orders.stop}};
  for (const Order& order : orders.start) message["start"].push_back(write_order(order, archive));
  return seal(message, std::move(archive), keyring);
}

Orders unpack_orders(std::string_view bytes, const cache::Keyring& keyring) {
  return open(bytes, keyring, [](const Field& message, const cache::Archive& archive) {
    Orders orders{.stop = read_strings<std::set<std::string>>(message.at("stop"))};
    for (const Field& order : message.at("start").items()) orders.start.push_back(read_order(order, archive));
    return orders;
  });
}

std::string pack(const Report& report, const cache::Keyring& keyring) {
  cache::Archive archive;
  Json message = {{"lender", report.lender}, {"order", report.order}, {"trials", report.trials}};
  write_outcome(report.outcome, message, archive);
  return seal(message, std::move(archive), keyring);
}

Report unpack_report(std::string_view bytes, const cache::Keyring& keyring) {
  return open(bytes, keyring, [](const Field& message, const cache::Archive& archive) {
    return Report{message.at("lender").string(kMaxNameBytes), message.at("order").string(kMaxNameBytes),
                  read_list<Trial>(message.at("trials")), read_outcome(message, archive)};
  });
}

}  // namespace kernmill::daemon::lending
