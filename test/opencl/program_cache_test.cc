#include "opencl/program_cache.h"

#include "opencl/runtime.h"
#include "support/devices.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

namespace fs = std::filesystem;
using internal::opencl::ProgramSource;

class ProgramCacheTest : public testing::Test {
 protected:
  ProgramCacheTest() {
    SetLogHandler([this](LogLevel, std::string_view text) { log += text; });
  }
  ~ProgramCacheTest() override { SetLogHandler({}); }

  // Builds and runs a kernel that writes `value`. Returns whether it had to be compiled.
  bool Compiles(int value, const fs::path& cache) {
    log.clear();
    ProgramSource source{"mine"};
    source.Define("VALUE", value);
    source.text += "__kernel void put(__global int* out) { *out = VALUE; }";
    cl::Kernel kernel(BuildProgram(runtime->context(), runtime->device(), source, cache), "put");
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

TEST_F(ProgramCacheTest, ADamagedFileIsReplaced) {
  Compiles(1, folder.path);
  const fs::path file = fs::directory_iterator(folder.path)->path();
  fs::resize_file(file, fs::file_size(file) - 9);
  EXPECT_TRUE(Compiles(1, folder.path));
  EXPECT_FALSE(Compiles(1, folder.path));
}

TEST_F(ProgramCacheTest, AFolderThatCannotBeMadeOnlyWarns) {
  EXPECT_TRUE(Compiles(1, fs::path(folder.Write("a file", "")) / "cache"));
  EXPECT_TRUE(MessageHas(log, {"cannot write to the program cache"}));
}

TEST_F(ProgramCacheTest, ABuildFailureShowsTheCompilersLog) {
  const ProgramSource source{"broken", "__kernel void f() { no_such_name = 1; }"};
  EXPECT_ERROR(DeviceFailure,
               BuildProgram(runtime->context(), runtime->device(), source, folder.path),
               "\"broken\" did not build", "no_such_name");
  EXPECT_TRUE(fs::is_empty(folder.path));
}

}  // namespace
}  // namespace cleat::test
