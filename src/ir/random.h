#pragma once

#include <optional>

#include "cleat/thread_context.h"
#include "ir/map.h"

namespace cleat::internal {

// A Map whose formula has uniforms, followed by an increment of the draw count.
//
// Uniform u of element i (in row-major order) is word i % 4 of Philox4x32-10, keyed by the seed, at
// the counter whose low 64 bits are i / 4 + (2u << 56) and whose high 64 bits are the draw count.
// f32 takes the word's top 24 bits. f64 appends the top 21 bits of the same word at 2u + 1.
struct Random {
  static constexpr std::string_view kKind = "random";
  static constexpr int kStreamShift = 56;

  void Visit(const ViewVisitor& visit);
  void Validate() const;

  Map map;
  std::optional<View> state;  // i64[2]: the seed and the draw count.
  RandState key = {};         // Without a state, these are they, and nothing is counted.
};

}  // namespace cleat::internal
