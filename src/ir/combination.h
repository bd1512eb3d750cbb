#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace cleat::internal {

// How a scan or a scatter makes one value of two. cl/programs/combination.cl has the same.
enum class Combination { kLast, kSum, kProduct, kMax, kMin };

// Integers wrap, and NaN wins every comparison.
template <typename T>
T Combine(Combination how, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (how == Combination::kSum) return static_cast<T>(static_cast<Wrapping>(a) + b);
  if (how == Combination::kProduct) return static_cast<T>(static_cast<Wrapping>(a) * b);
  if (how == Combination::kLast || std::isnan(b)) return b;
  return (how == Combination::kMax ? a < b : b < a) ? b : a;
}

}  // namespace cleat::internal
