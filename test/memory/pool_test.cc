#include "memory/pool.h"

#include <random>

#include "support/devices.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kTsan);

constexpr size_t kKiB = 1024;
using PoolTest = DeviceTest;

TEST_P(PoolTest, AWarmPoolServesNearbySizesWithoutTheDriver) {
  device->FreeBlock(device->NewBlock(1000 * kKiB));
  for (const size_t size : {1000 * kKiB, 1010 * kKiB, 900 * kKiB}) {
    Block* block = device->NewBlock(size);
    EXPECT_EQ(block->size(), size);
    device->FreeBlock(block);
  }
  EXPECT_EQ(device->memory_stats().driver_calls, 1U);
  device->NewBlock(kKiB);  // Too small to take it.
  EXPECT_EQ(device->memory_stats().driver_calls, 2U);
}

TEST_P(PoolTest, StatisticsFollowBlocksAndTrimEmptiesTheCache) {
  Block* block = device->NewBlock(64 * kKiB);
  device->NewBlock(16 * kKiB);
  device->FreeBlock(block);
  const MemoryStats stats = device->memory_stats();
  EXPECT_EQ(stats.in_use, 16 * kKiB);
  EXPECT_EQ(stats.cached, 64 * kKiB);
  EXPECT_EQ(stats.peak, 80 * kKiB);
  device->TrimMemory();
  EXPECT_EQ(device->memory_stats().cached, 0U);
}

TEST_P(PoolTest, TheLimitHoldsAndIdleMemoryMakesRoom) {
  const auto limited = Reopen("memory_limit: '1 MiB'");
  Block* first = limited->NewBlock(600 * kKiB);
  EXPECT_ERROR(OutOfMemory, limited->NewBlock(600 * kKiB), "asked for 600 KiB", "608 KiB in use",
               "limit of 1 MiB");
  limited->FreeBlock(first);
  EXPECT_EQ(limited->NewBlock(1024 * kKiB)->size(), 1024 * kKiB);
  EXPECT_EQ(limited->memory_stats().cached, 0U);
}

TEST_P(PoolTest, RoundingNeverMakesARequestFail) {
  EXPECT_EQ(Reopen("memory_limit: '1000001'")->NewBlock(1000001)->size(), 1000001U);
}

TEST_P(PoolTest, AnImpossibleBlockIsRefusedWithTheLargestSize) {
  EXPECT_ERROR(OutOfMemory, device->NewBlock(SIZE_MAX), "16 EiB", "largest possible block");
}

CLEAT_ON_EVERY_DEVICE(PoolTest);

constexpr size_t kMiB = kKiB * kKiB;

// Its memory has no bytes, so any size is cheap.
std::shared_ptr<internal::Pool> PoolOfNothing() {
  return std::make_shared<internal::Pool>(
      internal::Pool::Settings{Place::kHost, SIZE_MAX / 4, SIZE_MAX / 4},
      [](size_t) { return std::make_unique<internal::Memory>(); });
}

TEST(Pool, HoldsAtMostTwiceThePeakAnd64MiB) {
  const auto pool = PoolOfNothing();
  std::mt19937 generator(1);
  std::array<internal::BlockHandle, 6> blocks;
  size_t peak = 0;
  for (size_t turn = 1; turn < 5000; ++turn) {
    internal::BlockHandle& block = blocks[generator() % blocks.size()];
    block.reset();
    block = pool->NewBlock(1 + generator() % (turn * 40 * kKiB));
    size_t needed = 0;
    for (const auto& each : blocks) needed += each ? each->size() : 0;
    peak = std::max(peak, needed);
    ASSERT_LE(pool->counters().in_use + pool->counters().cached, 2 * peak + 64 * kMiB) << turn;
  }
}

TEST(Pool, AWarmStepCallsNoDriverWhateverCameBefore) {
  const auto pool = PoolOfNothing();
  // Each size by itself, in either order, and then as a backward pass holds them.
  for (const int kind : {0, 1, 2}) {
    const auto step = [&] {
      std::vector<internal::BlockHandle> held;
      for (size_t i = 0; i < 20; ++i) {
        if (kind < 2) held.clear();
        held.push_back(pool->NewBlock((kind == 1 ? 101 - 4 * i : 20 + 4 * i + kind) * kMiB));
      }
    };
    for (int warm_up = 0; warm_up < 3; ++warm_up) step();
    const uint64_t calls = pool->counters().driver_calls;
    step();
    EXPECT_EQ(pool->counters().driver_calls, calls) << kind;
  }
}

TEST(Pool, ReleasesItsCacheAndRetriesWhenTheDriverRefuses) {
  std::shared_ptr<internal::Pool> pool;
  int calls = 0;
  const auto allocate = [&](size_t size) {
    return ++calls == 2 || calls > 3 ? nullptr : internal::AllocateHostMemory(size);
  };
  pool = std::make_shared<internal::Pool>(internal::Pool::Settings{Place::kHost, 1 << 20, 1 << 20},
                                          allocate);
  pool->NewBlock(kKiB);
  const internal::BlockHandle block = pool->NewBlock(8 * kKiB);
  EXPECT_EQ(calls, 3);
  EXPECT_EQ(pool->counters().cached, 0U);
  EXPECT_ERROR(OutOfMemory, pool->NewBlock(kKiB), "the driver has no more");
}

}  // namespace
}  // namespace cleat::test
