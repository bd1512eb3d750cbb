// Elementwise ops as formulas, with PyTorch's types, broadcasting and strides.
#pragma once

#include "kernels/kernel.h"

namespace cleat::glue {

using ops::Expr;

// Which common types of its operands an op takes, and what it gives.
enum class Types {
  kAny,
  kNumbers,   // Not bool.
  kFloats,    // Neither bool nor integers.
  kIntegers,  // Or bool.
  kToFloat,   // Those give the default floating-point type.
  kCompared,  // Any. It gives bool.
};

// The arguments of a call, as values of its formula.
class Operands {
 public:
  Operands(const Call& call, ops::Formula& formula, ScalarType common, Types types)
      : call(call), formula_(formula), common_(common), types_(types) {}

  Expr operator[](size_t argument) const;  // A tensor or a number.
  bool has(size_t argument) const { return argument < call.size() && !call[argument].isNone(); }
  bool is_floating() const { return c10::isFloatingType(common_); }

  // `number`, as the operands' type holds it. An op that bends there needs that.
  Expr Rounded(size_t number) const { return Convert((*this)[number], DTypeFor(common_)); }

  const Call& call;

 private:
  ops::Formula& formula_;
  ScalarType common_;
  Types types_;
};

using X = const Operands&;  // For short rows.

struct ElementwiseOp {
  std::string_view name;
  size_t operands;  // So many of the first arguments decide the type.
  Types types;
  Expr (*formula)(const Operands& x);
};

Results RunElementwise(const Call& call, const ElementwiseOp& op);
// The same for each member of the lists of a `_foreach_` op, in a few launches.
Results RunForeach(const Call& call, const ElementwiseOp& op);

void DefineElementwise(std::initializer_list<ElementwiseOp> table);

// y = fn(x), element by element.
void Transform(const Call& call, const at::Tensor& y, const at::Tensor& x,
               const std::function<Expr(Expr)>& fn);

// 0, 1, ... as i64.
at::Tensor Positions(int64_t count);

inline Expr IsTrue(Expr x) { return Select(x, 1, 0); }
inline Expr IsNan(Expr x) { return 1 - IsEqual(x, x); }
inline Expr Clamp(Expr x, ops::Term low, ops::Term high) { return Minimum(Maximum(x, low), high); }

}  // namespace cleat::glue
