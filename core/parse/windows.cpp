// The operators that slide a window over images.

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/format.h>

#include "core/limits.hpp"
#include "core/parse/draft.hpp"
#include "core/parse/geometry.hpp"

namespace kernmill {
namespace {

/// `axes` names the four axes as nchw has them.
Image read_image(OperatorReader& reader, std::string_view name, Layout layout,
                 std::array<std::string_view, 4> axes) {
  if (layout == Layout::nhwc) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  const std::string form = fmt::format("[{}]", fmt::join(axes, ", "));
  const Shape shape = reader.input(name, 4, 4, form);
  const Image image = Image::of(shape, layout);
  if (image.size[0] == 0 || image.size[1] == 0) {
    reader.input_field(name).fail(fmt::format(
        "{} is {}, read as {}, but its height and width must be at least 1", name, to_string(shape), form));
  }
  return image;
}

Image read_x(OperatorReader& reader, Layout layout) {
  reader.set_batch_axis("x", 0);
  return read_image(reader, "x", layout, {"N", "C", "H", "W"});
}

void check_channels(const OperatorReader& reader, const Convolution& op, const Image& x, const Image& w) {
  const auto shapes = [&] {
    return fmt::format("x is {} and w is {} in layout {}", to_string(x.shape(op.layout)),
                       to_string(w.shape(op.layout)), op.layout == Layout::nchw ? "nchw" : "nhwc");
  };
  if (x.channels % op.groups != 0 || w.count % op.groups != 0) {
    reader.workload().at("groups").fail(
        fmt::format("{}, so groups must divide both {} and {}, and {} does not", shapes(), x.channels,
                    w.count, op.groups));
  }
  const bool transposed = op.kind == Convolution::Kind::transpose;
  const int64_t given = transposed ? w.count : w.channels;
  const int64_t expected = transposed ? x.channels : x.channels / op.groups;
  if (given != expected) {
    reader.input_field("w").fail(
        fmt::format("{}: with {} channels in x and groups {}, w must have {} input channels, not {}",
                    shapes(), x.channels, op.groups, expected, given));
  }
}

struct Convolved {
  Convolution op;
  Image x;
  Image w;
};

Convolved read_convolution(OperatorReader& reader, Convolution::Kind kind) {
  const Field& workload = reader.workload();
  const bool transposed = kind == Convolution::Kind::transpose;
  Convolution op{.kind = kind, .layout = read_layout(workload)};
  if (const auto groups = workload.find("groups")) op.groups = groups->integer(1, kMaxWindowAttribute);
  const Image x = read_x(reader, op.layout);
  const Image w = read_image(reader, "w", op.layout,
                             {transposed ? "C" : "K", transposed ? "K/groups" : "C/groups", "R", "S"});
  check_channels(reader, op, x, w);
  op.window.kernel = w.size;
  read_window(workload, transposed ? std::nullopt : std::optional(x.size), op.window);
  return {op, x, w};
}

Image forward_result(const OperatorReader& reader, const Convolved& conv) {
  return {conv.x.count, conv.w.count,
          window_positions(conv.op.window, conv.x.size, false, reader.input_field("w"))};
}

Draft finish_with_epilogue(OperatorReader& reader, Convolution op, const Image& out) {
  reader.optional_input("bias", {out.channels}, "one for each channel of the result");
  reader.output("out", out.shape(op.layout));
  reader.set_batch_axis("out", 0);
  op.epilogue = reader.epilogue(out.shape(op.layout));
  return reader.finish(std::move(op));
}

Pair read_output_padding(const Field& field, const Window& window) {
  const Pair padding = read_pair(field, 0);
  for (size_t axis = 0; axis < 2; ++axis) {
    if (padding[axis] >= std::max(window.stride[axis], window.dilation[axis])) {
      field.fail(
          fmt::format("output_padding is {}, but must be less than the stride, {}, or the dilation, {}",
                      padding[axis], window.stride[axis], window.dilation[axis]));
    }
  }
  return padding;
}

/// Whether dx is wanted, and whether dw is.
std::array<bool, 2> read_gradients(const Field& workload) {
  const auto field = workload.find("outputs");
  if (!field) return {true, true};
  std::array<bool, 2> wanted{};
  for (const Field& item : field->one_or_more(2)) {
    if (std::exchange(wanted.at(item.choice({"dx", "dw"})), true))
      item.fail(quote(item.string()) + " is listed twice");
  }
  return wanted;
}

/// PyTorch's rule of half a window, extended to uneven padding.
void check_pool_padding(const Field& workload, const Window& window) {
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t before = window.pad_begin[axis];
    const int64_t after = window.pad_end[axis];
    const int64_t span = span_of(window, axis);
    if (std::max(before, after) >= span) {
      workload.at("padding").fail(
          fmt::format("padding of {} and {} is too much for a window that spans {}, which could lie wholly "
                      "in it; use at most {}",
                      before, after, span, span - 1));
    }
  }
}

}  // namespace

Draft read_conv2d(const Field& workload, Setting setting) {
  OperatorReader reader(workload, setting, {"stride", "padding", "dilation", "groups", "layout", "epilogue"});
  reader.expect_inputs({"x", "w", "bias"});
  const Convolved conv = read_convolution(reader, Convolution::Kind::forward);
  return finish_with_epilogue(reader, conv.op, forward_result(reader, conv));
}

Draft read_conv2d_transpose(const Field& workload, Setting setting) {
  OperatorReader reader(workload, setting,
                        {"stride", "padding", "output_padding", "dilation", "groups", "layout", "epilogue"});
  reader.expect_inputs({"x", "w", "bias"});
  auto [op, x, w] = read_convolution(reader, Convolution::Kind::transpose);
  if (const auto field = workload.find("output_padding"))
    op.output_padding = read_output_padding(*field, op.window);
  if (!within_size_limit({w.channels, op.groups}))
    workload.at("groups").fail("the result would have too many channels");
  const Pair size = transposed_size(op.window, x.size, op.output_padding, workload.at_or_here("padding"));
  return finish_with_epilogue(reader, op, {x.count, w.channels * op.groups, size});
}

Draft read_conv2d_grad(const Field& workload, Setting setting) {
  OperatorReader reader(workload, setting, {"stride", "padding", "dilation", "groups", "layout", "outputs"});
  reader.expect_inputs({"x", "w", "dy"});
  const Convolved conv = read_convolution(reader, Convolution::Kind::gradient);
  const Layout layout = conv.op.layout;
  const Shape dy = forward_result(reader, conv).shape(layout);
  if (!reader.optional_input("dy", dy, "the shape of the convolution's result"))
    reader.implied_input("dy", dy);
  reader.set_batch_axis("dy", 0);

  const auto [wants_dx, wants_dw] = read_gradients(workload);
  if (wants_dx) {
    reader.output("dx", conv.x.shape(layout));
    reader.set_batch_axis("dx", 0);
  }
  if (wants_dw) reader.output("dw", conv.w.shape(layout));
  return reader.finish(conv.op);
}

Draft read_pool2d(const Field& workload, Setting setting) {
  OperatorReader reader(
      workload, setting,
      {"mode", "kernel", "stride", "padding", "dilation", "ceil_mode", "count_include_pad", "layout"});
  reader.expect_inputs({"x"});
  Pool op{.layout = read_layout(workload), .ceil_mode = workload.flag("ceil_mode")};
  if (const auto mode = workload.find("mode")) op.mode = mode->choice<Pool::Mode>({"max", "avg"});
  op.count_include_pad = workload.flag("count_include_pad", true) || op.mode == Pool::Mode::max;
  const Image x = read_x(reader, op.layout);
  const Field kernel = workload.at("kernel");
  op.window.kernel = op.window.stride = read_pair(kernel, 1);
  read_window(workload, x.size, op.window);
  check_pool_padding(workload, op.window);

  const Image out{x.count, x.channels, window_positions(op.window, x.size, op.ceil_mode, kernel)};
  reader.output("out", out.shape(op.layout));
  reader.set_batch_axis("out", 0);
  return reader.finish(op);
}

}  // namespace kernmill
