// The tests of this folder pass as one rank. project/ranks_test.py runs them as several.
#pragma once

#include "cleat/dist.h"
#include "support/devices.h"

namespace cleat::test {

// Rank 0 has the CPU, and the others OpenCL, if there is any.
class RankTest : public testing::Test {
 protected:
  const int rank = dist::Rank();
  const int size = dist::WorldSize();
  const std::shared_ptr<Device> device =
      OpenDevice(rank == 0 || DeviceSpecs().back() == "cpu" ? "cpu { threads: 1 }" : "opencl");
};

}  // namespace cleat::test
