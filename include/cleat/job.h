// Trains and applies the network that a job file describes, as `cleat train` and `cleat predict`
// do. docs/training.md is the manual, and proto/cleat/job.proto has every field. Link cleat::job.
//
// A wrong job, option or file throws InvalidArgument before the first step. Messages call an option
// by its flag in the command, as in "--resume". Nothing here prints or installs a signal handler.
// An empty string is an option that is not given. Callbacks are optional and run on the calling
// thread; what one throws passes through, and leaves the last checkpoint as it was. Train,
// MakeTrainingPass, Predict and Generate refuse to start while a Sequence is being recorded, and so
// does Train in a NoGradScope. A relative path starts at the working directory of the call that it
// is given to, even if that changes later.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cleat/tensor.h"

namespace cleat::internal::job {
class Config;
}  // namespace cleat::internal::job

namespace cleat::job {

// What a job's `precision`, and the command's --precision, stand for.
struct Precision {
  // "f32", "f64", "tf32" and "bf16", in the order of their numbers in job.proto.
  static std::vector<std::string> Names();

  explicit Precision(std::string_view given);  // One of those, in either case.

  // Sets what it needs of a device, which only tf32 does.
  void ApplyTo(DeviceSpec& spec) const;

  std::string name;
  DType weights;  // Also the type of inputs, gradients and moments.
  DType working;  // Of matmuls and activations.
};

// These take the place of the file's own fields.
struct Overrides {
  // Whatever OpenDevice takes. The job's seed and memory limit still hold, unless this has its own.
  std::string device = {};
  std::string precision = {};  // One of Precision::Names().
  std::string data = {};       // The folder of the data files.
  std::string checkpoint = {};
  std::optional<int64_t> epochs = std::nullopt;
};

enum class Task { kClassification, kRegression, kText, kTokens };

// A job's main settings, with defaults and overrides applied.
struct Settings {
  bool learns_language() const { return task == Task::kText || task == Task::kTokens; }

  Task task = Task::kClassification;
  std::string precision;
  int64_t epochs = 0;
  int64_t batch_size = 0;
  int64_t accumulate = 0;  // Batches in one step.
  int64_t context = 0;     // Tokens in a sample, if it learns language.
  std::string checkpoint;  // Empty if it keeps none.
};

// A job that has been read. It never changes, so threads may share it.
class JobFile {
 public:
  // A mistake in the file is reported with its line. The layers and the data are checked later,
  // when they are used.
  explicit JobFile(const std::filesystem::path& path, const Overrides& overrides = {});

  const Settings& settings() const;

  // A new device like the one that the job would run on as a lone rank.
  std::shared_ptr<Device> OpenDevice() const;

 private:
  friend class internal::job::Config;

  std::shared_ptr<const internal::job::Config> config_;
};

struct TrainOptions {
  std::string weights = {};  // To start from, where their names match.
  // Go on from the job's checkpoint, if it exists. Otherwise one that exists is refused.
  bool resume = false;
  // Files to write. None may replace an input.
  std::string save = {};     // The trained weights, as safetensors.
  std::string metrics = {};  // The history, as JSON lines.
  std::string plot = {};     // The history, as an SVG.
  std::string profile = {};  // A trace for Perfetto.
};

struct Progress {
  int64_t epoch = 0;    // The one that is under way, from 1.
  double fraction = 0;  // Of the whole run.
  double loss = 0;      // The mean of the latest steps.
  double samples_per_second = 0;
  double seconds_left = 0;
};

struct Epoch {
  int64_t number = 0;  // From 1.
  int64_t step = 0;    // Steps taken by its end.
  double loss = 0;     // The mean over its samples.
  // On the test or validation data. Each is empty if it was not measured, and may be NaN if it was.
  std::optional<double> test_loss = std::nullopt;
  std::optional<double> test_accuracy = std::nullopt;  // From 0 to 1.
  // Of its steps in this call. Empty for an epoch that came from the checkpoint.
  std::optional<double> seconds = std::nullopt;
  std::optional<double> samples_per_second = std::nullopt;
};

// A run's curve has about 200 of these.
struct CurvePoint {
  int64_t step = 0;
  double loss = 0;  // The mean since the point before.
  double learning_rate = 0;
};

struct TrainCallbacks {
  // Once everything has been checked, before the first step.
  std::function<void(const DeviceInfo& device, int64_t samples_per_epoch)> on_start = {};
  std::function<void(const Epoch&)> on_epoch = {};
  // A sentence for the user, such as "resuming after step 400".
  std::function<void(std::string_view)> on_message = {};

  // These two are called every `progress_seconds`. The first makes the run wait for the device.
  // The second comes before on_start, while data is read to compare it with a checkpoint's or with
  // other ranks'.
  std::function<void(const Progress&)> on_progress = {};
  std::function<void(std::string_view file, double fraction, double seconds_left)> on_reading = {};
  double progress_seconds = 1;

  // Asked between steps, and after on_epoch. Once it returns true, the run saves its checkpoint and
  // returns, without writing `save`. With several ranks it is asked about ten times a second, and
  // any rank's answer stops all after the same step.
  std::function<bool()> should_stop = {};
};

struct TrainResult {
  bool finished = false;  // Otherwise it was stopped.
  int64_t steps = 0;
  double seconds = 0;  // Of this call's steps, without loading and testing.
  // The history of the whole run, with what came before it was resumed.
  std::vector<Epoch> epochs;
  std::vector<CurvePoint> curve;
  std::vector<ProfileRecord> profile;  // If a trace was asked for.
};

// Under mpirun, every rank calls this, and cleat/dist.h says what follows an error. Rank 0 alone
// writes the files, and gets the messages that concern the whole run. Throws Error if the loss
// stops being finite, and OutOfMemory if the model or a batch does not fit. If the metrics, the
// plot or the profile cannot be written, it throws Error only once it has trained and saved the
// weights.
TrainResult Train(const JobFile& job, const TrainOptions& options = {},
                  const TrainCallbacks& callbacks = {});

// Builds the job's model on `device`, and returns a function that submits its forward and backward
// passes over one full batch of zeros. Record it to learn the job's ops and
// shapes, as a tuner needs to.
std::function<void()> MakeTrainingPass(const JobFile& job, const std::shared_ptr<Device>& device);

struct PredictOptions {
  std::string weights;      // Saved weights, an index of their shards, or a checkpoint.
  std::string input;        // Samples in IDX, NPY or safetensors.
  std::string output = {};  // Where to save the outputs as NPY.
  // Turn it off for more outputs than memory holds, and take them from `on_batch`.
  bool return_outputs = true;
};

struct Predictions {
  Tensor outputs;  // Of the last layer, for each sample, on a CPU device.
  int64_t samples = 0;
  // The samples whose outputs are NaN or infinite, and so name no class. A logit of minus infinity
  // only rules its class out, and does not count.
  int64_t non_finite = 0;
  std::optional<int64_t> first_non_finite;
};

// For a job that does not learn language. `on_batch` gets each batch's outputs, on the job's
// device, with the number of its first sample.
Predictions Predict(const JobFile& job, const PredictOptions& options,
                    const std::function<void(int64_t first, const Tensor& outputs)>& on_batch = {});

struct GenerateOptions {
  std::string weights;
  // What to continue: a file of the job's kind, or for a job that learns text, the text itself.
  std::string input = {};
  std::string prompt = {};
  int64_t length = 200;      // Tokens to add.
  double temperature = 0.8;  // From 0, which takes the likeliest token, to 100.
};

// For a job that learns language. Returns the new tokens, which for text are bytes. `on_token` gets
// the prompt's tokens, and then each new one as it is drawn. Throws Error at logits that are not
// finite.
std::vector<int64_t> Generate(const JobFile& job, const GenerateOptions& options,
                              const std::function<void(int64_t token, bool is_new)>& on_token = {});

}  // namespace cleat::job
