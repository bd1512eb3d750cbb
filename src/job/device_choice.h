// Which device a job runs on, and how the ranks on one machine divide its devices and cores.
#pragma once

#include "job/config.h"

namespace cleat::internal::job {

// The rank's own spec chooses the device, or else the override does, or else the job. The job's
// seed and other settings that are not a backend's still hold, unless those give their own.
// `adjust` has the last word.
std::shared_ptr<Device> OpenDeviceOf(const Config& config, int rank = 0,
                                     const std::function<void(DeviceSpec&)>& adjust = {});

// Ranks on one machine take the matching devices in turn, or divide the cores that they share. All
// of them call it. Returns a message that says what this rank took, if there was a choice.
std::optional<std::string> ShareMachine(DeviceSpec& spec);

}  // namespace cleat::internal::job
