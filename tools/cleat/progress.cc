#include "progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/os.h"
#include "output.h"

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

ProgressBar::ProgressBar() : columns_(internal::os::TerminalColumns(stderr)) {}

bool ProgressBar::IsDue() const {
  return SecondsSince(last_shown_) >= (columns_ > 0 ? kSecondsBetweenBars : kSecondsBetweenLines);
}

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

Progress::Progress(int64_t epochs, int64_t samples_per_epoch, int64_t done)
    : epochs_(epochs), samples_per_epoch_(samples_per_epoch), done_(done) {}

bool Progress::Advance(int64_t samples) {
  done_ += samples;
  return done_at_start_ == 0 || bar_.IsDue();
}

void Progress::Show(double loss) {
  if (done_at_start_ == 0) {
    done_at_start_ = done_;
    start_ = Clock::now();
    bar_ = ProgressBar();
    return;
  }
  const double total = static_cast<double>(epochs_) * static_cast<double>(samples_per_epoch_);
  const double fraction = static_cast<double>(done_) / total;
  const double rate = static_cast<double>(done_ - done_at_start_) / SecondsSince(start_);
  bar_.Show(fmt::format("epoch {}/{}", (done_ - 1) / samples_per_epoch_ + 1, epochs_), fraction,
            fmt::format("loss {:.4f}  {:.0f} samples/s", loss, rate),
            total * (1 - fraction) / std::max(rate, 1e-3));
}

}  // namespace cleat::command
