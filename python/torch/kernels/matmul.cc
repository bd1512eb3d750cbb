#include <torch/library.h>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

// cleat's MatMul broadcasts, and these ops do not.
ops::MatMulInputs FactorsOf(const Call& call, size_t first, int left_rank, int right_rank) {
  const ops::MatMulInputs factors{call.view(first), call.view(first + 1)};
  Need(factors.a.rank() == left_rank && factors.b.rank() == right_rank &&
       factors.a.dtype() == factors.b.dtype() && factors.a.dtype() != DType::kBool &&
       (left_rank < 3 || factors.a.shape()[0] == factors.b.shape()[0]));
  return factors;
}

OpKernel Multiplying(int left_rank, int right_rank) {
  return [=](const Call& call) -> Results {
    const ops::MatMulInputs factors = FactorsOf(call, 0, left_rank, right_rank);
    const at::Tensor y =
        call.Result(SizesOf(ops::MatMulShape(factors)), call.tensor(0).scalar_type());
    ops::MatMul(call, factors, ViewOf(y));
    return {y};
  };
}

// beta * self + alpha * (a @ b)
OpKernel MultiplyingAndAdding(int left_rank, int right_rank) {
  return [=](const Call& call) -> Results {
    const ops::MatMulInputs factors = FactorsOf(call, 1, left_rank, right_rank);
    const ops::View self = call.view(0);
    Need(self.dtype() == factors.a.dtype() && IsFloating(self.dtype()));
    const at::Tensor y =
        call.Result(SizesOf(ops::MatMulShape(factors)), call.tensor(0).scalar_type());
    const double beta = call.real(3);
    const double alpha = call.real(4);
    ops::MatMul(call, factors, [&](ops::Formula& formula, Expr product) {
      const Expr scaled = alpha == 1 ? product : product * alpha;
      const Expr addend = formula.Input(self);
      // With a beta of 0, not even NaN counts.
      formula.Store(ViewOf(y), beta == 0 ? scaled : scaled + (beta == 1 ? addend : addend * beta));
    });
    return {y};
  };
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"dot", "vdot"}, Multiplying(1, 1));
  Define({"mm", "mm.out"}, Multiplying(2, 2));
  Define({"bmm", "bmm.out"}, Multiplying(3, 3));
  Define({"addmv", "addmv_", "addmv.out"}, MultiplyingAndAdding(2, 1));
  Define({"addmm", "addmm_", "addmm.out"}, MultiplyingAndAdding(2, 2));
  Define({"addbmm"}, [](const Call& call) -> Results {
    FactorsOf(call, 1, 3, 3);
    return {call.tensor(0).addmm(call.tensor(1).transpose(0, 1).flatten(1),
                                 call.tensor(2).flatten(0, 1), call[3].toScalar(),
                                 call[4].toScalar())};
  });
  Define({"baddbmm", "baddbmm_", "baddbmm.out"}, MultiplyingAndAdding(3, 3));
}

}  // namespace
}  // namespace cleat::glue
