// The subcommands of `cleat`. Each throws cleat's errors, which main turns into an exit status.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace cleat::command {

struct CommonOptions {
  std::string device;  // Empty if not given.
  bool json = false;
  std::string profile;  // The trace's path, if one is wanted.
};

// A job, and what overrides it. Empty strings are not given.
struct JobOptions {
  std::string job;
  std::optional<unsigned> epochs = std::nullopt;
  std::string precision;
  std::string data;
};

struct TrainOptions {
  JobOptions job;
  std::string weights;
  std::string checkpoint;
  bool resume = false;
  std::string save;
  std::string metrics;
  std::string plot;
};

struct PredictOptions {
  JobOptions job;
  std::string weights;
  std::string input;
  std::string output;
  // For a job that learns text or tokens.
  std::string prompt;  // In place of the input.
  std::optional<unsigned> length = std::nullopt;
  std::optional<double> temperature = std::nullopt;
};

struct BenchOptions {
  std::vector<std::string> names;
  std::vector<std::string> precisions;
  std::vector<std::string> shapes;  // "MxNxK"
};

struct TuneOptions {
  std::string job;  // Empty for the standard shapes.
  std::string data;
  std::vector<std::string> precisions;
  double seconds = 120;
};

struct ReportOptions {
  std::string output = "cleat-report.txt";
  double seconds = 300;
  double timeout = 90;  // Of one step, in seconds.
};

void Devices(const CommonOptions& common);
void Train(const CommonOptions& common, const TrainOptions& options);
void Predict(const CommonOptions& common, const PredictOptions& options);
void Bench(const CommonOptions& common, const BenchOptions& options);
void Tune(const CommonOptions& common, const TuneOptions& options);
void Report(const CommonOptions& common, const ReportOptions& options);

}  // namespace cleat::command
