// Equal elementwise work on many tensors shares launches in a Sequence.
#include <algorithm>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

class MapBatchTest : public DeviceTest {
 protected:
  int64_t Launches(const std::function<void()>& body) const {
    const std::string lines = Sequence(device).Record(body).Run().Describe();
    return std::ranges::count(lines, '\n');
  }
};

// The lengths lie round a work-group's share and a tile, and there are more than one launch takes.
LABELED_TEST_P(MapBatchTest, TakesAnyLengthOffsetAndNumber, label::kOtherDrivers) {
  std::vector<Guarded> xs;
  std::vector<Guarded> halves;
  std::vector<Values> starts;
  for (int i = 0; i < 70; ++i) {
    const int64_t count = std::array{2, 3, 10, 255, 257, 1023, 1024, 1025, 2500, 64}[i % 10];
    starts.push_back(RandomValues(count, kF32, -4, 4, i));
    xs.emplace_back(device, Shape{count}, kF32, std::array{kAligned, kShifted, kStrided}[i % 3],
                    starts.back());
    halves.emplace_back(device, Shape{count}, kBF16, i % 4 == 0 ? kShifted : kAligned);
  }
  const Tensor rate = Fill(Tensor(device, {}), 0.5);
  const int64_t launches = Launches([&] {
    for (size_t i = 0; i < xs.size(); ++i) {
      Copy(halves[i].tensor, Add(xs[i].tensor * rate, i, xs[i].tensor));
    }
  });
  EXPECT_LE(launches, 7);
  for (size_t i = 0; i < xs.size(); ++i) {
    Values expected = starts[i];
    for (double& value : expected) value = RoundTo(kF32, value / 2 + static_cast<double>(i));
    EXPECT_TRUE(AreNear(xs[i].Read(), expected)) << i;
    for (double& value : expected) value = RoundTo(kBF16, value);
    EXPECT_TRUE(AreNear(halves[i].Read(), expected)) << i;
  }
}

LABELED_TEST_P(MapBatchTest, CopiesPartsOfOneBlockInAnyType, label::kOtherDrivers) {
  for (const DType dtype : {kF64, kF32, kBF16, kU8}) {
    if (!Has(dtype)) continue;
    const Values values = RandomValues(120, dtype, 0, 100, 1);
    const Guarded from(device, {120}, dtype, kShifted, values);
    const Guarded to(device, {120}, dtype, kAligned);
    const int64_t launches = Launches([&] {
      for (int64_t begin = 0, size = 1; begin < 120; begin += size++) {
        Copy(Slice(to.tensor, 0, begin, begin + size), Slice(from.tensor, 0, begin, begin + size));
      }
    });
    EXPECT_LE(launches, 3) << ToString(dtype);
    EXPECT_TRUE(AreNear(to.Read(), values)) << ToString(dtype);
  }
}

TEST_P(MapBatchTest, KeepsTheOrderOfMapsThatMeet) {
  const Tensor x = Zeros(device, {40});
  Launches([&] {
    for (int64_t i = 0; i < 30; i += 2) Add(Slice(x, 0, i, i + 5), 1, Slice(x, 0, i + 5, i + 10));
  });
  Values expected(40);
  for (size_t i = 0; i < 30; i += 2) {
    for (size_t j = i; j < i + 5; ++j) expected[j + 5] = expected[j] + 1;
  }
  EXPECT_EQ(x.ToVector<double>(), expected);
}

// On OpenCL it gets a launch of its own, and on the CPU it spans the threads.
TEST_P(MapBatchTest, TakesALargeMemberAmongSmallOnes) {
  std::vector<Tensor> xs;
  for (const int64_t count : {7, (1 << 22) - 1, 1 << 22, 5}) xs.push_back(Zeros(device, {count}));
  EXPECT_LE(Launches([&] {
              for (const Tensor& x : xs) Add(x, 1, x);
            }),
            2);
  for (const Tensor& x : xs) EXPECT_EQ(Sum(Equal(x, 1)).Item<int64_t>(), x.count());
}

CLEAT_ON_EVERY_DEVICE(MapBatchTest);

}  // namespace
}  // namespace cleat::test
