#include <chrono>
#include <optional>

#include "support/devices.h"
#include "support/process.h"

namespace cleat::test {
namespace {

// Nothing waits between the steps. A leak of 32 bytes for each of a million would break the bound.
void ExpectFlatMemory(int steps, const std::function<void()>& step) {
  for (int i = 0; i < 10'000; ++i) step();
  const int64_t before = ResidentBytes();
  for (int i = 0; i < steps; ++i) step();
  EXPECT_LT(ResidentBytes() - before, 30 << 20);
}

using LeakTest = DeviceTest;

TEST_P(LeakTest, HostMemoryStaysFlatOverAMillionOps) {
  Tensor x = Zeros(device, {4});
  ExpectFlatMemory(1'000'000, [&] { x = x + 1; });
  EXPECT_EQ(Max(x).Item<int>(), 1'010'000);
}

TEST_P(LeakTest, HostMemoryStaysFlatOverUploadsWithNoDownload) {
  const auto chunked = IsCpu() ? device : Reopen("opencl { map_transfers: false }");
  const Tensor x(chunked, {16384});
  for (const Place place : {Place::kHost, Place::kPinned}) {
    const Tensor host = Copy(Tensor(chunked, {16384}, DType::kF32, place), Fill(x, 1));
    ExpectFlatMemory(10'000, [&] { Copy(x, host); });
  }
}

// With a kernel object for each launch, PoCL would take many minutes to free them.
TEST_P(LeakTest, ASequenceOfAHundredThousandMatmulsRunsAgainAndIsFreed) {
  const Tensor x = Tensor::FromVector<float>(device, {1, 2, 3}, {1, 3});
  const Tensor rotation = Tensor::FromVector<float>(device, {0, 1, 0, 0, 0, 1, 1, 0, 0}, {3, 3});
  Tensor y = x;
  std::optional<Sequence> sequence(device);
  sequence->Record([&] {
    for (int i = 0; i < 100'000; ++i) y = MatMul(y, rotation);
  });
  for (const float scale : {2.F, 4.F, 8.F}) {
    Multiply(x, 2, x);
    sequence->Run();
    EXPECT_EQ(y.ToVector<float>(), (std::vector{3 * scale, scale, 2 * scale}));
  }
  const auto start = std::chrono::steady_clock::now();
  sequence.reset();
  EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::minutes(1));
}

CLEAT_ON_EVERY_DEVICE(LeakTest);

}  // namespace
}  // namespace cleat::test
