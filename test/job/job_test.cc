// Jobs through the library. test/project has their rules in depth, through the command.
#include "cleat/job.h"

#include "support/devices.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

// 3 epochs of 4 steps.
constexpr const char* kJob = R"(
data { train_inputs: "x.npy" train_labels: "y.npy" test_inputs: "x.npy" test_labels: "y.npy" }
layers { linear { outputs: 3 } }
optimizer { learning_rate: 0.2 }
batch_size: 8 epochs: 3 device { cpu { threads: 1 } seed: 1 })";

class JobTest : public testing::Test {
 protected:
  // A sample is its class, one-hot.
  JobTest() {
    std::vector<float> inputs;
    for (int64_t i = 0; i < 30; ++i) {
      labels.push_back(i % 3);
      for (int64_t feature = 0; feature < 3; ++feature) inputs.push_back(feature == i % 3 ? 1 : 0);
    }
    SaveNpy(In("x.npy"), Tensor::FromVector(cpu, inputs, {30, 3}));
    SaveNpy(In("y.npy"), Tensor::FromVector(cpu, labels, {30}));
  }

  std::string In(const std::string& name) const { return folder.path / name; }

  std::vector<float> WeightsIn(const std::string& name) const {
    return LoadSafetensors(cpu, In(name)).tensors.at("0.weight").ToVector<float>();
  }

  const TempFolder folder;
  const std::string path = folder.Write("job.textproto", kJob);
  const std::shared_ptr<Device> cpu = OpenDevice("cpu");
  std::vector<int64_t> labels;
};

TEST_F(JobTest, TrainsReportsAndPredictsWithoutPrinting) {
  const job::JobFile file(path);
  int64_t samples = 0;
  std::vector<int64_t> epochs;
  std::vector<double> fractions;
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const job::TrainResult result = job::Train(
      file, {.save = In("weights")},
      {.on_start = [&](const DeviceInfo&, int64_t count) { samples = count; },
       .on_epoch = [&](const job::Epoch& epoch) { epochs.push_back(epoch.number); },
       .on_progress = [&](const job::Progress& now) { fractions.push_back(now.fraction); },
       .progress_seconds = 0});
  std::vector<int64_t> firsts;
  const job::Predictions predictions =
      job::Predict(file, {In("weights"), In("x.npy")},
                   [&](int64_t first, const Tensor&) { firsts.push_back(first); });
  EXPECT_EQ(testing::internal::GetCapturedStderr() + testing::internal::GetCapturedStdout(), "");

  EXPECT_TRUE(result.finished);
  EXPECT_EQ(samples, 30);
  EXPECT_EQ(result.steps, 12);
  EXPECT_EQ(result.curve.size(), 12);
  EXPECT_EQ(epochs, (std::vector<int64_t>{1, 2, 3}));
  ASSERT_EQ(fractions.size(), 11);  // The first step only starts the clock.
  EXPECT_EQ(fractions.back(), 1);
  EXPECT_EQ(result.epochs.back().test_accuracy, 1);

  EXPECT_EQ(firsts, (std::vector<int64_t>{0, 8, 16, 24}));
  EXPECT_EQ(predictions.non_finite, 0);
  EXPECT_EQ(ArgMax(predictions.outputs, 1).ToVector<int64_t>(), labels);
  const Tensor loss = CrossEntropy(predictions.outputs,
                                   Tensor::FromVector(predictions.outputs.device(), labels, {30}));
  EXPECT_NEAR(loss.Item<double>(), *result.epochs.back().test_loss, 1e-6);
}

TEST_F(JobTest, StoppedAtAnyPointItResumesToTheSameWeightsAndHistory) {
  const job::TrainResult whole = job::Train(job::JobFile(path), {.save = In("whole")});
  // An epoch asks 10 times: before and during its steps, and then its test.
  for (const int answers : {0, 2, 4, 7, 10, 13}) {
    SCOPED_TRACE(answers);
    const std::string name = std::to_string(answers);
    const job::JobFile file(path, {.checkpoint = In("checkpoint" + name)});
    int asked = 0;
    const job::TrainResult part =
        job::Train(file, {.save = In(name)}, {.should_stop = [&] { return asked++ == answers; }});
    EXPECT_FALSE(part.finished);
    EXPECT_EQ(part.epochs.size(), answers / 10);
    EXPECT_FALSE(std::filesystem::exists(In(name)));
    EXPECT_ERROR(InvalidArgument, job::Train(file), "exists");

    std::string message;
    const job::TrainResult rest = job::Train(file, {.resume = true, .save = In(name)},
                                             {.on_message = [&](auto text) { message = text; }});
    EXPECT_EQ(message, "resuming after step " + std::to_string(part.steps));
    EXPECT_EQ(WeightsIn(name), WeightsIn("whole"));
    ASSERT_EQ(rest.epochs.size(), 3);
    EXPECT_EQ(rest.curve.size(), 12);
    EXPECT_EQ(rest.epochs[0].loss, whole.epochs[0].loss);
    EXPECT_EQ(rest.epochs[0].seconds.has_value(), part.epochs.empty());
  }
}

TEST_F(JobTest, WhatACallbackThrowsPassesThroughAndFreesTheCheckpoint) {
  const job::JobFile file(path, {.checkpoint = In("checkpoint")});
  const auto fail_second = [](const job::Epoch& epoch) {
    if (epoch.number == 2) throw std::domain_error("mine");
  };
  EXPECT_THROW(job::Train(file, {}, {.on_epoch = fail_second}), std::domain_error);
  EXPECT_EQ(job::Train(file, {.resume = true}, {.should_stop = [] { return true; }}).steps, 4);
}

TEST_F(JobTest, OverridesReachTheSettingsAndTheDevice) {
  const job::JobFile file(path, {.device = "cpu { threads: 2 }", .precision = "BF16", .epochs = 7});
  EXPECT_EQ(file.settings().precision, "bf16");
  EXPECT_EQ(file.settings().epochs, 7);
  EXPECT_EQ(file.OpenDevice()->rand_state().seed, 1);
}

TEST_F(JobTest, ATrainingPassCanBeRecorded) {
  const std::function<void()> pass = job::MakeTrainingPass(job::JobFile(path), cpu);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "Linear", Sequence(cpu).Record(pass).Describe());
}

TEST_F(JobTest, ContinuesAText) {
  std::string text;
  for (int i = 0; i < 100; ++i) text += "abc";
  folder.Write("text", text);
  const job::JobFile file(folder.Write("language", R"(
      data { text: "text" context: 4 }
      layers { embedding { width: 8 } } layers { linear { outputs: 256 } }
      optimizer { learning_rate: 0.1 } batch_size: 8 epochs: 6 device { cpu {} seed: 1 })"));
  job::Train(file, {.save = In("weights")});
  std::string seen;
  const std::vector tokens = job::Generate(
      file, {.weights = In("weights"), .prompt = "ab", .length = 4, .temperature = 0},
      [&](int64_t token, bool is_new) { seen += static_cast<char>(is_new ? token : '-'); });
  EXPECT_EQ(std::string(tokens.begin(), tokens.end()), "cabc");
  EXPECT_EQ(seen, "--cabc");
  EXPECT_ERROR(InvalidArgument, job::Predict(file, {In("weights"), In("text")}), "use Generate");
  EXPECT_ERROR(InvalidArgument, job::Generate(file, {In("weights"), In("text"), "ab"}), "excludes");
  EXPECT_ERROR(InvalidArgument, job::Generate(file, {In("weights"), "", "ab", -1}),
               "must not be negative");
}

TEST_F(JobTest, ARecordingOrANoGradScopeIsRefusedBeforeAnyFileIsTouched) {
  const job::JobFile file(path);
  const std::string metrics = folder.Write("metrics", "old");
  const std::function<void()> pass = job::MakeTrainingPass(file, cpu);
  Sequence(cpu).Record([&] {
    EXPECT_ERROR(InvalidArgument, job::Train(file, {.metrics = metrics}), "Train: not possible");
    EXPECT_ERROR(InvalidArgument, job::Predict(file, {}), "Predict: not possible");
    EXPECT_ERROR(InvalidArgument, job::Generate(file, {}), "Generate: not possible");
    EXPECT_ERROR(InvalidArgument, job::MakeTrainingPass(file, cpu), "Pass: not possible");
  });
  const NoGradScope no_grad;
  EXPECT_ERROR(InvalidArgument, job::Train(file, {.metrics = metrics}), "needs gradients");
  EXPECT_ERROR(InvalidArgument, pass(), "needs gradients");
  EXPECT_EQ(std::filesystem::file_size(metrics), 3);
}

TEST_F(JobTest, RelativePathsOutlastAChangeOfDirectory) {
  namespace fs = std::filesystem;
  const std::shared_ptr<void> restore(
      nullptr, [before = fs::current_path()](void*) { fs::current_path(before); });
  fs::create_directory(In("sub"));
  folder.Write("spec", "cpu {}");
  const auto leave = [&](const auto&...) { fs::current_path(In("sub")); };

  fs::current_path(folder.path);
  const job::JobFile file("job.textproto", {.device = "spec", .checkpoint = "q"});
  job::Train(file, {.resume = true, .save = "w", .metrics = "m", .plot = "p", .profile = "t"},
             {.on_message = leave});
  EXPECT_ERROR(InvalidArgument, job::Train(file), In("q") + " exists");
  fs::current_path(folder.path);
  EXPECT_ERROR(InvalidArgument, job::Train(file, {.save = "job.textproto"}), "is an input");
  job::Predict(file, {"w", "x.npy", "o"}, leave);

  for (const char* name : {"q", "w", "m", "p", "t", "o"}) EXPECT_TRUE(fs::exists(In(name))) << name;
  EXPECT_FALSE(fs::exists(In(".q.lock")));
  EXPECT_TRUE(fs::is_empty(In("sub")));
}

TEST_F(JobTest, BadInputIsRefusedWithItsCause) {
  EXPECT_ERROR(InvalidArgument, job::JobFile(In("missing")), "No such file");
  EXPECT_ERROR(InvalidArgument, job::JobFile(folder.Write("typo", "\nlayers { rleu {} }")),
               "typo:2:");
  EXPECT_ERROR(InvalidArgument, job::JobFile(path, {.precision = "f8"}), "got f8");
  EXPECT_ERROR(InvalidArgument, job::JobFile(path, {.epochs = 0}), "got 0");
  EXPECT_ERROR(InvalidArgument, job::JobFile(path, {.epochs = int64_t{1} << 32}), "got 4294967296");
  EXPECT_ERROR(InvalidArgument, job::Train(job::JobFile(path, {.device = "abacus"})), "abacus");
  EXPECT_ERROR(InvalidArgument, job::Train(job::JobFile(path, {.data = In("nowhere")})),
               "no such file");

  const job::JobFile file(path);
  EXPECT_ERROR(InvalidArgument, job::Train(file, {.resume = true}), "needs --checkpoint");
  EXPECT_ERROR(InvalidArgument, job::Train(file, {.save = In("x.npy")}), "would be overwritten");
  EXPECT_ERROR(InvalidArgument, job::Train(file, {}, {.progress_seconds = -1}), "progress_seconds");
  EXPECT_ERROR(InvalidArgument, job::Predict(file, {"", In("x.npy")}), "--weights is required");
  EXPECT_ERROR(InvalidArgument, job::Generate(file, {In("weights"), "", "a"}), "use Predict");
  EXPECT_ERROR(InvalidArgument, job::MakeTrainingPass(file, nullptr), "null");
}

}  // namespace
}  // namespace cleat::test
