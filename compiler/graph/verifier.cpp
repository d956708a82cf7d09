// The verifier runs a plan's calls on paper, and keeps track of which value each byte of memory holds.

#include "compiler/graph/verifier.hpp"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <unordered_map>
#include <unordered_set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/parse/names.hpp"
#include "core/plan_arguments.hpp"

namespace kernmill::compiler::graph {
namespace {

struct Flaw : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Args>
void require(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) throw Flaw(fmt::format(message, std::forward<Args>(args)...));
}

/// Where one of a region's buffers lies in one call.
struct Extent {
  const Buffer* own;   ///< The region's.
  const Buffer* root;  ///< The graph's buffer that has the memory.
  int64_t begin;
  int64_t end;
  int64_t value;

  bool overlaps(const Extent& other) const {
    return root == other.root && begin < other.end && other.begin < end;
  }
};

/// Whether the two take the same steps, wherever the first takes any.
bool steps_alike(const TensorDesc& part, const TensorDesc& whole) {
  if (part.dtype != whole.dtype || part.shape.size() != whole.shape.size()) return false;
  const Shape own = part.effective_strides();
  const Shape others = whole.effective_strides();
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (part.shape[axis] > 1 && own[axis] != others[axis]) return false;
  }
  return true;
}

bool is_alike(const TensorDesc& a, const TensorDesc& b) {
  return a.shape == b.shape && (steps_alike(a, b) || element_count(a.shape) == 0);
}

/// Whether the writes give each element of what is read: as one tensor, or as pieces along one axis.
bool fill(std::vector<Extent> writes, const Extent& read) {
  const TensorDesc& whole = read.own->tensor;
  std::ranges::sort(writes, {}, &Extent::begin);
  const auto differs = std::ranges::mismatch(whole.shape, writes.front().own->tensor.shape).in1;
  if (differs == whole.shape.end())
    return writes.size() == 1 && writes[0].root == read.root && writes[0].begin == read.begin &&
           is_alike(writes[0].own->tensor, whole);

  const auto axis = static_cast<size_t>(differs - whole.shape.begin());
  const int64_t step = whole.effective_strides()[axis] * size_of(whole.dtype);
  int64_t filled = 0;
  for (const Extent& write : writes) {
    TensorDesc piece = write.own->tensor;
    if (write.root != read.root || write.begin != read.begin + filled * step || !steps_alike(piece, whole))
      return false;
    filled += std::exchange(piece.shape[axis], whole.shape[axis]);
    if (piece.shape != whole.shape || filled > whole.shape[axis]) return false;
  }
  return filled == whole.shape[axis];
}

class Verifier {
 public:
  explicit Verifier(const Plan& plan) : plan_(plan), workload_(parse_json(plan.workload)) {
    for (const Buffer& buffer : plan.buffers) buffers_.emplace(buffer.tensor.name, &buffer);
  }

  void run() {
    check_regions();
    check_launches();
    list_results();
    for (const Call& call : plan_.calls) {
      try {
        run_call(call);
      } catch (const Flaw& flaw) {
        throw Flaw(fmt::format("call {} {}", &call - plan_.calls.data(), flaw.what()));
      }
    }
    check_outputs();
  }

 private:
  struct Value {
    std::vector<Extent> writes;
    bool is_lost = false;  ///< Something else has been written over it.
    bool once = false;
  };

  void check_regions() const {
    std::vector<bool> is_called(plan_.regions.size());
    for (const Call& call : plan_.calls) {
      require(call.region < is_called.size(), "a call has no region");
      is_called[call.region] = true;
    }
    require(std::ranges::count(is_called, false) == 0, "a region is never called");
    for (const Plan& region : plan_.regions) {
      require(region.device.backend == plan_.device.backend && region.device.name == plan_.device.name,
              "a region is for another device");
      require(std::ranges::includes(plan_.required, region.required),
              "a region needs a feature that the whole does not");
      for (const auto& [name, range] : region.ranges) {
        const auto whole = plan_.ranges.find(name);
        require(whole != plan_.ranges.end() && whole->second == range, "a region has another range of {}",
                name);
      }
    }
  }

  void check_launches() const {
    Plan expected;
    for (const Call& call : plan_.calls) {
      const auto rename = [&](std::string& name) {
        const auto binding = call.buffers.find(name);
        require(binding != call.buffers.end(), "a call leaves its region's buffer {} unbound", quote(name));
        name = binding->second.buffer;
      };
      for (Launch launch : plan_.regions[call.region].launches) {
        for (Argument& argument : launch.args) {
          if (std::string* name = buffer_name(argument)) rename(*name);
        }
        launch.once = launch.once || call.once;
        expected.launches.push_back(std::move(launch));
      }
    }
    require(expected.id() == Plan{.launches = plan_.launches}.id(),
            "the launches are not those of the regions");
  }

  void list_results() {
    for (const Call& call : plan_.calls) {
      for (const Buffer& own : plan_.regions[call.region].buffers) {
        const auto binding = call.buffers.find(own.tensor.name);
        if (own.role != Role::input && binding != call.buffers.end()) results_.insert(binding->second.value);
      }
    }
  }

  const Buffer& buffer_named(const std::string& name) const {
    const auto found = buffers_.find(name);
    require(found != buffers_.end(), "names {}, which is no buffer", quote(name));
    return *found->second;
  }

  Extent extent_of(const Buffer& own, const Call& call) const {
    const auto binding = call.buffers.find(own.tensor.name);
    require(binding != call.buffers.end(), "leaves {} unbound", quote(own.tensor.name));
    const Buffer& bound = buffer_named(binding->second.buffer);
    const Buffer& root = bound.within.empty() ? bound : buffer_named(bound.within);
    require(own.tensor.bytes() <= bound.tensor.bytes() &&
                bound.offset + bound.tensor.bytes() <= root.tensor.bytes(),
            "needs more bytes than {} has", quote(bound.tensor.name));
    require(own.tensor.alignment <= root.tensor.alignment && bound.offset % own.tensor.alignment == 0,
            "needs more alignment than {} has", quote(bound.tensor.name));
    // Under ranges, another size may take more of it.
    const int64_t bytes = own.formulas.empty() ? own.tensor.bytes() : bound.tensor.bytes();
    return {&own, &root, bound.offset, bound.offset + bytes, binding->second.value};
  }

  bool is_constant_input(const Buffer& buffer) const {
    const Json::json_pointer flag = Json::json_pointer("/inputs") / buffer.tensor.name / "constant";
    return buffer.role == Role::input && workload_.contains(flag) && workload_[flag] == true;
  }

  void run_call(const Call& call) {
    const Plan& region = plan_.regions[call.region];
    std::vector<Extent> extents;
    extents.reserve(region.buffers.size());
    for (const Buffer& own : region.buffers) extents.push_back(extent_of(own, call));
    const Json* declared = nullptr;
    if (!call.once && std::ranges::any_of(region.launches, &Launch::once)) {
      const auto [known, is_new] = inputs_.try_emplace(call.region);
      if (is_new) known->second = parse_json(region.workload).value("inputs", Json::object());
      declared = &known->second;
    }
    for (const Extent& extent : extents) {
      // The value that an update in place binds is the new one. It reads the caller's.
      if (extent.own->role == Role::inout) read_input(extent, call.once);
      if (extent.own->role != Role::input) continue;
      const Json::json_pointer flag = Json::json_pointer() / extent.own->tensor.name / "constant";
      read(extent, call.once, declared != nullptr && declared->contains(flag));
    }
    for (const Extent& extent : extents) {
      if (extent.own->role == Role::input) continue;
      for (const Extent& other : extents) {
        const bool is_fellow_piece = other.value == extent.value && other.own->role == Role::output;
        require(&other == &extent || is_fellow_piece || !extent.overlaps(other),
                "has {} and {} in the same bytes", quote(extent.own->tensor.name),
                quote(other.own->tensor.name));
      }
      write(extent, call.once);
    }
  }

  void read_input(const Extent& extent, bool once) const {
    const Buffer& root = *extent.root;
    const std::string name = quote(root.tensor.name);
    require(root.role == Role::input || root.role == Role::inout, "reads {} before it is written", name);
    require(!contents_.contains(&root), "reads the input {} after it has been overwritten", name);
    require(is_alike(extent.own->tensor, root.tensor), "takes the input {} for another tensor", name);
    require(!once || is_constant_input(root), "reads {} only once, but that is not constant", name);
  }

  /// `is_prepared` if the region has a launch that reads it only once.
  void read(const Extent& extent, bool once, bool is_prepared) {
    const Buffer& root = *extent.root;
    const std::string name = quote(root.tensor.name);
    const auto value = values_.find(extent.value);
    if (value == values_.end()) {
      require(!results_.contains(extent.value), "reads {} before it is written", name);
      read_input(extent, once || is_prepared);
      return;
    }
    require(!value->second.is_lost, "reads {} after it has been overwritten", name);
    require(fill(value->second.writes, extent), "reads {} otherwise than it was written", name);
    require(value->second.once || !(once || is_prepared), "reads {} only once, but that is not constant",
            name);
    require(!value->second.once || once || root.role == Role::prepared,
            "reads {}, which is written once and not kept", name);
  }

  void write(const Extent& extent, bool once) {
    const Buffer& root = *extent.root;
    const std::string name = quote(root.tensor.name);
    const bool is_kept = extent.own->role == Role::prepared && !once;
    require(root.role != Role::input, "writes the input {}", name);
    require(root.role == Role::prepared ? (once || is_kept) && !contents_.contains(&root) : !is_kept,
            "does not keep {} as what is prepared must be kept", name);
    require(!once || root.role == Role::prepared || root.role == Role::scratch, "writes {} only once", name);

    std::multimap<int64_t, Extent>& contents = contents_[&root];
    const int64_t longest = longest_[&root] = std::max(longest_[&root], extent.end - extent.begin);
    for (auto next = contents.lower_bound(extent.begin - longest);
         next != contents.end() && next->first < extent.end;) {
      const bool is_lost = next->second.value != extent.value && next->second.overlaps(extent);
      if (is_lost) values_[next->second.value].is_lost = true;
      next = is_lost ? contents.erase(next) : std::next(next);
    }
    contents.emplace(extent.begin, extent);
    Value& value = values_[extent.value];
    value.writes.push_back(extent);
    value.once = once;
  }

  void check_outputs() const {
    const Json outputs = workload_.value("outputs", Json::object());
    for (const auto& [name, described] : outputs.items()) {
      require(buffers_.contains(name), "the output {} has no buffer", quote(name));
      const Buffer& buffer = buffer_named(name);
      if (buffer.tensor.bytes() == 0) continue;
      const auto contents = contents_.find(&buffer);
      require(contents != contents_.end(), "the output {} is never written", quote(name));
      const Extent& last = contents->second.begin()->second;
      const Value& value = values_.at(last.value);
      const bool is_result = last.own->role == Role::output || last.own->role == Role::inout;
      require(contents->second.size() == 1 && is_result && value.writes.size() == 1 &&
                  is_alike(last.own->tensor, buffer.tensor),
              "the output {} is not written as it is described", quote(name));
    }
  }

  const Plan& plan_;
  Json workload_;
  std::unordered_map<std::string_view, const Buffer*> buffers_;
  std::unordered_map<size_t, Json> inputs_;  ///< Of the regions' workloads.
  std::unordered_set<int64_t> results_;      ///< The values that some call writes. Others are the caller's.
  std::unordered_map<int64_t, Value> values_;
  /// Of each buffer that has been written: the writes that still stand, by their first byte.
  std::unordered_map<const Buffer*, std::multimap<int64_t, Extent>> contents_;
  std::unordered_map<const Buffer*, int64_t> longest_;
};

}  // namespace

std::optional<std::string> find_flaw(const Plan& stitched) {
  try {
    Verifier(stitched).run();
    return std::nullopt;
  } catch (const Flaw& flaw) {
    return flaw.what();
  }
}

}  // namespace kernmill::compiler::graph
