// The ratings that stand behind a user's own tuning table: the built-in ones, or else those that
// are measured when a kind of matmul is first needed, or else a fixed default. A program's results
// depend on them, so a measurement counts only once it is in a file, where later runs find it too.
#pragma once

#include <filesystem>

#include "opencl/tuning/table.h"

namespace cleat {
class DeviceSpec;
}  // namespace cleat

namespace cleat::internal::opencl {

// Not for two threads at once.
class StandingTuning {
 public:
  StandingTuning(const DeviceSpec& spec, const PhysicalDevice& device);

  // Without matrix units halves run as f32, and some convolutions go by the ratings of matmuls.
  GemmClass RatedAs(GemmClass type) const;

  // Measures the class if nobody has. Another process that is doing so is waited for. The answer
  // never changes.
  const Tuning& For(GemmClass type);

  // The same, but it measures nothing, and gives the default for a class that is still to be.
  Tuning SoFar(GemmClass type) const;

  // The built-in ratings, or the default.
  const Tuning& fixed() const { return fixed_; }

  // Says where the ratings of such a class come from, unless they are built in.
  std::string Origin(GemmClass type) const;

 private:
  Tuning Stored() const;
  Tuning With(GemmClass type, const Tuning& stored) const;
  Tuning RateAndStore(GemmClass type) const;

  const DeviceSpec& spec_;
  const PhysicalDevice& device_;
  const bool is_built_in_;
  Tuning fixed_;
  std::filesystem::path path_;  // Empty if nothing is to be measured.
  std::map<GemmClass, Tuning> settled_;
};

}  // namespace cleat::internal::opencl
