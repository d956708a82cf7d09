#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"
#include "core/range.hpp"
#include "core/size.hpp"
#include "core/tensor.hpp"

namespace kernmill {

enum class Role {
  input,
  output,
  scratch,
  inout,
  prepared,  ///< Filled by the launches that run once, and kept. Needs kPrepareFeature.
};

std::string_view to_string(Role role);
/// Of an argument of a user's kernel, which is never `prepared`.
Role read_role(const Field& field);

/// The numbers of a buffer or a launch that follow from a plan's ranges, by their JSON pointer within it,
/// such as "/grid/0". The numbers themselves are those for the largest sizes. They may be a buffer's shape,
/// strides and bytes; and a launch's grid, integer arguments, and tensor maps' global_dim and global_strides.
using Formulas = std::map<std::string, IntegerExpression>;

/// Gives the size's value, and notes its formula if it is ranged.
int64_t note_size(Formulas& formulas, std::string pointer, const Size& size);

struct Buffer {
  TensorDesc tensor;
  Role role = Role::input;
  Formulas formulas;
  /// With kOffsetsFeature, a scratch buffer may have no memory of its own: it lies in this earlier one, so
  /// many bytes from its start.
  std::string within;
  int64_t offset = 0;

  static Buffer of(const TensorView& tensor, Role role);
};

struct BufferRef {
  std::string name;
};

struct Scalar {
  DType dtype = DType::int32;
  /// A double for the float types. A uint64 keeps its bits, so one past 2^63 is negative here.
  std::variant<int64_t, double> value;
};

/// The arguments of cuTensorMapEncodeTiled or, if `box_dim` is empty, of cuTensorMapEncodeIm2col.
/// A map holds a device address, so a plan carries this recipe and the launcher encodes it.
struct TensorMap {
  std::string buffer;
  int data_type = 0;
  std::vector<int64_t> global_dim;
  std::vector<int64_t> global_strides;
  std::vector<int64_t> box_dim;
  std::vector<int64_t> element_strides;
  std::vector<int64_t> lower_corner;
  std::vector<int64_t> upper_corner;
  int64_t channels_per_pixel = 0;
  int64_t pixels_per_column = 0;
  int interleave = 0;
  int swizzle = 0;
  int l2_promotion = 0;
  int oob_fill = 0;
};

using Argument = std::variant<BufferRef, Scalar, TensorMap>;
using Dim3 = std::array<int64_t, 3>;

struct Launch {
  std::string binary;  ///< The SHA-256 of a cubin or an OpenCL program binary.
  std::string kernel;
  Dim3 grid{1, 1, 1};
  Dim3 block{1, 1, 1};
  int64_t shared_bytes = 0;  ///< Dynamic shared memory; CUDA only.
  std::vector<Argument> args;
  Formulas formulas;
  /// With kPrepareFeature: it reads only what is constant, so only the first run of the plan needs it.
  bool once = false;
  /// With kDependentLaunchFeature: the kernel itself waits for the one before it, and so may start early.
  bool dependent = false;
};

/// What a launcher can do beyond the plain steps.
using Features = std::set<std::string, std::less<>>;
inline constexpr std::string_view kTensorMapFeature = "tensor_map";
inline constexpr std::string_view kRangesFeature = "ranges";
inline constexpr std::string_view kOffsetsFeature = "offsets";
inline constexpr std::string_view kPrepareFeature = "prepare";
inline constexpr std::string_view kDependentLaunchFeature = "dependent_launch";

/// What a caller asks of a plan besides its result. The defaults are part of released keys, and a launcher
/// that relies on them knows no later feature, so they never change.
struct Constraints {
  Features features{std::string(kTensorMapFeature)};
  std::optional<int64_t> max_scratch_bytes;
};

struct Validation {
  enum class Coverage {
    full,
    reduced,  ///< At a smaller batch, for lack of memory.
    sampled,  ///< At some of the sizes of its ranges.
  };
  enum class Against {
    reference,
    agreement,  ///< Other configurations of a user's kernel.
    nothing,    ///< It ran, wrote all of its outputs and no more, but its values were compared with none.
  };

  Coverage coverage = Coverage::full;
  Against against = Against::reference;
};

/// One run of one of a graph's regions.
struct Call {
  struct Binding {
    std::string buffer;  ///< Of the graph's plan.
    /// Numbers what the buffer holds for this call, so that a read can be matched with its write.
    int64_t value = 0;
  };

  size_t region = 0;
  std::map<std::string, Binding, std::less<>> buffers;  ///< For each of the region's own.
  bool once = false;                                    ///< Then so are all of its launches.
};

/// All that a program needs to run a workload on one kind of device.
struct Plan {
  struct Device {
    Backend backend = Backend::opencl;
    std::string name;
    std::string fingerprint;
  };

  std::string workload;  ///< Workload::text()
  Device device;
  bool tuned = false;
  Config config;
  double time_us = 0;
  Features required;
  Validation validation;
  /// If it has any, it requires kRangesFeature, and is launched as at() gives it.
  Ranges ranges;
  std::vector<Buffer> buffers;
  std::vector<Launch> launches;
  /// Of a plan that is stitched from several: the distinct ones, and the order in which they run. The
  /// launches are theirs, call after call.
  std::vector<Plan> regions;
  std::vector<Call> calls;
  /// What a later version put into the plan's JSON, as a JSON Patch; usually empty. It is passed on unread,
  /// so that the plan keeps its id and its signature.
  std::string unknown_members;

  /// A digest of everything above.
  std::string id() const;
  /// All that the caller must provide beside its own tensors, at the largest sizes.
  int64_t scratch_bytes() const;
  bool satisfies(const Constraints& constraints) const;

  /// The plan with no ranges, and no regions, for Workload::at() these sizes. Throws Error(invalid_request)
  /// if one is outside its range, or if a formula then gives a number that no plan may have.
  Plan at(const Config& sizes) const;
  /// The buffers of that plan, and its launches, which leave out those whose grid is empty.
  std::vector<Buffer> buffers_at(const Config& sizes) const;
  std::vector<Launch> launches_at(const Config& sizes) const;
};

/// The form that clients get, `id` included. Reading checks it and throws Error(invalid_request).
void to_json(Json& json, const Plan& plan);
void from_json(const Json& json, Plan& plan);

/// Compiled code by its SHA-256.
using Binaries = std::map<std::string, std::shared_ptr<const std::string>, std::less<>>;

}  // namespace kernmill
