#include "job/ranks.h"

#include <algorithm>
#include <bit>

#include "cleat/platform.h"
#include "job/digest.h"

namespace cleat::internal::job {
namespace {

constexpr const char* kDraws = "rank_draws";

const std::shared_ptr<Device>& Host() {
  static const std::shared_ptr<Device> kHost = OpenDevice("cpu { threads: 1 }");
  return kHost;
}

}  // namespace

std::vector<int64_t> GatherFromRanks(const std::vector<int64_t>& own) {
  if (dist::WorldSize() == 1) return own;
  return dist::AllGather(Tensor::FromVector(Host(), own, {std::ssize(own)})).ToVector<int64_t>();
}

double SumOverRanks(double own) {
  double sum = 0;
  for (const int64_t each : GatherFromRanks({std::bit_cast<int64_t>(own)}))
    sum += std::bit_cast<double>(each);
  return sum;
}

void RequireSameOnAllRanks(const std::map<std::string, std::string>& values) {
  for (const auto& [name, value] : values) {
    const std::vector<int64_t> all = GatherFromRanks({DigestOf(value)});
    const auto other = std::ranges::find_if(all, [&](int64_t each) { return each != all[0]; });
    Require(other == all.end(), "rank {} differs from rank 0 in {}", other - all.begin(), name);
  }
}

void SeparateRandomNumbers(Device& device, const Safetensors& extras) {
  if (IsRankZero()) return;
  RandState state = device.rand_state();
  if (const auto stored = extras.tensors.find(kDraws); stored != extras.tensors.end()) {
    const std::vector draws = stored->second.ToVector<int64_t>();
    if (dist::Rank() < std::ssize(draws)) state.draws = draws[dist::Rank()];
  }
  // Far from the seeds that people choose for other runs.
  device.SetRandState({state.seed + 0x9e3779b97f4a7c15 * dist::Rank(), state.draws});
}

void StoreRandomNumbers(Device& device, Safetensors& extras) {
  if (dist::WorldSize() == 1) return;
  const std::vector draws = GatherFromRanks({static_cast<int64_t>(device.rand_state().draws)});
  extras.tensors[kDraws] = Tensor::FromVector(Host(), draws, {dist::WorldSize()});
}

Coordinator::Coordinator(Device& device, std::function<bool()> should_stop, bool keeps_checkpoint)
    : device_(device), should_stop_(std::move(should_stop)) {
  has_votes_ = SumOverRanks(should_stop_ || keeps_checkpoint ? 1 : 0) > 0;
}

void Coordinator::StartPhase() {
  steps_between_ = 1;
  if (has_votes_) Vote(/*wants_checkpoint=*/false);
}

bool Coordinator::AfterStep(bool wants_checkpoint) {
  if (!has_votes_ || ++steps_since_ < steps_between_) return false;
  if (dist::WorldSize() > 1) {
    device_.Sync();  // Steps that are only queued would seem fast.
    const double steps_per_second = static_cast<double>(steps_since_) / since_vote_.seconds();
    // A few fast steps must not put the next vote far off.
    steps_between_ = static_cast<int64_t>(
        std::min(steps_per_second / 10, 4.0 * static_cast<double>(steps_since_)));
  }
  return Vote(wants_checkpoint);
}

bool Coordinator::Vote(bool wants_checkpoint) {
  const bool wants_stop = is_stopping_ || (should_stop_ && should_stop_());
  const std::vector all =
      GatherFromRanks({wants_stop ? 1 : 0, wants_checkpoint ? 1 : 0, steps_between_});
  for (size_t i = 0; i < all.size(); i += 3) {
    is_stopping_ |= all[i] != 0;
    wants_checkpoint |= all[i + 1] != 0;
    steps_between_ = std::min(steps_between_, all[i + 2]);
  }
  steps_since_ = 0;
  since_vote_.Restart();
  return wants_checkpoint;
}

}  // namespace cleat::internal::job
