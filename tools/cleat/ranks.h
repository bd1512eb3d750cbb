// What a training run needs in order to be one of several ranks. With one, it all does nothing.
#pragma once

#include <map>

#include "cleat/dist.h"
#include "cleat/nn/trainer.h"
#include "job.h"
#include "progress.h"

namespace cleat::command {

// Rank 0 prints, and writes the files.
inline bool IsLeader() { return dist::Rank() == 0; }

// Every rank's numbers, one rank after another.
std::vector<int64_t> FromEachRank(const std::vector<int64_t>& own);

double SumOverRanks(double own);

// Throws, naming the key, if a rank has another value than rank 0.
void RequireSameOnAllRanks(const std::map<std::string, std::string>& values);
void RequireSameJob(const Job& job);

// Ranks on one machine take the matching devices in turn, or divide the cores that they share.
void ShareMachine(DeviceSpec& spec);

nn::ParallelOptions ParallelOptionsOf(const Job& job);
nn::Share OwnShareOf(const Job& job, int64_t granule);

// Gives each rank but the first random numbers of its own, which go on from `extras` if a run with
// this rank stored its state there.
void SeparateRandomNumbers(Device& device, const Safetensors& extras);
void StoreRandomNumbers(Device& device, Safetensors& extras);

// Clocks and signals differ between ranks, so they meet to decide what depends on those. A meeting
// waits for the device, so there are only some ten a second.
class Meetings {
 public:
  explicit Meetings(Device& device) : device_(device) {}

  // Call before steps of another kind, such as a test's. Ranks cannot agree on a time to meet, only
  // on a number of steps, and this forgets how many they could afford.
  void ChangePace();

  // Call after each step. Returns whether it is time for a checkpoint: now, for any rank.
  bool AfterStep(bool wants_checkpoint);

  bool should_stop() const;

 private:
  Device& device_;
  int64_t steps_between_ = 1;
  int64_t steps_since_ = 0;
  Clock::time_point last_ = Clock::now();
  bool was_signalled_ = false;
};

}  // namespace cleat::command
