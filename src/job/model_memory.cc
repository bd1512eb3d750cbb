// Finds out whether a model fits its device, before any of its weights take memory.
#include <algorithm>

#include "cleat/platform.h"
#include "cleat/sequence.h"
#include "job/model.h"
#include "job/optimizer.h"

namespace cleat::internal::job {
namespace {

// What training keeps beside each weight: its gradient, the optimizer's moments, and any copy for
// layers to compute with.
size_t BytesToTrainWeight(const Config& config, const std::shared_ptr<Device>& cpu) {
  const Precision precision = config.precision();
  nn::Linear probe(cpu, 2, 1, {precision.weights, /*has_bias=*/false});
  const auto moments =
      std::ranges::count_if(MakeOptimizer(config, probe)->State(),
                            [](const auto& each) { return each.second.count() == 2; });
  return (1 + moments) * SizeOf(precision.weights) +
         (precision.working != precision.weights ? SizeOf(precision.working) : 0);
}

}  // namespace

void Model::RequireRoom(const Shape& inputs, Purpose purpose) const {
  const std::shared_ptr<Device> cpu = OpenDevice("cpu { threads: 1 }");
  Model dry_run(config_, cpu);
  {
    // What is made under a recording gets no memory unless that is committed.
    Sequence unused(cpu);
    const RecordScope recording(unused);
    dry_run.Build(inputs);
  }
  const size_t to_train = purpose == Purpose::kTraining ? BytesToTrainWeight(config_, cpu) : 0;
  double weights = 0;
  double bytes = 0;
  for (const nn::Parameter* parameter : dry_run.layers().Parameters()) {
    const auto count = static_cast<double>(parameter->value.count());
    weights += count;
    bytes += count * static_cast<double>(SizeOf(parameter->value.dtype()) +
                                         (parameter->working.requires_grad() ? to_train : 0));
  }
  const size_t limit = device_->memory_stats().limit;
  Require<OutOfMemory>(
      bytes <= static_cast<double>(limit),
      "Out of device memory: the layers have {:.0f} weights, which take {}{}, and the limit is {}",
      weights, ByteCount{static_cast<uint64_t>(std::min(bytes, 0x1p63))},
      to_train > 0 ? " with their gradients and the optimizer's state" : "", ByteCount{limit});
}

}  // namespace cleat::internal::job
