#include "cache/record.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/digest.hpp"
#include "core/parse/field.hpp"
#include "core/workload.hpp"

namespace kernmill::cache {
namespace {

/// Leaves room to count on from any generation that is let in.
constexpr int64_t kMaxGeneration = int64_t{1} << 48;
constexpr size_t kMaxSignatureBytes = 128;

Entry read_entry(const Field& field) {
  field.at("generation").integer(1, kMaxGeneration);
  auto entry = field.json().get<Entry>();
  const Plan& plan = entry.plan;
  const Field plan_field = field.at("plan");
  if (plan_field.at("id").string() != plan.id()) plan_field.fail("the plan does not match its id");
  if (plan.validation.coverage == Validation::Coverage::reduced) {
    plan_field.fail("a plan is shared only once it has been checked at its whole shape");
  }
  const Workload workload = Workload::parse(plan_field.at("workload").json(), "/plan/workload");
  if (workload.text() != plan.workload) plan_field.fail("the plan's workload is not in its canonical form");
  if (workload.ranges() != plan.ranges) plan_field.fail("the plan's ranges are not those of its workload");
  if (entry.key != entry_key(workload.key(), plan.device.fingerprint, entry.constraints)) {
    field.at("key").fail("the key is not that of the plan's workload, device and constraints");
  }
  if (!plan.satisfies(entry.constraints)) plan_field.fail("the plan breaks the entry's own constraints");
  if (!is_sha256(plan.device.fingerprint) || !is_sha256(entry.provenance.model) ||
      !std::ranges::all_of(entry.source_digests, is_sha256)) {
    field.fail("an entry's fingerprint, model and source digests are each 64 hexadecimal digits");
  }
  return entry;
}

}  // namespace

void to_json(Json& json, const Tombstone& tombstone) {
  json = {{"key", tombstone.key}, {"deleted", true}, {"generation", tombstone.generation}};
  if (!tombstone.signature.empty()) json["signature"] = tombstone.signature;
}

void from_json(const Json& json, Tombstone& tombstone) {
  const Field field(json);
  tombstone = {.key = field.at("key").string(),
               .generation = field.at("generation").integer(1, kMaxGeneration)};
  if (!is_sha256(tombstone.key)) field.at("key").must_be("64 hexadecimal digits");
  if (const auto signature = field.find("signature")) {
    tombstone.signature = signature->string(kMaxSignatureBytes);
  }
}

Record Record::parse(std::string_view text) {
  if (text.size() > kMaxBytes) throw Error(ErrorCode::invalid_request, "a record is too long");
  const Json json = parse_json(text);
  const Field field(json);
  return field.flag("deleted") ? Record(json.get<Tombstone>()) : Record(read_entry(field));
}

std::string Record::text() const { return dump_json(entry_ ? Json(*entry_) : Json(tombstone_)); }

Rank Record::rank() const {
  const bool is_signed = !signature().empty();
  if (!entry_) return {.generation = tombstone_.generation, .deleted = true, .is_signed = is_signed};
  return {.generation = entry_->generation,
          .pinned = entry_->pinned,
          .tuned = entry_->plan.tuned,
          .plan_id = entry_->plan.id(),
          .is_signed = is_signed};
}

std::string Record::statement() const {
  if (!entry_)
    return fmt::format("kernmill deletion 1\nkey {}\ngeneration {}\n", key(), tombstone_.generation);
  return fmt::format("kernmill entry 1\nkey {}\ngeneration {}\npinned {}\nplan {}\nmodel {}\nsources {}\n",
                     key(), entry_->generation, entry_->pinned, entry_->plan.id(), entry_->provenance.model,
                     fmt::join(entry_->source_digests, " "));
}

void Record::set_signature(std::string signature) {
  (entry_ ? entry_->signature : tombstone_.signature) = std::move(signature);
}

Rank rank_of(const std::optional<Record>& record) { return record ? record->rank() : Rank(); }

std::string model_key(const Entry& entry) {
  return entry_key(Workload::parse(parse_json(entry.plan.workload)).key(), entry.provenance.model,
                   entry.constraints);
}

}  // namespace kernmill::cache
