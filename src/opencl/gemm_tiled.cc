#include "opencl/gemm_tiled.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/arithmetic.h"
#include "device/gemm_staging.h"

namespace cleat::internal::opencl {
namespace {

struct Candidate {
  Tile tile;
  // Multiply-adds a nanosecond on a compute unit that is full of such work-groups, with aligned
  // operands and with others.
  double rate;
  double unaligned_rate;
  int filling;  // How many work-groups fill one.
};

// For an H100, largest first. The last portable ones, which are for devices with very small
// work-groups, have only a nominal rate.
constexpr std::array kPortableF32 = {
    Candidate{{256, 128, 8, 16, 8}, 178, 135, 1}, Candidate{{128, 128, 8, 8, 8}, 150, 148, 2},
    Candidate{{64, 64, 16, 4, 4}, 110, 106, 2}, Candidate{{32, 32, 16, 4, 4}, 88, 76, 6},
    Candidate{{16, 16, 8, 4, 4}, 20, 20, 16}};
constexpr std::array kPortableF64 = {
    Candidate{{128, 128, 8, 8, 8}, 68, 65, 1}, Candidate{{64, 64, 8, 8, 4}, 54, 52, 2},
    Candidate{{32, 32, 16, 4, 4}, 31, 29, 4}, Candidate{{16, 16, 8, 4, 4}, 8, 8, 16}};
constexpr std::array kMmaHalves = {Candidate{{128, 128, 64, 64, 32, 3}, 1200, 260, 2},
                                   Candidate{{64, 64, 64, 32, 32, 4}, 700, 200, 3},
                                   Candidate{{32, 32, 64, 16, 16, 4}, 350, 160, 4}};
constexpr std::array kMmaTf32 = {Candidate{{128, 128, 32, 64, 64, 3}, 560, 360, 2},
                                 Candidate{{64, 64, 32, 32, 32, 4}, 330, 240, 3},
                                 Candidate{{32, 32, 32, 16, 16, 4}, 170, 160, 4}};
constexpr std::array kMmaF64 = {Candidate{{128, 64, 16, 64, 32, 3}, 198, 165, 2},
                                Candidate{{64, 64, 16, 32, 32, 3}, 186, 148, 3},
                                Candidate{{32, 32, 16, 16, 16, 4}, 126, 78, 4}};

std::span<const Candidate> CandidatesFor(TiledGemm::Kind kind, DType operands) {
  if (kind == TiledGemm::Kind::kPortable) {
    if (operands == DType::kF64) return kPortableF64;
    return kPortableF32;
  }
  return SizeOf(operands) == 2 ? kMmaHalves : operands == DType::kF32 ? kMmaTf32 : kMmaF64;
}

constexpr int64_t kSideWorthAligning = 256;
constexpr int64_t kProductsWorthAligning = 1 << 30;
constexpr int kMostParts = 32;
constexpr int64_t kShortestPart = 64;
constexpr double kLaunchNanoseconds = 6000;
constexpr double kPartialBytesPerNanosecond = 1500;

struct Choice {
  double nanoseconds;
  Tile tile;
  int parts;
};

// The busiest compute unit decides the time, and needs several work-groups to hide its latencies.
Choice BestUseOf(const Candidate& candidate, const Gemm& op, int64_t compute_units) {
  const Tile& tile = candidate.tile;
  const int64_t tiles = op.batches() * CeilDiv(op.m(), tile.m) * CeilDiv(op.n(), tile.n);
  const int64_t most_parts = std::min(
      {int64_t{kMostParts}, op.k() / kShortestPart, 8 * compute_units * candidate.filling / tiles});
  const double rate = IsAligned(op, tile) ? candidate.rate : candidate.unaligned_rate;
  Choice best{INFINITY, tile, 1};
  for (int parts = 1; parts == 1 || parts <= most_parts; ++parts) {
    const auto groups = static_cast<double>(CeilDiv(tiles * parts, compute_units));
    // Starting and ending cost about as much as a few slices.
    const auto depth = static_cast<double>(CeilDiv(op.k(), parts) + 4 * tile.k);
    const double idleness = std::max(1.0, std::cbrt(candidate.filling / groups));
    double time = groups * idleness * depth * tile.m * tile.n / rate;
    if (parts > 1) {
      const auto bytes = static_cast<double>(parts * op.c.count() * SizeOf(op.sums));
      time += kLaunchNanoseconds + bytes / kPartialBytesPerNanosecond;
    }
    if (time < best.nanoseconds) best = {time, tile, parts};
  }
  return best;
}

bool Fits(const Tile& tile, DType operands, const PhysicalDevice& device) {
  if (tile.uses_mma()) {
    // NVIDIA's driver allows more local memory than it reports. A line's padding is at most 32
    // bytes.
    const int capability = device.nvidia_capability;
    const int64_t limit = capability == kAmpere || capability == kHopper ? 163 << 10 : 99 << 10;
    return tile.stages * (tile.m + tile.n) *
               (tile.k * static_cast<int64_t>(SizeOf(operands)) + 32) <=
           limit;
  }
  const auto sums = static_cast<int64_t>(SizeOf(ArithmeticFor(operands)));
  return tile.items() <= device.largest_group &&
         2 * tile.k * (tile.m + tile.n + 8) * sums <= device.local_memory_bytes;
}

}  // namespace

void TiledGemm::Reject(DType operands, const Tile& tile, const std::string& why) {
  Log(LogLevel::kWarning, "not using {} for {} on {}: it failed its check: {}", ToString(tile),
      operands, backend_.device.name, why);
  const std::lock_guard lock(mutex_);
  failures_[{operands, tile}] = why;
}

bool TiledGemm::Passes(DType operands, const Tile& tile) {
  if (!Fits(tile, operands, backend_.device)) return false;
  // The portable kernel only widens halves as it loads them, so one check serves.
  const DType checked = tile.uses_mma() ? operands : ArithmeticFor(operands);
  {
    const std::lock_guard lock(mutex_);
    const auto known = failures_.find({checked, tile});
    if (known != failures_.end()) return known->second.empty();
  }
  try {
    CheckTiled(backend_, checked, tile);
  } catch (const DeviceFailure& error) {
    Reject(checked, tile, error.what());
    return false;
  }
  const std::lock_guard lock(mutex_);
  return failures_[{checked, tile}].empty();
}

std::string TiledGemm::Obstacle(DType operands) {
  // From the smallest, which is the quickest to build.
  const std::span<const Candidate> candidates = CandidatesFor(kind_, operands);
  if (std::any_of(candidates.rbegin(), candidates.rend(),
                  [&](const Candidate& each) { return Passes(operands, each.tile); })) {
    return {};
  }
  const std::lock_guard lock(mutex_);
  for (const auto& [key, why] : failures_) {
    if (!why.empty()) return fmt::format("{} failed its check: {}", ToString(key.second), why);
  }
  return "the device's work-groups or local memory are too small";
}

bool TiledGemm::TryStaged(const Gemm& staged, Plan& plan) {
  std::vector<Choice> choices;
  for (const Candidate& candidate : CandidatesFor(kind_, staged.a.dtype)) {
    choices.push_back(BestUseOf(candidate, staged, backend_.device.compute_units));
  }
  std::sort(choices.begin(), choices.end(),
            [](const Choice& a, const Choice& b) { return a.nanoseconds < b.nanoseconds; });
  for (const auto& [nanoseconds, tile, parts] : choices) {
    if (!Passes(staged.a.dtype, tile)) continue;
    _cl_mem* partials =
        parts > 1 ? BufferOf(plan.Scratch(staged.sums, {PartialVectors(staged, parts), 4}))
                  : nullptr;
    try {
      for (KernelCall& call : BindTiled(backend_, staged, tile, parts, partials)) {
        call.AddTo(plan, tile.uses_mma() ? "tensor cores, mma.sync" : "gemm_portable.cl");
      }
      return true;
    } catch (const DeviceFailure& error) {
      Log(LogLevel::kInfo, "{}: not using {}: {}", staged.name, ToString(tile), error.what());
      if (staged.epilogue) return false;
    }
  }
  return false;
}

bool TiledGemm::TryPrepare(const Gemm& op, Plan& plan) {
  // Where each element is used many times over, a copy that aligns it pays.
  const bool aligns = kind_ == Kind::kMma && std::min(op.m(), op.n()) >= kSideWorthAligning &&
                      op.c.count() * op.k() >= kProductsWorthAligning;
  // If an epilogue makes the kernel too large for the device, it gets a launch of its own. Another
  // tile would add in another order.
  const auto attempt = [&](bool takes_epilogue) {
    const GemmRequirements requirements{
        .operands = op.sums == ArithmeticFor(op.a.dtype) ? op.a.dtype : op.sums,
        .alignment = aligns ? kMmaAlignment : 1,
        .takes_batches = true,
        .takes_epilogue = takes_epilogue,
        .takes_row_sums = true};
    return plan.Attempt([&] {
      bool passed = true;
      StageGemm(op, requirements, plan,
                [&](const Gemm& staged) { passed = TryStaged(staged, plan); });
      return passed;
    });
  };
  return attempt(/*takes_epilogue=*/true) || attempt(/*takes_epilogue=*/false);
}

}  // namespace cleat::internal::opencl
