#include "support/devices.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "cleat/device_spec.pb.h"

namespace cleat::test {

const std::vector<std::string>& DeviceSpecs() {
  static const std::vector<std::string> kSpecs = [] {
    const char* chosen = std::getenv("CLEAT_DEVICE");
    if (chosen != nullptr && *chosen != '\0') return std::vector<std::string>{chosen};
    std::vector<std::string> specs;
    for (const DeviceInfo& info : ListDevices()) specs.push_back(info.spec);
    return specs;
  }();
  return kSpecs;
}

std::string NameOfSpec(const testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

std::shared_ptr<Device> DeviceTest::Reopen(const std::string& fields) const {
  DeviceSpec spec = device->spec();
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(fields, &spec)) << fields;
  return OpenDevice(spec);
}

bool DeviceTest::Has(DType dtype) const {
  const std::vector<std::string> precisions = device->info().precisions;
  return !IsFloating(dtype) ||
         std::count(precisions.begin(), precisions.end(), ToString(dtype)) > 0;
}

testing::AssertionResult MessageHas(const std::string& message,
                                    const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    if (message.find(part) == std::string::npos) {
      return testing::AssertionFailure() << "\"" << part << "\" is not in: " << message;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace cleat::test
