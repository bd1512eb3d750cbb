#include "ir/gemm_batch.h"

#include "ir/map_batch.h"

namespace cleat::internal {

void GemmBatch::Visit(const ViewVisitor& visit) {
  for (Gemm& gemm : gemms) gemm.Visit(visit);
}

void GemmBatch::Validate() const {
  for (const Gemm& gemm : gemms) gemm.Validate();
}

int64_t GemmBatch::multiply_adds() const {
  int64_t total = 0;
  for (const Gemm& gemm : gemms) total += gemm.multiply_adds();
  return total;
}

bool GemmBatch::Suits(const Gemm& gemm) {
  // A kernel has arguments for all the members, and a large Gemm may need cutting up.
  constexpr size_t kMostNodes = 4;
  constexpr int64_t kMostWeights = 1 << 27;
  const bool is_short = gemm.m() <= Gemm::kFewRows && gemm.k() >= Gemm::kShortestSumOfFewRows;
  return is_short && !gemm.row_sums && gemm.b.Extent() <= kMostWeights &&
         gemm.a.Extent() <= kMostWeights && gemm.c.Extent() <= kMostWeights &&
         gemm.Epilogue().formula.nodes.size() <= kMostNodes && gemm.Epilogue().outputs.size() == 1;
}

bool GemmBatch::AreSiblings(const Gemm& first, const Gemm& other) {
  return AreIdentical(first.a, other.a) && HaveOneFormula(first.Epilogue(), other.Epilogue());
}

}  // namespace cleat::internal
