#include <cmath>
#include <utility>

#include "cleat/functions.h"
#include "cleat/nn/trainer.h"
#include "commands.h"
#include "job.h"
#include "output.h"
#include "profile.h"
#include "progress.h"

namespace cleat::command {
namespace {

nn::AdamOptions AdamOptionsFor(const JobFile& file) {
  const Job::Optimizer& optimizer = file.job().optimizer();
  return {.learning_rate = optimizer.learning_rate(),
          .beta1 = optimizer.adam().beta1(),
          .beta2 = optimizer.adam().beta2(),
          .epsilon = optimizer.adam().epsilon(),
          .working_type = file.precision().working};
}

class TrainingRun {
 public:
  TrainingRun(const JobFile& file, const CommonOptions& common)
      : job_(file.job()),
        precision_(file.precision()),
        json_(common.json),
        profile_(common.profile),
        device_(file.OpenDevice(common)),
        data_(file.LoadData(device_)),
        model_(file.BuildModel(device_, data_)),
        optimizer_(model_->Parameters(), AdamOptionsFor(file)),
        trainer_(device_, optimizer_, [this](const nn::Batch& batch) { return Gradient(batch); }),
        loader_(data_.train, job_.batch_size(), device_->spec().seed()),
        progress_(job_.epochs(), loader_.samples()) {}

  void Run() {
    const DeviceInfo info = device_->info();
    if (!json_) {
      PrintLine(fmt::format("Training on {} ({}) in {}: {} samples, batches of {}", info.name,
                            info.spec, precision_.name, loader_.samples(), job_.batch_size()));
    }
    const Clock::time_point start = Clock::now();
    double loss = 0;
    for (int64_t epoch = 0; epoch < job_.epochs(); ++epoch) loss = TrainEpoch(epoch);
    const double seconds = SecondsSince(start);
    profile_.Collect(*device_, "train on " + info.name);
    const double accuracy = TestAccuracy();
    profile_.Finish(json_);
    if (json_) {
      PrintJson({{"device", info.name},
                 {"precision", precision_.name},
                 {"epochs", int64_t{job_.epochs()}},
                 {"loss", loss},
                 {"seconds", seconds},
                 {"test_accuracy", accuracy}});
    } else {
      PrintLine(fmt::format("Test accuracy {:.2f}%, loss {:.4f}, {:.1f} s", 100 * accuracy, loss,
                            seconds));
    }
  }

 private:
  // Inputs cross to the device as they are stored, often as bytes, and are scaled there.
  Tensor Logits(const Tensor& inputs) {
    const Tensor scaled(device_, inputs.shape(), precision_.working);
    const bool is_f64 = precision_.working == DType::kF64;
    Divide(is_f64 ? Cast(inputs, DType::kF64) : inputs, job_.data().divide_by(), scaled);
    return model_->Forward(scaled);
  }

  Tensor Gradient(const nn::Batch& batch) {
    Tensor loss = CrossEntropy(Logits(batch.inputs), batch.labels);
    loss.Backward();
    return loss;
  }

  // Returns the mean loss.
  double TrainEpoch(int64_t epoch) {
    const Clock::time_point start = Clock::now();
    const int64_t steps = job_.epochs() * loader_.batches_per_epoch();
    int64_t step = epoch * loader_.batches_per_epoch();
    double loss_sum = 0;
    int64_t unread = 0;  // Samples whose loss is still on the device.
    const auto read_loss = [&] {
      const double loss = trainer_.TakeMeanLoss();
      internal::Require<Error>(std::isfinite(loss),
                               "the loss became {} by step {}; try a lower learning_rate", loss,
                               step);
      loss_sum += loss * static_cast<double>(std::exchange(unread, 0));
      return loss;
    };

    loader_.StartEpoch(epoch);
    while (const std::optional<nn::Batch> batch = loader_.Next()) {
      if (job_.optimizer().schedule() == Job::Optimizer::COSINE) {
        optimizer_.SetLearningRate(nn::CosineDecay(job_.optimizer().learning_rate(), step, steps));
      }
      trainer_.Step(*batch);
      ++step;
      unread += batch->labels.count();
      if (progress_.Advance(batch->labels.count())) progress_.Show(read_loss());
    }
    if (unread > 0) read_loss();

    const auto samples = static_cast<double>(loader_.samples());
    const double loss = loss_sum / samples;
    const double seconds = SecondsSince(start);
    if (json_) {
      PrintJson({{"epoch", epoch + 1}, {"loss", loss}, {"samples_per_second", samples / seconds}});
    } else {
      PrintLine(fmt::format("epoch {}/{}  loss {:.4f}  {:.0f} samples/s  {:.1f} s", epoch + 1,
                            job_.epochs(), loss, samples / seconds, seconds));
    }
    return loss;
  }

  double TestAccuracy() {
    const NoGradScope no_grad;
    const Tensor correct = Zeros(device_, {}, DType::kI64);
    nn::Loader loader(data_.test, job_.batch_size());
    while (const std::optional<nn::Batch> batch = loader.Next()) {
      const Tensor guesses = ArgMax(Logits(batch->inputs), 1);
      Add(correct, Sum(Equal(guesses, batch->labels)), correct);
    }
    return static_cast<double>(correct.Item<int64_t>()) / static_cast<double>(loader.samples());
  }

  const Job& job_;
  const Precision precision_;
  const bool json_;
  Profile profile_;
  const std::shared_ptr<Device> device_;
  const DataSet data_;
  const std::unique_ptr<nn::Layer> model_;
  nn::Adam optimizer_;
  nn::Trainer trainer_;
  nn::Loader loader_;
  Progress progress_;
};

}  // namespace

void Train(const CommonOptions& common, const TrainOptions& options) {
  const JobFile file(options);
  TrainingRun(file, common).Run();
}

}  // namespace cleat::command
