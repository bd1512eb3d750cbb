#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "opencl/gemm/check.h"
#include "opencl/gemm/tensor_maps.h"
#include "opencl/tuning/table.h"

namespace cleat::internal::opencl {

// Prepares a device's products with the best method that works. Each kernel must pass a check
// before its first use on a path; one that the device cannot build, launch or get right gives way
// to the next.
class GemmDispatcher {
 public:
  // Throws Unsupported if the spec asks for tensor cores that cannot be used.
  GemmDispatcher(const Backend& backend, const DeviceSpec_Opencl& spec);

  void Prepare(const Gemm& op, Plan& plan);

  // Returns false, with `plan` unchanged and the reason in `failure`, if the method does not work.
  bool TryPrepare(const Gemm& op, const GemmMethod& method, Plan& plan, std::string& failure);

  GemmProblem ProblemFor(const Gemm& op) const {
    return ProblemOf(op, WhyNoTensorCoresFor(op).empty());
  }

  // Best first, and of every provider, whichever the spec allows.
  std::vector<GemmMethod> MethodsFor(const GemmProblem& problem) const;
  bool Allows(GemmProvider provider) const { return forced_.value_or(provider) == provider; }

  // Whether other ops may use the instructions of this kind of tensor-core kernel on halves: the
  // spec allows it, and a product of that kind has passed its check.
  bool Trusts(GemmKernel::Kind kind);

  // Adds the providers that work, and notes on those that do not and on the tuning table.
  void Describe(DeviceInfo& info);

 private:
  // Why tensor cores cannot be used at all, or for this op, short of a failed check. Empty if they
  // can.
  std::string_view WhyNoTensorCores() const;
  std::string_view WhyNoTensorCoresFor(const Gemm& op) const;

  // Why no kernel of the provider works; empty if one does.
  std::string Obstacle(GemmProvider provider);

  std::shared_ptr<const std::vector<GemmMethod>> RememberedMethods(const GemmProblem& problem);

  // Gives the failure of a check instead, if there is one.
  std::string AddIfChecked(const Gemm& lowered, const GemmMethod& method, Plan& plan);
  void AddTiled(const Gemm& lowered, const GemmMethod& method, Plan& plan);

  const Backend& backend_;
  const bool allows_tf32_;
  std::optional<GemmProvider> forced_;
  Tuning tuning_;  // The user's own.
  std::string tuning_note_;
  TensorMapCache tensor_maps_;

  std::mutex mutex_;
  std::map<GemmProblem, std::shared_ptr<const std::vector<GemmMethod>>> methods_;
};

}  // namespace cleat::internal::opencl
