// Parameters and gradients as views of one block, and weights that are tied through a buffer.
#include "support/devices.h"

namespace cleat::test {
namespace {

using Floats = std::vector<float>;

class ArenaTest : public testing::Test {
 protected:
  Tensor Part(int64_t begin, const Shape& shape) const {
    return Reshape(Slice(arena, 0, begin, begin + shape.count()), shape);
  }

  // A new leaf over the same weights, with the same place for their gradient.
  Tensor Use() const { return Part(0, {2, 2}).RequireGrad(Part(8, {2, 2})); }
  Floats Gradient() const { return Part(8, {4}).ToVector<float>(); }

  const std::shared_ptr<Device> device = OpenDevice("cpu");
  const Tensor arena = Arange(device, 1, 17);
};

TEST_F(ArenaTest, OnlyAWriteToWhatWasSavedStopsBackward) {
  const Tensor w = Use();
  const Tensor v = Part(4, {2, 2}).RequireGrad(Part(12, {2, 2}));
  Sequence zero_gradients(device);
  zero_gradients.Record([&] { Fill(Part(8, {8}), 0); });
  const Tensor loss = Sum(w * v * w);
  Fill(Part(8, {8}), 5);
  zero_gradients.Run();
  device->CopyDataFromHostPtr(arena.block(), "abc", 4, 60);
  loss.Backward();
  EXPECT_EQ(Part(8, {8}).ToVector<float>(), (Floats{10, 24, 42, 64, 1, 4, 9, 16}));

  const Tensor stale = Sum(w * v);
  Fill(Part(7, {2}), 0);
  EXPECT_ERROR(InvalidArgument, stale.Backward(), "Multiply", "written since");
}

TEST_F(ArenaTest, TwoUsesOfOneBufferAddUp) {
  for (int step = 0; step < 2; ++step) {  // New leaves start anew.
    const Tensor first = Use();
    const Tensor second = Use();
    (Sum(first * 3) + Sum(MatMul(Identity(device, 2), second) * second)).Backward();
    EXPECT_EQ(Gradient(), (Floats{5, 7, 9, 11}));
  }
}

TEST_F(ArenaTest, TiedLeavesAddAcrossGraphsAndAreClearedTogether) {
  const Tensor first = Use();
  Sum(Use() * 2).Backward();  // That leaf is gone by the next line.
  Sum(first * 3).Backward();
  EXPECT_EQ(Gradient(), Floats(4, 5));

  const Tensor second = Use();
  EXPECT_FALSE(first.grad().defined());
  Sum(first).Backward();
  EXPECT_EQ(second.grad().ToVector<float>(), Floats(4, 1));
  second.ClearGrad();
  EXPECT_FALSE(first.grad().defined());
  first.SetGrad(Part(0, {2, 2}));
  Sum(second).Backward();
  EXPECT_EQ(Gradient(), (Floats{2, 3, 4, 5}));
}

TEST_F(ArenaTest, ATieMayBeTransposedOrPartial) {
  const Tensor w = Use();
  const Tensor turned = Transpose(Part(0, {2, 2})).RequireGrad(Transpose(Part(8, {2, 2})));
  const Tensor shifted = Part(3, {2}).RequireGrad(Part(11, {2}));
  (Sum(w) + Sum(turned * Part(0, {2, 2})) + Sum(shifted * 100)).Backward();
  EXPECT_EQ(Part(8, {6}).ToVector<float>(), (Floats{2, 4, 3, 105, 100, 14}));
}

TEST_F(ArenaTest, InterleavedBuffersAreNotTied) {
  const auto column = [&](int64_t begin, int64_t i) {
    return Slice(Part(begin, {2, 2}), 1, i, i + 1);
  };
  const Tensor left = column(0, 0).RequireGrad(column(8, 0));
  const Tensor right = column(0, 1).RequireGrad(column(8, 1));
  (Sum(left) + Sum(right * 2)).Backward();
  left.ClearGrad();
  (Sum(left) + Sum(right * 2)).Backward();
  EXPECT_EQ(Gradient(), (Floats{1, 4, 1, 4}));
}

TEST_F(ArenaTest, ARecordedStepWithTiedWeightsEqualsAnEagerOne) {
  const Tensor first = Use();
  const Tensor second = Use();
  const auto step = [&] {
    first.ClearGrad();
    Mean(Tanh(Linear(Linear(Identity(device, 2), first) * 0.1, second) * 0.1)).Backward();
    Axpy(-0.5, Part(8, {4}), Part(0, {4}));
  };
  for (int i = 0; i < 3; ++i) step();
  const Floats wanted = arena.ToVector<float>();
  EXPECT_NE(wanted[0], 1);
  Copy(arena, Arange(device, 1, 17));
  Sequence sequence(device);
  sequence.Record(step).Run().Run().Run();
  EXPECT_EQ(arena.ToVector<float>(), wanted);
}

}  // namespace
}  // namespace cleat::test
