// Loops over short arrays, compiled by Highway for each instruction set and chosen at run time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>

#include "op/formula.h"

namespace cleat::internal::cpu {

// Arrays need no alignment or padding, and `out` may be an operand.
using SimdKernel = void (*)(const void* a, const void* b, const void* c, void* out, size_t count);

// T is float, double or int64_t.
template <typename T>
struct SimdKernels {
  using Fold = T (*)(const T* values, size_t count);  // `count` is at least 1.

  void Apply(Primitive primitive, const T* a, const T* b, T* out, size_t count) const {
    primitives[static_cast<size_t>(primitive)](a, b, nullptr, out, count);
  }

  std::array<SimdKernel, kPrimitiveCount> primitives{};  // Null for leaves and kConvert.
  Fold sum = nullptr;
  Fold max = nullptr;
  Fold min = nullptr;
};

using AllSimdKernels = std::tuple<SimdKernels<float>, SimdKernels<double>, SimdKernels<int64_t>>;
const AllSimdKernels& ChosenSimdKernels();

template <typename T>
const SimdKernels<T>& Simd() {
  return std::get<SimdKernels<T>>(ChosenSimdKernels());
}

inline SimdKernel SimdKernelFor(Primitive primitive, DType type) {
  return WithArithmeticType(
      type, [&]<typename T>(T) { return Simd<T>().primitives[static_cast<size_t>(primitive)]; });
}

// Copies without bringing `to` into the cache. Other threads see the bytes only after the writer
// has called AwaitStreamedStores.
void StreamBytes(std::byte* to, const void* from, size_t size);
void AwaitStreamedStores();

struct PhiloxKey {
  uint64_t seed = 0;
  uint64_t draw = 0;  // The high half of the counter.
};

// Writes the four words of Philox4x32-10 for each of `count` counters from `first` on.
void Philox(PhiloxKey key, uint64_t first, size_t count, uint32_t* words);

}  // namespace cleat::internal::cpu
