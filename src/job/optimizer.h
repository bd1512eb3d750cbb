// A job's optimizer, and the schedule of its learning rate.
#pragma once

#include "cleat/nn/optimizer.h"
#include "job/config.h"

namespace cleat::internal::job {

std::unique_ptr<nn::Optimizer> MakeOptimizer(const Config& config, nn::Layer& layers);
nn::Schedule MakeSchedule(const Config& config, int64_t steps_per_epoch);

}  // namespace cleat::internal::job
