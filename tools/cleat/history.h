// The metrics of a training run, which go into its checkpoint, and so outlast an interruption.
#pragma once

#include <cmath>
#include <fstream>
#include <optional>

#include "cleat/files.h"
#include "output.h"

namespace cleat::command {

// Each is empty if it was not measured, and may be NaN if it was.
struct Scores {
  std::optional<double> loss = std::nullopt;
  std::optional<double> accuracy = std::nullopt;
};

class History {
 public:
  // A stretch of steps, or an epoch.
  struct Point {
    double step;
    double epoch;  // With a fraction, for a stretch.
    double loss;
    double learning_rate = NAN;
    Scores test = {};
  };

  // `held_out` is the word for the samples that scores are of.
  explicit History(std::string held_out) : held_out_(std::move(held_out)) {}

  // These two are extras of a checkpoint.
  void Load(const Safetensors& extras);
  void Store(Safetensors& extras) const;

  // Writes the points that there are as JSON lines, and from then on adds each new one.
  void WriteTo(const std::string& path);

  void AddLoss(double mean, int64_t samples);
  // Each takes the mean of the losses since its last call.
  void EndStretch(int64_t step, double epoch, double learning_rate);
  const Point& EndEpoch(int64_t step, int64_t epoch, Scores test);

  const std::vector<Point>& points() const { return points_; }
  static bool IsEpoch(const Point& point) { return std::isnan(point.learning_rate); }
  const std::string& held_out() const { return held_out_; }
  void AddScores(const Scores& test, JsonObject& row) const;
  JsonObject ToRow(const Point& point) const;

 private:
  struct Mean {
    double Take() { return std::exchange(sum, 0) / std::exchange(samples, 0); }

    double sum = 0;
    double samples = 0;
  };

  void Write(const Point& point);

  std::string held_out_;
  std::vector<Point> points_;
  Mean stretch_;
  Mean epoch_;
  std::string path_;
  std::ofstream file_;
};

// Replaces the file with an SVG of the loss and the accuracy.
void DrawCurves(const std::string& path, const History& history);

}  // namespace cleat::command
