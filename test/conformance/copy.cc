#include <cmath>
#include <numeric>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;
using CopyTest = DeviceTest;

TEST_P(CopyTest, FloatsRoundOrSaturateIntoEveryType) {
  Values values = {NAN,     INFINITY, -INFINITY, -0.0,    1.5,         -2.5,        255.9, -0.9,
                   65519,   65520,    1e-7,      0x1p-25, 1 + 0x1p-8,  1 + 0x3p-8,  3e9,   -3e9,
                   3.4e38F, 1e19,     -1e19,     0x3p-25, 1 + 0x1p-11, 1 + 0x3p-11, 256,   0x1p31};
  for (double& value : values) value = RoundTo(kF32, value);
  for (const DType dtype : {kF64, kF16, kBF16, kI64, kI32, kI16, kI8, kU8, kBool}) {
    if (!Has(dtype)) continue;
    Values expected = values;
    for (double& value : expected) value = RoundTo(dtype, value);
    for (const Layout layout : {kAligned, kShifted}) {
      SCOPED_TRACE(std::string(ToString(dtype)) + ", " + ToString(layout));
      const Shape shape{std::ssize(values)};
      const Guarded converted(device, shape, dtype, layout);
      Copy(converted.tensor, Guarded(device, shape, kF32, layout, values).tensor);
      EXPECT_TRUE(AreNear(converted.Read(), expected));

      const Guarded back(device, shape, kF32, layout);
      Copy(back.tensor, converted.tensor);
      Values widened = expected;
      for (double& value : widened) value = RoundTo(kF32, value);
      EXPECT_TRUE(AreNear(back.Read(), widened));
    }
  }
}

LABELED_TEST_P(CopyTest, IntegersWrap, label::kOtherDrivers) {
  const Tensor x = Tensor::FromVector<int64_t>(device, {257, -1, (int64_t{1} << 32) + 5, 256}, {4});
  EXPECT_EQ(Cast(x, kU8).ToVector<int>(), (std::vector<int>{1, 255, 5, 0}));
  EXPECT_EQ(Cast(x, kBool).ToVector<bool>(), std::vector<bool>(4, true));
}

LABELED_TEST_P(CopyTest, GoesBetweenEveryPairOfPlaces, label::kOtherDrivers) {
  const Shape shape{13, 7};
  const Values values = RandomValues(shape.count(), kBF16, -9, 9, 1);
  struct Form {
    DType dtype;
    Layout layout;
  };
  const std::vector<std::pair<Form, Form>> cases = {{{kF32, kShifted}, {kF32, kAligned}},
                                                    {{kF32, kStrided}, {kBF16, kTransposed}},
                                                    {{kBF16, kTransposed}, {kF32, kStrided}}};
  for (const Place from : {Place::kHost, Place::kPinned, Place::kDevice}) {
    for (const Place to : {Place::kHost, Place::kPinned, Place::kDevice}) {
      for (const auto& [source, destination] : cases) {
        const Guarded result(device, shape, destination.dtype, destination.layout, {}, to);
        Copy(result.tensor,
             Guarded(device, shape, source.dtype, source.layout, values, from).tensor);
        EXPECT_TRUE(AreNear(result.Read(), values))
            << "from place " << static_cast<int>(from) << " to " << static_cast<int>(to);
      }
    }
  }
}

LABELED_TEST_P(CopyTest, OverlappingViewsBehaveAsMemmove, label::kOtherDrivers) {
  const Tensor line = Tensor::FromVector<float>(device, {1, 2, 3, 4}, {4});
  Copy(Slice(line, 0, 1, 4), Slice(line, 0, 0, 3));
  EXPECT_EQ(line.ToVector<float>(), (std::vector<float>{1, 1, 2, 3}));

  const Tensor square = Tensor::FromVector<float>(device, {1, 2, 3, 4}, {2, 2});
  Copy(square, Transpose(square));
  EXPECT_EQ(square.ToVector<float>(), (std::vector<float>{1, 3, 2, 4}));
}

LABELED_TEST_P(CopyTest, GoesBetweenDevices, label::kTwoDevices) {
  std::vector<int32_t> values(3 << 20);
  std::iota(values.begin(), values.end(), 0);
  for (const std::string& spec : DeviceSpecs()) {
    const Tensor there =
        To(Tensor::FromVector(device, values, {std::ssize(values)}), OpenDevice(spec));
    EXPECT_TRUE(To(there, device).ToVector<int32_t>() == values) << spec;
  }
}

CLEAT_ON_EVERY_DEVICE(CopyTest);

}  // namespace
}  // namespace cleat::test
