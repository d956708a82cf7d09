#include "clients/cli/npy.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include "clients/cli/files.hpp"

namespace kernmill::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr bool kLittleEndian = std::endian::native == std::endian::little;
/// Elements are converted through a double, which holds every integer below this.
constexpr double kExactIntegers = 0x1p53;

struct Array {
  DType dtype = DType::float32;
  bool swapped = false;  ///< Its byte order is not this machine's.
  bool fortran_order = false;
  Shape shape;
  std::string_view elements;
};

[[noreturn]] void refuse_header() { throw UsageError("its .npy header is damaged"); }

/// What follows a key of the header, which is a Python dict.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t name = header.find(key);
  const size_t value = header.find_first_not_of("'\": ", name + key.size());
  if (name == std::string_view::npos || value == std::string_view::npos) refuse_header();
  return header.substr(value);
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(')) refuse_header();
  Shape shape;
  text = text.substr(0, text.find(')'));
  for (size_t at = 1; (at = text.find_first_not_of(", L", at)) != std::string_view::npos;) {
    const auto [end, error] =
        std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) refuse_header();
    at = end - text.data();
  }
  return shape;
}

/// The narrowest that holds its values and that NumPy has by itself.
DType in_numpy(DType dtype) {
  return dtype == DType::bfloat16 || (is_float(dtype) && size_of(dtype) == 1) ? DType::float32 : dtype;
}

/// "f4"
std::string type_code(DType dtype) {
  // NumPy saves these two of ml_dtypes as opaque bytes.
  const char kind = dtype == DType::bfloat16 || dtype == DType::float8_e4m3 ? 'V' : to_string(dtype).front();
  return fmt::format("{}{}", kind, size_of(dtype));
}

DType parse_dtype(std::string_view code, DType wanted) {
  if (code == type_code(wanted)) return wanted;
  if (code == "b1") return DType::uint8;
  if (code == "u2" && wanted == DType::bfloat16) {
    throw UsageError("it holds uint16, which could be numbers or the bits of bfloat16; save it as float32");
  }
  for (const DType dtype :
       {DType::float16, DType::float32, DType::float64, DType::int8, DType::int16, DType::int32, DType::int64,
        DType::uint8, DType::uint16, DType::uint32, DType::uint64}) {
    if (code == type_code(dtype)) return dtype;
  }
  throw UsageError(
      fmt::format("it does not hold plain real numbers; save it as {}", to_string(in_numpy(wanted))));
}

Array parse(std::string_view file, DType wanted) {
  if (file.starts_with("PK"))
    throw UsageError("it is an archive, such as .npz; write one array with numpy.save");
  if (!file.starts_with(kMagic)) throw UsageError("it is not a .npy file; write one with numpy.save");
  // After the magic: the version's two bytes, then the header's length, in two bytes or from version 2 in
  // four.
  const size_t start = file.substr(kMagic.size()).starts_with('\1') ? 10 : 12;
  if (file.size() < start) refuse_header();
  size_t length = 0;
  for (size_t i = start; i-- > 8;) length = length << 8 | static_cast<unsigned char>(file[i]);
  if (file.size() - start < length) refuse_header();

  const std::string_view header = file.substr(start, length);
  const std::string_view descr = value_of(header, "descr");
  return {.dtype = parse_dtype(descr.substr(1, descr.find_first_of("'\"") - 1), wanted),
          .swapped = descr.starts_with(kLittleEndian ? '>' : '<'),
          .fortran_order = value_of(header, "fortran_order").starts_with("True"),
          .shape = parse_shape(value_of(header, "shape")),
          .elements = file.substr(start + length)};
}

/// Where a column-major array keeps the element with this row-major index.
int64_t fortran_index(int64_t index, const Shape& shape) {
  int64_t result = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    result = result * shape[axis] + index % shape[axis];
    index /= shape[axis];
  }
  return result;
}

std::string in_native_order(const Array& array) {
  std::string result(array.elements);
  if (!array.swapped && !array.fortran_order) return result;
  const int64_t size = size_of(array.dtype);
  for (int64_t index = 0, count = element_count(array.shape); index < count; ++index) {
    char* element = result.data() + index * size;
    if (array.fortran_order) array.elements.copy(element, size, fortran_index(index, array.shape) * size);
    if (array.swapped) std::reverse(element, element + size);
  }
  return result;
}

/// A float that overflows to an infinity shows once it is stored, but one that saturates would not.
bool is_storable(DType dtype, double value) {
  const DTypeInfo& info = info_of(dtype);
  if (is_float(dtype)) return info.has_infinity || std::isnan(value) || std::abs(value) <= info.highest;
  return value == std::trunc(value) && value >= info.lowest && value <= info.highest &&
         std::abs(value) < kExactIntegers;
}

std::string convert(std::string_view elements, DType from, DType to) {
  const int64_t count = std::ssize(elements) / size_of(from);
  std::string result(count * size_of(to), '\0');
  for (int64_t index = 0; index < count; ++index) {
    const double value =
        load_element(from, reinterpret_cast<const std::byte*>(&elements[index * size_of(from)]));
    auto* element = reinterpret_cast<std::byte*>(&result[index * size_of(to)]);
    const bool storable = is_storable(to, value);
    if (storable) store_element(to, value, element);
    if (!storable || std::isfinite(load_element(to, element)) != std::isfinite(value)) {
      throw UsageError(
          fmt::format("element {} is {}, which does not convert to {}", index, value, to_string(to)));
    }
  }
  return result;
}

/// Where a tensor with strides keeps the element with this row-major index.
int64_t offset_of(int64_t index, const TensorDesc& tensor) {
  int64_t offset = 0;
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    offset += index % tensor.shape[axis] * tensor.strides[axis];
    index /= tensor.shape[axis];
  }
  return offset * size_of(tensor.dtype);
}

std::string gather(std::string_view buffer, const TensorDesc& tensor) {
  if (tensor.strides.empty()) return std::string(buffer);
  std::string elements;
  for (int64_t index = 0, count = element_count(tensor.shape); index < count; ++index)
    elements += buffer.substr(offset_of(index, tensor), size_of(tensor.dtype));
  return elements;
}

std::string scatter(std::string elements, const TensorDesc& tensor) {
  if (tensor.strides.empty()) return elements;
  const int64_t size = size_of(tensor.dtype);
  std::string buffer(tensor.bytes(), '\0');
  for (int64_t index = 0, count = element_count(tensor.shape); index < count; ++index)
    elements.copy(&buffer[offset_of(index, tensor)], size, index * size);
  if (gather(buffer, tensor) != elements) {
    throw UsageError(fmt::format("it has elements that differ, but the strides {} put them in one place",
                                 to_string(tensor.strides)));
  }
  return buffer;
}

}  // namespace

Shape shape_of_npy(std::string_view file, DType dtype) { return parse(file, dtype).shape; }

std::string decode_npy(std::string_view file, const TensorDesc& tensor) {
  const Array array = parse(file, tensor.dtype);
  if (array.shape != tensor.shape) {
    throw UsageError(fmt::format("it has the shape {}, but `{}` has {}", to_string(array.shape), tensor.name,
                                 to_string(tensor.shape)));
  }
  if (const int64_t bytes = element_count(array.shape) * size_of(array.dtype);
      bytes != std::ssize(array.elements)) {
    throw UsageError(
        fmt::format("it has {} bytes of elements, but its header promises {}", array.elements.size(), bytes));
  }
  std::string elements = in_native_order(array);
  if (array.dtype != tensor.dtype) elements = convert(elements, array.dtype, tensor.dtype);
  return scatter(std::move(elements), tensor);
}

std::string encode_npy(std::string_view buffer, const TensorDesc& tensor) {
  const DType saved = in_numpy(tensor.dtype);
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{})}}", kLittleEndian ? '<' : '>',
                  type_code(saved), fmt::join(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "");
  // The elements start on a 64-byte boundary, after 10 bytes of preamble and the header's closing newline.
  header.resize(round_up(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  std::string file(kMagic);
  file += {'\1', '\0', static_cast<char>(header.size() & 0xFF), static_cast<char>(header.size() >> 8)};
  file += header;
  const std::string elements = gather(buffer, tensor);
  return file + (saved == tensor.dtype ? elements : convert(elements, tensor.dtype, saved));
}

}  // namespace kernmill::cli
