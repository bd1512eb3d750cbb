#include "opencl/tuning/shortlist.h"

#include <algorithm>
#include <future>

#include "base/arithmetic.h"
#include "base/require.h"
#include "cleat/device_spec.pb.h"
#include "opencl/gemm/family.h"
#include "opencl/tuning/trial.h"

namespace cleat::internal::opencl {
namespace {

// No kernel is begun after so many seconds, since most of the time goes into compiling it.
constexpr double kLastStartOnGpu = 10;
constexpr double kLastStartOfLibraryOnGpu = 7;
constexpr double kLastStartOfConvolutionOnGpu = 6;
constexpr double kLastStartElsewhere = 60;

constexpr double kEnoughMicroseconds = 2000;
// For the passes that a library cannot fuse.
constexpr double kLibraryAllowance = 1.25;
constexpr double kLibraryLaunches = 2;
// Splitting a sum takes a launch and scratch memory, which these ratings are too rough to spend on
// a small gain.
constexpr double kSplitAllowance = 1.25;

// Otherwise the vendor's compiler spills registers.
bool SuitsRegisters(const GemmKernel& kernel, DType arithmetic, const PhysicalDevice& device) {
  const int sums = kernel.each_m * kernel.each_n * (arithmetic == DType::kF64 ? 2 : 1);
  if (!device.has_few_registers()) return sums <= (device.vendor == Vendor::kNvidia ? 128 : 64);
  // An element on its way to local memory takes about another register for its address.
  const int fetched = (kernel.m + kernel.n) * kernel.k / ItemsOf(kernel);
  return sums <= 32 && kernel.each_m * kernel.each_n + 2 * fetched < 64;
}

// Tiles that are as narrow, and in the same direction, compete for the same shapes.
auto KindOfTile(const GemmKernel& kernel) {
  return std::pair(std::min(kernel.m, kernel.n), kernel.m <=> kernel.n);
}

// About as much work as a matmul with that side. If it can, it gives each compute unit a multiple
// of six large tiles, so that no kernel is charged for a last wave that is half empty.
TrialShape ShapeOfSide(GemmClass type, int64_t side, int64_t compute_units) {
  constexpr int64_t kTile = 128;
  constexpr int64_t kWave = 6;
  const int64_t k = std::min<int64_t>(side, 1024);
  const int64_t waves =
      (side * side / (kTile * kTile) + kWave * compute_units / 2) / (kWave * compute_units);
  const int64_t m = waves > 0 ? waves * compute_units * kTile : side;
  const int64_t n = waves > 0 ? kWave * kTile : side;
  if (!type.has_im2col) return {{type, 1, m, n, k, {}, {.transposed = true}}};
  ConvSizes sizes{.side = std::min<int64_t>(side / 4, 16),
                  .inputs = std::min<int64_t>(side / 4, 64),
                  .outputs = std::min(side, kTile)};
  sizes.images = CeilDiv(m * n, sizes.side * sizes.side * sizes.outputs);
  return ShapeOfConv(type.operands, sizes);
}

class ShortlistRater {
 public:
  ShortlistRater(GemmClass type, const DeviceSpec& spec) : type_(type), device_(spec) {}

  GemmTuning Run() {
    for (const Rating& nominal : Candidates()) {
      const double limit = physical_.type != "GPU"                    ? kLastStartElsewhere
                           : type_.has_im2col                         ? kLastStartOfConvolutionOnGpu
                           : nominal.kernel.family->traits.is_library ? kLastStartOfLibraryOnGpu
                                                                      : kLastStartOnGpu;
      if (trial_ && SecondsSince(start_) > limit) continue;
      try {
        Rate(nominal);
      } catch (const WrongResult&) {
        tuning_.wrong.push_back(nominal.kernel);
      } catch (const DeviceFailure& error) {
        Log(LogLevel::kInfo, "not rating {}: {}", ToString(nominal.kernel), error.what());
      }
    }
    tuning_.overheads.split_allowance = kSplitAllowance;
    if (tuning_.ratings.empty()) tuning_.overheads = {};
    for (Rating& rating : tuning_.ratings) {
      rating.start_ns = tuning_.overheads.launch_ns *
                        (rating.kernel.family->traits.is_library ? kLibraryLaunches : 0.5);
    }
    if (least_with_units_ >= least_without_) {
      std::erase_if(tuning_.ratings, [](const Rating& each) { return HasUnits(each.kernel); });
    }
    return tuning_;
  }

 private:
  static bool HasUnits(const GemmKernel& kernel) {
    return kernel.provider() == GemmProvider::kTensorCores;
  }

  // In the order in which they matter, if the time runs out.
  std::vector<Rating> Candidates() const {
    std::vector<Rating> candidates = Shortlist(type_, physical_).ratings;
    if (type_.tensor_cores) {
      std::vector<Rating> units = GenericTuning().at(type_).ratings;
      std::erase_if(
          units, [&](const Rating& each) { return !Fits(each.kernel, type_.operands, physical_); });
      candidates.insert(candidates.begin() + (candidates.empty() ? 0 : 1), units.begin(),
                        units.end());
    }
    if (!type_.has_im2col) candidates.push_back({});
    return candidates;
  }

  // By the first kernel that works.
  void ChooseSize(const GemmKernel& kernel) {
    for (const int64_t side : {256, 512, 1024, 2048, 3072}) {
      trial_.emplace(device_, ShapeOfSide(type_, side, physical_.compute_units));
      if (trial_->Microseconds({kernel}, 0) > kEnoughMicroseconds) break;
    }
  }

  // One time cannot fit all of a rating, so it keeps the nominal one's proportions.
  void Rate(Rating rating) {
    // With the smallest tiles, this is all launch.
    double& launch_ns = tuning_.overheads.launch_ns;
    launch_ns = std::min(launch_ns, 1000 * tiny_.Microseconds({rating.kernel}, /*mark_us=*/0));
    if (!trial_) ChooseSize(rating.kernel);
    const double microseconds = trial_->Microseconds({rating.kernel}, least_without_);
    double& least = HasUnits(rating.kernel) ? least_with_units_ : least_without_;
    least = std::min(least, microseconds);

    rating.start_ns = 0;
    const double nominal =
        CostModel{{0, tuning_.overheads.bytes_per_ns}, physical_.compute_units}.Nanoseconds(
            trial_->problem(), rating, 1);
    const bool is_library = rating.kernel.family->traits.is_library;
    const double scale = nominal / (1000 * microseconds) / (is_library ? kLibraryAllowance : 1);
    rating.rate *= scale;
    rating.unaligned_rate *= scale;
    tuning_.ratings.push_back(rating);
  }

  const Clock::time_point start_ = Clock::now();
  const GemmClass type_;
  OpenclDevice device_;
  const PhysicalDevice& physical_ = Backend::Of(device_).device;
  Trial tiny_{device_, ShapeOfSide(type_, 16, physical_.compute_units)};
  std::optional<Trial> trial_;
  GemmTuning tuning_{{INFINITY, CopiedBytesPerNanosecond(device_)}, {}, {}};
  double least_with_units_ = INFINITY;
  double least_without_ = INFINITY;
};

}  // namespace

const Tuning& NominalTuning(const PhysicalDevice& device) {
  return device.type == "CPU" ? TuningForCpus() : GenericTuning();
}

GemmTuning Shortlist(GemmClass type, const PhysicalDevice& device) {
  const DType arithmetic = ArithmeticFor(type.operands);
  const GemmTuning& nominal = NominalTuning(device).at({arithmetic, false, type.has_im2col});
  GemmTuning tuning{nominal.overheads, {}, {}};
  for (const Rating& rating : nominal.ratings) {
    const GemmKernel& kernel = rating.kernel;
    if (kernel.family->traits.is_library || !Fits(kernel, type.operands, device)) continue;
    // The second of a kind is for the devices that the first does not suit.
    const bool is_new = std::ranges::none_of(tuning.ratings, [&](const Rating& earlier) {
      return KindOfTile(earlier.kernel) == KindOfTile(kernel);
    });
    if (is_new && (device.type == "CPU" ||
                   (kernel.stages > 0 && SuitsRegisters(kernel, arithmetic, device)))) {
      tuning.ratings.push_back(rating);
    }
  }
  return tuning;
}

GemmTuning RateShortlist(GemmClass type, const DeviceSpec& spec) {
  DeviceSpec own;
  own.set_deferral(DeviceSpec::OFF);
  DeviceSpec::Opencl& settings = *own.mutable_opencl() = spec.opencl();
  settings.set_ratings("");
  settings.set_tuning_table("");
  // On a thread that is in no recording, stream or Exec of the caller's.
  return std::async(std::launch::async, [&] { return ShortlistRater(type, own).Run(); }).get();
}

}  // namespace cleat::internal::opencl
