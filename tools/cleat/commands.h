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
  std::optional<unsigned> epochs;
  std::string precision;
  std::string data;
};

struct BenchOptions {
  std::vector<std::string> names;
  std::vector<std::string> precisions = {"f32"};
};

void Devices(const CommonOptions& common);
void Train(const CommonOptions& common, const TrainOptions& options);
void Bench(const CommonOptions& common, const BenchOptions& options);

std::vector<std::string> BenchmarkNames();

}  // namespace cleat::command
