#include <fmt/format.h>

#include <cmath>

#include "cleat/dist.h"
#include "cleat/job.h"
#include "commands.h"
#include "output.h"
#include "process.h"
#include "profile_table.h"
#include "progress.h"

namespace cleat::command {
namespace {

// What a run prints, as text or as JSON.
class Printer {
 public:
  Printer(const job::Settings& settings, bool json)
      : settings_(settings),
        json_(json),
        held_out_(settings.learns_language() ? "validation" : "test") {}

  void Start(const DeviceInfo& device, int64_t samples) {
    device_name_ = device.name;
    if (json_) return;
    PrintLine(fmt::format(
        "Training on {} ({}){} in {}: {}", device.name, device.spec,
        dist::WorldSize() > 1 ? fmt::format(" as the first of {} ranks,", dist::WorldSize()) : "",
        settings_.precision,
        settings_.accumulate > 1
            ? fmt::format("{} samples in batches of {}, {} to a step", samples,
                          settings_.batch_size, settings_.accumulate)
            : fmt::format("{} samples, batches of {}", samples, settings_.batch_size)));
  }

  void EndEpoch(const job::Epoch& epoch) const {
    if (!json_) {
      return PrintLine(fmt::format("epoch {}/{}  loss {:.4f}  {}  {:.0f} samples/s  {:.1f} s",
                                   epoch.number, settings_.epochs, epoch.loss, Scores(epoch),
                                   *epoch.samples_per_second, *epoch.seconds));
    }
    JsonObject row = {{"epoch", epoch.number}, {"step", epoch.step}, {"loss", epoch.loss}};
    AddScores(epoch, row);
    row.emplace_back("samples_per_second", *epoch.samples_per_second);
    PrintJson(row);
  }

  void Finish(const job::TrainResult& result) const {
    const job::Epoch last = result.epochs.empty() ? job::Epoch{.loss = NAN} : result.epochs.back();
    if (!json_) {
      return PrintLine(fmt::format("Done in {:.1f} s: loss {:.4f}, {}", result.seconds, last.loss,
                                   Scores(last)));
    }
    JsonObject row = {{"device", device_name_},
                      {"precision", settings_.precision},
                      {"ranks", int64_t{dist::WorldSize()}},
                      {"epochs", std::max(last.number, settings_.epochs)},
                      {"loss", last.loss},
                      {"seconds", result.seconds}};
    AddScores(last, row);
    PrintJson(row);
  }

 private:
  std::string Scores(const job::Epoch& epoch) const {
    if (!epoch.test_loss) return "not tested";
    if (!std::isfinite(*epoch.test_loss))
      return fmt::format("{} loss {}", held_out_,
                         std::isnan(*epoch.test_loss) ? "NaN" : "infinite");
    return epoch.test_accuracy ? fmt::format("test accuracy {:.2f}%", 100 * *epoch.test_accuracy)
                               : fmt::format("{} loss {:.4g}", held_out_, *epoch.test_loss);
  }

  void AddScores(const job::Epoch& epoch, JsonObject& row) const {
    if (epoch.test_loss) row.emplace_back(held_out_ + "_loss", *epoch.test_loss);
    if (epoch.test_accuracy) row.emplace_back("test_accuracy", *epoch.test_accuracy);
  }

  const job::Settings& settings_;
  const bool json_;
  const std::string held_out_;
  std::string device_name_;
};

}  // namespace

void Train(const CommonOptions& common, const TrainOptions& options) {
  const job::JobFile file(options.job.job, {.device = common.device,
                                            .precision = options.job.precision,
                                            .data = options.job.data,
                                            .checkpoint = options.checkpoint,
                                            .epochs = options.job.epochs});
  const job::Settings& settings = file.settings();
  const bool prints = dist::Rank() == 0;
  // Without a checkpoint there is nothing to save, so a signal just ends the process.
  const bool can_pause = !settings.checkpoint.empty();
  Printer printer(settings, common.json);
  ProgressBar bar;

  job::TrainCallbacks callbacks{.on_message = PrintMessage, .progress_seconds = bar.interval()};
  callbacks.on_start = [&](const DeviceInfo& device, int64_t samples) {
    if (prints) printer.Start(device, samples);
    if (can_pause) CatchStopSignals();
  };
  if (can_pause) callbacks.should_stop = [] { return StopSignal() != 0; };
  if (prints) {
    callbacks.on_epoch = [&](const job::Epoch& epoch) { printer.EndEpoch(epoch); };
    callbacks.on_reading = [&](std::string_view name, double fraction, double seconds_left) {
      bar.Show("reading", fraction, std::string(name), seconds_left);
    };
    callbacks.on_progress = [&](const job::Progress& now) {
      bar.Show(fmt::format("epoch {}/{}", now.epoch, settings.epochs), now.fraction,
               fmt::format("loss {:.4f}  {:.0f} samples/s", now.loss, now.samples_per_second),
               now.seconds_left);
    };
  }

  const job::TrainResult result = job::Train(file,
                                             {.weights = options.weights,
                                              .resume = options.resume,
                                              .save = options.save,
                                              .metrics = options.metrics,
                                              .plot = options.plot,
                                              .profile = common.profile},
                                             callbacks);
  if (!prints) return;
  if (!common.profile.empty()) PrintProfileTable(common.profile, result.profile, common.json);
  if (result.finished) printer.Finish(result);
}

}  // namespace cleat::command
