// What a training run needs in order to be one of several ranks. With one, it all does nothing.
#pragma once

#include <map>

#include "cleat/dist.h"
#include "cleat/files.h"
#include "job/reports/progress.h"

namespace cleat::internal::job {

// It writes the files, and speaks for the run.
inline bool IsRankZero() { return cleat::dist::Rank() == 0; }

// Every rank's numbers, one rank after another.
std::vector<int64_t> GatherFromRanks(const std::vector<int64_t>& own);

double SumOverRanks(double own);

// Throws, naming the key, if a rank has another value than rank 0.
void RequireSameOnAllRanks(const std::map<std::string, std::string>& values);

// Gives each rank but the first random numbers of its own, which go on from `extras` if a run with
// this rank stored its state there.
void SeparateRandomNumbers(Device& device, const Safetensors& extras);
void StoreRandomNumbers(Device& device, Safetensors& extras);

// Decides when to stop and when to save. Clocks and requests to stop differ between ranks, so they
// vote. A vote waits for the device, so there are only some ten a second.
class Coordinator {
 public:
  // Every rank makes one, and makes the same calls to it.
  Coordinator(Device& device, std::function<bool()> should_stop, bool keeps_checkpoint);

  // Call before an epoch's steps, and before a test's. It votes at once. Ranks cannot agree on a
  // time for the next vote, only on a number of steps, and this forgets how many they could afford.
  void StartPhase();

  // Call after each step. Returns whether it is time for a checkpoint: now, for any rank.
  bool AfterStep(bool wants_checkpoint);

  bool is_stopping() const { return is_stopping_; }

 private:
  bool Vote(bool wants_checkpoint);

  Device& device_;
  const std::function<bool()> should_stop_;
  bool has_votes_ = false;
  bool is_stopping_ = false;
  int64_t steps_between_ = 1;
  int64_t steps_since_ = 0;
  Stopwatch since_vote_;
};

}  // namespace cleat::internal::job
