#include "opencl/tuning/standing.h"

#include "base/file_lock.h"
#include "base/require.h"
#include "cleat/device_spec.pb.h"
#include "device/deferral/compiler_use.h"
#include "opencl/tuning/shortlist.h"

namespace cleat::internal::opencl {
namespace {

// How long a simulator takes says nothing that is worth the wait.
bool IsSimulated(const PhysicalDevice& device) {
  return device.cuts_loops || device.platform == "Oclgrind";
}

}  // namespace

StandingTuning::StandingTuning(const DeviceSpec& spec, const PhysicalDevice& device)
    : spec_(spec),
      device_(device),
      is_built_in_(spec.opencl().built_in_tuning() && !ShippedTuning(device).empty()) {
  const DeviceSpec::Opencl& settings = spec.opencl();
  if (is_built_in_) {
    fixed_ = ShippedTuning(device);
    return;
  }
  // On another make of device, that leaves CLBlast first, which has tunings for many.
  if (device.vendor != Vendor::kOther) {
    for (const GemmClass type : {GemmClass{DType::kF32}, {DType::kF32, false, true}, {DType::kF64}})
      fixed_[type] = Shortlist(type, device);
  }
  if (!settings.ratings().empty() && settings.gemm() == DeviceSpec::Opencl::AUTO &&
      !IsSimulated(device)) {
    path_ = std::filesystem::absolute(settings.ratings());
  }
}

GemmClass StandingTuning::RatedAs(GemmClass type) const {
  if (!type.tensor_cores) type.operands = ArithmeticFor(type.operands);
  type.has_im2col = type.has_im2col && NominalTuning(device_).contains(type);
  return type;
}

Tuning StandingTuning::Stored() const {
  try {
    return path_.empty() ? Tuning() : ReadTuning(path_, device_);
  } catch (const InvalidArgument&) {
    return {};
  }
}

// Only that class is taken, since the others come and go with what else has been run.
Tuning StandingTuning::With(GemmClass type, const Tuning& stored) const {
  Tuning tuning = fixed_;
  const auto entry = stored.find(type);
  if (entry == stored.end()) return tuning;
  if (!entry->second.ratings.empty()) tuning[type] = entry->second;
  tuning[type].wrong = entry->second.wrong;  // They are barred from the default too.
  return tuning;
}

Tuning StandingTuning::RateAndStore(GemmClass type) const {
  CompilerUse::RequireAllowed();
  std::error_code ignored;
  std::filesystem::create_directories(path_.parent_path(), ignored);
  const FileLock lock(path_, FileLock::IfHeld::kWait);
  Tuning tuning = TuningToExtend(path_, device_);
  if (tuning.contains(type)) return tuning;
  SaveTuning(path_, device_, tuning);  // If it cannot be, there is no use in measuring.
  Log(LogLevel::kInfo, "timing kernels for {} on {}, once; the result is kept in {}",
      ToString(type), device_.name, path_.string());
  GemmTuning& entry = tuning[type];
  try {
    entry = RateShortlist(type, spec_);
  } catch (const Error& error) {  // The empty entry keeps later runs to the default too.
    Log(LogLevel::kWarning, "using default kernels, since none could be timed: {}", error.what());
  }
  SaveTuning(path_, device_, tuning);
  return ReadTuning(path_, device_);  // With its numbers rounded, as a later run will see them.
}

const Tuning& StandingTuning::For(GemmClass type) {
  if (path_.empty()) return fixed_;
  type = RatedAs(type);
  if (const auto known = settled_.find(type); known != settled_.end()) return known->second;
  Tuning stored = Stored();
  try {
    if (!stored.contains(type)) stored = RateAndStore(type);
  } catch (const Error& error) {
    Log(LogLevel::kInfo, "using default kernels for {}, since ratings cannot be kept: {}",
        ToString(type), error.what());
  }
  return settled_[type] = With(type, stored);
}

Tuning StandingTuning::SoFar(GemmClass type) const {
  const auto known = settled_.find(RatedAs(type));
  return known != settled_.end() ? known->second : With(RatedAs(type), Stored());
}

std::string StandingTuning::Origin(GemmClass type) const {
  if (is_built_in_) return {};
  if (path_.empty()) return "a fixed default";
  return Stored().contains(RatedAs(type)) ? "the ratings in " + path_.string()
                                          : "timing a few at their first use";
}

}  // namespace cleat::internal::opencl
