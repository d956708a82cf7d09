#pragma once

// The attributes and the arithmetic of sliding windows, for convolutions and pooling in 1 to 3 dimensions.

#include <string_view>
#include <vector>

#include "core/operators/reader.hpp"

namespace kernmill {

/// The axes of an image or of filters, whatever their order in the shape.
struct ImageShape {
  Size count;
  int64_t channels = 0;
  Shape pixels;

  Sizes in(Layout layout) const;
};

/// The axis of the shape that holds the channels, and that which holds the first of the pixels' axes.
inline size_t channel_axis(Layout layout, size_t dimensions) {
  return layout == Layout::channels_first ? 1 : dimensions + 1;
}
inline size_t first_pixel_axis(Layout layout) { return layout == Layout::channels_first ? 2 : 1; }

/// Reads the windows' attributes of an operator with so many dimensions, and notes their canonical values.
class WindowReader {
 public:
  WindowReader(OperatorReader& reader, size_t dimensions);

  Layout layout() const { return layout_; }
  std::string_view layout_name() const;

  struct Image {
    Value value;
    ImageShape shape;
  };
  /// The input x, whose leading axis is the batch.
  Image image();
  /// The input w. The two name its leading axis and its channels.
  Image filters(std::string_view count, std::string_view channels);

  /// A number, or one for each dimension.
  Shape numbers(const Field& field, int64_t min) const;
  /// Takes `stride`, `dilation` and `padding`. "same" is resolved for `pixels`, and refused if there are
  /// none.
  Window window(const Shape& kernel, const Shape& default_stride, const Shape* pixels);

 private:
  Image read_image(std::string_view name, std::string_view count, std::string_view channels,
                   std::string_view pixel_names);
  void read_padding(const Field& field, const Shape* pixels, Window& window) const;

  OperatorReader& reader_;
  size_t dimensions_;
  Layout layout_ = Layout::channels_first;
};

/// The pixels from a window's first tap to its last.
int64_t span_of(const WindowAxis& axis);
/// How many places the window takes on an image. Fails at `blame` if there is none.
Shape window_positions(const Window& window, const Shape& pixels, bool ceil_mode, const Field& blame);
/// The image that a transposed convolution makes. Fails at `blame` if it has no pixels.
Shape transposed_size(const Window& window, const Shape& pixels, const Shape& output_padding,
                      const Field& blame);

}  // namespace kernmill
