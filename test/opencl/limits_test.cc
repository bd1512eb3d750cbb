// A device's limits, and kernels that take local memory.
#include <algorithm>

#include "opencl/runtime/api.h"
#include "support/devices.h"

namespace cleat::test {
namespace {

TEST(Limits, TheCpuHasThreadsAndNoWorkGroups) {
  const DeviceInfo info = OpenDevice("cpu { threads: 3 }")->info();
  EXPECT_EQ(info.compute_units, 3);
  EXPECT_EQ(info.max_buffer_bytes, info.memory_bytes);
  EXPECT_EQ(info.max_work_group_size, 0);
  EXPECT_EQ(info.local_memory_bytes, 0U);
  EXPECT_TRUE(info.subgroup_sizes.empty());
}

TEST(Limits, AreTheDrivers) {
  OpenclDevice device;
  const DeviceInfo info = device.info();
  const cl::Device driver = cl::Context(device.context(), true).getInfo<CL_CONTEXT_DEVICES>()[0];
  EXPECT_EQ(info.compute_units, driver.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>());
  EXPECT_EQ(info.max_buffer_bytes, driver.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>());
  EXPECT_EQ(info.max_work_group_size, driver.getInfo<CL_DEVICE_MAX_WORK_GROUP_SIZE>());
  EXPECT_EQ(info.local_memory_bytes, driver.getInfo<CL_DEVICE_LOCAL_MEM_SIZE>());
  EXPECT_TRUE(std::ranges::is_sorted(info.subgroup_sizes));
  if (info.platform.starts_with("NVIDIA")) {
    EXPECT_EQ(info.subgroup_sizes, std::vector{32});
  }
  EXPECT_THROW(device.NewBlock(info.max_buffer_bytes + 1), OutOfMemory);
}

// Each work-group reverses its part of x, through all three arrays, and adds a number.
constexpr const char* kLocalSource = R"(
__kernel void reverse(__local int* first, __global int* x, long offset, __local int* second, int added) {
  __local int own[256];
  const size_t i = get_local_id(0), mirrored = get_local_size(0) - 1 - i;
  first[i] = x[offset + get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  own[i] = first[mirrored];
  barrier(CLK_LOCAL_MEM_FENCE);
  second[i] = own[mirrored];
  barrier(CLK_LOCAL_MEM_FENCE);
  x[offset + get_global_id(0)] = second[mirrored] + added;
})";

class LocalMemoryTest : public testing::Test {
 protected:
  const std::shared_ptr<Device> device = OpenDevice("opencl");
  const Kernel reverse{device, kLocalSource, "reverse"};
  const Tensor x = Tensor::FromVector<int>(device, {0, 1, 2, 3, 4}, {5});
};

TEST_F(LocalMemoryTest, EachWorkGroupHasItsOwnAlsoInASequence) {
  const Tensor tail = Slice(x, 0, 1, 5);
  reverse.Run({4}, {LocalMemory(8), tail, LocalMemory(8), 10}, {2});
  EXPECT_EQ(x.ToVector<int>(), (std::vector{0, 12, 11, 14, 13}));
  reverse.Run({4}, {LocalMemory(8), tail, LocalMemory(8), 20}, {2});
  EXPECT_EQ(x.ToVector<int>(), (std::vector{0, 31, 32, 33, 34}));
  Sequence sequence(device);
  sequence.Record([&] { reverse.Run({4}, {LocalMemory(16), tail, LocalMemory(64), 100}, {4}); });
  sequence.Run().Run().Run();
  EXPECT_EQ(x.ToVector<int>(), (std::vector{0, 334, 333, 332, 331}));
}

TEST_F(LocalMemoryTest, MistakesAreNamed) {
  const auto run = [&](const std::vector<KernelArgument>& arguments) {
    reverse.Run({4}, arguments, {2});
  };
  const KernelArgument some = LocalMemory(8);
  EXPECT_ERROR(InvalidArgument, run({x, some, some, 0}),
               "reverse: parameter 0 is a `__local` pointer, but got a block");
  EXPECT_ERROR(InvalidArgument, run({8, x, some, 0}), "parameter 0 is a `__local` pointer",
               "a value");
  EXPECT_ERROR(InvalidArgument, run({some, some, x, 0}), "parameter 1 is not a `__local` pointer");
  EXPECT_ERROR(InvalidArgument, run({some, x, some, some}),
               "parameter 4 is not a `__local` pointer");
  EXPECT_ERROR(InvalidArgument, run({LocalMemory(0), x, some, 0}), "at least one byte");

  const uint64_t limit = device->info().local_memory_bytes;
  const std::string has = "the device has " + std::to_string(limit);
  EXPECT_ERROR(InvalidArgument, run({LocalMemory(SIZE_MAX), x, some, 0}), "parameter 0", has);
  const KernelArgument most = LocalMemory(limit / 2 + 4);
  EXPECT_ERROR(InvalidArgument, run({most, x, most, 0}), "parameter 3", has);
  // The kernel's own array counts too.
  EXPECT_ERROR(InvalidArgument, run({some, x, LocalMemory(limit - 512), 0}), "parameter 3", has);
  EXPECT_EQ(x.ToVector<int>(), (std::vector{0, 1, 2, 3, 4}));
}

}  // namespace
}  // namespace cleat::test
