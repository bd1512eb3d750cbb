#include "progress.h"

#include <fmt/core.h>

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

Progress::Progress(int64_t epochs, int64_t samples_per_epoch)
    : epochs_(epochs),
      samples_per_epoch_(samples_per_epoch),
      columns_(internal::os::TerminalColumns(stderr)) {}

bool Progress::Advance(int64_t samples) {
  done_ += samples;
  if (done_at_start_ == 0) return true;
  return SecondsSince(last_shown_) >= (columns_ > 0 ? kSecondsBetweenBars : kSecondsBetweenLines);
}

void Progress::Show(double loss) {
  last_shown_ = Clock::now();
  if (done_at_start_ == 0) {
    done_at_start_ = done_;
    start_ = last_shown_;
    return;
  }
  const double total = static_cast<double>(epochs_) * static_cast<double>(samples_per_epoch_);
  const double fraction = static_cast<double>(done_) / total;
  const double rate = static_cast<double>(done_ - done_at_start_) / SecondsSince(start_);
  const std::string epoch =
      fmt::format("epoch {}/{}", (done_ - 1) / samples_per_epoch_ + 1, epochs_);
  const std::string figures =
      fmt::format("{:3.0f}%  loss {:.4f}  {:.0f} samples/s  {} left", 100 * fraction, loss, rate,
                  FormatDuration(total * (1 - fraction) / std::max(rate, 1e-3)));
  if (columns_ == 0) return PrintMessage(epoch + " " + figures);

  const int room = columns_ - static_cast<int>(epoch.size() + figures.size()) - 5;
  const int width = std::clamp(room, 0, kWidestBar);
  std::string bar(static_cast<size_t>(fraction * width), '#');
  bar.resize(width, '-');
  // A line that wrapped could not be drawn over.
  ShowStatus(fmt::format("{} [{}] {}", epoch, bar, figures).substr(0, columns_ - 1));
}

}  // namespace cleat::command
