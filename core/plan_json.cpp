// A plan as clients get it and stores keep it.

#include <unordered_map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/digest.hpp"
#include "core/limits.hpp"
#include "core/parse/field.hpp"
#include "core/plan.hpp"
#include "core/plan_formulas.hpp"

namespace kernmill {
namespace {

constexpr auto kRoles = std::to_array<std::string_view>({"input", "output", "scratch", "inout", "prepared"});
constexpr auto kCoverages = std::to_array<std::string_view>({"full", "reduced", "sampled"});
constexpr auto kAgainst = std::to_array<std::string_view>({"reference", "agreement", "nothing"});
constexpr size_t kMaxBuffers = 512;
/// Enough for each node of the largest graph to have results and scratch of its own.
constexpr size_t kMaxStitchedBuffers = 16 * kMaxGraphNodes;

/// The fields of a tensor map, for `visit(name, member)`. The box decides which of the two kinds it is.
template <class Map, class Visit>
void for_each_field(Map& map, bool tiled, const Visit& visit) {
  visit("data_type", map.data_type);
  visit("global_dim", map.global_dim);
  visit("global_strides", map.global_strides);
  visit("element_strides", map.element_strides);
  visit("interleave", map.interleave);
  visit("swizzle", map.swizzle);
  visit("l2_promotion", map.l2_promotion);
  visit("oob_fill", map.oob_fill);
  if (tiled) {
    visit("box_dim", map.box_dim);
    return;
  }
  visit("lower_corner", map.lower_corner);
  visit("upper_corner", map.upper_corner);
  visit("channels_per_pixel", map.channels_per_pixel);
  visit("pixels_per_column", map.pixels_per_column);
}

Json write_argument(const BufferRef& buffer) { return {{"buffer", buffer.name}}; }

Json write_argument(const Scalar& scalar) {
  Json value;
  if (is_float(scalar.dtype)) {
    value = std::visit([](auto held) { return static_cast<double>(held); }, scalar.value);
  } else if (scalar.dtype == DType::uint64) {
    value = static_cast<uint64_t>(std::get<int64_t>(scalar.value));
  } else {
    value = std::get<int64_t>(scalar.value);
  }
  return {{to_string(scalar.dtype), std::move(value)}};
}

Json write_argument(const TensorMap& map) {
  Json fields = {{"buffer", map.buffer}};
  for_each_field(map, !map.box_dim.empty(),
                 [&](const char* name, const auto& value) { fields[name] = value; });
  return {{"tensor_map", std::move(fields)}};
}

Json write_launch(const Launch& launch) {
  Json args = Json::array();
  for (const Argument& argument : launch.args) {
    args.push_back(std::visit([](const auto& held) { return write_argument(held); }, argument));
  }
  Json json{{"binary", launch.binary}, {"kernel", launch.kernel}, {"grid", launch.grid},
            {"block", launch.block},   {"args", std::move(args)}, {"shared_bytes", launch.shared_bytes}};
  if (launch.once) json["once"] = true;
  if (launch.dependent) json["dependent"] = true;
  write_formulas(launch.formulas, json);
  return json;
}

Json write_buffer(const Buffer& buffer) {
  const TensorDesc& tensor = buffer.tensor;
  Json json{{"name", tensor.name},
            {"role", to_string(buffer.role)},
            {"dtype", to_string(tensor.dtype)},
            {"shape", tensor.shape},
            {"bytes", tensor.bytes()}};
  if (!tensor.strides.empty()) json["strides"] = tensor.strides;
  if (tensor.alignment != kFullAlignment) json["alignment"] = tensor.alignment;
  if (!buffer.within.empty()) json.update({{"within", buffer.within}, {"offset", buffer.offset}});
  write_formulas(buffer.formulas, json);
  return json;
}

Json write_call(const Call& call) {
  Json json{{"region", call.region}, {"buffers", Json::object()}};
  for (const auto& [name, binding] : call.buffers)
    json["buffers"][name] = {{"buffer", binding.buffer}, {"value", binding.value}};
  if (call.once) json["once"] = true;
  return json;
}

Json write_all_but_id(const Plan& plan) {
  Json json = {
      {"workload", plan.workload.empty() ? Json::object() : parse_json(plan.workload)},
      {"device",
       {{"backend", to_string(plan.device.backend)},
        {"name", plan.device.name},
        {"fingerprint", plan.device.fingerprint}}},
      {"tuned", plan.tuned},
      {"config", config_to_json(plan.config)},
      {"time_us", plan.time_us},
      {"requires", plan.required},
      {"validation",
       {{"coverage", kCoverages.at(static_cast<size_t>(plan.validation.coverage))},
        {"against", kAgainst.at(static_cast<size_t>(plan.validation.against))}}},
      {"buffers", Json::array()},
      {"launches", Json::array()},
  };
  if (!plan.ranges.empty()) json["ranges"] = ranges_to_json(plan.ranges);
  for (const Buffer& buffer : plan.buffers) json["buffers"].push_back(write_buffer(buffer));
  for (const Launch& launch : plan.launches) json["launches"].push_back(write_launch(launch));
  for (const Plan& region : plan.regions) json["regions"].push_back(region);
  for (const Call& call : plan.calls) json["calls"].push_back(write_call(call));
  if (!plan.unknown_members.empty()) json.patch_inplace(Json::parse(plan.unknown_members));
  return json;
}

/// The members of `json`, at any depth, that reading it into `plan` has passed over.
std::string members_beyond(const Plan& plan, const Json& json) {
  Json added = Json::array();
  for (Json& step : Json::diff(write_all_but_id(plan), json)) {
    if (step["op"] == "add" && step["path"] != "/id") added.push_back(std::move(step));
  }
  return added.empty() ? "" : dump_json(added);
}

/// A plan while it is being read.
struct Reading {
  const Plan& plan;
  std::unordered_map<std::string, size_t> buffers;  ///< Their positions, by name.

  const Buffer& buffer(const Field& name) const {
    const auto found = buffers.find(name.string());
    if (found == buffers.end()) name.must_be("one of the plan's buffers");
    return plan.buffers[found->second];
  }

  void require(const Field& field, std::string_view what, std::string_view feature) const {
    if (!plan.required.contains(feature))
      field.fail(fmt::format("a plan with {} must require {}", what, feature));
  }
};

Shape read_shape(const Field& field, FormulaReader& numbers) {
  Shape shape;
  for (const Field& size : field.items(0, kMaxRank)) shape.push_back(numbers.integer(size, 0));
  if (!within_size_limit(shape)) field.must_be("within the limit on a tensor's elements");
  return shape;
}

void read_offset(const Field& field, const Reading& reading, Buffer& buffer) {
  const Field within = field.at("within");
  reading.require(within, "a buffer within another", kOffsetsFeature);
  const Buffer& whole = reading.buffer(within);
  if (buffer.role != Role::scratch || whole.role != Role::scratch || !whole.within.empty())
    within.fail("only scratch may lie within another buffer, which must be scratch with memory of its own");
  if (!buffer.formulas.empty() || !whole.formulas.empty())
    within.fail(
        "neither a buffer within another, nor that other, may have a size that follows from the ranges");
  buffer.within = whole.tensor.name;
  buffer.offset = field.at("offset").integer(0);
  if (buffer.offset > whole.tensor.bytes() - buffer.tensor.bytes())
    field.at("offset").must_be("such that the buffer ends within the other");
  if (buffer.offset % buffer.tensor.alignment != 0) field.at("offset").must_be("a multiple of its alignment");
}

Buffer read_buffer(const Field& field, const Reading& reading) {
  FormulaReader numbers(field, reading.plan.ranges);
  Buffer buffer;
  buffer.tensor = {field.at("name").string(), field.at("dtype").dtype(),
                   read_shape(field.at("shape"), numbers)};
  buffer.role = field.at("role").choice<Role>({kRoles.begin(), kRoles.end()});
  if (buffer.role == Role::prepared) reading.require(field.at("role"), "a prepared buffer", kPrepareFeature);
  if (const auto strides = field.find("strides")) {
    const Shape& shape = buffer.tensor.shape;
    for (const Field& stride : strides->items(shape.size(), shape.size()))
      buffer.tensor.strides.push_back(numbers.integer(stride, 0));
    if (!span_of(shape, buffer.tensor.strides)) strides->must_be("within the limit on a tensor's elements");
  }
  if (const auto alignment = field.find("alignment"))
    buffer.tensor.alignment = alignment->integer(1, kFullAlignment);
  if (reading.buffers.contains(buffer.tensor.name))
    field.at("name").must_be("a name that no other buffer has");
  if (numbers.integer(field.at("bytes")) != buffer.tensor.bytes()) {
    field.at("bytes").must_be(fmt::format("{}, by its shape and dtype", buffer.tensor.bytes()));
  }
  buffer.formulas = numbers.formulas();
  if (field.find("within")) read_offset(field, reading, buffer);
  return buffer;
}

void read_into(const Field& field, int& value, FormulaReader& /*numbers*/) {
  value = static_cast<int>(field.integer(0, INT32_MAX));
}
void read_into(const Field& field, int64_t& value, FormulaReader& /*numbers*/) { value = field.integer(0); }
void read_into(const Field& field, std::vector<int64_t>& values, FormulaReader& numbers) {
  constexpr size_t kMaxMapRank = 5;
  const bool may_vary = field.name() == "global_dim" || field.name() == "global_strides";
  for (const Field& item : field.items(0, kMaxMapRank))
    values.push_back(may_vary ? numbers.integer(item) : item.integer());
}

TensorMap read_tensor_map(const Field& field, const Reading& reading, FormulaReader& numbers) {
  reading.require(field, "a tensor map", kTensorMapFeature);
  TensorMap map{.buffer = reading.buffer(field.at("buffer")).tensor.name};
  for_each_field(map, field.find("box_dim").has_value(),
                 [&](const char* name, auto& value) { read_into(field.at(name), value, numbers); });
  return map;
}

Argument read_argument(const Field& field, const Reading& reading, FormulaReader& numbers) {
  const std::vector<Field> members = field.members();
  if (members.size() != 1) field.fail("an argument has one member: buffer, tensor_map or a scalar's type");
  const Field& value = members.front();
  if (value.name() == "buffer") return BufferRef{reading.buffer(value).tensor.name};
  if (value.name() == "tensor_map") return read_tensor_map(value, reading, numbers);
  const std::optional<DType> dtype = dtype_named(value.name());
  if (!dtype)
    value.fail(unknown_name("kind of argument", value.name(), {"buffer", "tensor_map", "int32", "float32"}));
  if (is_float(*dtype)) return Scalar{*dtype, value.number()};
  if (dtype == DType::uint64 && !numbers.is_formula(value))
    return Scalar{*dtype, static_cast<int64_t>(value.unsigned_integer())};
  // A formula is found again under the type's name, which a nickname is not.
  const int64_t whole = value.name() == to_string(*dtype) ? numbers.integer(value) : value.integer();
  if (!can_hold(*dtype, whole)) value.must_be("within the range of its type");
  return Scalar{*dtype, whole};
}

Dim3 read_block(const Field& field) {
  const std::vector<Field> axes = field.items(3, 3);
  return {axes[0].integer(1), axes[1].integer(1), axes[2].integer(1)};
}

Dim3 read_grid(const Field& field, FormulaReader& numbers) {
  const std::vector<Field> axes = field.items(3, 3);
  return {numbers.integer(axes[0], 1), numbers.integer(axes[1], 1), numbers.integer(axes[2], 1)};
}

Launch read_launch(const Field& field, const Reading& reading) {
  FormulaReader numbers(field, reading.plan.ranges);
  Launch launch{.binary = field.at("binary").string(),
                .kernel = field.at("kernel").string(),
                .grid = read_grid(field.at("grid"), numbers),
                .block = read_block(field.at("block")),
                .shared_bytes = field.at("shared_bytes").integer(0, INT32_MAX)};
  if (!is_sha256(launch.binary)) field.at("binary").must_be("a SHA-256 in lower-case hexadecimal");
  for (const Field& argument : field.at("args").items())
    launch.args.push_back(read_argument(argument, reading, numbers));
  launch.formulas = numbers.formulas();
  launch.once = field.flag("once");
  if (launch.once) reading.require(field.at("once"), "a launch that runs once", kPrepareFeature);
  launch.dependent = field.flag("dependent");
  if (launch.dependent) reading.require(field.at("dependent"), "a dependent launch", kDependentLaunchFeature);
  return launch;
}

Call read_call(const Field& field, const Reading& reading) {
  Call call{
      .region = static_cast<size_t>(field.at("region").integer(0, std::ssize(reading.plan.regions) - 1)),
      .once = field.flag("once")};
  for (const Field& binding : field.at("buffers").members(kMaxBuffers)) {
    call.buffers[binding.name()] = {reading.buffer(binding.at("buffer")).tensor.name,
                                    binding.at("value").integer(0)};
  }
  return call;
}

Plan read_region(const Field& field) {
  if (field.find("regions")) field.at("regions").fail("a region has no regions of its own");
  try {
    return field.json();
  } catch (const Error& error) {
    throw Error(error.code(), error.what(), field.pointer() + error.pointer());
  }
}

void read_parts(const Field& field, Plan& plan) {
  Reading reading{plan};
  const bool is_graph = field.at("workload").json().value("op", Json()) == "graph";
  for (const Field& buffer : field.at("buffers").items(0, is_graph ? kMaxStitchedBuffers : kMaxBuffers)) {
    plan.buffers.push_back(read_buffer(buffer, reading));
    reading.buffers.emplace(plan.buffers.back().tensor.name, plan.buffers.size() - 1);
  }
  for (const Field& launch : field.at("launches").items())
    plan.launches.push_back(read_launch(launch, reading));
  const auto regions = field.find("regions");
  if (!regions) return;
  if (!is_graph) regions->fail("only a graph has regions");
  for (const Field& region : regions->items(1)) plan.regions.push_back(read_region(region));
  for (const Field& call : field.at("calls").items(1)) plan.calls.push_back(read_call(call, reading));
}

}  // namespace

std::string_view to_string(Role role) { return kRoles.at(static_cast<size_t>(role)); }

Role read_role(const Field& field) { return field.choice<Role>({kRoles.begin(), kRoles.end() - 1}); }

std::string Plan::id() const { return sha256(dump_json(write_all_but_id(*this))); }

void to_json(Json& json, const Plan& plan) {
  json = write_all_but_id(plan);
  std::string id = sha256(dump_json(json));
  json["id"] = std::move(id);
}

void from_json(const Json& json, Plan& plan) {
  const Field field(json);
  const Field workload = field.at("workload");
  const Field device = field.at("device");
  const Field validation = field.at("validation");
  if (!workload.json().is_object()) workload.must_be("an object");
  plan = {
      .workload = dump_json(workload.json()),
      .tuned = field.at("tuned").boolean(),
      .config = read_config(field.at("config")),
      .time_us = field.at("time_us").number(0),
      .validation =
          {validation.at("coverage").choice<Validation::Coverage>({kCoverages.begin(), kCoverages.end()}),
           validation.at("against").choice<Validation::Against>({kAgainst.begin(), kAgainst.end()})},
  };
  // Apart, since GCC 12 destroys a nested aggregate twice if a later member's initialiser throws.
  plan.device = {device.at("backend").choice<Backend>({"cuda", "opencl"}), device.at("name").string(),
                 device.at("fingerprint").string()};
  for (const Field& feature : field.at("requires").items()) plan.required.insert(feature.string());
  if (const auto ranges = field.find("ranges")) {
    plan.ranges = read_ranges(*ranges);
    if (!plan.required.contains(kRangesFeature)) ranges->fail("a plan with ranges must require ranges");
  }
  read_parts(field, plan);
  // The sizes between the ends are checked when they are asked for.
  for (const Config& corner : corners_of(plan.ranges)) {
    plan.launches_at(corner);
    plan.buffers_at(corner);
  }
  plan.unknown_members = members_beyond(plan, json);
}

}  // namespace kernmill
