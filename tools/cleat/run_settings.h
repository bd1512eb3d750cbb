// What a resumed run must share with the one that it continues, and each rank with the others.
#pragma once

#include <map>

#include "job.h"

namespace cleat::command {

class RunSettings {
 public:
  RunSettings(const Job& job, const Shape& inputs, uint64_t seed);

  // Takes the seed from a checkpoint's metadata. Throws if the rest differs.
  void Resume(const std::map<std::string, std::string>& stored, const std::string& path);

  uint64_t shuffle_seed() const;
  const std::string& batching() const;
  const std::map<std::string, std::string>& metadata() const { return values_; }

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace cleat::command
