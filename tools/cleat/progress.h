#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace cleat::command {

using Clock = std::chrono::steady_clock;

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// A bar on a terminal, and otherwise a plain line now and then.
class ProgressBar {
 public:
  ProgressBar();

  bool IsDue() const;
  void Show(const std::string& label, double fraction, const std::string& figures,
            double seconds_left);

 private:
  int columns_;  // 0 if standard error is not a terminal.
  Clock::time_point last_shown_ = Clock::now();
};

// How far a training run has come.
class Progress {
 public:
  Progress(int64_t epochs, int64_t samples_per_epoch, int64_t done);

  // Call after each step. Returns whether it is time to Show, which needs a wait for the loss.
  bool Advance(int64_t samples);

  void Show(double loss);

 private:
  const int64_t epochs_;
  const int64_t samples_per_epoch_;
  int64_t done_;
  ProgressBar bar_;

  // The rate is measured from the end of the first step, which compiles kernels.
  int64_t done_at_start_ = 0;
  Clock::time_point start_;
};

}  // namespace cleat::command
