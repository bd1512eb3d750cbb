#include "job/device_choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/os.h"
#include "cleat/job.pb.h"
#include "cleat/platform.h"
#include "job/digest.h"
#include "job/ranks.h"

namespace cleat::internal::job {
namespace {

constexpr int kMostDevices = 63;

bool NamesDevice(const DeviceSpec& spec) {
  return spec.backend_case() != DeviceSpec::BACKEND_NOT_SET;
}

DeviceSpec Merged(DeviceSpec spec, const DeviceSpec& other) {
  if (NamesDevice(other)) spec.clear_backend();
  spec.MergeFrom(other);
  return spec;
}

// In the order of their local ranks.
std::vector<int64_t> GatherOnThisMachine(int64_t own) {
  const std::vector<int64_t> all = GatherFromRanks({dist::Machine(), own});
  std::vector<int64_t> local;
  for (size_t i = 0; i < all.size(); i += 2) {
    if (all[i] == dist::Machine()) local.push_back(all[i + 1]);
  }
  return local;
}

// The N of "opencl:N".
int NumberOf(const DeviceInfo& device) {
  return std::stoi(device.spec.substr(device.spec.find(':') + 1));
}

// Each rank has a bit for each device that it could use, and in turn takes the first of those that
// the fewest have taken. Returns this rank's, or -1 if it has none.
int TakeInTurn(const std::vector<int64_t>& candidates) {
  std::array<int, kMostDevices> takers{};
  int best = -1;
  for (int rank = 0; rank <= dist::LocalRank(); ++rank) {
    best = -1;
    for (int i = 0; i < kMostDevices; ++i) {
      if ((candidates[rank] >> i & 1) != 0 && (best < 0 || takers[i] < takers[best])) best = i;
    }
    if (best >= 0) ++takers[best];
  }
  return best;
}

}  // namespace

std::shared_ptr<Device> OpenDeviceOf(const Config& config, int rank,
                                     const std::function<void(DeviceSpec&)>& adjust) {
  const auto finish = [&](DeviceSpec& spec) {
    if (adjust) adjust(spec);
    config.precision().ApplyTo(spec);
  };
  const Job& job = config.job();
  DeviceSpec spec = job.device();
  std::string field = "device.";
  bool is_overridden = !config.device_override().empty();
  if (!job.parallel().ranks().empty()) {
    const int entry = rank % job.parallel().ranks_size();
    const DeviceSpec& of_rank = job.parallel().ranks(entry).device();
    spec = Merged(spec, of_rank);
    if (NamesDevice(of_rank)) {
      field = fmt::format("parallel.ranks[{}].device.", entry);
      is_overridden = false;
    }
  }
  if (is_overridden || !NamesDevice(spec)) {
    return OpenDevice(config.device_override(), [&](DeviceSpec& chosen) {
      chosen = Merged(spec, chosen);
      finish(chosen);
    });
  }
  finish(spec);
  return config.origin().Locate([&] { return OpenDevice(spec); }, field);
}

std::optional<std::string> ShareMachine(DeviceSpec& spec) {
  if (dist::WorldSize() == 1) return std::nullopt;
  const std::string cores = fmt::format("{}", fmt::join(os::UsableCoreNumbers(), " "));
  const std::vector core_sets = GatherOnThisMachine(spec.has_opencl() ? -1 : DigestOf(cores));
  const std::vector<DeviceInfo> matches = MatchingDevices(spec);
  int64_t candidates = 0;
  for (const DeviceInfo& device : matches) {
    if (NumberOf(device) < kMostDevices) candidates |= int64_t{1} << NumberOf(device);
  }
  const int taken = TakeInTurn(GatherOnThisMachine(candidates));
  if (taken >= 0) {
    const int skipped = std::popcount<uint64_t>(candidates & ((int64_t{1} << taken) - 1));
    spec.mutable_opencl()->set_index(spec.opencl().index() + skipped);
    return fmt::format("rank {} takes opencl:{}, {}", dist::Rank(), taken, matches[skipped].name);
  }
  // If no OpenCL device matches, opening says why.
  if (spec.has_opencl() || spec.cpu().has_threads()) return std::nullopt;
  const int64_t sharers = std::ranges::count(core_sets, core_sets[dist::LocalRank()]);
  spec.mutable_cpu()->set_threads(DefaultCpuThreads(static_cast<int>(sharers)));
  return fmt::format("rank {} takes {} of {} cores", dist::Rank(), spec.cpu().threads(),
                     os::UsableCores());
}

}  // namespace cleat::internal::job

namespace cleat::job {

std::shared_ptr<Device> JobFile::OpenDevice() const {
  return internal::job::OpenDeviceOf(*config_);
}

}  // namespace cleat::job
