#pragma once

// NumPy's .npy files.

#include <string>
#include <string_view>

#include "core/tensor.hpp"

namespace kernmill::cli {

/// The tensor's buffer, in its dtype and with its strides, from the bytes of a file with the same shape. Any
/// order of axes or bytes and any real dtype is converted. Floats are rounded, but a value that the dtype
/// cannot hold at all is refused, as are unequal elements that the strides put in one place. Throws
/// UsageError.
std::string decode_npy(std::string_view file, const TensorDesc& tensor);

/// The shape of a file that is meant for a tensor of this dtype. Throws UsageError.
Shape shape_of_npy(std::string_view file, DType dtype);

/// The elements of the tensor's buffer, row-major. NumPy has no bfloat16 and no 8-bit floats, so those are
/// widened to float32.
std::string encode_npy(std::string_view buffer, const TensorDesc& tensor);

}  // namespace kernmill::cli
