// Finds the leaves whose gradients a user has put in the same memory.
#pragma once

#include "tensor/leaf.h"

namespace cleat::internal {

// Call when a user has given the leaf a buffer, and before such a leaf goes.
void List(const std::shared_ptr<GradNode>& leaf);
void Unlist(const GradNode& leaf);

// The leaf, and then all whose buffers share an element with its own, or with one of theirs.
Leaves TiedTo(const std::shared_ptr<GradNode>& leaf);

}  // namespace cleat::internal
