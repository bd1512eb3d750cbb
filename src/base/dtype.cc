#include "cleat/dtype.h"

#include <array>
#include <cmath>

#include "base/require.h"

namespace cleat {
namespace {

constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kHalfNan = 0x7e00;
constexpr uint32_t kExponentShift = uint32_t{127 - 15} << 23;  // From float's bias to half's.
constexpr int kDroppedBits = 23 - 10;

}  // namespace

DType CommonType(DType a, DType b) {
  if (a == b) return a;
  if (IsFloating(a) != IsFloating(b)) return IsFloating(a) ? a : b;
  if (SizeOf(a) != SizeOf(b)) return SizeOf(a) > SizeOf(b) ? a : b;
  return IsFloating(a) ? DType::kF32 : DType::kU8;  // f16 with bf16; u8 with bool.
}

std::string_view ToString(DType dtype) {
  constexpr std::array kNames = {"f64", "f32", "f16", "bf16", "i64", "i32", "u8", "bool"};
  const auto index = static_cast<size_t>(dtype);
  internal::Require(index < kNames.size(), "{} is not a DType", index);
  return kNames[index];
}

Float16::Float16(float value) {
  const float magnitude = std::fabs(value);
  uint32_t half = 0;
  if (std::isnan(value)) {
    half = kHalfNan;
  } else if (magnitude >= 65520.0F) {  // Halfway from the largest half to the next power of two.
    half = kHalfInfinity;
  } else if (magnitude < 0x1p-14F) {  // Subnormal halves are the multiples of 2^-24.
    half = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    const uint32_t word = std::bit_cast<uint32_t>(magnitude) - kExponentShift;
    half = (word + 0xfffU + (word >> kDroppedBits & 1U)) >> kDroppedBits;
  }
  bits = static_cast<uint16_t>(std::signbit(value) ? half | 0x8000U : half);
}

Float16::operator float() const {
  const uint32_t half = bits & 0x7fffU;
  float magnitude = 0;
  if (half >= kHalfInfinity) {
    magnitude = half == kHalfInfinity ? INFINITY : NAN;
  } else if (half < 0x400U) {
    magnitude = static_cast<float>(half) * 0x1p-24F;
  } else {
    magnitude = std::bit_cast<float>((half << kDroppedBits) + kExponentShift);
  }
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

}  // namespace cleat
