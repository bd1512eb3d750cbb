// The metrics of a training run, which go into its checkpoint, and so outlast an interruption.
#pragma once

#include <fstream>

#include "cleat/files.h"
#include "job/config.h"

namespace cleat::internal::job {

class History {
 public:
  // A point of the curve, with the epochs that have passed by then.
  struct Interval : CurvePoint {
    double epochs = 0;
  };

  // `held_out` is the word for the samples that scores are of.
  explicit History(std::string held_out) : held_out_(std::move(held_out)) {}

  // These two are extras of a checkpoint.
  void Load(const Safetensors& extras);
  void Store(Safetensors& extras) const;

  // Writes what there is as JSON lines, and from then on adds each new entry. If that fails later,
  // the run is not to be lost over it, so only RequireWritten throws.
  void WriteTo(const PinnedPath& path);
  void RequireWritten() const;

  void AddLoss(double mean, int64_t samples);
  // Each takes its loss from those that were added since its last call.
  void EndInterval(int64_t step, double epochs, double learning_rate);
  const Epoch& EndEpoch(Epoch epoch);

  const std::vector<Interval>& intervals() const { return intervals_; }
  const std::vector<Epoch>& epochs() const { return epochs_; }
  const std::string& held_out() const { return held_out_; }

 private:
  struct Mean {
    double Take() { return std::exchange(sum, 0) / std::exchange(samples, 0); }

    double sum = 0;
    double samples = 0;
  };

  // Visits the intervals and the epochs in the order in which they ended.
  void InOrder(const std::function<void(const Interval&)>& visit_interval,
               const std::function<void(const Epoch&)>& visit_epoch) const;
  void Write(const Interval& interval);
  void Write(const Epoch& epoch);
  void WriteLine(const std::string& line);

  std::string held_out_;
  std::vector<Interval> intervals_;
  std::vector<Epoch> epochs_;
  Mean interval_loss_;
  Mean epoch_loss_;
  std::string path_;
  std::ofstream file_;
  int write_error_ = 0;
};

// Replaces the file with an SVG of the loss and the accuracy.
void DrawCurves(const std::filesystem::path& path, const History& history);

}  // namespace cleat::internal::job
