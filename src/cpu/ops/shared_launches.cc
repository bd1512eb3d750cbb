// Fusion makes none of these for the CPU, where a launch costs next to nothing.
#include "cpu/ops.h"

namespace cleat::internal::cpu {

template <>
void Prepare(GemmBatch& op, int /*threads*/, Plan& plan) {
  for (Gemm& gemm : op.gemms) plan.Add({std::move(gemm)});
}

template <>
void Prepare(MapBundle& op, int /*threads*/, Plan& plan) {
  for (Map& map : op.maps) plan.Add({std::move(map)});
}

}  // namespace cleat::internal::cpu
