#include <algorithm>
#include <numeric>
#include <random>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

constexpr std::array kPlaces = {Place::kBorrowed, Place::kHost, Place::kPinned, Place::kDevice};

std::vector<int32_t> Permutation(int64_t size, uint64_t seed) {
  std::vector<int32_t> rows(size);
  std::iota(rows.begin(), rows.end(), 0);
  std::shuffle(rows.begin(), rows.end(), std::mt19937_64(seed));
  return rows;
}

Tensor Indices(const std::shared_ptr<Device>& device, const std::vector<int32_t>& rows, Place place,
               DType dtype = kI32) {
  return Guarded(device, {std::ssize(rows)}, dtype, kStrided, {rows.begin(), rows.end()}, place)
      .tensor;
}

class TransferTest : public DeviceTest {
 protected:
  // With 4 workers, through chunks that end within rows and through mapping.
  std::vector<std::shared_ptr<Device>> Variants() const {
    if (IsCpu()) return {Reopen("cpu { threads: 4 }")};
    return {Reopen("opencl { transfer_workers: 4 transfer_chunk: '100 KB' map_transfers: false }"),
            Reopen("opencl { transfer_workers: 4 map_transfers: true }")};
  }
};

// Compared as bytes, since the harness's doubles would take too long at this size.
void CheckWholeMatrix(const std::shared_ptr<Device>& device, DType dtype, Place from, Place to) {
  constexpr int64_t kSize = 1000;
  const size_t row_bytes = kSize * SizeOf(dtype);
  std::vector<uint8_t> bytes(kSize * row_bytes);
  std::minstd_rand generator;
  // No byte makes a float's exponent all ones.
  for (uint8_t& byte : bytes) byte = (generator() >> 8) & (dtype == kBool ? 1 : 0x3f);
  const auto matrix = [&](Place place) {
    return Tensor::OverBlock(device, BlockIn(*device, place, bytes.size()), {kSize, kSize}, dtype);
  };
  const Tensor source = matrix(from);
  const Tensor destination = matrix(to);
  device->CopyDataFromHostPtr(source.block(), bytes.data(), bytes.size());

  Stream stream(device);
  for (const int form : {0, 1, 2, 3}) {
    const bool permuted = form % 2 == 1;
    const bool blocking = form < 2;
    const std::vector<int32_t> gather = Permutation(kSize, form);
    const std::vector<int32_t> scatter = Permutation(kSize, form + 9);
    const Place lists = blocking ? Place::kHost : Place::kDevice;
    const RowIndices rows =
        permuted ? RowIndices{Indices(device, gather, lists), Indices(device, scatter, lists)}
                 : RowIndices{};
    Sequence pipe(device);
    pipe.Record([&] { CopyRows(destination, source, rows); });
    std::vector<uint8_t> actual(bytes.size(), 0xff);
    device->CopyDataFromHostPtr(destination.block(), actual.data(), actual.size());
    if (blocking) {
      pipe.Run();
    } else {
      const StreamScope scope(stream);
      pipe.RunAsync();
    }
    device->CopyDataToHostPtr(actual.data(), destination.block(), actual.size());
    for (int64_t i = 0; i < kSize; ++i) {
      ASSERT_TRUE(std::equal(&bytes[(permuted ? gather[i] : i) * row_bytes],
                             &bytes[(permuted ? gather[i] : i) * row_bytes] + row_bytes,
                             &actual[(permuted ? scatter[i] : i) * row_bytes]))
          << ToString(dtype) << " from place " << static_cast<int>(from) << " to "
          << static_cast<int>(to) << ", form " << form << ", row " << i;
    }
  }
  device->FreeBlock(source.block());
  device->FreeBlock(destination.block());
}

TEST_P(TransferTest, EveryPairOfPlacesPlainAndPermutedBlockingAndOnAStream) {
  for (const auto& variant : Variants()) {
    for (const DType dtype : {kF32, kI32, kBool}) {
      for (const Place from : kPlaces) {
        for (const Place to : kPlaces) CheckWholeMatrix(variant, dtype, from, to);
      }
    }
  }
}

LABELED_TEST_P(TransferTest, EveryTypeConvertsOnTheWay, label::kAvx2) {
  const Values values = RandomValues(70001, kBool, 0, 1, 1);
  const auto chunked = Variants()[0];
  for (const DType dtype : {kF64, kF32, kF16, kBF16, kI64, kI32, kI16, kI8, kU8, kBool}) {
    const Guarded there(chunked, {70001}, kF32, kShifted);
    const Guarded back(chunked, {70001}, dtype, kStrided, {}, Place::kBorrowed);
    Copy(there.tensor, Guarded(chunked, {70001}, dtype, kShifted, values, Place::kBorrowed).tensor);
    Copy(back.tensor, there.tensor);
    EXPECT_TRUE(AreNear(there.Read(), values)) << ToString(dtype);
    EXPECT_TRUE(AreNear(back.Read(), values)) << ToString(dtype);
  }
}

// The slots start at 64 KiB and grow to a chunk, 2 MiB by default, and each worker has two.
TEST_P(TransferTest, SizesAroundASlotAndTheRingHaveRightEnds) {
  const auto staged =
      IsCpu() ? device : Reopen("opencl { transfer_workers: 2 map_transfers: false }");
  std::vector<uint8_t> bytes((8 << 20) + 2);
  std::minstd_rand generator;
  for (uint8_t& byte : bytes) byte = generator() >> 8;
  Block* block = staged->NewBlock(bytes.size() + 3);
  for (const size_t edge : {64 << 10, 2 << 20, 8 << 20}) {
    for (const size_t size : {edge - 1, edge, edge + 1}) {
      const auto first = bytes.begin() + static_cast<int64_t>(size % 2);
      std::vector<uint8_t> back(size);
      staged->CopyDataFromHostPtr(block, &*first, size, 3);
      staged->CopyDataToHostPtr(back.data(), block, size, 3);
      EXPECT_TRUE(std::equal(back.begin(), back.end(), first)) << size;
    }
  }
}

// Five rows of a strided source go to five of the seven of a strided destination of another type.
void CheckSomeRows(const std::shared_ptr<Device>& from_device, Place from,
                   const std::shared_ptr<Device>& to_device, Place to, bool with_bad_index) {
  const Values values = RandomValues(36, kBF16, -9, 9, 1);
  const Guarded source(from_device, {6, 2, 3}, kF32, kStrided, values, from);
  for (const bool gather_is_bad : {false, true}) {
    std::vector<int32_t> gather = {5, 0, 0, 3, 2};
    std::vector<int32_t> scatter = {6, 1, 0, 4, 3};
    Values expected(42, 7);
    for (size_t i = 0; i < gather.size(); ++i)
      std::copy_n(&values[gather[i] * 6], 6, &expected[scatter[i] * 6]);
    if (with_bad_index) (gather_is_bad ? gather[4] : scatter[4]) = gather_is_bad ? 6 : -1;

    const Guarded destination(to_device, {7, 2, 3}, kBF16, kTransposed, Values(42, 7), to);
    const RowIndices rows{Indices(to_device, gather, to, kI64),
                          Indices(from_device, scatter, from)};
    Sequence pipe(gather_is_bad && from_device->id() >= 0 ? from_device
                  : to_device->id() >= 0                  ? to_device
                                                          : from_device);
    pipe.Record([&] { CopyRows(destination.tensor, source.tensor, rows); });
    if (with_bad_index) {
      EXPECT_ERROR(InvalidArgument, pipe.Run(), gather_is_bad ? "[0, 6), got 6" : "[0, 7), got -1",
                   "position 4");
    } else {
      pipe.Run();
    }
    const Values actual = destination.Read();
    if (with_bad_index) std::copy_n(&actual[18], 6, &expected[18]);  // Unspecified.
    EXPECT_TRUE(AreNear(actual, expected))
        << "from place " << static_cast<int>(from) << " to " << static_cast<int>(to);
  }
}

LABELED_TEST_P(TransferTest, SomeRowsMoveAndAnIndexOutOfRangeIsThrownButNeverFollowed,
               label::kOtherDrivers) {
  for (const auto& variant : Variants()) {
    for (const Place from : kPlaces) {
      for (const Place to : kPlaces) {
        for (const bool bad : {false, true}) CheckSomeRows(variant, from, variant, to, bad);
      }
    }
  }
}

LABELED_TEST_P(TransferTest, APipeGoesBetweenDevices, label::kTwoDevices) {
  for (const std::string& spec : DeviceSpecs()) {
    CheckSomeRows(device, Place::kDevice, OpenDevice(spec), Place::kDevice, false);
  }
}

TEST_P(TransferTest, APipeSeesNewIndicesOnEveryRunAndAllocatesNothing) {
  const Tensor source = Guarded(device, {3}, kF32, kAligned, {10, 11, 12}, Place::kHost).tensor;
  const Tensor index = Zeros(device, {1}, kI32);
  const Tensor result(device, {1});
  Sequence pipe(device);
  pipe.Record([&] { CopyRows(result, source, {.gather = index}); }).Run();
  const auto driver_calls = [&] {
    return device->memory_stats().driver_calls + device->memory_stats(Place::kHost).driver_calls +
           device->memory_stats(Place::kPinned).driver_calls;
  };
  const uint64_t before = driver_calls();
  for (const int row : {2, 3, 1}) {
    Fill(index, row);
    pipe.RunAsync();
    if (row == 3) {
      EXPECT_ERROR(InvalidArgument, device->Sync(), "CopyRows", "got 3");
    } else {
      EXPECT_EQ(result.Item<int>(), 10 + row);
    }
  }
  EXPECT_EQ(driver_calls(), before);
}

LABELED_TEST_P(TransferTest, RowsMayBePermutedInPlace, label::kOtherDrivers) {
  const Tensor x = Tensor::FromVector<float>(device, {1, 2, 3}, {3});
  CopyRows(x, x, {.gather = Indices(device, {2, 0, 1}, Place::kHost)});
  EXPECT_EQ(x.ToVector<int>(), (std::vector{3, 1, 2}));
  EXPECT_ERROR(InvalidArgument, CopyRows(x, x, {.gather = Indices(device, {0}, Place::kHost)}),
               "f32[1] and f32[3]");
  EXPECT_ERROR(InvalidArgument, CopyRows(x, x, {.scatter = Zeros(device, {3})}), "integers");
}

CLEAT_ON_EVERY_DEVICE(TransferTest);

}  // namespace
}  // namespace cleat::test
