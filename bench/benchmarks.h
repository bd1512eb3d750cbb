// The benchmarks behind `cleat bench`, which docs/performance.md defines. They use the library's
// private headers, so they are part of the command and of no library. They print nothing.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cleat/device.h"

namespace cleat::bench {

struct Options {
  std::string device;
  std::vector<std::string> names;       // Of Names().
  std::vector<std::string> precisions;  // With none, f32.
  std::vector<std::string> shapes;      // "MxNxK", for matmuls in place of the standard ones.
  std::string profile;                  // Where to write a trace, if one is wanted.
};

struct Timing {
  std::string name;
  double median_us = 0;
  std::optional<double> baseline_us = std::nullopt;
  std::optional<double> operations = std::nullopt;  // Floating-point, in one run.
  std::optional<double> bytes = std::nullopt;
  std::optional<int64_t> peak_bytes = std::nullopt;
  std::optional<int64_t> parameters = std::nullopt;
  std::optional<double> error = std::nullopt;
  std::string precision = {};  // A benchmark may leave it empty, for that of its run.
};

// With several ranks, only rank 0 gets the first two.
struct Callbacks {
  std::function<void(const DeviceInfo&)> on_start;
  std::function<void(const Timing&)> on_timing;
  std::function<void(std::string_view)> on_message;
};

std::vector<std::string> Names();

// Returns the profile, if there is one.
std::vector<ProfileRecord> Run(const Options& options, const Callbacks& callbacks);

}  // namespace cleat::bench
