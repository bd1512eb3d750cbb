// Opens OpenCL devices with a given tuning table, and gathers their warnings.
#pragma once

#include "opencl/runtime/device_list.h"
#include "support/devices.h"
#include "support/temp_folder.h"
#include "support/tuning_table.h"

namespace cleat::test {

namespace opencl = internal::opencl;

inline constexpr const char* kDirect =
    "kind: PORTABLE m: 8 n: 8 k: 16 each_m: 2 each_n: 4 vector_width: 4";

class TuningTest : public testing::Test {
 protected:
  TuningTest() {
    SetLogHandler([&](LogLevel level, std::string_view text) {
      warnings += level == LogLevel::kWarning ? text : "";
    });
  }
  ~TuningTest() override { SetLogHandler({}); }

  std::shared_ptr<Device> OpenWith(const std::string& table, const std::string& fields = "") {
    // A new name each time, since a warning is not repeated.
    const std::string path = folder.Write(std::to_string(++tables) + ".table", table);
    return OpenDevice("opencl { " + fields + " tuning_table: \"" + path + "\" }");
  }

  // Checks a product of ones, and returns its launches.
  static std::string Multiply(const std::shared_ptr<Device>& device, int64_t size,
                              DType dtype = DType::kF32, bool transposes = true) {
    const Tensor x =
        Tensor::FromVector(device, std::vector<float>(size * size, 1), {size, size}, dtype);
    Tensor y;
    Sequence sequence(device);
    sequence.Record([&] { y = MatMul(x, transposes ? Transpose(x) : x); }).Run();
    EXPECT_EQ(y.ToVector<int64_t>(), std::vector(size * size, size));
    return sequence.Describe();
  }

  const TempFolder folder;
  const DeviceInfo info = OpenDevice("opencl")->info();
  const opencl::PhysicalDevice& physical = opencl::PhysicalDevices().at(0);
  std::string warnings;
  int tables = 0;
};

}  // namespace cleat::test
