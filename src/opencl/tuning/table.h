// Tuning tables: those that we ship, and those that the tuner saves.
#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "opencl/gemm/cost.h"
#include "opencl/ops/attention_blocks.h"
#include "opencl/runtime/device_list.h"

namespace cleat::internal::opencl {

struct MeasuredGemm {
  GemmProblem problem;
  GemmMethod method;
  double microseconds;
};

struct AttentionProblem {
  bool operator==(const AttentionProblem&) const = default;

  int64_t queries;
  int64_t keys;
  int64_t head;
  bool is_backward;
};

inline AttentionProblem ProblemOf(const Attention& op) {
  return {op.queries(), op.keys(), op.size(), op.gradient.has_value()};
}

std::string ToString(const AttentionProblem& problem);  // "attention 512x512x64 backward"

struct MeasuredAttention {
  AttentionProblem problem;
  AttentionKernel kernel;
  double microseconds;
};

struct GemmTuning {
  Overheads overheads;
  std::vector<Rating> ratings;
  std::vector<MeasuredGemm> measured;  // The latest first.
  std::vector<GemmKernel> wrong = {};
  std::vector<MeasuredAttention> attentions = {};  // The latest first.
};

using Tuning = std::map<GemmClass, GemmTuning>;

// Nominal ratings of kernels that suit most devices.
const Tuning& GenericTuning();

// As measured with PoCL.
const Tuning& TuningForCpus();

// Empty unless we have measured a device like this one.
const Tuning& ShippedTuning(const PhysicalDevice& device);

// Of a table in that folder of cleat's data. Empty if the user has no place for data.
std::string DataPathFor(const PhysicalDevice& device, std::string_view folder);

// Empty if there is no such file. Throws InvalidArgument if it is damaged, or is for another device
// or driver.
Tuning ReadTuning(const std::filesystem::path& path, const PhysicalDevice& device);

// As ReadTuning, but a file that cannot be read is moved aside, since it may still be of use to its
// owner. Throws Error if that fails.
Tuning TuningToExtend(const std::filesystem::path& path, const PhysicalDevice& device);

// Replaces the file in one step. Of each class, only the latest measurements are kept.
void SaveTuning(const std::filesystem::path& path, const PhysicalDevice& device,
                const Tuning& tuning);

}  // namespace cleat::internal::opencl
