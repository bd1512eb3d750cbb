#include <cmath>
#include <limits>
#include <set>

#include "support/devices.h"

namespace cleat::test {
namespace {

using enum DType;

static_assert(DTypeOf<double>() == kF64 && DTypeOf<BFloat16>() == kBF16 &&
              DTypeOf<bool>() == kBool);
static_assert(SizeOf(kI64) == 8 && SizeOf(kF32) == 4 && SizeOf(kF16) == 2 && SizeOf(kBool) == 1);
static_assert(IsInteger(kU8) && IsInteger(kI64) && !IsInteger(kBool) && !IsInteger(kBF16));
static_assert(ArithmeticFor(kBool) == kI64 && ArithmeticFor(kU8) == kI64 &&
              ArithmeticFor(kF16) == kF32 && ArithmeticFor(kF64) == kF64);

TEST(DTypes, EachRowAgreesWithItsCppType) {
  std::set<std::string_view> names;
  internal::kTypeTable.Map([&]<typename T>(T) {
    const DTypeInfo& type = DTypeInfoOf(DTypeOf<T>());
    SCOPED_TRACE(type.name);
    EXPECT_EQ(type.size, sizeof(T));
    if constexpr (std::is_arithmetic_v<T>) {
      EXPECT_EQ(type.digits, std::numeric_limits<T>::digits);
      EXPECT_EQ(type.kind == DTypeKind::kSigned, std::is_integral_v<T> && std::is_signed_v<T>);
    } else {
      const float first_gap = std::ldexp(1.0F, type.digits);
      EXPECT_EQ(static_cast<float>(T(first_gap - 1)), first_gap - 1);
      EXPECT_EQ(static_cast<float>(T(first_gap + 1)), first_gap);
    }
    return names.insert(ToString(type.dtype)).second;
  });
  EXPECT_EQ(names.size(), kDTypes.size());
  EXPECT_ERROR(InvalidArgument, ToString(static_cast<DType>(200)), "200 is not a DType");
}

TEST(DTypes, TheCommonTypeIsTheNarrowestThatHoldsBoth) {
  for (const auto& [a, b, common] :
       std::initializer_list<std::array<DType, 3>>{{kF16, kBF16, kF32},
                                                   {kF16, kF32, kF32},
                                                   {kBF16, kF64, kF64},
                                                   {kF32, kF64, kF64},
                                                   {kI64, kF16, kF16},
                                                   {kBool, kBF16, kBF16},
                                                   {kBool, kU8, kU8},
                                                   {kBool, kI32, kI32},
                                                   {kU8, kI32, kI32},
                                                   {kU8, kI64, kI64},
                                                   {kI32, kI64, kI64},
                                                   {kBool, kBool, kBool}}) {
    EXPECT_EQ(CommonType(a, b), common) << ToString(a) << " with " << ToString(b);
    EXPECT_EQ(CommonType(b, a), common) << ToString(b) << " with " << ToString(a);
  }
}

// Each value with the next, from zero through the subnormals to the step into infinity.
template <typename Half>
void ExpectTiesGoToEven(uint16_t infinity) {
  const auto value_of = [](uint32_t bits) {
    Half half;
    half.bits = bits;
    return static_cast<float>(half);
  };
  for (uint32_t bits = 0; bits < infinity; ++bits) {
    const uint32_t lower = bits + 1 < infinity ? bits : bits - 1;
    const float tie = value_of(bits) + (value_of(lower + 1) - value_of(lower)) / 2;
    ASSERT_EQ(Half(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(Half(tie).bits, bits + bits % 2);
    ASSERT_EQ(Half(-std::nextafter(tie, INFINITY)).bits, 0x8000 + bits + 1);
  }
  EXPECT_EQ(value_of(0x8000 + infinity), -INFINITY);
}

TEST(Halves, RoundToNearestAndTiesToEven) {
  ExpectTiesGoToEven<Float16>(0x7c00);
  ExpectTiesGoToEven<BFloat16>(0x7f80);
}

}  // namespace
}  // namespace cleat::test
