#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "cleat/job.h"
#include "cleat/job.pb.h"

namespace cleat::job {

std::vector<std::string> Precision::Names() {
  std::vector<std::string> names;
  for (int value = 0; value <= Job::Precision_MAX; ++value)
    names.push_back(internal::Lowercase(Job::Precision_Name(static_cast<Job::Precision>(value))));
  return names;
}

Precision::Precision(std::string_view given)
    : name(internal::Lowercase(given)),
      weights(name == "f64" ? DType::kF64 : DType::kF32),
      working(name == "bf16" ? DType::kBF16 : weights) {
  const std::vector<std::string> names = Names();
  internal::Require(std::ranges::count(names, name) == 1, "--precision must be one of {}, got {}",
                    fmt::join(names, ", "), given);
}

void Precision::ApplyTo(DeviceSpec& spec) const {
  if (name == "tf32" && spec.has_opencl()) spec.mutable_opencl()->set_allow_tf32(true);
}

}  // namespace cleat::job
