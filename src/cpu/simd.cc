// Highway includes this file again for each instruction set.
#include "cpu/simd.h"

#include <algorithm>
#include <cmath>
#include <limits>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace cleat::internal::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kPrefetchBytes = 1024;

template <class D>
hn::Vec<D> Splat(D d, double value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

template <class D>
hn::Vec<D> NanWhereNan(D d, hn::Vec<D> x, hn::Vec<D> result) {
  if constexpr (std::is_integral_v<hn::TFromD<D>>) {
    return result;
  } else {
    return hn::IfThenElse(hn::IsNaN(x), Splat(d, NAN), result);
  }
}

// Highway's functions return garbage outside their stated ranges, so each is fenced in. Some also
// lose the sign of a zero.

template <class D>
hn::Vec<D> FullRangeExp(D d, hn::Vec<D> x) {
  constexpr bool kIsFloat = sizeof(hn::TFromD<D>) == 4;
  const auto overflow = Splat(d, kIsFloat ? 88.72283172607422 : 709.782712893384);
  const auto underflow = Splat(d, kIsFloat ? -104 : -746);
  const auto y = hn::Exp(d, hn::Min(hn::Max(x, underflow), overflow));
  return NanWhereNan(d, x, hn::IfThenElse(hn::Gt(x, overflow), Splat(d, INFINITY), y));
}

template <class D>
hn::Vec<D> FullRangeLog(D d, hn::Vec<D> x) {
  const auto infinity = Splat(d, INFINITY);
  auto y = hn::IfThenElse(hn::Eq(x, infinity), infinity, hn::Log(d, x));
  y = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(infinity), y);
  return hn::IfThenElse(hn::Ge(x, hn::Zero(d)), y, Splat(d, NAN));
}

template <class D>
hn::Vec<D> FullRangeExpm1(D d, hn::Vec<D> x) {
  const auto far = Splat(d, 40);  // From there on, the 1 or the exponential is lost in rounding.
  const auto bounded = hn::Min(hn::Max(x, hn::Neg(far)), far);
  const auto y = NanWhereNan(d, x, hn::CopySign(hn::Expm1(d, bounded), x));
  const auto is_large = hn::Gt(x, far);
  return hn::AllFalse(d, is_large) ? y : hn::IfThenElse(is_large, FullRangeExp(d, x), y);
}

// The quotient makes up for what rounding 1 + x lost (Goldberg, 1991).
template <class D>
hn::Vec<D> FullRangeLog1p(D d, hn::Vec<D> x) {
  const auto one = Splat(d, 1);
  const auto sum = hn::Add(x, one);
  const auto y = hn::Mul(FullRangeLog(d, sum), hn::Div(x, hn::Sub(sum, one)));
  return hn::IfThenElse(hn::Or(hn::Eq(sum, one), hn::Eq(x, Splat(d, INFINITY))), x, y);
}

// The C library's function, a lane at a time.
template <class D, typename Fn>
hn::Vec<D> ByLanes(D d, hn::Vec<D> x, const Fn& fn) {
  hn::TFromD<D> lanes[hn::MaxLanes(D())];  // NOLINT(modernize-avoid-c-arrays): Highway's idiom
  hn::StoreU(x, d, lanes);
  for (size_t i = 0; i < hn::Lanes(d); ++i) lanes[i] = fn(lanes[i]);
  return hn::LoadU(d, lanes);
}

template <bool kIsSine, class D>
hn::Vec<D> FullRangeWave(D d, hn::Vec<D> x) {
  const auto in_range = hn::Le(hn::Abs(x), Splat(d, 39000));
  auto y = kIsSine ? hn::IfThenElse(hn::Eq(x, hn::Zero(d)), x, hn::Sin(d, x)) : hn::Cos(d, x);
  // The polynomial falls short of 1 at a peak, or passes it. The other wave is exact there.
  constexpr double kEpsilon = std::numeric_limits<hn::TFromD<D>>::epsilon();
  const auto at_peak = hn::Gt(hn::Abs(y), Splat(d, 1 - 8 * kEpsilon));
  if (!hn::AllFalse(d, at_peak)) {
    const auto other = kIsSine ? hn::Cos(d, x) : hn::Sin(d, x);
    const auto height = hn::NegMulAdd(hn::Mul(other, other), Splat(d, 0.5), Splat(d, 1));
    y = hn::IfThenElse(at_peak, hn::CopySign(height, y), y);
  }
  if (hn::AllTrue(d, in_range)) return y;
  return hn::IfThenElse(in_range, y, ByLanes(d, x, [](auto lane) {
                          return kIsSine ? std::sin(lane) : std::cos(lane);
                        }));
}

template <class D, typename... Lower>
hn::Vec<D> Polynomial(D d, hn::Vec<D> x, double highest, Lower... lower) {
  auto y = Splat(d, highest);
  ((y = hn::MulAdd(y, x, Splat(d, lower))), ...);
  return y;
}

// Highway has none. For floats, both polynomials are minimax fits that are good to 2e-9: one of
// erf(x) / x in x^2 up to 1, and one of log(1 - erf(x)) in x - 1 up to 4, where erf rounds to 1.
template <class D>
hn::Vec<D> FullRangeErf(D d, hn::Vec<D> x) {
  if constexpr (sizeof(hn::TFromD<D>) == 8)
    return ByLanes(d, x, [](auto v) { return std::erf(v); });
  const auto one = Splat(d, 1);
  const auto near =
      hn::Mul(x, Polynomial(d, hn::Mul(x, x), 7.88912294e-05, -0.000802084222, 0.00518953567,
                            -0.0268544443, 0.112836003, -0.37612626, 1.12837911));
  const auto beyond = hn::Sub(hn::Min(hn::Abs(x), Splat(d, 4)), one);
  const auto tail = hn::Exp(d, Polynomial(d, beyond, 0.00018557407, -0.0018261635, 0.00989089254,
                                          -0.0415006876, -0.84311831, -2.6389668, -1.84960556));
  return hn::IfThenElse(hn::Ge(hn::Abs(x), one), hn::CopySign(hn::Sub(one, tail), x), near);
}

// Unsigned, so that overflow wraps.
int64_t IntegerPower(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  for (uint64_t square = base, bits = exponent; bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

// The processor traps on a divisor of 0, and on the least integer over -1.
int64_t IntegerQuotient(int64_t a, int64_t b) {
  return b == 0 || b == -1 ? static_cast<int64_t>(uint64_t{1} * a * b) : a / b;
}

template <Primitive kPrimitive, class D, class V = hn::Vec<D>>
V Compute(D d, V a, V b, V c) {
  using enum Primitive;
  const auto truth = [&](auto mask) { return hn::IfThenElseZero(mask, Splat(d, 1)); };
  if constexpr (kPrimitive == kNegate) return hn::Neg(a);
  if constexpr (kPrimitive == kAbs) return hn::Abs(a);
  if constexpr (kPrimitive == kFloor) return hn::CopySign(hn::Floor(a), a);
  if constexpr (kPrimitive == kSqrt) return hn::Sqrt(a);
  if constexpr (kPrimitive == kExp) return FullRangeExp(d, a);
  if constexpr (kPrimitive == kExpm1) return FullRangeExpm1(d, a);
  if constexpr (kPrimitive == kLog) return FullRangeLog(d, a);
  if constexpr (kPrimitive == kLog1p) return FullRangeLog1p(d, a);
  if constexpr (kPrimitive == kSin) return FullRangeWave<true>(d, a);
  if constexpr (kPrimitive == kCos) return FullRangeWave<false>(d, a);
  if constexpr (kPrimitive == kTanh) return NanWhereNan(d, a, hn::Tanh(d, a));
  if constexpr (kPrimitive == kErf) return FullRangeErf(d, a);
  if constexpr (kPrimitive == kErfc) return ByLanes(d, a, [](auto v) { return std::erfc(v); });
  if constexpr (kPrimitive == kNormalBelow) {
    const V erf = FullRangeErf(d, hn::Mul(a, Splat(d, std::numbers::sqrt2 / 2)));
    return hn::Add(Splat(d, 0.5), hn::Mul(Splat(d, 0.5), erf));
  }
  if constexpr (kPrimitive == kSigmoid)
    return hn::Div(Splat(d, 1), hn::Add(Splat(d, 1), FullRangeExp(d, hn::Neg(a))));
  if constexpr (kPrimitive == kAdd) return hn::Add(a, b);
  if constexpr (kPrimitive == kSubtract) return hn::Sub(a, b);
  if constexpr (kPrimitive == kMultiply) return hn::Mul(a, b);
  if constexpr (kPrimitive == kDivide) return hn::Div(a, b);
  if constexpr (kPrimitive == kCopySign) return hn::CopySign(a, b);
  if constexpr (kPrimitive == kBitwiseAnd) return hn::And(a, b);
  if constexpr (kPrimitive == kBitwiseOr) return hn::Or(a, b);
  if constexpr (kPrimitive == kBitwiseXor) return hn::Xor(a, b);
  if constexpr (kPrimitive == kMaximum)
    return NanWhereNan(d, b, hn::IfThenElse(hn::Lt(a, b), b, a));
  if constexpr (kPrimitive == kMinimum)
    return NanWhereNan(d, b, hn::IfThenElse(hn::Lt(b, a), b, a));
  if constexpr (kPrimitive == kLess) return truth(hn::Lt(a, b));
  if constexpr (kPrimitive == kEqual) return truth(hn::Eq(a, b));
  if constexpr (kPrimitive == kSelect) return hn::IfThenElse(hn::Eq(a, hn::Zero(d)), c, b);
}

// Calls step(d, i) for each whole vector, then for each element left, as a vector of one lane.
template <typename T, class Step>
HWY_INLINE void ForEachVector(size_t count, const Step& step) {
  const hn::ScalableTag<T> whole;
  size_t i = 0;
  for (; i + hn::Lanes(whole) <= count; i += hn::Lanes(whole)) step(whole, i);
  for (; i < count; ++i) step(hn::CappedTag<T, 1>(), i);
}

template <typename T, Primitive kPrimitive>
void Elementwise(const void* first, const void* second, const void* third, void* result,
                 size_t count) {
  constexpr int kArity = InfoOf(kPrimitive).arity;
  const auto* a = static_cast<const T*>(first);
  const auto* b = static_cast<const T*>(second);
  const auto* c = static_cast<const T*>(third);
  auto* out = static_cast<T*>(result);
  if constexpr (kPrimitive == Primitive::kPower && std::is_integral_v<T>) {
    std::transform(a, a + count, b, out, IntegerPower);
  } else if constexpr (kPrimitive == Primitive::kPower) {
    for (size_t i = 0; i < count; ++i) out[i] = std::pow(a[i], b[i]);
  } else if constexpr (kPrimitive == Primitive::kAtan2) {
    for (size_t i = 0; i < count; ++i) out[i] = std::atan2(a[i], b[i]);
  } else if constexpr (kPrimitive == Primitive::kShiftLeft) {
    for (size_t i = 0; i < count; ++i) out[i] = b[i] < 0 || b[i] > 63 ? 0 : a[i] << b[i];
  } else if constexpr (kPrimitive == Primitive::kShiftRight) {
    for (size_t i = 0; i < count; ++i) out[i] = a[i] >> std::min<uint64_t>(b[i], 63);
  } else if constexpr (kPrimitive == Primitive::kDivide && std::is_integral_v<T>) {
    std::transform(a, a + count, b, out, IntegerQuotient);
  } else if constexpr (kPrimitive == Primitive::kModulo && std::is_integral_v<T>) {
    for (size_t i = 0; i < count; ++i) out[i] = b[i] == 0 || b[i] == -1 ? 0 : a[i] % b[i];
  } else if constexpr (kPrimitive == Primitive::kModulo) {
    for (size_t i = 0; i < count; ++i) out[i] = std::fmod(a[i], b[i]);
  } else if constexpr (kPrimitive == Primitive::kMultiply && std::is_integral_v<T>) {
    // Highway 1.0 has no 64-bit product on most targets. Unsigned, so that overflow wraps.
    for (size_t i = 0; i < count; ++i) out[i] = static_cast<T>(uint64_t{1} * a[i] * b[i]);
  } else {
    ForEachVector<T>(count, [&](auto d, size_t i) HWY_ATTR {
      const auto x = hn::LoadU(d, a + i);
      const auto y = kArity > 1 ? hn::LoadU(d, b + i) : x;
      const auto z = kArity > 2 ? hn::LoadU(d, c + i) : x;
      hn::StoreU(Compute<kPrimitive>(d, x, y, z), d, out + i);
    });
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses): a name, and the cases of a switch
#define CLEAT_CHAIN_CASES(name)                                                 \
  case ChainStep::Code(ChainStep::kApply, Primitive::name):                     \
    each([&](V& held, size_t at) HWY_ATTR {                                     \
      held = Compute<Primitive::name>(d, held, hn::LoadU(d, first + at),        \
                                      hn::LoadU(d, array(step, 1) + at));       \
    });                                                                         \
    break;                                                                      \
  case ChainStep::Code(ChainStep::kApplyLast, Primitive::name):                 \
    each([&](V& held, size_t at) HWY_ATTR {                                     \
      held = Compute<Primitive::name>(d, hn::LoadU(d, first + at), held, held); \
    });                                                                         \
    break;
// NOLINTEND(bugprone-macro-parentheses)

// Flattened, since the vectors stay in registers only if nothing is called.
template <typename T>
HWY_FLATTEN size_t RunChain(std::span<const ChainStep> steps, const void* const* arrays,
                            size_t count) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  const size_t lanes = hn::Lanes(d);
  V v0 = hn::Zero(d), v1 = v0, v2 = v0, v3 = v0, v4 = v0, v5 = v0, v6 = v0, v7 = v0;
  const auto each = [&](const auto& fn) HWY_ATTR {
    fn(v0, 0), fn(v1, lanes), fn(v2, 2 * lanes), fn(v3, 3 * lanes);
    fn(v4, 4 * lanes), fn(v5, 5 * lanes), fn(v6, 6 * lanes), fn(v7, 7 * lanes);
  };
  size_t done = 0;
  const auto array = [&](const ChainStep& step, int which) HWY_ATTR {
    const T* start = static_cast<const T*>(arrays[step.arrays[which]]);
    return const_cast<T*>(start) + (step.is_constant[which] ? 0 : done);
  };
  for (; done + 8 * lanes <= count; done += 8 * lanes) {
    for (const ChainStep& step : steps) {
      T* const first = array(step, 0);
      switch (step.code) {
        case ChainStep::kLoad:
          each([&](V& held, size_t at) HWY_ATTR { held = hn::LoadU(d, first + at); });
          break;
        case ChainStep::kPrefetch:
          for (size_t at = 0; at < 8 * lanes; at += 64 / sizeof(T)) {
            __builtin_prefetch(first + at + kPrefetchBytes / sizeof(T));
          }
          break;
        case ChainStep::kStream:
          if (reinterpret_cast<uintptr_t>(first) % (lanes * sizeof(T)) == 0) {
            each([&](V& held, size_t at) HWY_ATTR { hn::Stream(held, d, first + at); });
            break;
          }
          [[fallthrough]];
        case ChainStep::kStore:
          each([&](V& held, size_t at) HWY_ATTR { hn::StoreU(held, d, first + at); });
          break;
          CLEAT_FOR_EACH_CHAINED(CLEAT_CHAIN_CASES)
        default:
          __builtin_unreachable();
      }
    }
  }
  return done;
}
#undef CLEAT_CHAIN_CASES

template <Primitive kPrimitive, class D>
hn::TFromD<D> ReduceLanes(D d, hn::Vec<D> v) {
  if constexpr (kPrimitive == Primitive::kAdd) return hn::GetLane(hn::SumOfLanes(d, v));
  if constexpr (!std::is_integral_v<hn::TFromD<D>>) {
    if (!hn::AllFalse(d, hn::IsNaN(v))) return NAN;
  }
  return hn::GetLane(kPrimitive == Primitive::kMaximum ? hn::MaxOfLanes(d, v)
                                                       : hn::MinOfLanes(d, v));
}

template <typename T, Primitive kPrimitive>
T ReduceArray(const T* values, size_t count) {
  const auto combine = [](auto d, auto a, auto b)
                           HWY_ATTR { return Compute<kPrimitive>(d, a, b, b); };
  const hn::ScalableTag<T> d;
  const size_t lanes = hn::Lanes(d);
  const hn::CappedTag<T, 1> one;
  auto total = hn::LoadU(one, values);
  size_t i = 1;
  if (count >= 4 * lanes) {
    // Four chains hide the latency of each step.
    auto v0 = hn::LoadU(d, values), v1 = hn::LoadU(d, values + lanes);
    auto v2 = hn::LoadU(d, values + 2 * lanes), v3 = hn::LoadU(d, values + 3 * lanes);
    for (i = 4 * lanes; i + 4 * lanes <= count; i += 4 * lanes) {
      v0 = combine(d, v0, hn::LoadU(d, values + i));
      v1 = combine(d, v1, hn::LoadU(d, values + i + lanes));
      v2 = combine(d, v2, hn::LoadU(d, values + i + 2 * lanes));
      v3 = combine(d, v3, hn::LoadU(d, values + i + 3 * lanes));
    }
    total = hn::Set(one,
                    ReduceLanes<kPrimitive>(d, combine(d, combine(d, v0, v1), combine(d, v2, v3))));
  }
  for (; i < count; ++i) total = combine(one, total, hn::LoadU(one, values + i));
  return hn::GetLane(total);
}

template <typename T, size_t kIndex = 0>
void AddPrimitives(SimdKernels<T>& kernels) {
  constexpr auto kPrimitive = static_cast<Primitive>(kIndex);
  constexpr PrimitiveInfo kInfo = InfoOf(kPrimitive);
  if constexpr (kInfo.arity > 0 && kPrimitive != Primitive::kConvert &&
                kInfo.Accepts(DTypeOf<T>())) {
    kernels.primitives[kIndex] = &Elementwise<T, kPrimitive>;
  }
  if constexpr (kIndex + 1 < kPrimitiveCount) AddPrimitives<T, kIndex + 1>(kernels);
}

template <typename T>
void FillKernels(SimdKernels<T>& kernels) {
  AddPrimitives(kernels);
  if constexpr (!std::is_integral_v<T>) kernels.chain = &RunChain<T>;
  kernels.sum = &ReduceArray<T, Primitive::kAdd>;
  kernels.max = &ReduceArray<T, Primitive::kMaximum>;
  kernels.min = &ReduceArray<T, Primitive::kMinimum>;
}

}  // namespace

void FillAllKernels(AllSimdKernels& all) {
  std::apply([](auto&... kernels) { (FillKernels(kernels), ...); }, all);
}

// Each 64-bit lane carries one 32-bit word of one counter, which leaves room for its product.
void PhiloxWords(PhiloxKey key, uint64_t first, size_t count, uint32_t* words) {
  constexpr uint64_t kLow = 0xffffffff;
  ForEachVector<uint64_t>(count, [&](auto d, size_t i) HWY_ATTR {
    const auto low = [&](auto x) HWY_ATTR { return hn::And(x, hn::Set(d, kLow)); };
    const auto times = [&](auto x, uint32_t factor) HWY_ATTR {
      if constexpr (hn::MaxLanes(decltype(d)()) == 1) {
        return hn::Set(d, hn::GetLane(x) * factor);
      } else {
        const hn::Repartition<uint32_t, decltype(d)> halves;
        return hn::MulEven(hn::BitCast(halves, x), hn::Set(halves, factor));
      }
    };
    const auto counter = hn::Iota(d, first + i);
    auto x0 = low(counter), x1 = hn::ShiftRight<32>(counter);
    auto x2 = hn::Set(d, key.draw & kLow), x3 = hn::Set(d, key.draw >> 32);
    auto k0 = static_cast<uint32_t>(key.seed), k1 = static_cast<uint32_t>(key.seed >> 32);
    for (int round = 0; round < 10; ++round, k0 += 0x9e3779b9, k1 += 0xbb67ae85) {
      const auto p0 = times(x0, 0xd2511f53), p1 = times(x2, 0xcd9e8d57);
      x0 = hn::Xor(hn::Xor(hn::ShiftRight<32>(p1), x1), hn::Set(d, k0));
      x2 = hn::Xor(hn::Xor(hn::ShiftRight<32>(p0), x3), hn::Set(d, k1));
      x1 = low(p1);
      x3 = low(p0);
    }
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): Highway's idiom
    uint64_t lanes[4][hn::MaxLanes(decltype(d)())];
    hn::StoreU(x0, d, lanes[0]);
    hn::StoreU(x1, d, lanes[1]);
    hn::StoreU(x2, d, lanes[2]);
    hn::StoreU(x3, d, lanes[3]);
    for (size_t word = 0; word < 4 * hn::Lanes(d); ++word) {
      words[4 * i + word] = static_cast<uint32_t>(lanes[word % 4][word / 4]);
    }
  });
}

}  // namespace cleat::internal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cleat::internal::cpu {

HWY_EXPORT(FillAllKernels);
HWY_EXPORT(PhiloxWords);

const AllSimdKernels& ChosenSimdKernels() {
  static const AllSimdKernels kKernels = [] {
    AllSimdKernels all;
    HWY_DYNAMIC_DISPATCH(FillAllKernels)(all);
    return all;
  }();
  return kKernels;
}

void AwaitStreamedStores() { hwy::FlushStream(); }

void Philox(PhiloxKey key, uint64_t first, size_t count, uint32_t* words) {
  HWY_DYNAMIC_DISPATCH(PhiloxWords)(key, first, count, words);
}

}  // namespace cleat::internal::cpu
#endif
