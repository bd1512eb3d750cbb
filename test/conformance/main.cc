// cleat-conformance [--device SPEC] [GoogleTest's flags]: checks every device, or one.
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "support/devices.h"

int main(int argc, char** argv) try {
  // GoogleTest lists the devices as it starts, so the choice has to be made first.
  std::vector<char*> arguments;
  for (int i = 0; i < argc; ++i) {
    if (std::string_view(argv[i]) == "--device" && i + 1 < argc) {
      setenv("CLEAT_DEVICE", argv[++i], /*overwrite=*/1);
    } else {
      arguments.push_back(argv[i]);
    }
  }
  for (const std::string& spec : cleat::test::DeviceSpecs()) {
    const cleat::DeviceInfo info = cleat::OpenDevice(spec)->info();
    std::printf("%s: %s, %s\n", spec.c_str(), info.name.c_str(), info.driver.c_str());
  }
  int count = static_cast<int>(arguments.size());
  arguments.push_back(nullptr);
  testing::InitGoogleTest(&count, arguments.data());
  if (count > 1)
    throw cleat::InvalidArgument("usage: cleat-conformance [--device SPEC] [--gtest_...]");
  return RUN_ALL_TESTS();
} catch (const cleat::Error& error) {
  std::fprintf(stderr, "cleat-conformance: %s\n", error.what());
  return 2;
}
