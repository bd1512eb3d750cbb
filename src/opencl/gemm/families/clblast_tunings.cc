#include "opencl/gemm/families/clblast_tunings.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "opencl/runtime/errors.h"

namespace cleat::internal::opencl {
namespace {

// Nothing tells when llvmpipe cuts CLBlast's loops short. So there a call sums no more than this,
// which its check does too.
constexpr int64_t kLongestSumOnLlvmpipe = 1024;

ClblastTunings::Parameters XgemmParameters(const GemmKernel& kernel) {
  const auto [family, m, n, k, each_m, each_n, width, stages] = kernel;
  return {{"GEMMK", 0},          {"KREG", 1},           {"KWG", k},       {"KWI", 2},
          {"MDIMA", m / each_m}, {"MDIMC", m / each_m}, {"MWG", m},       {"VWM", width},
          {"NDIMB", n / each_n}, {"NDIMC", n / each_n}, {"NWG", n},       {"VWN", width},
          {"SA", stages},        {"SB", stages},        {"STRM", stages}, {"STRN", stages}};
}

}  // namespace

void CheckClblast(clblast::StatusCode status, std::string_view op) {
  if (status == clblast::StatusCode::kSuccess) return;
  Require<DeviceFailure>(status < clblast::StatusCode::kInvalidMatrixA ||
                             status > clblast::StatusCode::kInvalidMatrixC,
                         "{}: CLBlast could not get a buffer's size from the driver", op);
  Require<BuildFailure>(status != clblast::StatusCode::kOpenCLBuildProgramFailure &&
                            static_cast<cl_int>(status) != CL_INVALID_BUILD_OPTIONS,
                        "CLBlast's kernels did not build: {}",
                        StatusName(static_cast<cl_int>(status)));
  ThrowStatus(static_cast<cl_int>(status), fmt::format("{}: CLBlast", op));
}

bool ClblastTiling::IsDirect(Sizes sizes) const {
  const int64_t side = least_indirect_side;
  return sizes[0] * sizes[1] * sizes[2] < side * side * side;
}

ClblastTiling::Sizes ClblastTiling::SizesOnPath(bool is_direct, bool is_ragged) const {
  const Sizes steps = is_direct ? Sizes{direct_tile, direct_tile, direct_tile} : tile;
  const Sizes lacking = is_ragged ? Sizes{3, 5, 1} : Sizes{};
  Sizes sizes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t least = std::max({2 * steps[i], is_direct ? 0 : least_indirect_side, int64_t{8}});
    sizes[i] = (i == 2 && longest_k ? *longest_k : RoundUp(least, steps[i])) - lacking[i];
  }
  while (!is_direct && IsDirect(sizes)) {
    for (const size_t i : {0, 1}) sizes[i] += steps[i];
  }
  for (int64_t& size : sizes) {
    while (is_direct && !IsDirect(sizes) && size > 1) size /= 2;
  }
  return sizes;
}

ClblastTunings& ClblastTunings::For(const PhysicalDevice& device, DType dtype) {
  static auto* all = new std::map<std::pair<cl_device_id, DType>, ClblastTunings>;
  return all->try_emplace({device.id, dtype}, device, dtype).first->second;
}

ClblastTunings::ClblastTunings(const PhysicalDevice& device, DType dtype)
    : device_(device),
      precision_(dtype == DType::kF64 ? clblast::Precision::kDouble : clblast::Precision::kSingle) {
  Tuning own;
  for (const char* name :
       {"GemmRoutine", "XgemmDirect", "Xgemm", "Copy", "Pad", "Transpose", "Padtranspose"}) {
    own[name] = Retrieve(name);
  }
  // Before CLBlast 1.6.3, its second kernel is wrong on tiles that are not square.
  if (Parameters& xgemm = own["Xgemm"]; (xgemm["GEMMK"] != 0 && xgemm["MWG"] != xgemm["NWG"]) ||
                                        !FitsGroup(xgemm["MDIMC"] * xgemm["NDIMC"])) {
    xgemm = XgemmParameters({&ClblastFamily(), 32, 32, 32, 4, 4, 4, 0});
    Log(LogLevel::kInfo, "replaced CLBlast's tuning for {}, which can fail there", device.name);
  }
  ShrinkGroups(own["Copy"], "COPY_DIMX", "COPY_DIMY");
  ShrinkGroups(own["Pad"], "PAD_DIMX", "PAD_DIMY");
  ShrinkGroups(own["Transpose"], "TRA_DIM", "TRA_DIM");
  ShrinkGroups(own["Padtranspose"], "PADTRA_TILE", "PADTRA_TILE");
  Add({}, std::move(own));
  Log(LogLevel::kInfo, "loading CLBlast's {} kernels for {}; the first time, this takes a while",
      dtype, device.name);
}

void ClblastTunings::Select(const GemmKernel& kernel, const Gemm& call) {
  Entry& entry = EntryFor(kernel);
  const bool is_direct = entry.tiling.IsDirect({call.m(), call.n(), call.k()});
  const auto is_set = [&](const char* name) { return Retrieve(name) == entry.tuning[name]; };
  if (is_direct && selected_ == kernel && is_set("GemmRoutine") && is_set("XgemmDirect")) return;
  selected_.reset();
  for (const auto& [name, parameters] : entry.tuning) {
    if (Retrieve(name) == parameters) continue;
    CheckClblast(clblast::OverrideParameters(device_.id, name, precision_, parameters), "Gemm");
  }
  selected_ = kernel;
}

ClblastTunings::Entry& ClblastTunings::EntryFor(const GemmKernel& kernel) {
  if (const auto known = entries_.find(kernel); known != entries_.end()) return known->second;
  Tuning tuning = entries_.at({}).tuning;
  tuning["Xgemm"] = XgemmParameters(kernel);
  // Its other kernel, for small Gemms, would ignore our parameters.
  tuning["GemmRoutine"]["XGEMM_MIN_INDIRECT_SIZE"] = 0;
  return Add(kernel, std::move(tuning));
}

ClblastTunings::Entry& ClblastTunings::Add(const GemmKernel& kernel, Tuning tuning) {
  const auto get = [&](const char* name, const char* parameter) {
    return static_cast<int64_t>(tuning[name][parameter]);
  };
  const ClblastTiling tiling{
      get("GemmRoutine", "XGEMM_MIN_INDIRECT_SIZE"),
      get("XgemmDirect", "WGD"),
      {get("Xgemm", "MWG"), get("Xgemm", "NWG"), get("Xgemm", "KWG") * get("Xgemm", "KREG")},
      get("Xgemm", "GEMMK") != 0,
      device_.cuts_loops ? std::optional(kLongestSumOnLlvmpipe) : std::nullopt};
  return entries_[kernel] = {std::move(tuning), tiling};
}

ClblastTunings::Parameters ClblastTunings::Retrieve(const std::string& name) const {
  Parameters parameters;
  CheckClblast(clblast::RetrieveParameters(device_.id, name, precision_, parameters), "Gemm");
  return parameters;
}

bool ClblastTunings::FitsGroup(size_t items) const {
  return std::cmp_less_equal(items, device_.largest_group);
}

// CLBlast tunes its kernels for a kind of device, whatever the limit on work-groups of this one.
void ClblastTunings::ShrinkGroups(Parameters& parameters, const char* x, const char* y) const {
  if (!FitsGroup(parameters[x] * parameters[y])) parameters[x] = parameters[y] = 8;
}

}  // namespace cleat::internal::opencl
