// What a Sequence fuses and shares. test/conformance/fusion.cc checks that results stay the same.
#include <algorithm>

#include "support/devices.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kTsan);

using enum DType;
using Floats = std::vector<float>;

class SequenceFusionTest : public DeviceTest {
 protected:
  // Runs what `body` records, and returns how many launches that took.
  int64_t Launches(const std::function<void()>& body) {
    launches = Sequence(device).Record(body).Run().Describe();
    return std::count(launches.begin(), launches.end(), '\n');
  }

  Tensor Of(const Floats& values, const Shape& shape) const {
    return Tensor::FromVector(device, values, shape);
  }

  const Tensor x = Of({1, -2, 3, 4}, {2, 2});
  Tensor y;
  std::string launches;
};

TEST_P(SequenceFusionTest, TenFunctionsAreOneLaunchAndStoreNoTemporary) {
  const auto chain = [&] {
    const Tensor curve = Cast(Gelu(Sigmoid(Exp(x * 0.5) - 1)), kBF16);
    y = Where(LogicalAnd(Greater(x, 0), curve), Floor(curve * 100), -1);
  };
  chain();
  const Floats expected = y.ToVector<float>();
  EXPECT_EQ(Launches(chain), 1) << launches;
  EXPECT_EQ(y.ToVector<float>(), expected);
  EXPECT_TRUE(MessageHas(launches, {"Exp+Subtract", "map f32[2, 2] -> bf16[2, 2]  ("}));
}

TEST_P(SequenceFusionTest, RoundsWhereATemporaryWouldHaveBeenStored) {
  const Tensor one = Fill(Tensor(device, {}, kBF16), 1);
  EXPECT_EQ(Launches([&] { y = (one + 0.001) - one; }), 1);
  EXPECT_EQ(y.Item<float>(), 0);
}

TEST_P(SequenceFusionTest, ARotaryEmbeddingIsOneLaunch) {
  const Tensor cosines = Of({1, 2}, {2});
  const auto rotate = [&] {
    const Tensor turned = Concatenate({-Slice(x, 1, 1, 2), Slice(x, 1, 0, 1)}, 1);
    y = x * cosines + turned * 10;
  };
  EXPECT_EQ(Launches(rotate), 1) << launches;
  EXPECT_EQ(y.ToVector<float>(), (Floats{21, 6, -37, 38}));
}

TEST_P(SequenceFusionTest, SlicesThatAreAddedToInPlaceAreMadeInTheSameLaunch) {
  const Tensor cosines = Of({1, 2}, {2});
  const auto turn_back = [&](bool is_read_first) {
    const Tensor sum = x * cosines;
    if (is_read_first) y = sum * 2;
    Add(Slice(sum, 1, 0, 1), Slice(x, 1, 1, 2), Slice(sum, 1, 0, 1));
    Subtract(Slice(sum, 1, 1, 2), Slice(x, 1, 0, 1), Slice(sum, 1, 1, 2));
    y = is_read_first ? y + MatMul(sum, x) : MatMul(sum, x);
  };
  EXPECT_EQ(Launches([&] { turn_back(false); }), 2) << launches;
  EXPECT_EQ(y.ToVector<float>(), (Floats{-16, -18, 22, 6}));
  Launches([&] { turn_back(true); });
  EXPECT_EQ(y.ToVector<float>(), (Floats{-14, -26, 28, 22}));
}

TEST_P(SequenceFusionTest, CopiesThatShareALaunchOrAreCutUpTreatNansAsTheyDoAlone) {
  const Tensor words = Fill(Tensor(device, {4, 8}, kI16), -63);  // As bf16, a NaN with a payload.
  const Tensor nans = Tensor::OverBlock(device, words.block(), {4, 8}, kBF16, 0, {8, 1});
  const Tensor all = Zeros(device, {3, 4, 8}, kI16);
  const auto result = [&](int64_t i) {
    return Tensor::OverBlock(device, all.block(), {4, 8}, kBF16, 32 * i, {8, 1});
  };
  const auto copy = [&] {
    Copy(Slice(result(0), 1, 0, 4), Slice(nans, 1, 4, 8));
    y = x * 2;
    Copy(result(1), nans);
    const Tensor whole = Copy(Tensor(device, {4, 8}, kBF16), nans);
    Add(Slice(whole, 1, 0, 4), 1, Slice(whole, 1, 0, 4));
    Copy(result(2), whole);
  };
  copy();
  const std::vector apart = all.ToVector<int>();
  Fill(all, 0);
  Launches(copy);
  EXPECT_EQ(all.ToVector<int>(), apart) << launches;
}

TEST_P(SequenceFusionTest, APieceIsNotComputedFromWhatHasChangedSince) {
  const auto swap_and_add = [&] {
    const Tensor turned = Concatenate({-Slice(x, 1, 1, 2), -Slice(x, 1, 0, 1)}, 1);
    Add(x, turned, x);
  };
  Launches(swap_and_add);
  EXPECT_EQ(x.ToVector<float>(), (Floats{3, -3, -1, 1}));
}

TEST_P(SequenceFusionTest, AWideningCastIsMadeByEachOfItsReaders) {
  const Tensor halves = Cast(x, kBF16);
  const auto normalise = [&] {
    const Tensor wide = Cast(halves, kF32);
    y = wide / Sum(wide * wide, Kept(1));
  };
  EXPECT_EQ(Launches(normalise), 2) << launches;
  EXPECT_EQ(y.ToVector<float>(), (Floats{0.2F, -0.4F, 0.12F, 0.16F}));
  EXPECT_EQ(Launches([&] { y = Softmax(Cast(halves, kF32)); }), 1) << launches;
}

TEST_P(SequenceFusionTest, FollowsTheDataPastOtherWorkAndThroughViews) {
  const Tensor other = Of({1, 2, 3}, {3});
  Tensor largest;
  const auto body = [&] {
    const Tensor doubled = x * 2;
    largest = ArgMax(other);
    y = Slice(Reshape(Transpose(doubled), {2, 1, 2}), 0, 1, 2) + 1;
  };
  EXPECT_EQ(Launches(body), 2) << launches;
  EXPECT_EQ(y.ToVector<float>(), (Floats{-3, 9}));
}

TEST_P(SequenceFusionTest, NothingCrossesAConflictingAccess) {
  const Tensor offset = Zeros(device, {});
  const auto body = [&] {
    const Tensor doubled = x * 2;
    device->Exec([x = x, offset](Context*) { Fill(x, 0), Fill(offset, 1); }, {},
                 {x.block(), offset.block()});
    y = doubled + offset;
  };
  EXPECT_EQ(Launches(body), 3) << launches;
  EXPECT_EQ(y.ToVector<float>(), (Floats{3, -3, 7, 9}));
}

TEST_P(SequenceFusionTest, AReductionTakesInItsOperandAndAProductItsEpilogue) {
  EXPECT_EQ(Launches([&] { y = Sum(Abs(x) * x, 1); }), 1) << launches;
  EXPECT_EQ(y.ToVector<float>(), (Floats{-3, 25}));
  const Tensor bias = Of({1, 2}, {2});
  // A provider that cannot take an epilogue runs it in a launch of its own.
  EXPECT_LE(Launches([&] { y = Relu(MatMul(x, x) + bias); }), 2) << launches;
  EXPECT_TRUE(MessageHas(launches, {"MatMul+Add+Relu: gemm"}));
  EXPECT_EQ(y.ToVector<float>(), (Floats{0, 0, 16, 12}));
}

TEST_P(SequenceFusionTest, WhatIsHeldIsStoredAndWhatNobodyReadsIsDropped) {
  Tensor middle;
  const auto body = [&] {
    middle = x + 1;
    Sum(MatMul(x, x));
    y = middle * 2;
  };
  EXPECT_EQ(Launches(body), 1) << launches;
  EXPECT_EQ(middle.ToVector<float>(), (Floats{2, -1, 4, 5}));
}

TEST_P(SequenceFusionTest, ABlockThatIsReadFirstKeepsItsValueBetweenRuns) {
  Sequence sequence(device);
  sequence.Record([&] {
    const Tensor previous(device, x.shape());
    y = x - previous;
    Copy(previous, x);
  });
  sequence.Run();
  Add(x, 1, x);
  sequence.Run();
  EXPECT_EQ(y.ToVector<float>(), Floats(4, 1));
}

TEST_P(SequenceFusionTest, TemporariesShareMemoryEvenWhileRecording) {
  constexpr int64_t kBytes = 256 * 256 * sizeof(float);
  const auto small = Reopen("memory_limit: \"2 MiB\"");
  const Tensor start = Zeros(small, {256, 256});
  Sequence sequence(small);
  sequence.Record([&] {
    y = start;
    for (int i = 0; i < 100; ++i) y = Softmax(y);
  });
  sequence.Run();
  EXPECT_EQ(y.ToVector<float>(), Floats(kBytes / sizeof(float), 1.0F / 256));
  EXPECT_LE(small->memory_stats().peak, 4 * kBytes);
  EXPECT_TRUE(MessageHas(sequence.Describe(), {"f32[256, 256]@0 -> f32[256, 256]@262144",
                                               "f32[256, 256]@262144 -> f32[256, 256]@0"}));
}

TEST_P(SequenceFusionTest, AKeptTensorThatDoesNotFitDiscardsTheRecording) {
  const auto small = Reopen("memory_limit: \"1 MiB\"");
  Sequence sequence(small);
  EXPECT_ERROR(OutOfMemory, sequence.Record([&] { y = Zeros(small, {1 << 20}); }), "4 MiB");
  EXPECT_EQ(sequence.Describe(), "");
}

TEST_P(SequenceFusionTest, FusedRandomNumbersAreNewOnEachRun) {
  Sequence sequence(device);
  sequence.Record([&] { y = FillUniform(Tensor(device, {8})) + 1; });
  const Floats first = (sequence.Run(), y.ToVector<float>());
  EXPECT_NE((sequence.Run(), y.ToVector<float>()), first);
  EXPECT_TRUE(MessageHas(sequence.Describe(), {"FillUniform+Add: random"}));
}

// Too long for one kernel's arguments.
TEST_P(SequenceFusionTest, ALongChainIsCutIntoPieces) {
  const auto body = [&] {
    y = x;
    for (int i = 0; i < 5000; ++i) y = y + 1;
  };
  EXPECT_LT(Launches(body), 100);
  EXPECT_EQ(y.ToVector<float>(), (Floats{5001, 4998, 5003, 5004}));
}

CLEAT_ON_EVERY_DEVICE(SequenceFusionTest);

}  // namespace
}  // namespace cleat::test
