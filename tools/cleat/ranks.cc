#include "ranks.h"

#include <algorithm>
#include <fstream>
#include <numeric>
#include <thread>

#include "base/os.h"
#include "base/text.h"
#include "cleat/cleat.h"
#include "digest.h"
#include "dist/network.h"
#include "opencl/device_list.h"

namespace cleat::command {
namespace {

namespace os = internal::os;
using internal::dist::Network;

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

}  // namespace

std::vector<int64_t> FromEachRank(const std::vector<int64_t>& own) {
  if (dist::WorldSize() == 1) return own;
  return dist::AllGather(Tensor::FromVector(Host(), own, {std::ssize(own)})).ToVector<int64_t>();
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
  std::map<std::string, std::string> fields;
  for (int i = 0; i < Job::descriptor()->field_count(); ++i) {
    const google::protobuf::FieldDescriptor* field = Job::descriptor()->field(i);
    Job alone;
    Job::GetReflection()->SwapFields(&shared, &alone, {field});
    fields[fmt::format("its job's `{}`", std::string(field->name()))] = alone.SerializeAsString();
  }
  RequireSameOnAllRanks(fields);
}

std::string FingerprintOf(const TensorFile& tensor) {
  const TensorFile start = tensor.Part(0, {std::min<int64_t>(tensor.shape().count(), 1 << 16)});
  const std::vector values = start.Load(Host()).ToVector<double>();
  return ToString(tensor.shape())
      .append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double));
}

std::string FingerprintOfFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string fingerprint;
  for (std::string piece(1 << 20, '\0'); file.good();) {
    piece.resize(file.read(piece.data(), std::ssize(piece)).gcount());
    fingerprint += std::to_string(DigestOf(piece));
  }
  return fingerprint;
}

void ShareMachine(DeviceSpec& spec) {
  std::string wish = spec.opencl().SerializeAsString();
  if (!spec.has_opencl()) {
    for (const int core : os::UsableCoreNumbers()) wish += fmt::format(" core {}", core);
  }
  const int64_t own = (int64_t{Network::Get().placement().machine} << 32) + DigestOf(wish);
  const std::vector<int64_t> all = FromEachRank({own});
  if (!spec.has_opencl()) {
    const auto threads = static_cast<uint32_t>(os::UsableCores() / std::ranges::count(all, own));
    if (!spec.cpu().has_threads()) spec.mutable_cpu()->set_threads(std::max(threads, 1U));
    return;
  }
  const int64_t earlier = std::count(all.begin(), all.begin() + dist::Rank(), own);
  const int64_t first = spec.opencl().index();
  const int64_t matches =
      std::ranges::count_if(internal::opencl::PhysicalDevices(),
                            [&](const auto& device) { return Matches(device, spec.opencl()); });
  if (first < matches && earlier > 0)
    spec.mutable_opencl()->set_index(first + earlier % (matches - first));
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

bool Meetings::AfterStep(bool wants_checkpoint) {
  if (dist::WorldSize() == 1) return wants_checkpoint;
  if (++steps_since_ < steps_between_) return false;
  const double steps_per_second = static_cast<double>(steps_since_) / SecondsSince(last_);
  const std::vector all = FromEachRank(
      {os::StopSignal(), wants_checkpoint ? 1 : 0, static_cast<int64_t>(steps_per_second / 10)});
  for (size_t i = 0; i < all.size(); i += 3) {
    was_signalled_ |= all[i] != 0;
    wants_checkpoint |= all[i + 1] != 0;
  }
  steps_between_ = all[2];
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
