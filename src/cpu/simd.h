// Loops over short arrays, compiled by Highway for each instruction set and chosen at run time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <tuple>

#include "ir/formula.h"

namespace cleat::internal::cpu {

// Arrays need no alignment or padding, and `out` may be an operand.
using SimdKernel = void (*)(const void* a, const void* b, const void* c, void* out, size_t count);

// The primitives that a chain takes. One list makes both the test for them and the code.
// clang-format off
#define CLEAT_FOR_EACH_CHAINED(use)                                                       \
  use(kNegate) use(kAbs) use(kSqrt) use(kAdd) use(kSubtract) use(kMultiply) use(kDivide) \
  use(kMaximum) use(kMinimum) use(kLess) use(kEqual) use(kSelect)
// clang-format on

// One step of a chain: a list of cheap primitives that is run on a few vectors at a time, which
// stay in registers from step to step. It then crosses all of its arrays together, as compiled code
// does.
struct ChainStep {
  enum Action : uint8_t {
    kLoad,
    kPrefetch,  // Of an array that goes on in memory, some way ahead.
    kStore,
    kStream,     // A store that does not bring its lines into the cache.
    kApply,      // held = primitive(held, first, second)
    kApplyLast,  // held = primitive(first, held)
  };

  static constexpr bool Takes(Primitive primitive) {
#define CLEAT_IS(name) primitive == Primitive::name ||  // NOLINT(bugprone-macro-parentheses)
    return CLEAT_FOR_EACH_CHAINED(CLEAT_IS) false;
#undef CLEAT_IS
  }

  static constexpr uint8_t Code(Action action, Primitive primitive = Primitive::kInput) {
    return action < kApply ? action : kApply + 2 * static_cast<int>(primitive) + (action - kApply);
  }

  uint8_t code;
  // Which arrays. Of a constant one only the start is read, so that it takes little of the cache.
  std::array<NodeId, 2> arrays{};
  std::array<bool, 2> is_constant{};
};

// T is float, double or int64_t.
template <typename T>
struct SimdKernels {
  using Reduction = T (*)(const T* values, size_t count);  // `count` is at least 1.

  void Apply(Primitive primitive, const T* a, const T* b, T* out, size_t count) const {
    primitives[static_cast<size_t>(primitive)](a, b, nullptr, out, count);
  }

  std::array<SimdKernel, kPrimitiveCount> primitives{};  // Null for leaves and kConvert.
  // Does a whole number of rounds, and returns how many elements that was. Null for integers.
  size_t (*chain)(std::span<const ChainStep> steps, const void* const* arrays,
                  size_t count) = nullptr;
  Reduction sum = nullptr;
  Reduction max = nullptr;
  Reduction min = nullptr;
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

// Other threads see what kStream has stored only after the writer has called this.
void AwaitStreamedStores();

struct PhiloxKey {
  uint64_t seed = 0;
  uint64_t draw = 0;  // The high half of the counter.
};

// Writes the four words of Philox4x32-10 for each of `count` counters from `first` on.
void Philox(PhiloxKey key, uint64_t first, size_t count, uint32_t* words);

}  // namespace cleat::internal::cpu
