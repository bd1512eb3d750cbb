#include "opencl/gemm/dispatcher.h"

#include <algorithm>
#include <set>

#include "cleat/device.h"
#include "cleat/device_spec.pb.h"
#include "device/lowering/gemm.h"
#include "opencl/gemm/clblast.h"
#include "opencl/gemm/ranking.h"
#include "opencl/gemm/tiled.h"

namespace cleat::internal::opencl {
namespace {

using enum GemmKernel::Kind;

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

GemmRequirements RequirementsOf(const GemmKernel& kernel, const Gemm& op) {
  if (kernel.kind == kClblast) return {.operands = op.sums, .takes_batches = true};
  const DType operands = op.sums == ArithmeticFor(op.a.dtype) ? op.a.dtype : op.sums;
  return {.operands = operands,
          .needs_k_adjacent = kernel.kind == kWgmma && SizeOf(operands) > 2,
          .alignment = kernel.kind == kPortable ? 1 : AlignmentFor(kernel, ProblemOf(op, true)),
          .takes_batches = true,
          .takes_epilogue = true,
          .takes_row_sums = true};
}

// What `cleat devices` checks the providers on.
GemmProblem Sample(GemmProvider provider, int64_t size) {
  const bool tensor_cores = provider == GemmProvider::kTensorCores;
  return {{tensor_cores ? DType::kBF16 : DType::kF32, tensor_cores}, 1, size, size, size};
}

}  // namespace

GemmDispatcher::GemmDispatcher(const Backend& backend, const DeviceSpec::Opencl& spec)
    : backend_(backend), allows_tf32_(spec.allow_tf32()) {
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

std::string_view GemmDispatcher::WhyNoTensorCores() const {
  if (backend_.device.nvidia_capability < kAmpere) {
    return "our kernels need an NVIDIA GPU of compute capability 8.0 or later";
  }
  return backend_.uses_ptx ? "" : "the spec says `tensor_cores: false`";
}

std::string_view GemmDispatcher::WhyNoTensorCoresFor(const Gemm& op) const {
  if (!Allows(GemmProvider::kTensorCores)) return "the spec names another provider";
  if (const std::string_view why_not = WhyNoTensorCores(); !why_not.empty()) return why_not;
  if (op.sums == DType::kF32 && SizeOf(op.a.dtype) > 2 && !allows_tf32_) {
    return "they multiply f32 only as tf32, which needs `allow_tf32: true`";
  }
  const int capability = backend_.device.nvidia_capability;
  if (op.sums == DType::kF64 && capability != kAmpere && capability != kHopper) {
    return "f64 on them needs compute capability 8.0 or 9.0";
  }
  return {};
}

std::string GemmDispatcher::Obstacle(GemmProvider provider) {
  if (provider == GemmProvider::kTensorCores && !WhyNoTensorCores().empty()) {
    return std::string(WhyNoTensorCores());
  }
  // Small kernels are the quickest to build.
  const GemmProblem sample = Sample(provider, 32);
  std::vector<GemmMethod> methods = MethodsFor(sample);
  std::erase_if(methods,
                [&](const GemmMethod& each) { return each.kernel.provider() != provider; });
  // CLBlast's take long to build, so their check waits for a product that needs them.
  if (std::ranges::count(methods, GemmMethod{}) > 0) return {};
  std::string obstacle = "the device's work-groups or local memory are too small";
  for (const GemmMethod& method : methods) {
    obstacle = FailureOn({method.kernel, sample.type.operands}, backend_);
    if (obstacle.empty()) break;
  }
  return obstacle;
}

bool GemmDispatcher::Trusts(GemmKernel::Kind kind) {
  if (!Allows(GemmProvider::kTensorCores) || !WhyNoTensorCores().empty()) return false;
  const GemmProblem sample = Sample(GemmProvider::kTensorCores, 32);
  const auto methods = RememberedMethods(sample);
  for (const GemmMethod& method : *methods) {
    if (method.kernel.kind != kind) continue;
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
  for (const GemmProvider provider : {kTensorCores, favourite, other}) {
    const std::string obstacle = Obstacle(provider);
    if (obstacle.empty()) {
      info.gemm_providers.emplace_back(ToString(provider));
    } else if (provider != kTensorCores || backend_.device.nvidia_capability > 0) {
      info.notes.push_back(fmt::format("no {}: {}", ToString(provider), obstacle));
    }
    if (provider != kTensorCores || !obstacle.empty()) continue;
    const std::string failure = FailureOn({best_for(large), large.type.operands}, backend_);
    if (!failure.empty()) info.notes.push_back("large products are slower: " + failure);
  }
  if (!tuning_note_.empty()) info.notes.push_back(tuning_note_);
}

std::vector<GemmMethod> GemmDispatcher::MethodsFor(const GemmProblem& problem) const {
  return RankMethods(problem, tuning_, backend_.device);
}

std::shared_ptr<const std::vector<GemmMethod>> GemmDispatcher::RememberedMethods(
    const GemmProblem& problem) {
  const std::lock_guard lock(mutex_);
  if (methods_.size() >= kMostRememberedProblems) methods_.clear();
  auto& methods = methods_[problem];
  if (!methods) methods = std::make_shared<const std::vector<GemmMethod>>(MethodsFor(problem));
  return methods;
}

std::string GemmDispatcher::AddIfChecked(const Gemm& lowered, const GemmMethod& method,
                                         Plan& plan) {
  const auto failure_of = [&](const Gemm& call) {
    return FailureOn(PathOf(call, method, backend_.device), backend_);
  };
  if (method.kernel.kind != kClblast) {
    std::string failure = failure_of(lowered);
    if (failure.empty()) AddTiled(lowered, method, plan);
    return failure;
  }
  if (TryBringingWithinReach(lowered, method.kernel, backend_, plan)) return {};
  std::vector<Gemm> calls = ClblastCalls(lowered, method.kernel, backend_.device, plan);
  for (const Gemm& call : calls) {
    if (std::string failure = failure_of(call); !failure.empty()) return failure;
  }
  AddClblast(std::move(calls), method.kernel, backend_, plan);
  return {};
}

void GemmDispatcher::AddTiled(const Gemm& lowered, const GemmMethod& method, Plan& plan) {
  const GemmKernel::Kind kind = method.kernel.kind;
  _cl_mem* partials =
      method.parts > 1
          ? BufferOf(plan.Scratch(lowered.sums, {PartialVectors(lowered, method.parts), 4}))
          : nullptr;
  const auto maps = kind == kWgmma ? tensor_maps_.For(lowered, plan) : nullptr;
  auto* maps_buffer = maps ? static_cast<_cl_mem*>(maps->block->memory().buffer) : nullptr;
  std::vector<KernelCall> calls = BindTiled(backend_, lowered, method, partials, maps_buffer);
  if (maps) {
    plan.Add("tensor cores, wgmma", [maps, encode = BindTensorMaps(backend_, lowered, maps_buffer),
                                     multiply = std::move(calls[0])](Lane& lane) mutable {
      if (!maps->is_encoded) encode.Enqueue(lane.queue());
      maps->is_encoded = true;
      multiply.Enqueue(lane);
    });
  } else {
    calls[0].AddTo(plan, kind == kMma                ? "tensor cores, mma.sync"
                         : method.kernel.is_direct() ? "gemm/direct.cl"
                                                     : "gemm/portable.cl");
  }
  if (calls.size() > 1) calls[1].AddTo(plan, "gemm/tiled.cl, adding parts");
}

bool GemmDispatcher::TryPrepare(const Gemm& op, const GemmMethod& method, Plan& plan,
                                std::string& failure) {
  GemmRequirements requirements = RequirementsOf(method.kernel, op);
  bool may_work_apart = false;
  const auto attempt = [&] {
    failure.clear();
    LowerGemm(op, requirements, plan, [&](const Gemm& lowered) {
      try {
        failure = AddIfChecked(lowered, method, plan);
      } catch (const DeviceFailure& error) {
        Log(LogLevel::kInfo, "{}: not using {}: {}", op.name, ToString(method), error.what());
        failure = error.what();
        may_work_apart = lowered.epilogue.has_value();
      } catch (const Unsupported& error) {
        if (forced_ || method.kernel.kind != kClblast) throw;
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
  const std::string_view why_not = WhyNoTensorCoresFor(op);
  Require<Unsupported>(why_not.empty() || forced_ != GemmProvider::kTensorCores,
                       "{}: the spec says `gemm: TENSOR_CORES`, but {}", op.name, why_not);
  const auto methods = RememberedMethods(ProblemOf(op, why_not.empty()));
  std::string failure = "none fits the device";
  for (const GemmMethod& method : *methods) {
    // CLBlast cannot unfold, so to insist on it would rule out convolutions.
    const bool is_allowed =
        Allows(method.kernel.provider()) || (op.im2col && forced_ == GemmProvider::kClblast);
    if (is_allowed && TryPrepare(op, method, plan, failure)) return;
  }
  Fail<Unsupported>("{}: no {} kernel{} works on {}: {}", op.name, op.a.dtype,
                    forced_ ? fmt::format(" of `gemm: {}`", ToString(*forced_)) : "",
                    backend_.device.name, failure);
}

template <>
void Prepare(Gemm& op, const Backend& backend, Plan& plan) {
  if (!TryInHalves(op, plan)) backend.dispatcher->Prepare(op, plan);
}

}  // namespace cleat::internal::opencl
