// What a run tells its caller while it lasts.
#pragma once

#include <chrono>
#include <cmath>

#include "job/config.h"

namespace cleat::internal::job {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  void Restart() { start_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

inline std::string_view NameOfNonFinite(double number) {
  return std::isnan(number) ? "NaN" : "infinite";
}

// Decides when on_progress is due, and estimates the rate and the time that is left.
class ProgressMeter {
 public:
  // `done` counts the samples of earlier runs.
  ProgressMeter(const TrainCallbacks& callbacks, int64_t epochs, int64_t samples_per_epoch,
                int64_t done)
      : callbacks_(callbacks),
        epochs_(epochs),
        samples_per_epoch_(samples_per_epoch),
        done_(done) {}

  // Call after each step. Returns whether it is time to Report, which needs a wait for the loss.
  bool Advance(int64_t samples) {
    done_ += samples;
    return callbacks_.on_progress &&
           (done_at_start_ == 0 || since_report_.seconds() >= callbacks_.progress_seconds);
  }

  void Report(double loss) {
    since_report_.Restart();
    // The rate is measured from the end of the first step, which compiles kernels.
    if (done_at_start_ == 0) {
      done_at_start_ = done_;
      return since_start_.Restart();
    }
    const double total = static_cast<double>(epochs_) * static_cast<double>(samples_per_epoch_);
    const double fraction = static_cast<double>(done_) / total;
    const double rate = static_cast<double>(done_ - done_at_start_) / since_start_.seconds();
    callbacks_.on_progress({.epoch = (done_ - 1) / samples_per_epoch_ + 1,
                            .fraction = fraction,
                            .loss = loss,
                            .samples_per_second = rate,
                            .seconds_left = total * (1 - fraction) / std::fmax(rate, 1e-3)});
  }

 private:
  const TrainCallbacks& callbacks_;
  const int64_t epochs_;
  const int64_t samples_per_epoch_;
  int64_t done_;
  int64_t done_at_start_ = 0;
  Stopwatch since_start_;
  Stopwatch since_report_;
};

}  // namespace cleat::internal::job
