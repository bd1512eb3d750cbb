#include <torch/library.h>

#include <deque>
#include <mutex>

#include "cleat/sequence.h"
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

// The host needs the groups' ends, so it waits for them. A layer's matmuls share one tensor of
// those.
std::vector<int64_t> EndsIn(const at::Tensor& offsets) {
  using Owner = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  struct Known {
    Owner owner;
    uint64_t version;
    std::vector<int64_t> ends;
  };
  constexpr size_t kMostKnown = 256;
  static std::mutex mutex;
  static auto* const known = new std::deque<Known>;
  Need(!Sequence::IsRecording());  // Each run would have ends of its own.
  const uint64_t version = ViewOf(offsets).bytes().version();
  const std::lock_guard lock(mutex);
  for (const Known& each : *known) {
    if (each.owner._unsafe_get_target() == offsets.unsafeGetTensorImpl() && each.version == version)
      return each.ends;
  }
  const at::Tensor host = offsets.cpu().to(at::kLong).contiguous();
  const auto* ends = host.const_data_ptr<int64_t>();
  if (known->size() == kMostKnown) known->pop_back();
  return known
      ->emplace_front(Known{Owner(offsets.getIntrusivePtr()), version, {ends, ends + host.numel()}})
      .ends;
}

Results MultiplyGroups(const Call& call) {
  const at::Tensor a = call.tensor(0);
  const at::Tensor offsets = call.tensor(2);
  Need(!call.tensor(3).defined() &&
       call[4].toOptional<ScalarType>().value_or(a.scalar_type()) == a.scalar_type());
  if (!offsets.defined()) return {a.bmm(call.tensor(1))};
  Need(offsets.dim() == 1 && offsets.scalar_type() == at::kInt);
  const std::vector<int64_t> ends = EndsIn(offsets);
  const ops::MatMulInputs factors{ViewOf(a), call.view(1)};
  const at::Tensor y = NewTensor(SizesOf(ops::GroupedMatMulShape(factors, ends)), a.scalar_type());
  ops::GroupedMatMul(call, factors, ends, ViewOf(y));
  return {y};
}

Results CrossProduct(const Call& call) {
  const at::Tensor a = call.tensor(0);
  const at::Tensor b = call.tensor(1);
  const int axis = call.axis(2, a);
  Need(a.dim() > 0 && a.dim() == b.dim() && a.size(axis) == 3 && b.size(axis) == 3 &&
       a.dtype() == b.dtype());
  const ScalarType type = a.is_floating_point() ? WideType(a.scalar_type()) : a.scalar_type();
  const auto turned = [&](const at::Tensor& x, int64_t turns) {
    return x.roll(-turns, axis).to(type);
  };
  return {turned(a, 1).mul(turned(b, 2)).sub_(turned(a, 2).mul(turned(b, 1))).to(a.scalar_type())};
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
  Define({"_addmm_activation"}, [](const Call& call) -> Results {
    const at::Tensor y = MultiplyingAndAdding(2, 2)(call)[0].toTensor();
    Transform(call, y, y, call[5].toBool() ? ops::Gelu : ops::Relu);
    return {y};
  });
  Define({"_grouped_mm"}, MultiplyGroups);
  Define({"linalg_cross"}, CrossProduct);
  Define({"baddbmm", "baddbmm_", "baddbmm.out"}, MultiplyingAndAdding(3, 3));
}

}  // namespace
}  // namespace cleat::glue
