// What a resumed run must share with the one that it continues, and each rank with the others.
#pragma once

#include <map>

#include "job/samples.h"

namespace cleat::internal::job {

class RunSettings {
 public:
  RunSettings(const Job& job, const Shape& inputs, uint64_t seed);

  // Reads all of it, so call it only if there is another run or rank to compare with.
  void AddData(const Samples& training, const std::optional<Samples>& held_out,
               const TrainCallbacks& callbacks);

  // Takes the seed from a checkpoint's metadata. Throws if the rest differs. What only one of the
  // two has, such as a test set, is taken from that one.
  void Resume(const std::map<std::string, std::string>& stored, const std::string& path);

  // Under names for people. Every rank has the same names.
  std::map<std::string, std::string> Described() const;

  uint64_t shuffle_seed() const;
  const std::string& batching() const;
  const std::map<std::string, std::string>& metadata() const { return values_; }

 private:
  std::map<std::string, std::string> values_;
};

// Throws, naming the field, if another rank has another job. Paths may differ.
void RequireSameJob(const Job& job);

}  // namespace cleat::internal::job
