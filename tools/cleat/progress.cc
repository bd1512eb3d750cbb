#include "progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "output.h"
#include "process.h"

namespace cleat::command {
namespace {

constexpr double kSecondsBetweenBars = 0.2;
constexpr double kSecondsBetweenLines = 5;
constexpr int kWidestBar = 30;

std::string FormatDuration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

ProgressBar::ProgressBar() : columns_(TerminalColumns()) {}

double ProgressBar::interval() const {
  return columns_ > 0 ? kSecondsBetweenBars : kSecondsBetweenLines;
}

bool ProgressBar::IsDue() const { return SecondsSince(last_shown_) >= interval(); }

void ProgressBar::Show(const std::string& label, double fraction, const std::string& figures,
                       double seconds_left) {
  last_shown_ = Clock::now();
  const std::string rest =
      fmt::format("{:3.0f}%  {}  {} left", 100 * fraction, figures, FormatDuration(seconds_left));
  if (columns_ == 0) return PrintMessage(label + " " + rest);

  const int room = columns_ - static_cast<int>(label.size() + rest.size()) - 5;
  const int width = std::clamp(room, 0, kWidestBar);
  std::string bar(static_cast<size_t>(fraction * width), '#');
  bar.resize(width, '-');
  // A line that wrapped could not be drawn over.
  ShowStatus(fmt::format("{} [{}] {}", label, bar, rest).substr(0, columns_ - 1));
}

}  // namespace cleat::command
