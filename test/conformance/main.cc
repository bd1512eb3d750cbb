// Checks every device, or one.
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
  arguments.push_back(nullptr);
  cleat::test::InitTests(static_cast<int>(arguments.size()) - 1, arguments.data());
  return RUN_ALL_TESTS();
} catch (const cleat::Error& error) {
  std::fprintf(stderr,
               "cleat-conformance: %s\n"
               "usage: cleat-conformance [--device SPEC] [--label NAME]... [--gtest_...]\n",
               error.what());
  return 2;
}
