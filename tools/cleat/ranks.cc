#include "ranks.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <thread>

#include "base/os.h"
#include "base/text.h"
#include "cleat/cleat.h"
#include "device/parallel.h"
#include "digest.h"
#include "dist/network.h"
#include "opencl/runtime/device_list.h"

namespace cleat::command {
namespace {

namespace os = internal::os;
using internal::Log;
using internal::dist::Network;
using internal::opencl::PhysicalDevices;

constexpr const char* kDraws = "rank_draws";

const std::shared_ptr<Device>& Host() {
  static const std::shared_ptr<Device> kHost = OpenDevice("cpu { threads: 1 }");
  return kHost;
}

std::vector<double> SharesOf(const Job& job) {
  std::vector shares(dist::WorldSize(), 1.0);
  for (int rank = 0; rank < dist::WorldSize(); ++rank) {
    const Job::Parallel::Rank& settings = SettingsOfRank(job, rank);
    if (settings.has_share()) shares[rank] = settings.share();
  }
  return shares;
}

// An error that every rank has should be told once, so the others give rank 0 time to end them.
std::string FromThisRank(const std::exception& error) {
  if (IsLeader()) return fmt::format("rank 0: {}", error.what());
  std::this_thread::sleep_for(
      std::chrono::milliseconds(1500 + 1000 * dist::Rank() / dist::WorldSize()));
  return fmt::format("rank {}: {}", dist::Rank(), error.what());
}

// In the order of their local ranks.
std::vector<int64_t> FromThisMachine(int64_t own) {
  const int machine = Network::Get().placement().machine;
  const std::vector<int64_t> all = FromEachRank({machine, own});
  std::vector<int64_t> local;
  for (size_t i = 0; i < all.size(); i += 2) {
    if (all[i] == machine) local.push_back(all[i + 1]);
  }
  return local;
}

constexpr int kMostDevices = 63;

// A bit for each device that matches the spec, from its index on.
int64_t CandidatesFor(const DeviceSpec& spec) {
  if (!spec.has_opencl()) return 0;
  int64_t bits = 0;
  uint32_t matches = 0;
  for (const auto& device : PhysicalDevices()) {
    if (!Matches(device, spec.opencl()) || matches++ < spec.opencl().index()) continue;
    if (device.index < kMostDevices) bits |= int64_t{1} << device.index;
  }
  return bits;
}

// Each rank in turn takes the first of its candidates that the fewest have taken.
void TakeDevice(DeviceSpec::Opencl& wanted, const std::vector<int64_t>& candidates) {
  std::array<int, kMostDevices> takers{};
  int best = -1;
  for (int rank = 0; rank <= dist::LocalRank(); ++rank) {
    best = -1;
    for (int i = 0; i < kMostDevices; ++i) {
      if ((candidates[rank] >> i & 1) != 0 && (best < 0 || takers[i] < takers[best])) best = i;
    }
    if (best >= 0) ++takers[best];
  }
  if (best < 0) return;  // Opening says why.
  const uint64_t passed_over = candidates[dist::LocalRank()] & ((int64_t{1} << best) - 1);
  wanted.set_index(wanted.index() + std::popcount(passed_over));
  Log(LogLevel::kInfo, "rank {} takes opencl:{}, {}", dist::Rank(), best,
      PhysicalDevices()[best].name);
}

}  // namespace

std::vector<int64_t> FromEachRank(const std::vector<int64_t>& own) {
  if (dist::WorldSize() == 1) return own;
  return dist::AllGather(Tensor::FromVector(Host(), own, {std::ssize(own)})).ToVector<int64_t>();
}

double SumOverRanks(double own) {
  double sum = 0;
  for (const int64_t each : FromEachRank({std::bit_cast<int64_t>(own)}))
    sum += std::bit_cast<double>(each);
  return sum;
}

void RequireSameOnAllRanks(const std::map<std::string, std::string>& values) {
  for (const auto& [name, value] : values) {
    const std::vector<int64_t> all = FromEachRank({DigestOf(value)});
    const auto other = std::ranges::find_if(all, [&](int64_t each) { return each != all[0]; });
    internal::Require(other == all.end(), "rank {} differs from rank 0 in {}", other - all.begin(),
                      name);
  }
}

void RequireSameJob(const Job& job) {
  // Machines may keep their files in other places.
  Job shared = job;
  shared.mutable_data()->clear_directory();
  shared.mutable_checkpoint()->clear_path();
  const auto clear_paths = [](DeviceSpec& spec) {
    if (!spec.has_opencl()) return;
    spec.mutable_opencl()->clear_program_cache();
    spec.mutable_opencl()->clear_tuning_table();
  };
  clear_paths(*shared.mutable_device());
  for (auto& rank : *shared.mutable_parallel()->mutable_ranks())
    clear_paths(*rank.mutable_device());
  std::map<std::string, std::string> fields;
  for (int i = 0; i < Job::descriptor()->field_count(); ++i) {
    const google::protobuf::FieldDescriptor* field = Job::descriptor()->field(i);
    Job alone;
    Job::GetReflection()->SwapFields(&shared, &alone, {field});
    // As text, since the binary form does not take a file's name that is not UTF-8.
    google::protobuf::TextFormat::PrintToString(
        alone, &fields[fmt::format("its job's `{}`", std::string(field->name()))]);
  }
  RequireSameOnAllRanks(fields);
}

void ShareMachine(DeviceSpec& spec) {
  if (dist::WorldSize() == 1) return;
  std::string cores;
  for (const int core : os::UsableCoreNumbers()) cores += fmt::format(" {}", core);
  const std::vector<int64_t> core_wishes =
      FromThisMachine(spec.has_opencl() ? -1 : DigestOf(cores));
  const std::vector<int64_t> candidates = FromThisMachine(CandidatesFor(spec));
  if (spec.has_opencl()) return TakeDevice(*spec.mutable_opencl(), candidates);
  if (spec.cpu().has_threads()) return;
  const int64_t rivals = std::ranges::count(core_wishes, core_wishes[dist::LocalRank()]);
  spec.mutable_cpu()->set_threads(internal::DefaultThreads(static_cast<int>(rivals)));
  Log(LogLevel::kInfo, "rank {} takes {} of {} cores", dist::Rank(), spec.cpu().threads(),
      os::UsableCores());
}

nn::ParallelOptions ParallelOptionsOf(const Job& job) {
  return {&dist::World(), SharesOf(job),
          job.parallel().bf16_gradients() ? std::optional(DType::kBF16) : std::nullopt};
}

nn::Share OwnShareOf(const Job& job, int64_t granule) {
  std::vector<double> ends = SharesOf(job);
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  return {IsLeader() ? 0 : ends[dist::Rank() - 1] / ends.back(), ends[dist::Rank()] / ends.back(),
          granule};
}

void SeparateRandomNumbers(Device& device, const Safetensors& extras) {
  if (IsLeader()) return;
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
  const std::vector draws = FromEachRank({static_cast<int64_t>(device.rand_state().draws)});
  extras.tensors[kDraws] = Tensor::FromVector(Host(), draws, {dist::WorldSize()});
}

void Meetings::ChangePace() {
  steps_between_ = 1;
  steps_since_ = 0;
  last_ = Clock::now();
}

bool Meetings::AfterStep(bool wants_checkpoint) {
  if (dist::WorldSize() == 1) return wants_checkpoint;
  if (++steps_since_ < steps_between_) return false;
  device_.Sync();  // Steps that are only queued would seem fast.
  const double steps_per_second = static_cast<double>(steps_since_) / SecondsSince(last_);
  // A few fast steps must not put the next meeting far off.
  steps_between_ = static_cast<int64_t>(
      std::min(steps_per_second / 10, 4.0 * static_cast<double>(steps_since_)));
  const std::vector all =
      FromEachRank({os::StopSignal(), wants_checkpoint ? 1 : 0, steps_between_});
  for (size_t i = 0; i < all.size(); i += 3) {
    was_signalled_ |= all[i] != 0;
    wants_checkpoint |= all[i + 1] != 0;
    steps_between_ = std::min(steps_between_, all[i + 2]);
  }
  steps_since_ = 0;
  last_ = Clock::now();
  return wants_checkpoint;
}

bool Meetings::should_stop() const {
  return dist::WorldSize() == 1 ? os::StopSignal() != 0 : was_signalled_;
}

void RunAsRank(const std::function<void()>& run) {
  if (dist::WorldSize() == 1) return run();
  try {
    run();
    // Now, since after a signal the exit status is not 0.
    Network::Get().Leave();
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(FromThisRank(error));
  } catch (const std::exception& error) {
    throw Error(FromThisRank(error));
  }
}

}  // namespace cleat::command
