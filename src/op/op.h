// An op is a value: views and settings. It is validated once, here, and backends trust it.
#pragma once

#include <functional>
#include <string>
#include <variant>

#include "memory/access.h"
#include "op/copy.h"
#include "op/cross_entropy.h"
#include "op/gemm.h"
#include "op/map.h"
#include "op/random.h"
#include "op/reduce.h"

namespace cleat::internal {

struct Op {
  std::variant<Copy, Map, Random, Reduce, Gemm, CrossEntropy> value;
};

// Throws InvalidArgument, naming the op, the rule and the values.
void Validate(const Op& op);

std::string_view NameOf(const Op& op);
std::string_view KindOf(const Op& op);
Footprint FootprintOf(const Op& op);
std::string ToString(const Op& op);  // "Linear: gemm f32[2, 3], f32[3, 4] -> f32[2, 4]"

// A view that is both read and written is reported twice.
using ViewVisitor = std::function<void(const View&, Access)>;
void VisitViews(const Op& op, const ViewVisitor& visit);

// Each op's file defines these two.
void Visit(const Copy& op, const ViewVisitor& visit);
void Visit(const Map& op, const ViewVisitor& visit);
void Visit(const Random& op, const ViewVisitor& visit);
void Visit(const Reduce& op, const ViewVisitor& visit);
void Visit(const Gemm& op, const ViewVisitor& visit);
void Visit(const CrossEntropy& op, const ViewVisitor& visit);

void ValidateRules(const Copy& op);
void ValidateRules(const Map& op);
void ValidateRules(const Random& op);
void ValidateRules(const Reduce& op);
void ValidateRules(const Gemm& op);
void ValidateRules(const CrossEntropy& op);

void RequireApart(std::string_view op, const View& output, const View& other);

}  // namespace cleat::internal
