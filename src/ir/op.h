// An op is a value: views and settings. It is validated once, here, and backends trust it.
//
// All that the layers above know of an op in general, they learn from its struct. Each has:
//   kKind, name      what profiles and errors call it
//   Visit(visit)     its views, each marked as written or else as read
//   Validate()       its rules, beyond those for every view
// And where they apply:
//   multiply_adds()  its cost, beside that of its views
//   may_fault()      whether it checks its data, and so has an effect even if nobody reads it
//   epilogue         a Map that fusion may extend, with Epilogue() for what it comes to
// ir/structure.cc lists its fields.
#pragma once

#include <functional>
#include <string>
#include <variant>

#include "ir/attention.h"
#include "ir/channel_sums.h"
#include "ir/conv.h"
#include "ir/copy.h"
#include "ir/cross_entropy.h"
#include "ir/gemm.h"
#include "ir/gemm_batch.h"
#include "ir/index.h"
#include "ir/magnitudes.h"
#include "ir/map.h"
#include "ir/map_batch.h"
#include "ir/map_bundle.h"
#include "ir/norm.h"
#include "ir/pooling.h"
#include "ir/random.h"
#include "ir/reduce.h"
#include "ir/resample.h"
#include "ir/scan.h"
#include "ir/softmax.h"
#include "ir/sort.h"
#include "memory/access.h"

namespace cleat::internal {

struct Op {
  std::variant<Copy, Map, Random, Reduce, Gemm, Index, Softmax, CrossEntropy, Conv, Pooling,
               ChannelSums, Norm, Attention, MapBatch, Scan, Sort, Resample, Magnitudes, GemmBatch,
               MapBundle>
      value;
};

// Throws InvalidArgument, naming the op, the rule and the values.
void Validate(const Op& op);

std::string_view NameOf(const Op& op);
std::string_view KindOf(const Op& op);
Footprint FootprintOf(const Op& op);
bool MayFault(const Op& op);
int64_t MultiplyAddsOf(const Op& op);

// Null for an op that cannot have one.
std::optional<Map>* EpilogueOf(Op& op);

void VisitViews(Op& op, const ViewVisitor& visit);

// For a visitor that takes a const View&.
template <typename Visitor>
void VisitViews(const Op& op, const Visitor& visit) {
  VisitViews(const_cast<Op&>(op),
             ViewVisitor([&](const View& view, Access access) { visit(view, access); }));
}

}  // namespace cleat::internal
