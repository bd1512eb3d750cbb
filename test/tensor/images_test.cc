#include "support/devices.h"

namespace cleat::test {
namespace {

class ImagesTest : public testing::Test {
 protected:
  const std::shared_ptr<Device> device = OpenDevice("cpu");
  const Tensor x = Zeros(device, {2, 4, 6, 6});
  const Tensor weight = Zeros(device, {8, 4, 3, 3});
};

TEST_F(ImagesTest, AMistakeIsNamed) {
  EXPECT_ERROR(InvalidArgument, Conv2d(Zeros(device, {4, 6, 6}), weight), "[batch, channels",
               "f32[4, 6, 6]");
  EXPECT_ERROR(InvalidArgument, Conv2d(x, weight, {}, {.groups = 2}), "takes 8 channels",
               "[2, 4, 6, 6]");
  EXPECT_ERROR(InvalidArgument, Conv2d(x, weight, {}, {.groups = 3}), "groups must divide");
  EXPECT_ERROR(InvalidArgument, Conv2d(x, Cast(weight, DType::kF64)), "the type of the images");
  EXPECT_ERROR(InvalidArgument, Conv2d(x, weight, Zeros(device, {4})), "bias of shape [8]");
  EXPECT_ERROR(InvalidArgument, Conv2d(x, weight, {}, {.stride = {1, 0}}), "stride", "[1, 0]");
  EXPECT_ERROR(InvalidArgument, Conv2d(x, weight, {}, {.padding = INT64_MAX}), "padding", "2^24");
  EXPECT_ERROR(InvalidArgument, Conv2d(x, weight, {}, {.dilation = 3}),
               "spans [7, 7] does not fit");
  EXPECT_ERROR(InvalidArgument, Conv2d(x, Slice(weight, 0, 0, 4), {}, {.padding = 1}, x),
               "overlaps");
  EXPECT_ERROR(InvalidArgument, ConvTranspose2d(x, Slice(weight, 0, 0, 4), {}, {}, 1),
               "output padding");
  EXPECT_ERROR(InvalidArgument, ConvTranspose2d(x, Slice(weight, 0, 0, 4), {}, {.padding = 4}),
               "leaves nothing");
  EXPECT_ERROR(InvalidArgument, MaxPool2d(x, 3, {.padding = 2}), "at most half");
  EXPECT_ERROR(InvalidArgument, AveragePool2d(x, 2, {.dilation = 2}), "no dilation");
  EXPECT_ERROR(InvalidArgument, BatchNorm(x, {.weight = Zeros(device, {3})}),
               "weight must be 4 floats");
  EXPECT_ERROR(InvalidArgument, BatchNorm(x, {.training = false}), "needs a running mean");
  EXPECT_ERROR(InvalidArgument, BatchNorm(Zeros(device, {1, 4})), "more than one value");
  EXPECT_ERROR(Unsupported, MaxPool2d(Expand(Zeros(device, {}), {1, 1, 1 << 16, 1 << 16}), 1 << 11),
               "2^31");
}

TEST_F(ImagesTest, ResultsStayChannelsLast) {
  const Tensor y = Conv2d(x, weight);
  for (const Tensor& result :
       {y, Relu(y), Zeros(device, y.shape()) + y, Cast(y, DType::kBF16), BatchNorm(y)}) {
    EXPECT_EQ(result.strides(), (Strides{128, 1, 32, 8}));
  }
  EXPECT_EQ(ChannelsLast(y).block(), y.block());
  EXPECT_EQ(Relu(x).strides(), x.strides());
}

TEST_F(ImagesTest, OneDnnHasAFastPrimitiveForEachDirectionOfGroups) {
  const Tensor grouped = Zeros(device, {8, 2, 3, 3});
  Sequence step(device);
  Tensor y;
  step.Record([&] {
    y = Conv2d(x.RequireGrad(), grouped.RequireGrad(), {}, {.groups = 2});
    y.Backward(y.Detach());
  });
  const std::string launches = step.Describe();
  int count = 0;
  for (size_t at = 0; (at = launches.find("(oneDNN)", at + 1)) != std::string::npos;) ++count;
  EXPECT_EQ(count, 3) << launches;
}

}  // namespace
}  // namespace cleat::test
