#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "opencl/programs/program_build.h"
#include "opencl/runtime/runtime.h"
#include "support/devices.h"
#include "support/full_disk.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

namespace fs = std::filesystem;
using internal::opencl::ProgramCache;
using internal::opencl::ProgramSource;

class ProgramCacheTest : public testing::Test {
 protected:
  ProgramCacheTest() {
    SetLogHandler([this](LogLevel, std::string_view text) { log += text; });
  }
  ~ProgramCacheTest() override { SetLogHandler({}); }

  // Builds and runs a kernel that writes `value`. Returns whether it had to be compiled.
  bool Compiles(int value, const fs::path& cache, uint64_t limit = 1 << 30) {
    log.clear();
    ProgramSource source{"mine"};
    source.Define("VALUE", value);
    source.text += "__kernel void put(__global int* out) { *out = VALUE; }";
    cl::Kernel kernel(BuildProgram(runtime->context(), runtime->device(), source, {cache, limit}),
                      "put");
    int result = 0;
    const cl::Buffer buffer = runtime->NewBuffer(sizeof result, &result);
    kernel.setArg(0, buffer);
    runtime->service_queue().enqueueNDRangeKernel(kernel, cl::NullRange, 1);
    runtime->service_queue().enqueueReadBuffer(buffer, CL_TRUE, 0, sizeof result, &result);
    EXPECT_EQ(result, value);
    return log.find("compiling mine") != std::string::npos;
  }

  const std::shared_ptr<internal::opencl::Runtime> runtime =
      internal::opencl::Runtime::For(internal::opencl::PhysicalDevices().at(0));
  const TempFolder folder;
  std::string log;
};

TEST_F(ProgramCacheTest, AProgramIsCompiledOnceForEachSource) {
  EXPECT_TRUE(Compiles(1, folder.path / "new"));
  EXPECT_FALSE(Compiles(1, folder.path / "new"));
  EXPECT_TRUE(Compiles(2, folder.path / "new"));
}

TEST_F(ProgramCacheTest, OneBuilderOfAProgramWaitsForAnother) {
  const internal::opencl::ProgramCache cache{folder.path / "new", 1000};
  auto first = cache.Reserve("a");
  EXPECT_NE(cache.Reserve("b"), nullptr);
  auto second = std::async(std::launch::async, [&] { return cache.Reserve("a"), cache.Find("a"); });
  second.wait_for(std::chrono::milliseconds(100));
  cache.Store("a", "binary");
  first.reset();
  EXPECT_EQ(second.get(), "binary");
  EXPECT_EQ(std::distance(fs::directory_iterator(cache.folder), {}), 1);
}

TEST_F(ProgramCacheTest, ADamagedFileIsReplaced) {
  Compiles(1, folder.path);
  const fs::path file = fs::directory_iterator(folder.path)->path();
  fs::resize_file(file, fs::file_size(file) - 9);
  EXPECT_TRUE(Compiles(1, folder.path));
  EXPECT_FALSE(Compiles(1, folder.path));
}

TEST_F(ProgramCacheTest, AFolderThatCannotBeMadeOnlyWarns) {
  EXPECT_TRUE(Compiles(1, fs::path(folder.Write("a file", "")) / "cache"));
  EXPECT_TRUE(MessageHas(log, {"compiled on every run", "Not a directory"}));
}

TEST_F(ProgramCacheTest, AFullDiskOnlyWarns) {
  const ProgramCache cache{folder.path, 1 << 30};
  {
    const FullDisk full;
    cache.Store("key", std::string(1 << 16, 'x'));
  }
  EXPECT_TRUE(MessageHas(log, {"compiled on every run", "File too large"}));
  EXPECT_TRUE(fs::is_empty(folder.path));
}

TEST_F(ProgramCacheTest, AReadOnlyFolderIsStillRead) {
  const ProgramCache cache{folder.path, 1 << 30};
  cache.Store("old", "binary");
  fs::permissions(folder.path, fs::perms::owner_read | fs::perms::owner_exec);
  // Root ignores permissions. Capabilities belong to a thread, so this one gives them up.
  std::thread([&] {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> none{};
    syscall(SYS_capset, &header, none.data());
    cache.Store("new", "binary");
    EXPECT_EQ(cache.Find("old"), "binary");
  }).join();
  fs::permissions(folder.path, fs::perms::owner_all);
  EXPECT_EQ(cache.Find("new"), std::nullopt);
  EXPECT_TRUE(MessageHas(log, {"compiled on every run", "Permission denied"}));
}

TEST_F(ProgramCacheTest, PastItsLimitItDropsWhatWasUnusedForLongest) {
  const ProgramCache cache{folder.path, 3500};
  const std::string binary(1000, 'x');
  const fs::path other = folder.Write(std::string(32, 'a'), std::string(9000, 'y'));
  for (const char* key : {"a", "b", "c"}) {
    cache.Store(key, binary);
    for (const auto& file : fs::directory_iterator(folder.path)) {
      fs::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
    }
  }
  EXPECT_EQ(cache.Find("a"), binary);
  cache.Store("d", binary);
  cache.Store("larger than all", std::string(4000, 'x'));
  std::string kept;
  for (const char* key : {"a", "b", "c", "d", "larger than all"})
    kept += cache.Find(key) ? key : "";
  EXPECT_EQ(kept, "acd");
  ProgramCache{folder.path, 0}.Store("e", binary);
  EXPECT_EQ(cache.Find("a"), std::nullopt);
  EXPECT_TRUE(fs::exists(other));
}

TEST_F(ProgramCacheTest, ABuildFailureShowsTheCompilersLog) {
  const ProgramSource source{"broken", "__kernel void f() { no_such_name = 1; }"};
  EXPECT_ERROR(DeviceFailure,
               BuildProgram(runtime->context(), runtime->device(), source, {folder.path, 1 << 30}),
               "\"broken\" did not build", "no_such_name");
  EXPECT_TRUE(fs::is_empty(folder.path));
}

}  // namespace
}  // namespace cleat::test
