// An op is a value: views and settings. It is validated once, here, and backends trust it.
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
#include "ir/index.h"
#include "ir/map.h"
#include "ir/map_batch.h"
#include "ir/norm.h"
#include "ir/pooling.h"
#include "ir/random.h"
#include "ir/reduce.h"
#include "ir/softmax.h"
#include "memory/access.h"

namespace cleat::internal {

struct Op {
  std::variant<Copy, Map, Random, Reduce, Gemm, Index, Softmax, CrossEntropy, Conv, Pooling,
               ChannelSums, Norm, Attention, MapBatch>
      value;
};

// Throws InvalidArgument, naming the op, the rule and the values.
void Validate(const Op& op);

std::string_view NameOf(const Op& op);
std::string_view KindOf(const Op& op);
Footprint FootprintOf(const Op& op);

// A view that is both read and written is reported twice.
using ViewVisitor = std::function<void(View&, Access)>;
void VisitViews(Op& op, const ViewVisitor& visit);

// For a visitor that takes a const View&.
template <typename Visitor>
void VisitViews(const Op& op, const Visitor& visit) {
  VisitViews(const_cast<Op&>(op),
             ViewVisitor([&](const View& view, Access access) { visit(view, access); }));
}

// Each op's file defines these two.
void Visit(Copy& op, const ViewVisitor& visit);
void Visit(Map& op, const ViewVisitor& visit);
void Visit(MapBatch& op, const ViewVisitor& visit);
void Visit(Random& op, const ViewVisitor& visit);
void Visit(Reduce& op, const ViewVisitor& visit);
void Visit(Gemm& op, const ViewVisitor& visit);
void Visit(Index& op, const ViewVisitor& visit);
void Visit(Softmax& op, const ViewVisitor& visit);
void Visit(CrossEntropy& op, const ViewVisitor& visit);
void Visit(Conv& op, const ViewVisitor& visit);
void Visit(Pooling& op, const ViewVisitor& visit);
void Visit(ChannelSums& op, const ViewVisitor& visit);
void Visit(Norm& op, const ViewVisitor& visit);
void Visit(Attention& op, const ViewVisitor& visit);

void ValidateRules(const Copy& op);
void ValidateRules(const Map& op);
void ValidateRules(const MapBatch& op);
void ValidateRules(const Random& op);
void ValidateRules(const Reduce& op);
void ValidateRules(const Gemm& op);
void ValidateRules(const Index& op);
void ValidateRules(const Softmax& op);
void ValidateRules(const CrossEntropy& op);
void ValidateRules(const Conv& op);
void ValidateRules(const Pooling& op);
void ValidateRules(const ChannelSums& op);
void ValidateRules(const Norm& op);
void ValidateRules(const Attention& op);

void RequireApart(std::string_view op, const View& output, const View& other);

}  // namespace cleat::internal
