#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "opencl/gemm/family.h"
#include "opencl/tuning/standing.h"

namespace cleat::internal::opencl {

// Prepares a device's Gemms with the best method that works. Each kernel must pass a check
// before its first use on a path; one that the device cannot build, launch or get right gives way
// to the next.
class GemmDispatcher {
 public:
  // Throws Unsupported if the spec asks for tensor cores that cannot be used.
  GemmDispatcher(const Backend& backend, const DeviceSpec_Opencl& spec);

  void Prepare(const Gemm& op, Plan& plan);

  // Returns false, with `plan` unchanged and the reason in `failure`, if the method does not work.
  bool TryPrepare(const Gemm& op, const GemmMethod& method, Plan& plan, std::string& failure);

  // Adds one launch for all, with the method that each would have alone, or returns false.
  bool TryPrepareAbreast(std::span<const Gemm> ops, Plan& plan);

  GemmProblem ProblemFor(const Gemm& op) const {
    return ProblemOf(op, WhyNoTensorCoresFor(op.a.dtype, op.sums).empty());
  }

  // Under which a table keeps its measurements.
  GemmClass ClassFor(const Attention& op) const;
  // The fastest kernel on the most similar attention that the user's table has.
  std::optional<AttentionKernel> MeasuredFor(const Attention& op) const;

  // Best first, and of every provider, whichever the spec allows. It rates no kernels for this.
  std::vector<GemmMethod> MethodsFor(const GemmProblem& problem);
  // CLBlast takes no im2col, so a spec that insists on it leaves convolutions to the others.
  bool Allows(const GemmKernel& kernel, GemmClass type) const {
    return Allows(kernel.provider()) || (type.has_im2col && forced_ == GemmProvider::kClblast);
  }

  // Whether other ops may use the instructions of this family of tensor-core kernels on halves: the
  // spec allows it, they are what a large matmul takes, and one of its kernels has passed its
  // check.
  bool Trusts(const GemmFamily& family);

  // Adds the providers that work, tf32 if they have it, and notes on those that do not and on the
  // tuning table.
  void Describe(DeviceInfo& info);

 private:
  bool Allows(GemmProvider provider) const { return forced_.value_or(provider) == provider; }

  // Why tensor cores cannot be used for these types, short of a failed check. Empty if they can.
  std::string_view WhyNoTensorCoresFor(DType operands, DType sums) const;

  // Why no kernel of the provider works; empty if one does.
  std::string Obstacle(GemmProvider provider);

  bool IsRatedByUser(GemmClass type) const;
  std::shared_ptr<const std::vector<GemmMethod>> RememberedMethods(const GemmProblem& problem);

  const Backend& backend_;
  std::optional<GemmProvider> forced_;
  Tuning tuning_;  // The user's own.
  std::string tuning_note_;
  // What the device or the spec's switches have against tensor cores, for each type.
  std::map<DType, std::string> why_not_;

  std::mutex mutex_;  // For these two.
  StandingTuning standing_;
  std::map<GemmProblem, std::shared_ptr<const std::vector<GemmMethod>>> methods_;
};

}  // namespace cleat::internal::opencl
