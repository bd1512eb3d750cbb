#include "cleat/dtype.h"

#include <algorithm>
#include <cmath>

#include "base/require.h"

namespace cleat {
namespace {

constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kHalfNan = 0x7e00;
constexpr uint32_t kExponentShift = uint32_t{127 - 15} << 23;  // From float's bias to half's.
constexpr int kDroppedBits = 23 - 10;

static_assert(std::ranges::all_of(kDTypes, [](const DTypeInfo& type) {
  return &type == &DTypeInfoOf(type.dtype) &&
         IsFloating(type.dtype) == (type.kind == DTypeKind::kFloating);
}));

// Both are floats, or neither is.
bool Holds(const DTypeInfo& wide, const DTypeInfo& narrow) {
  if (IsFloating(wide.dtype)) return wide.dtype == narrow.dtype || wide.size > narrow.size;
  return wide.digits >= narrow.digits &&
         (wide.kind == DTypeKind::kSigned || narrow.kind != DTypeKind::kSigned);
}

}  // namespace

DType CommonType(DType a, DType b) {
  if (a == b) return a;
  if (IsFloating(a) != IsFloating(b)) return IsFloating(a) ? a : b;
  DType common = IsFloating(a) ? DType::kF64 : DType::kI64;
  for (const DTypeInfo& type : kDTypes) {
    if (IsFloating(type.dtype) == IsFloating(a) && type.size < SizeOf(common) &&
        Holds(type, DTypeInfoOf(a)) && Holds(type, DTypeInfoOf(b))) {
      common = type.dtype;
    }
  }
  return common;
}

std::string_view ToString(DType dtype) {
  const auto row = static_cast<size_t>(dtype);
  internal::Require(row < kDTypes.size(), "{} is not a DType", row);
  return kDTypes[row].name;
}

// By hand, because Clang 14 has no _Float16 on x86-64, GCC's is slower unless the build demands
// F16C, and Highway 1.0 truncates where the processor does not convert, and always for bf16.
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
  // A branch on the sign would be mispredicted half of the time.
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | (bits & 0x8000U) << 16);
}

}  // namespace cleat
