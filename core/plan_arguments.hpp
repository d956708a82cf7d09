#pragma once

#include <concepts>
#include <type_traits>
#include <variant>

#include "core/plan.hpp"

namespace kernmill {

/// The name of the buffer that an argument points at, or null for a scalar. It is as const as the argument.
template <class AnyArgument>
  requires std::same_as<std::remove_const_t<AnyArgument>, Argument>
auto* buffer_name(AnyArgument& argument) {
  auto* buffer = std::get_if<BufferRef>(&argument);
  auto* map = std::get_if<TensorMap>(&argument);
  return buffer != nullptr ? &buffer->name : map != nullptr ? &map->buffer : nullptr;
}

}  // namespace kernmill
