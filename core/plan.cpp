#include "core/plan.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/digest.hpp"
#include "core/limits.hpp"
#include "core/parse/field.hpp"
#include "core/plan_formulas.hpp"
#include "core/workload.hpp"

namespace kernmill {
namespace {

constexpr auto kRoles = std::to_array<std::string_view>({"input", "output", "scratch", "inout"});
constexpr auto kCoverages = std::to_array<std::string_view>({"full", "reduced", "sampled"});
constexpr auto kAgainst = std::to_array<std::string_view>({"reference", "agreement", "nothing"});
constexpr size_t kMaxBuffers = 512;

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
  write_formulas(buffer.formulas, json);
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

bool has_buffer(const Plan& plan, std::string_view name) {
  return std::ranges::any_of(plan.buffers, [&](const Buffer& buffer) { return buffer.tensor.name == name; });
}

Shape read_shape(const Field& field, FormulaReader& numbers) {
  Shape shape;
  for (const Field& size : field.items(0, kMaxRank)) shape.push_back(numbers.integer(size, 0));
  if (!within_size_limit(shape)) field.must_be("within the limit on a tensor's elements");
  return shape;
}

Buffer read_buffer(const Field& field, const Plan& plan) {
  FormulaReader numbers(field, plan.ranges);
  Buffer buffer{.tensor = {field.at("name").string(), field.at("dtype").dtype(),
                           read_shape(field.at("shape"), numbers)},
                .role = read_role(field.at("role"))};
  if (const auto strides = field.find("strides")) {
    const Shape& shape = buffer.tensor.shape;
    for (const Field& stride : strides->items(shape.size(), shape.size()))
      buffer.tensor.strides.push_back(numbers.integer(stride, 0));
    if (!span_of(shape, buffer.tensor.strides)) strides->must_be("within the limit on a tensor's elements");
  }
  if (const auto alignment = field.find("alignment"))
    buffer.tensor.alignment = alignment->integer(1, kFullAlignment);
  if (has_buffer(plan, buffer.tensor.name)) field.at("name").must_be("a name that no other buffer has");
  if (numbers.integer(field.at("bytes")) != buffer.tensor.bytes()) {
    field.at("bytes").must_be(fmt::format("{}, by its shape and dtype", buffer.tensor.bytes()));
  }
  buffer.formulas = numbers.formulas();
  return buffer;
}

std::string read_buffer_name(const Field& field, const Plan& plan) {
  if (!has_buffer(plan, field.string())) field.must_be("one of the plan's buffers");
  return field.string();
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

TensorMap read_tensor_map(const Field& field, const Plan& plan, FormulaReader& numbers) {
  if (!plan.required.contains(kTensorMapFeature))
    field.fail("a plan with a tensor map must require tensor_map");
  TensorMap map{.buffer = read_buffer_name(field.at("buffer"), plan)};
  for_each_field(map, field.find("box_dim").has_value(),
                 [&](const char* name, auto& value) { read_into(field.at(name), value, numbers); });
  return map;
}

Argument read_argument(const Field& field, const Plan& plan, FormulaReader& numbers) {
  const std::vector<Field> members = field.members();
  if (members.size() != 1) field.fail("an argument has one member: buffer, tensor_map or a scalar's type");
  const Field& value = members.front();
  if (value.name() == "buffer") return BufferRef{read_buffer_name(value, plan)};
  if (value.name() == "tensor_map") return read_tensor_map(value, plan, numbers);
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

Launch read_launch(const Field& field, const Plan& plan) {
  FormulaReader numbers(field, plan.ranges);
  Launch launch{.binary = field.at("binary").string(),
                .kernel = field.at("kernel").string(),
                .grid = read_grid(field.at("grid"), numbers),
                .block = read_block(field.at("block")),
                .shared_bytes = field.at("shared_bytes").integer(0, INT32_MAX)};
  if (!is_sha256(launch.binary)) field.at("binary").must_be("a SHA-256 in lower-case hexadecimal");
  for (const Field& argument : field.at("args").items())
    launch.args.push_back(read_argument(argument, plan, numbers));
  launch.formulas = numbers.formulas();
  return launch;
}

std::vector<Buffer> buffers_at(const Plan& plan, const Config& sizes) {
  std::vector<Buffer> buffers;
  buffers.reserve(plan.buffers.size());
  for (const Buffer& buffer : plan.buffers)
    buffers.push_back(evaluated(buffer, sizes, fmt::format("/buffers/{}", buffers.size())));
  return buffers;
}

/// Whether each element lies in the same place. No step is taken along an axis of size 1.
bool has_same_layout(const TensorDesc& a, const TensorDesc& b) {
  if (a.shape != b.shape) return false;
  const Shape a_strides = a.effective_strides();
  const Shape b_strides = b.effective_strides();
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a_strides[axis] != b_strides[axis]) return false;
  }
  return true;
}

/// At some sizes a view is dense, or has an axis of size 1, and its workload then spells its strides
/// otherwise.
void respell_strides(std::vector<Buffer>& buffers, const std::vector<TensorDesc>& tensors) {
  for (Buffer& buffer : buffers) {
    const auto own = std::ranges::find(tensors, buffer.tensor.name, &TensorDesc::name);
    if (own != tensors.end() && has_same_layout(*own, buffer.tensor)) buffer.tensor.strides = own->strides;
  }
}

}  // namespace

std::string_view to_string(Role role) { return kRoles.at(static_cast<size_t>(role)); }

Role read_role(const Field& field) { return field.choice<Role>({kRoles.begin(), kRoles.end()}); }

int64_t note_size(Formulas& formulas, std::string pointer, const Size& size) {
  if (size.is_ranged()) formulas.emplace(std::move(pointer), size.formula());
  return size.value();
}

Buffer Buffer::of(const TensorView& tensor, Role role) {
  Buffer buffer{tensor.desc(), role};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    note_size(buffer.formulas, fmt::format("/shape/{}", axis), tensor.shape[axis]);
    if (!buffer.tensor.strides.empty())
      note_size(buffer.formulas, fmt::format("/strides/{}", axis), tensor.strides[axis]);
  }
  note_size(buffer.formulas, "/bytes", tensor.span() * size_of(tensor.dtype));
  return buffer;
}

std::string Plan::id() const { return sha256(dump_json(write_all_but_id(*this))); }

int64_t Plan::scratch_bytes() const {
  int64_t total = 0;
  for (const Buffer& buffer : buffers) total += buffer.role == Role::scratch ? buffer.tensor.bytes() : 0;
  return total;
}

bool Plan::satisfies(const Constraints& constraints) const {
  return std::ranges::includes(constraints.features, required) &&
         scratch_bytes() <= constraints.max_scratch_bytes.value_or(INT64_MAX);
}

std::vector<Launch> Plan::launches_at(const Config& sizes) const {
  check_within(ranges, sizes);
  std::vector<Launch> kept;
  for (size_t i = 0; i < launches.size(); ++i) {
    Launch launch = evaluated(launches[i], sizes, fmt::format("/launches/{}", i));
    if (std::ranges::count(launch.grid, 0) == 0) kept.push_back(std::move(launch));
  }
  return kept;
}

Plan Plan::at(const Config& sizes) const {
  if (ranges.empty()) return *this;
  Plan plain{.device = device,
             .tuned = tuned,
             .config = config,
             .time_us = time_us,
             .required = required,
             .validation = validation,
             .launches = launches_at(sizes)};
  plain.required.erase(std::string(kRangesFeature));
  plain.buffers = buffers_at(*this, sizes);
  if (workload.empty()) return plain;
  const Workload sized = Workload::parse(parse_json(workload)).at(sizes);
  plain.workload = sized.text();
  respell_strides(plain.buffers, sized.inputs());
  respell_strides(plain.buffers, sized.outputs());
  return plain;
}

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
      .device = {device.at("backend").choice<Backend>({"cuda", "opencl"}), device.at("name").string(),
                 device.at("fingerprint").string()},
      .tuned = field.at("tuned").boolean(),
      .config = read_config(field.at("config")),
      .time_us = field.at("time_us").number(0),
      .validation =
          {validation.at("coverage").choice<Validation::Coverage>({kCoverages.begin(), kCoverages.end()}),
           validation.at("against").choice<Validation::Against>({kAgainst.begin(), kAgainst.end()})},
  };
  for (const Field& feature : field.at("requires").items()) plan.required.insert(feature.string());
  if (const auto ranges = field.find("ranges")) {
    plan.ranges = read_ranges(*ranges);
    if (!plan.required.contains(kRangesFeature)) ranges->fail("a plan with ranges must require ranges");
  }
  for (const Field& buffer : field.at("buffers").items(0, kMaxBuffers)) {
    plan.buffers.push_back(read_buffer(buffer, plan));
  }
  for (const Field& launch : field.at("launches").items()) plan.launches.push_back(read_launch(launch, plan));
  // The sizes between the ends are checked when they are asked for.
  for (const Config& corner : corners_of(plan.ranges)) {
    plan.launches_at(corner);
    buffers_at(plan, corner);
  }
  plan.unknown_members = members_beyond(plan, json);
}

}  // namespace kernmill
