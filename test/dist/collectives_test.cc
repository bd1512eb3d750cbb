#include <cmath>

#include "ranks.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kRanks);

using dist::Combine;
using Numbers = std::vector<double>;

class DistCollectives : public RankTest {
 protected:
  Tensor Of(const Numbers& values, DType dtype = DType::kF32) const {
    return Tensor::FromVector(device, values, {std::ssize(values)}, dtype);
  }

  // (0, 1, ... 250, 0, 1, ...) times `factor`: no chunk is like another.
  Tensor Ramp(int64_t count, double factor, Place place) const {
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i)
      values[i] = static_cast<float>(factor * static_cast<double>(i % 251));
    return Copy(Tensor(device, {count}, DType::kF32, place),
                Tensor::FromVector(device, values, {count}));
  }

  const double own = rank + 1;
  const double ranks = size;
  const double total = ranks * (ranks + 1) / 2;
};

TEST_F(DistCollectives, CombineEveryType) {
  for (const DType dtype :
       {DType::kF32, DType::kBF16, DType::kF16, DType::kI32, DType::kI64, DType::kU8}) {
    const auto combined = [&](Combine combine) {
      return dist::AllReduce(Of({1, own}, dtype), combine).ToVector<double>();
    };
    EXPECT_EQ(combined(Combine::kSum), (Numbers{ranks, total}));
    EXPECT_EQ(combined(Combine::kMax), (Numbers{1, ranks}));
    EXPECT_EQ(combined(Combine::kMin), (Numbers{1, 1}));
    if (IsFloating(dtype)) {
      EXPECT_EQ(combined(Combine::kMean), (Numbers{1, total / ranks}));
    }
  }
  EXPECT_TRUE(std::isnan(
      dist::AllReduce(Of({rank == size - 1 ? NAN : 1.0}), Combine::kMax).Item<double>()));
}

TEST_F(DistCollectives, HalvesAreAddedInF32) {
  // In bf16, 256 + 1 is 256.
  EXPECT_EQ(dist::AllReduce(Of({rank == 0 ? 256.0 : 1.0}, DType::kBF16)).Item<double>(),
            Of({255 + ranks}, DType::kBF16).Item<double>());
}

TEST_F(DistCollectives, TensorsOfSeveralChunksArriveFromEveryPlace) {
  for (const int64_t count : {0, 1, (3 << 19) + 5}) {
    for (const Place place : {Place::kDevice, Place::kHost, Place::kPinned}) {
      const auto ramp = [&](double factor) { return Ramp(count, factor, place); };
      EXPECT_TRUE(dist::AllReduce(ramp(own)).ToVector<float>() == ramp(total).ToVector<float>());
      EXPECT_TRUE(dist::Broadcast(ramp(own), size - 1).ToVector<float>() ==
                  ramp(ranks).ToVector<float>());
      const Tensor all = dist::AllGather(ramp(own));
      ASSERT_EQ(all.shape(), (Shape{size, count}));
      for (int each = 0; each < size; ++each) {
        EXPECT_TRUE(Slice(all, 0, each, each + 1).ToVector<float>() ==
                    ramp(each + 1).ToVector<float>());
      }
    }
  }
}

TEST_F(DistCollectives, AViewChangesOnlyItsOwnElements) {
  const Tensor x = Reshape(Of({own, own, 2 * own, own}), {2, 2});
  dist::AllReduce(Slice(x, 1, 0, 1));
  EXPECT_EQ(x.ToVector<double>(), (Numbers{total, own, 2 * total, own}));
  dist::Broadcast(Slice(x, 1, 1, 2));
  EXPECT_EQ(x.ToVector<double>(), (Numbers{total, 1, 2 * total, 1}));
}

TEST_F(DistCollectives, TheyAreOrderedLikeOtherOpsOnAnyStream) {
  const Tensor x = Of({0});
  const Tensor y = Of({own});
  Stream stream(device);
  for (int round = 0; round < 20; ++round) {
    Fill(x, own + round);
    {
      const StreamScope scope(stream);
      dist::AllReduce(x);
    }
    dist::Broadcast(y);
    Add(y, x, y);
  }
  EXPECT_EQ(y.Item<double>(), 1 + 20 * total + 190 * ranks);
}

TEST_F(DistCollectives, ARecordedOneSetsOutAsSoonAsItsInputIsReady) {
  const Tensor x = Of({own});
  const Tensor square = FillUniform(Tensor(device, {8, 8}));
  Tensor sum;
  Tensor product;
  Sequence step(device);
  step.Record([&] {
    sum = x * 2;
    product = MatMul(square, square);
    dist::AllReduce(sum);
  });
  for (int run = 1; run <= 3; ++run) {
    Fill(x, own * run);
    step.Run();
    EXPECT_EQ(sum.Item<double>(), 2 * total * run);
  }
  if (size == 1) return;
  const std::string launches = step.Describe();
  EXPECT_LT(launches.find("MPI, start"), launches.find("MatMul")) << launches;
  EXPECT_LT(launches.find("MatMul"), launches.find("MPI, wait")) << launches;
}

TEST_F(DistCollectives, BadArgumentsAreRefusedBeforeAnyoneWaits) {
  EXPECT_ERROR(InvalidArgument, dist::Broadcast(Of({1}), size), "the root must be in");
  EXPECT_ERROR(InvalidArgument, dist::AllReduce(Of({1}, DType::kI32), Combine::kMean),
               "cannot take the mean");
  EXPECT_ERROR(InvalidArgument, dist::AllGather(Tensor()), "AllGather");
  EXPECT_ERROR(InvalidArgument, Sequence(device).Record(dist::Barrier), "Sequence::Record");
  EXPECT_ERROR(InvalidArgument, dist::World().SharePieces(Of({1}), std::vector<int64_t>(size, 2)),
               "add up to 1");
}

TEST_F(DistCollectives, RanksThatAreOutOfStepAllHearOfItAndCanGoOn) {
  if (size > 1) {
    EXPECT_ERROR(InvalidArgument, dist::AllReduce(Of(Numbers(rank + 1))).ToVector<double>(),
                 "out of step", "rank 0 is at AllReduce of f32[1]",
                 "rank 1 at AllReduce of f32[2]");
  }
  dist::Barrier();
  EXPECT_EQ(dist::AllReduce(Of({1})).Item<double>(), ranks);
}

}  // namespace
}  // namespace cleat::test
