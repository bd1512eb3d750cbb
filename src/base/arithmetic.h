// Integer rounding that kernels and their launches share.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace cleat::internal {

template <typename T>
constexpr T CeilDiv(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T RoundUp(T value, std::type_identity_t<T> multiple) {
  return CeilDiv(value, multiple) * multiple;
}

constexpr int64_t PowerOfTwoAtLeast(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

}  // namespace cleat::internal
