#include "device/parallel.h"

#include <atomic>
#include <cstdlib>
#include <future>

#include "base/cgroup.h"
#include "base/os.h"
#include "support/devices.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

LABEL_THIS_FILE(label::kTsan);

using internal::RunParts;

TEST(Parallel, RunsEachPartOnceFromAnyThreadAndDepth) {
  const auto rounds = [] {
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> runs(2 + round % 6);
      RunParts(std::ssize(runs), [&](int part) { RunParts(2, [&](int) { ++runs[part]; }); });
      if (runs != std::vector(runs.size(), 2)) return false;
    }
    return true;
  };
  auto other = std::async(std::launch::async, rounds);
  EXPECT_TRUE(rounds());
  EXPECT_TRUE(other.get());
}

// Each part waits for the other, which one thread could not do.
TEST(Parallel, UsesSeveralThreadsAndThrowsTheEarliestError) {
  std::array<std::promise<void>, 2> begun;
  const auto meet = [&](int part) {
    begun[part].set_value();
    const auto status = begun[1 - part].get_future().wait_for(std::chrono::minutes(1));
    throw Error(status == std::future_status::ready ? "met in part " + std::to_string(part) : "");
  };
  EXPECT_ERROR(Error, RunParts(2, meet), "met in part 0");
}

TEST(Parallel, OpenMpsVariablesGiveTheDefault) {
  const auto check = [] {
    const auto threads_with = [](const char* count, const char* limit) {
      setenv("OMP_NUM_THREADS", count, /*overwrite=*/1);
      setenv("OMP_THREAD_LIMIT", limit, /*overwrite=*/1);
      return internal::DefaultThreads();
    };
    std::_Exit(threads_with("7,2", "") == 7 && threads_with("7", "3") == 3 &&
                       threads_with("many", "") == internal::os::UsableCores() &&
                       threads_with("5", "") == 5 &&
                       OpenDevice("cpu")->info().driver.ends_with(" 5 threads")
                   ? 0
                   : 1);
  };
  EXPECT_EXIT(check(), testing::ExitedWithCode(0), "");
}

TEST(Cgroups, TheTightestLimitOnTheWayDownCounts) {
  const TempFolder folder;
  for (const char* group : {"a/b", "memory", "cpu,cpuacct/c"}) {
    std::filesystem::create_directories(folder.path / group);
  }
  folder.Write("a/memory.max", "1000\n");
  folder.Write("a/b/memory.max", "max\n");
  folder.Write("a/cpu.max", "max 100000\n");
  folder.Write("a/b/cpu.max", "250000 100000\n");
  folder.Write("memory/memory.limit_in_bytes", "500\n");
  folder.Write("cpu,cpuacct/c/cpu.cfs_quota_us", "-1\n");
  folder.Write("cpu,cpuacct/c/cpu.cfs_period_us", "100000\n");
  const auto limits_of = [&](const std::string& groups) {
    const auto limits = internal::CgroupLimits::Read(folder.Write("groups", groups), folder.path);
    return std::pair(limits.memory_bytes, limits.cores);
  };
  EXPECT_EQ(limits_of("0::/a/b\n"), std::pair(uint64_t{1000}, uint64_t{3}));
  EXPECT_EQ(limits_of("4:memory:/docker/f00\n3:cpu,cpuacct:/c\n"),
            std::pair(uint64_t{500}, UINT64_MAX));
  EXPECT_EQ(limits_of("0::/\n"), std::pair(UINT64_MAX, UINT64_MAX));
}

}  // namespace
}  // namespace cleat::test
