// Most epilogues of a product of halves begin by rounding it to a half, after adding a bias if
// there is one. A kernel that does that much by itself holds a tile in half the room.
#pragma once

#include <optional>

#include "ir/map.h"

namespace cleat::internal::opencl {

struct EarlyRounding {
  std::optional<NodeId> bias;  // A value that is the same in every row.
  NodeId rounded;              // The accumulator, or its sum with the bias.
};

// Nothing unless all that the epilogue does with the product follows a rounding to `half`. Its
// domain is [batches, rows..., columns].
std::optional<EarlyRounding> FindEarlyRounding(const Map& epilogue, DType half);

// Makes the epilogue take the rounded value as its accumulator.
void SkipToRounded(Map& epilogue, const EarlyRounding& rounding);

// Whether an operand of such an epilogue has other elements in other rows.
bool VariesByRow(const View& operand);

}  // namespace cleat::internal::opencl
