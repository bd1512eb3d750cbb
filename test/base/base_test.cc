#include <cmath>

#include "base/field_error.h"
#include "base/text.h"
#include "support/devices.h"

namespace cleat::test {
namespace {

TEST(Shape, CountsAndRefusesWhatCannotExist) {
  EXPECT_EQ(Shape{}.count(), 1);
  EXPECT_EQ((Shape{2, 0, 3}).count(), 0);
  EXPECT_EQ(ToString(Shape{2, 3}), "[2, 3]");
  EXPECT_ERROR(InvalidArgument, (Shape{2, -1}).count(), "negative", "[2, -1]");
  EXPECT_ERROR(InvalidArgument, (Shape{1LL << 32, 1LL << 32}).count(), "2^59");
  EXPECT_ERROR(InvalidArgument, (Shape{1, 1, 1, 1, 1, 1, 1, 1, 1}), "at most 8 axes");
}

template <typename Half>
void ExpectEveryValueSurvivesFloat() {
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    Half half;
    half.bits = bits;
    const auto wide = static_cast<float>(half);
    ASSERT_TRUE(std::isnan(wide) ? std::isnan(static_cast<float>(Half(wide)))
                                 : Half(wide).bits == bits)
        << bits;
  }
  EXPECT_EQ(static_cast<float>(Half(1.5F)), 1.5F);
}

TEST(Halves, EveryValueSurvivesFloat) {
  ExpectEveryValueSurvivesFloat<Float16>();
  ExpectEveryValueSurvivesFloat<BFloat16>();
}

TEST(ParseBytes, TakesUnitsInAnyCase) {
  EXPECT_EQ(internal::ParseBytes("4096"), 4096U);
  EXPECT_EQ(internal::ParseBytes("4 GB"), 4'000'000'000U);
  EXPECT_EQ(internal::ParseBytes(" 512mib "), 512U << 20);
  EXPECT_EQ(internal::ParseBytes("1.5KiB"), 1536U);
  for (const char* text : {"", "GB", "-1 MB", "1,5 GB", "4 G", "nan", "1e30 TB", "4 GB x"}) {
    EXPECT_FALSE(internal::ParseBytes(text)) << text;
  }
}

// Clang before 17 needs a setting for this, which CMakeLists.txt gives it.
TEST(RequireField, ItsTemporariesEndWithTheCall) {
  const auto path = std::make_shared<std::string>("layers");
  internal::RequireField(true, *std::shared_ptr(path), "is wrong");
  EXPECT_EQ(path.use_count(), 1);
}

}  // namespace
}  // namespace cleat::test
