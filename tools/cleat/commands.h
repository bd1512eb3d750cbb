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

struct TrainOptions {
  std::string job;
  std::optional<unsigned> epochs = std::nullopt;
  std::string precision;
  std::string data;
};

struct BenchOptions {
  std::vector<std::string> names;
  std::vector<std::string> precisions = {"f32"};
  std::vector<std::string> shapes;  // "MxNxK"
};

struct TuneOptions {
  std::string job;  // Empty for the standard shapes.
  std::string data;
  std::vector<std::string> precisions;
  double seconds = 120;
};

void Devices(const CommonOptions& common);
void Train(const CommonOptions& common, const TrainOptions& options);
void Bench(const CommonOptions& common, const BenchOptions& options);
void Tune(const CommonOptions& common, const TuneOptions& options);

std::vector<std::string> BenchmarkNames();

}  // namespace cleat::command
