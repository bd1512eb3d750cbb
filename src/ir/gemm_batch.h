#pragma once

#include <vector>

#include "ir/gemm.h"

namespace cleat::internal {

// Gemms of one short `a`, as the projections of a token are in decoding, each of which would be
// mostly launch. Their epilogues have one formula, and none writes what another uses.
struct GemmBatch {
  static constexpr std::string_view kKind = "gemms";
  static constexpr size_t kMostMembers = 3;

  void Visit(const ViewVisitor& visit);
  void Validate() const;
  int64_t multiply_adds() const;

  static bool Suits(const Gemm& gemm);
  static bool AreSiblings(const Gemm& first, const Gemm& other);

  std::string_view name;
  std::vector<Gemm> gemms;
};

}  // namespace cleat::internal
