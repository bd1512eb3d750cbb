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

  double interval() const;  // The seconds from one to the next.
  bool IsDue() const;
  void Show(const std::string& label, double fraction, const std::string& figures,
            double seconds_left);

 private:
  int columns_;  // 0 if standard error is not a terminal.
  Clock::time_point last_shown_ = Clock::now();
};

}  // namespace cleat::command
