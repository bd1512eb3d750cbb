#include "precision.h"

#include "base/text.h"
#include "cleat/platform.h"

namespace cleat::command {

Precision::Precision(std::string_view precision_name)
    : name(internal::Lowercase(precision_name)),
      weights(name == "f64" ? DType::kF64 : DType::kF32),
      working(name == "bf16" ? DType::kBF16 : weights) {}

std::shared_ptr<Device> Precision::Open(const internal::LocatedSpec& located,
                                        std::string_view prefix) const {
  DeviceSpec spec = located.spec;
  if (name == "tf32" && spec.has_opencl()) spec.mutable_opencl()->set_allow_tf32(true);
  return located.origin.Locate([&] { return OpenDevice(spec); }, prefix);
}

}  // namespace cleat::command
