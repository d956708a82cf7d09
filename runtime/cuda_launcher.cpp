// Launching on CUDA from packed arguments, one by one or as a graph.

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <mutex>
#include <string_view>

#include "core/plan_arguments.hpp"
#include "runtime/backend.hpp"
#include "runtime/cuda_kernel.hpp"

namespace kernmill::runtime {
namespace cuda {
namespace {

using Handles = std::span<const MemoryHandle>;

constexpr size_t kMaxTensorRank = 5;

/// A CUtensorMap.
struct alignas(kTensorMapBytes) EncodedMap {
  std::array<std::byte, kTensorMapBytes> bytes;
};

/// The driver reads as many entries as the rank implies, so short lists are padded with zeros.
template <typename T>
std::array<T, kMaxTensorRank> padded(const std::vector<int64_t>& values) {
  if (values.size() > kMaxTensorRank) throw DeviceError(Fault::kernel, "a tensor map has at most 5 axes");
  std::array<T, kMaxTensorRank> result{};
  std::ranges::transform(values, result.begin(), [](int64_t value) { return static_cast<T>(value); });
  return result;
}

void encode_tensor_map(const TensorMap& map, MemoryHandle memory, EncodedMap& encoded) {
  const auto rank = static_cast<uint32_t>(map.global_dim.size());
  const auto dims = padded<uint64_t>(map.global_dim);
  const auto strides = padded<uint64_t>(map.global_strides);
  const auto steps = padded<uint32_t>(map.element_strides);
  if (!map.box_dim.empty()) {
    driver().encode_tiled(&encoded, map.data_type, rank, memory, dims.data(), strides.data(),
                          padded<uint32_t>(map.box_dim).data(), steps.data(), map.interleave, map.swizzle,
                          map.l2_promotion, map.oob_fill);
    return;
  }
  driver().encode_im2col(&encoded, map.data_type, rank, memory, dims.data(), strides.data(),
                         padded<int>(map.lower_corner).data(), padded<int>(map.upper_corner).data(),
                         static_cast<uint32_t>(map.channels_per_pixel),
                         static_cast<uint32_t>(map.pixels_per_column), steps.data(), map.interleave,
                         map.swizzle, map.l2_promotion, map.oob_fill);
}

/// The launches as the driver takes them. Their tables of arguments point into this object.
class PackedLaunches {
 public:
  struct Packed {
    KernelNodeParams params;
    std::vector<void*> arguments;
    std::vector<size_t> buffers;  ///< All that its arguments depend on.
    bool dependent = false;
  };

  explicit PackedLaunches(std::span<const Step> steps) {
    // A launch has no more buffers than arguments, so the addresses never move.
    size_t most = 0;
    for (const Step& step : steps) most += step.launch->args.size();
    addresses_.reserve(most);
    launches_.reserve(steps.size());
    for (const Step& step : steps) add(step);
  }
  PackedLaunches(const PackedLaunches&) = delete;
  PackedLaunches& operator=(const PackedLaunches&) = delete;

  const std::vector<std::string>& buffers() const { return order_.names(); }
  std::span<Packed> launches() { return launches_; }

  /// Points the arguments at these buffers.
  void bind(Handles handles) {
    std::ranges::copy(handles.first(addresses_.size()), addresses_.begin());
    for (Map& map : maps_) {
      if (map.target == addresses_[map.buffer]) continue;
      map.target.reset();
      encode_tensor_map(map.recipe, addresses_[map.buffer], map.encoded);
      map.target = addresses_[map.buffer];
    }
  }

 private:
  struct Map {
    EncodedMap encoded;
    TensorMap recipe;
    size_t buffer;
    std::optional<MemoryHandle> target;
  };

  void add(const Step& step) {
    const Launch& launch = *step.launch;
    Packed& packed = launches_.emplace_back();
    for (const Argument& argument : launch.args) packed.arguments.push_back(place(argument, packed));
    packed.params = {.function = static_cast<CudaKernel&>(*step.kernel).function_for(launch),
                     .grid = {narrow(launch.grid[0]), narrow(launch.grid[1]), narrow(launch.grid[2])},
                     .block = {narrow(launch.block[0]), narrow(launch.block[1]), narrow(launch.block[2])},
                     .shared_bytes = narrow(launch.shared_bytes),
                     .arguments = packed.arguments.data()};
    // An older driver would fail a capture. The kernel's wait returns at once after an ordinary launch.
    packed.dependent = launch.dependent && driver().add_edges.exists();
    kernels_.push_back(step.kernel);
  }

  /// Where the driver will find the argument's value.
  void* place(const Argument& argument, Packed& packed) {
    if (const auto* scalar = std::get_if<Scalar>(&argument)) return &scalars_.emplace_back(encode(*scalar));
    const auto* map = std::get_if<TensorMap>(&argument);
    const size_t buffer = order_.index_of(*buffer_name(argument));
    addresses_.resize(order_.names().size());
    packed.buffers.push_back(buffer);
    if (map == nullptr) return static_cast<void*>(&addresses_[buffer]);
    return &maps_.emplace_back(Map{.recipe = *map, .buffer = buffer}).encoded;
  }

  BufferOrder order_;
  std::vector<std::shared_ptr<Kernel>> kernels_;
  std::vector<MemoryHandle> addresses_;
  std::deque<std::array<std::byte, 8>> scalars_;
  std::deque<Map> maps_;
  std::vector<Packed> launches_;
};

/// The launches as a chain of graph nodes. It is built node by node: a capture would fail, and fail them too,
/// if other threads synchronised the device meanwhile.
class Graph {
 public:
  Graph(Handle context, PackedLaunches& packed, Handles handles) : handles_(handles.begin(), handles.end()) {
    packed.bind(handles);
    Handle handle = nullptr;
    driver().create_graph(&handle, 0);
    graph_ = own(context, handle, driver().destroy_graph);
    for (PackedLaunches::Packed& launch : packed.launches()) add_node(launch);
    driver().instantiate(&handle, graph_.get(), 0);
    instance_ = own(context, handle, driver().destroy_instance);
  }

  bool has(Handles handles) const { return std::ranges::equal(handles, handles_); }

  size_t count_changes(PackedLaunches& packed, Handles handles) const {
    return std::ranges::count_if(packed.launches(),
                                 [&](const auto& launch) { return changes(launch, handles); });
  }

  /// Changes the nodes whose buffers have moved. Replays that are already queued keep the old ones.
  void update(PackedLaunches& packed, Handles handles) {
    packed.bind(handles);
    for (size_t i = 0; i < nodes_.size(); ++i) {
      PackedLaunches::Packed& launch = packed.launches()[i];
      if (changes(launch, handles)) driver().set_kernel_node(instance_.get(), nodes_[i], &launch.params);
    }
    std::ranges::copy(handles, handles_.begin());
  }

  void replay(Queue queue) const { driver().launch_instance(instance_.get(), queue); }

 private:
  static std::shared_ptr<void> own(Handle context, Handle handle, const Call<Handle>& destroy) {
    return {handle, [context, &destroy](Handle held) {
              const Current inside(context);
              destroy.attempt(held);
            }};
  }

  void add_node(PackedLaunches::Packed& launch) {
    Handle* previous = nodes_.empty() ? nullptr : &nodes_.back();
    const bool has_plain_edge = previous != nullptr && !launch.dependent;
    Handle node = nullptr;
    driver().add_kernel_node(&node, graph_.get(), has_plain_edge ? previous : nullptr, has_plain_edge ? 1 : 0,
                             &launch.params);
    if (previous != nullptr && launch.dependent) {
      EdgeData edge{.from_port = kProgrammaticPort, .type = kProgrammaticEdge};
      driver().add_edges(graph_.get(), previous, &node, &edge, 1);
    }
    nodes_.push_back(node);
  }

  bool changes(const PackedLaunches::Packed& launch, Handles handles) const {
    return std::ranges::any_of(launch.buffers, [&](size_t i) { return handles[i] != handles_[i]; });
  }

  std::vector<MemoryHandle> handles_;
  std::shared_ptr<void> graph_;  ///< It owns the nodes, by which the instance is updated.
  std::shared_ptr<void> instance_;
  std::vector<Handle> nodes_;
};

/// Knows when the work that was queued so far is done. Waiting for the whole device would fail any capture,
/// and the streams themselves may be gone by then.
class PendingWork {
 public:
  PendingWork() = default;
  PendingWork(const PendingWork&) = delete;
  PendingWork& operator=(const PendingWork&) = delete;

  void mark(Queue stream) {
    auto found = std::ranges::find(marks_, stream, &Mark::stream);
    if (found == marks_.end()) {
      if (marks_.size() == kMaxStreams) finish();
      Handle event = nullptr;
      driver().create_event(&event, kUntimedEvent);
      found = marks_.insert(found, {stream, event});
    }
    driver().record_event(found->event, stream);
  }

  void finish() {
    for (const Mark& each : marks_) {
      driver().wait_for_event.attempt(each.event);
      driver().destroy_event.attempt(each.event);
    }
    marks_.clear();
  }

 private:
  static constexpr size_t kMaxStreams = 128;
  struct Mark {
    Queue stream;
    Handle event;
  };

  std::vector<Mark> marks_;
};

class CudaLauncher final : public Launcher {
 public:
  explicit CudaLauncher(std::span<const Step> steps)
      : context_(steps.empty() ? nullptr : static_cast<CudaKernel&>(*steps.front().kernel).context()),
        packed_(steps),
        may_replay_(steps.size() >= kFewestLaunches) {}

  /// The driver does not promise to keep a module for kernels that are still queued.
  ~CudaLauncher() override {
    if (context_ == nullptr) return;
    const Current current(context_);
    pending_.finish();
  }

  const std::vector<std::string>& buffers() const override { return packed_.buffers(); }

  void launch(Handles handles, Queue queue) override {
    if (context_ == nullptr) return;
    const Current current(context_);
    const std::scoped_lock lock(mutex_);
    launch_each(handles, queue);
  }

  bool replay(Handles handles, Queue queue) override {
    if (context_ == nullptr) return false;
    const Current current(context_);
    const std::scoped_lock lock(mutex_);
    const bool has_graph = may_replay_ && put_graph_first(handles);
    has_graph ? graphs_.front().replay(queue) : launch_each(handles, queue);
    pending_.mark(queue);
    return has_graph;
  }

 private:
  /// Below this, a graph saves the host nothing.
  static constexpr size_t kFewestLaunches = 3;
  static constexpr size_t kMaxGraphs = 8;
  static constexpr size_t kRememberedCalls = 32;

  void launch_each(Handles handles, Queue queue) {
    packed_.bind(handles);
    for (const PackedLaunches::Packed& launch : packed_.launches()) {
      const KernelNodeParams& p = launch.params;
      if (launch.dependent) {
        LaunchAttribute early{.id = kProgrammaticSerialization, .value = {1}};
        LaunchConfig config{p.grid, p.block, p.shared_bytes, queue, &early, 1};
        driver().launch_with_attributes(&config, p.function, p.arguments, nullptr);
      } else {
        driver().launch(p.function, p.grid[0], p.grid[1], p.grid[2], p.block[0], p.block[1], p.block[2],
                        p.shared_bytes, queue, p.arguments, nullptr);
      }
    }
  }

  /// Finds, makes or updates a graph for these handles, unless launching one by one is cheaper. Making one
  /// costs several calls, so only handles that recur get their own, and only while there is room.
  bool put_graph_first(Handles handles) {
    auto graph = std::ranges::find_if(graphs_, [&](const Graph& each) { return each.has(handles); });
    if (graph == graphs_.end()) {
      const bool recurs = remember(handles);
      if (misses_ == 1) return false;
      try {
        if (graphs_.empty() || (recurs && graphs_.size() < kMaxGraphs)) {
          graphs_.emplace_back(context_, packed_, handles);
        } else if (2 * graphs_.back().count_changes(packed_, handles) <= packed_.launches().size() ||
                   recurs) {
          graphs_.back().update(packed_, handles);
        } else {
          return false;
        }
      } catch (const DeviceError&) {
        // An old driver, or no memory. Any other cause will show again in the launches themselves.
        may_replay_ = false;
        graphs_.clear();
        return false;
      }
      graph = graphs_.end() - 1;
    }
    std::rotate(graphs_.begin(), graph, graph + 1);
    return true;
  }

  /// Whether a recent call that found no graph had the same handles.
  bool remember(Handles handles) {
    const size_t hash =
        std::hash<std::string_view>()({reinterpret_cast<const char*>(handles.data()), handles.size_bytes()});
    const bool recurs = std::ranges::count(recent_, hash) > 0;
    recent_.at(misses_++ % kRememberedCalls) = hash;
    return recurs;
  }

  Handle context_;
  std::mutex mutex_;
  PackedLaunches packed_;
  PendingWork pending_;
  bool may_replay_;
  std::vector<Graph> graphs_;  ///< The most recently used first.
  std::array<size_t, kRememberedCalls> recent_{};
  size_t misses_ = 0;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Launcher> pack_cuda_launches(std::span<const Step> steps) {
  return std::make_unique<cuda::CudaLauncher>(steps);
}

}  // namespace kernmill::runtime
