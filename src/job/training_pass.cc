#include <algorithm>

#include "cleat/functions.h"
#include "job/optimizer.h"
#include "job/samples.h"

namespace cleat::job {

std::function<void()> MakeTrainingPass(const JobFile& job, const std::shared_ptr<Device>& device) {
  using namespace internal::job;
  internal::Require(device != nullptr, "MakeTrainingPass: the device is null");
  RequireNotRecording("MakeTrainingPass");
  const Config& config = Config::Of(job);
  const Samples samples = Samples::ForTraining(config);
  const auto model = std::make_shared<Model>(config, device, samples.inputs.shape());
  // It gives the layers their working precision.
  const std::shared_ptr<nn::Optimizer> optimizer = MakeOptimizer(config, model->layers());
  samples.Check(*model);
  const auto batch_of = [&](const TensorFile& all) {
    Shape shape = all.shape();
    shape[0] = std::min(shape[0], job.settings().batch_size);
    return Zeros(device, shape, all.dtype());
  };
  // The model refers to the job.
  return [job, model, optimizer, inputs = batch_of(samples.inputs),
          labels = batch_of(samples.labels)] {
    RequireGradEnabled("A training pass");
    model->Loss(model->Forward(inputs), labels).Backward();
  };
}

}  // namespace cleat::job
