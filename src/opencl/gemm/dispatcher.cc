#include "opencl/gemm/dispatcher.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "cleat/device.h"
#include "cleat/device_spec.pb.h"
#include "device/lowering/gemm.h"
#include "device/spec.h"
#include "opencl/gemm/few_rows.h"
#include "opencl/gemm/ranking.h"

namespace cleat::internal::opencl {
namespace {

constexpr size_t kMostRememberedProblems = 4096;

// A program may open one device many times.
void WarnOnce(const std::string& text) {
  static std::mutex mutex;
  static auto* given = new std::set<std::string>;
  std::unique_lock lock(mutex);
  if (!given->insert(text).second) return;
  lock.unlock();
  Log(LogLevel::kWarning, "{}", text);
}

GemmRequirements RequirementsOf(const GemmFamily& family, const Gemm& op) {
  const bool is_ours = !family.traits.is_library;
  const OperandNeeds needs = family.NeedsOf(ProblemOf(op, /*tensor_cores=*/true));
  return {.operands = is_ours && op.sums == ArithmeticFor(op.a.dtype) ? op.a.dtype : op.sums,
          .needs_k_adjacent = needs.k_major,
          .alignments = needs.alignments,
          .takes_batches = true,
          .takes_epilogue = is_ours,
          .takes_row_sums = is_ours};
}

bool IsTensorCoresFor(const GemmFamily& family, const PhysicalDevice& device) {
  return family.traits.provider == GemmProvider::kTensorCores && family.IsForVendorOf(device);
}

// Empty if some family of tensor-core kernels takes this type, and the spec allows it.
std::string WhyNoTensorCores(const PhysicalDevice& device, const DeviceSpec::Opencl& spec,
                             DType operands) {
  std::vector<std::string_view> reasons;
  for (const GemmFamily* family : GemmFamilies()) {
    if (IsTensorCoresFor(*family, device)) reasons.push_back(family->WhyNotOn(device, operands));
  }
  if (reasons.empty()) return "we have no tensor-core kernels for devices of this make";
  if (std::ranges::count(reasons, "") == 0) return fmt::to_string(fmt::join(reasons, ", and "));
  if (!spec.tensor_cores()) return "the spec says `tensor_cores: false`";
  if (operands == DType::kF32 && !spec.allow_tf32()) {
    return "they multiply f32 only as tf32, which needs `allow_tf32: true`";
  }
  return {};
}

// What `cleat devices` checks the providers on.
GemmProblem Sample(GemmProvider provider, int64_t size) {
  const bool tensor_cores = provider == GemmProvider::kTensorCores;
  return {{tensor_cores ? DType::kBF16 : DType::kF32, tensor_cores}, 1, size, size, size};
}

}  // namespace

GemmDispatcher::GemmDispatcher(const Backend& backend, const DeviceSpec::Opencl& spec)
    : backend_(backend), standing_(backend.setup->spec, backend.device) {
  for (const DType operands : {DType::kBF16, DType::kF16, DType::kF32, DType::kF64})
    why_not_[operands] = WhyNoTensorCores(backend.device, spec, operands);
  try {
    tuning_ = ReadTuning(spec.tuning_table(), backend.device);
    if (!tuning_.empty()) tuning_note_ = "tuned by " + spec.tuning_table();
  } catch (const InvalidArgument& error) {
    tuning_note_ = fmt::format("ignoring the tuning table {}", error.what());
    WarnOnce(tuning_note_);
  }
  if (spec.gemm() == DeviceSpec::Opencl::CLBLAST) forced_ = GemmProvider::kClblast;
  if (spec.gemm() == DeviceSpec::Opencl::PORTABLE) forced_ = GemmProvider::kPortable;
  if (spec.gemm() != DeviceSpec::Opencl::TENSOR_CORES) return;
  forced_ = GemmProvider::kTensorCores;
  const std::string obstacle = Obstacle(*forced_);
  Require<Unsupported>(obstacle.empty(), "The spec asks for TENSOR_CORES on {}, but {}",
                       backend.device.name, obstacle);
}

std::string_view GemmDispatcher::WhyNoTensorCoresFor(DType operands, DType sums) const {
  if (!Allows(GemmProvider::kTensorCores)) return "the spec names another provider";
  return why_not_.at(sums == ArithmeticFor(operands) ? operands : sums);
}

GemmClass GemmDispatcher::ClassFor(const Attention& op) const {
  if (SizeOf(op.q.dtype) > 2 || op.arithmetic() != DType::kF32) return {op.arithmetic()};
  return {DType::kBF16, WhyNoTensorCoresFor(op.q.dtype, op.arithmetic()).empty()};
}

std::optional<AttentionKernel> GemmDispatcher::MeasuredFor(const Attention& op) const {
  const auto entry = tuning_.find(ClassFor(op));
  return entry == tuning_.end() ? std::nullopt : NearestMeasured(op, entry->second);
}

std::string GemmDispatcher::Obstacle(GemmProvider provider) {
  const std::string& why_not = why_not_.at(DType::kBF16);
  if (provider == GemmProvider::kTensorCores && !why_not.empty()) return why_not;
  // Small kernels are the quickest to build.
  const GemmProblem sample = Sample(provider, 32);
  std::vector<GemmMethod> methods = MethodsFor(sample);
  std::erase_if(methods,
                [&](const GemmMethod& each) { return each.kernel.provider() != provider; });
  // CLBlast's take long to build, so their check waits for a Gemm that needs them.
  if (std::ranges::count(methods, GemmMethod{}) > 0) return {};
  std::string obstacle = "the device's work-groups or local memory are too small";
  for (const GemmMethod& method : methods) {
    obstacle = FailureOn({method.kernel, sample.type.operands}, backend_);
    if (obstacle.empty()) break;
  }
  return obstacle;
}

bool GemmDispatcher::Trusts(const GemmFamily& family) {
  if (!WhyNoTensorCoresFor(DType::kBF16, DType::kF32).empty()) return false;
  const auto large = RememberedMethods(Sample(GemmProvider::kTensorCores, 4096));
  if (!forced_ &&
      (large->empty() || large->front().kernel.provider() != GemmProvider::kTensorCores))
    return false;
  const GemmProblem sample = Sample(GemmProvider::kTensorCores, 32);
  const auto methods = RememberedMethods(sample);
  for (const GemmMethod& method : *methods) {
    if (method.kernel.family != &family) continue;
    return FailureOn({method.kernel, sample.type.operands}, backend_).empty();
  }
  return false;
}

void GemmDispatcher::Describe(DeviceInfo& info) {
  using enum GemmProvider;
  const GemmProblem large = Sample(kTensorCores, 4096);
  const auto best_for = [&](const GemmProblem& problem) {
    const std::vector<GemmMethod> methods = MethodsFor(problem);
    return methods.empty() ? GemmKernel{} : methods[0].kernel;
  };
  const GemmProvider favourite = best_for(Sample(GemmProvider::kPortable, 1024)).provider();
  const GemmProvider other =
      favourite == GemmProvider::kClblast ? GemmProvider::kPortable : GemmProvider::kClblast;
  const bool might_have_tensor_cores = std::ranges::any_of(
      GemmFamilies(),
      [&](const GemmFamily* each) { return IsTensorCoresFor(*each, backend_.device); });
  for (const GemmProvider provider : {kTensorCores, favourite, other}) {
    const std::string obstacle = Obstacle(provider);
    if (obstacle.empty()) {
      info.gemm_providers.emplace_back(ToString(provider));
    } else if (provider != kTensorCores || might_have_tensor_cores) {
      info.notes.push_back(fmt::format("no {}: {}", ToString(provider), obstacle));
    }
    if (provider != kTensorCores || !obstacle.empty()) continue;
    if (const std::string& why_not = why_not_.at(DType::kF16); !why_not.empty())
      info.notes.push_back("no TENSOR_CORES for f16: " + why_not);
    if (backend_.device.nvidia_capability > 0) info.precisions.emplace_back("tf32");
    if (!forced_ && best_for(large).provider() != kTensorCores) {
      info.notes.emplace_back(
          "TENSOR_CORES are not used, unless they are timed and prove faster than PORTABLE");
      continue;
    }
    const std::string failure = FailureOn({best_for(large), large.type.operands}, backend_);
    if (!failure.empty()) info.notes.push_back("large matmuls are slower: " + failure);
  }
  if (!tuning_note_.empty()) info.notes.push_back(tuning_note_);
  const std::lock_guard lock(mutex_);
  const GemmClass usual = why_not_.at(DType::kBF16).empty() ? large.type : GemmClass{};
  const std::string origin = IsRatedByUser(usual) ? "" : standing_.Origin(usual);
  if (!origin.empty()) info.notes.push_back("matmul kernels are chosen by " + origin);
}

std::vector<GemmMethod> GemmDispatcher::MethodsFor(const GemmProblem& problem) {
  const std::lock_guard lock(mutex_);
  return RankMethods(
      problem, tuning_,
      IsRatedByUser(problem.type) ? standing_.fixed() : standing_.SoFar(problem.type),
      backend_.device);
}

bool GemmDispatcher::IsRatedByUser(GemmClass type) const {
  const auto rates = [&](DType operands) {
    const auto entry =
        tuning_.find({operands, type.tensor_cores, standing_.RatedAs(type).has_im2col});
    return entry != tuning_.end() && !entry->second.ratings.empty();
  };
  return rates(type.operands) || (!type.tensor_cores && rates(ArithmeticFor(type.operands)));
}

std::shared_ptr<const std::vector<GemmMethod>> GemmDispatcher::RememberedMethods(
    const GemmProblem& problem) {
  const std::lock_guard lock(mutex_);
  if (methods_.size() >= kMostRememberedProblems) methods_.clear();
  auto& methods = methods_[problem];
  if (methods) return methods;
  std::vector<GemmMethod> all;
  if (backend_.device.type == "GPU") all = MethodsForFewRows(problem, backend_.device);
  const Tuning& standing =
      IsRatedByUser(problem.type) ? standing_.fixed() : standing_.For(problem.type);
  std::ranges::copy(RankMethods(problem, tuning_, standing, backend_.device),
                    std::back_inserter(all));
  return methods = std::make_shared<const std::vector<GemmMethod>>(std::move(all));
}

bool GemmDispatcher::TryPrepare(const Gemm& op, const GemmMethod& method, Plan& plan,
                                std::string& failure) {
  const GemmFamily& family = *method.kernel.family;
  GemmRequirements requirements = RequirementsOf(family, op);
  bool may_work_apart = false;
  const auto attempt = [&] {
    failure.clear();
    LowerGemm(op, requirements, plan, [&](const Gemm& lowered) {
      try {
        failure = family.TryAdd(lowered, method, backend_, plan);
      } catch (const DeviceFailure& error) {
        Log(LogLevel::kInfo, "{}: not using {}: {}", op.name, ToString(method), error.what());
        failure = error.what();
        may_work_apart = lowered.epilogue.has_value();
      } catch (const Unsupported& error) {
        if (forced_ || !family.traits.is_library) throw;
        failure = error.what();  // On llvmpipe, our own kernels take longer sums.
      }
    });
    return failure.empty();
  };
  if (plan.Attempt(attempt)) return true;
  // If an epilogue makes the kernel too large for the device, it gets a launch of its own. Another
  // method would add in another order.
  requirements.takes_epilogue = false;
  return may_work_apart && plan.Attempt(attempt);
}

void GemmDispatcher::Prepare(const Gemm& op, Plan& plan) {
  const std::string_view why_not = WhyNoTensorCoresFor(op.a.dtype, op.sums);
  Require<Unsupported>(why_not.empty() || forced_ != GemmProvider::kTensorCores,
                       "{}: the spec says `gemm: TENSOR_CORES`, but {}", op.name, why_not);
  const GemmProblem problem = ProblemOf(op, why_not.empty());
  const auto methods = RememberedMethods(problem);
  std::string failure = "none fits the device";
  for (const GemmMethod& method : *methods) {
    if (Allows(method.kernel, problem.type) && TryPrepare(op, method, plan, failure)) return;
  }
  Fail<Unsupported>("{}: no {} kernel{} works on {}: {}", op.name, op.a.dtype,
                    forced_ ? fmt::format(" of `gemm: {}`", ToString(*forced_)) : "",
                    backend_.device.name, failure);
}

bool GemmDispatcher::TryPrepareAbreast(std::span<const Gemm> ops, Plan& plan) {
  std::optional<GemmMethod> method;
  for (const Gemm& op : ops) {
    const auto methods = RememberedMethods(ProblemFor(op));
    if (methods->empty() || method.value_or(methods->front()) != methods->front()) return false;
    method = methods->front();
  }
  const GemmFamily& family = *method->kernel.family;
  if (!family.GoesAbreast() || !Allows(method->kernel.provider())) return false;
  std::vector<Gemm> lowered;
  bool is_added = false;
  // Nested, so that the launch follows every copy that it needs, and precedes those of its results.
  const std::function<void()> lower_next = [&] {
    if (lowered.size() == ops.size()) {
      is_added = family.TryAddAbreast(lowered, *method, backend_, plan);
      return;
    }
    const Gemm& op = ops[lowered.size()];
    LowerGemm(op, RequirementsOf(family, op), plan, [&](const Gemm& each) {
      lowered.push_back(each);
      lower_next();
    });
  };
  return plan.Attempt([&] {
    try {
      lower_next();
    } catch (const DeviceFailure& error) {
      Log(LogLevel::kInfo, "{}: not in one launch: {}", ops[0].name, error.what());
    }
    return is_added;
  });
}

template <>
void Prepare(GemmBatch& op, const Backend& backend, Plan& plan) {
  if (backend.dispatcher->TryPrepareAbreast(op.gemms, plan)) return;
  for (Gemm& gemm : op.gemms) plan.Add({std::move(gemm)});
}

template <>
void Prepare(Gemm& op, const Backend& backend, Plan& plan) {
  if (!TryInHalves(op, plan)) backend.dispatcher->Prepare(op, plan);
}

}  // namespace cleat::internal::opencl
