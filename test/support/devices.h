// The devices that tests run on.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "cleat/cleat.h"
#include "support/labels.h"

namespace cleat::test {

// Every device of this machine, or only the one that CLEAT_DEVICE names.
const std::vector<std::string>& DeviceSpecs();

// "cpu", "opencl_0": a spec as part of a test's name.
std::string NameOfSpec(const testing::TestParamInfo<std::string>& info);

class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  // The same device again, with more fields in its spec, such as "seed: 7".
  std::shared_ptr<Device> Reopen(const std::string& fields) const;

  bool IsCpu() const { return device->id() < 0; }
  bool Has(DType dtype) const;

  const std::shared_ptr<Device> device = OpenDevice(GetParam());
};

}  // namespace cleat::test

#define CLEAT_ON_EVERY_DEVICE(Suite)                                                 \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(cleat::test::DeviceSpecs()), \
                           cleat::test::NameOfSpec)

// A function underneath, since gMock's matchers are slow to compile.
#define EXPECT_ERROR(Type, statement, ...) \
  EXPECT_TRUE(                             \
      cleat::test::MessageHas(cleat::test::MessageOf<Type>([&] { statement; }), {__VA_ARGS__}))

namespace cleat::test {

template <typename Exception>
std::string MessageOf(const std::function<void()>& statement) {
  try {
    statement();
  } catch (const Exception& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

testing::AssertionResult MessageHas(const std::string& message,
                                    const std::vector<std::string>& parts);

}  // namespace cleat::test
