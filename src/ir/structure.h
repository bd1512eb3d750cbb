// An op has three parts: its blocks, its numbers, and its structure, which is all the rest. The
// numbers are the scalars of its formulas and the key of its random numbers. Ops with one structure
// fuse in the same way, so what is made of one serves the others.
#pragma once

#include <functional>
#include <vector>

#include "ir/op.h"

namespace cleat::internal {

// The words are equal only for equal structures. They leave out the op's name.
void AppendStructure(const Op& op, std::vector<uint64_t>& words, std::vector<Scalar>& numbers);

// In the order of AppendStructure. Of a key, only `integer` is kept.
void VisitNumbers(Op& op, const std::function<void(Scalar&)>& visit);

void Rename(Op& op, std::string_view name);

// Whether it stores or computes anything in this type.
bool UsesType(const Op& op, DType dtype);

}  // namespace cleat::internal
