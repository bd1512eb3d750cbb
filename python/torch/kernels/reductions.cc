#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <torch/library.h>

#include <cmath>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

using ops::ReduceOp;

// The axes that a call reduces, given the positions of its `dim` and `keepdim` arguments.
class ReducedAxes {
 public:
  ReducedAxes(const Call& call, size_t dim, size_t keepdim)
      : call_(call), x_(call.view(0)), kept_(x_.shape()) {
    std::vector<int64_t> axes;
    if (dim < call.size() && call[dim].isInt()) axes = {call[dim].toInt()};
    if (dim < call.size() && call[dim].isList()) axes = call[dim].toIntVector();
    const auto is_named = at::dim_list_to_bitset(axes, x_.rank());
    const bool keeps = keepdim < call.size() && call[keepdim].toBool();
    for (int axis = 0; axis < x_.rank(); ++axis) {
      const bool is_reduced = axes.empty() || is_named[axis];
      if (is_reduced) length_ *= std::exchange(kept_[axis], 1);
      if (keeps || !is_reduced) sizes_.push_back(kept_[axis]);
    }
  }

  const ops::View& x() const { return x_; }
  int64_t length() const { return length_; }

  at::Tensor Result(ScalarType type, size_t which = 0) const {
    return call_.Result(SizesOf(sizes_), type, which);
  }
  at::Tensor Temporary(ScalarType type) const { return NewTensor(SizesOf(sizes_), type); }

  // A result, with an axis of size 1 for each reduced one.
  ops::View Kept(const at::Tensor& result) const {
    const std::optional<ops::View> view = ViewOf(result).Reshaped(kept_);
    Need(view.has_value());
    return *view;
  }

 private:
  const Call& call_;
  ops::View x_;
  Shape kept_;
  Shape sizes_;
  int64_t length_ = 1;
};

// The op's last argument may ask for a type, and so may an `out`.
ScalarType AskedType(const Call& call, ScalarType otherwise) {
  if (const c10::IValue& asked = call[call.size() - 1]; !asked.isNone())
    return asked.toScalarType();
  const at::Tensor given = call.GivenResult();
  return given.defined() ? given.scalar_type() : otherwise;
}

OpKernel Summing(ReduceOp op) {
  return [op](const Call& call) -> Results {
    const ReducedAxes axes(call, 1, 2);
    const bool widens = op == ReduceOp::kSum && !IsFloating(axes.x().dtype());
    const at::Tensor y =
        axes.Result(AskedType(call, widens ? at::kLong : call.tensor(0).scalar_type()));
    const DType dtype = DTypeFor(y.scalar_type());
    Need(op == ReduceOp::kSum || IsFloating(dtype));
    ops::Formula formula(axes.x().shape());
    const Expr x = formula.Input(axes.x());
    ops::Reduce(call, op, dtype == axes.x().dtype() ? x : Convert(x, dtype), axes.Kept(y));
    return {y};
  };
}

OpKernel Choosing(ReduceOp op) {
  return [op](const Call& call) -> Results {
    const ReducedAxes axes(call, 1, 2);
    const bool gives_index = op == ReduceOp::kArgMax || op == ReduceOp::kArgMin;
    const at::Tensor y = axes.Result(gives_index ? at::kLong : call.tensor(0).scalar_type());
    ops::Reduce(call, op, axes.x(), axes.Kept(y));
    return {y};
  };
}

OpKernel ChoosingWithIndex(ReduceOp value, ReduceOp index) {
  return [=](const Call& call) -> Results {
    const ReducedAxes axes(call, 1, 2);
    const at::Tensor values = axes.Result(call.tensor(0).scalar_type());
    const at::Tensor indices = axes.Result(at::kLong, 1);
    ops::Reduce(call, index, axes.x(), axes.Kept(indices));
    ops::Reduce(call, value, axes.x(), axes.Kept(values));
    return {values, indices};
  };
}

OpKernel Testing(ReduceOp op) {
  return [op](const Call& call) -> Results {
    Need(call.size() == 1 || !call[1].isList() || !call[1].toListRef().empty());
    const ReducedAxes axes(call, 1, 2);
    const at::Tensor y = axes.Result(axes.x().dtype() == DType::kU8 ? at::kByte : at::kBool);
    if (axes.length() == 0) return {y.fill_(op == ReduceOp::kMin)};
    ops::Formula formula(axes.x().shape());
    ops::Reduce(call, op, IsTrue(formula.Input(axes.x())), axes.Kept(y));
    return {y};
  };
}

OpKernel Spreading(bool takes_root, bool gives_mean) {
  return [=](const Call& call) -> Results {
    const ReducedAxes axes(call, 1, 3);
    const ScalarType type = call.tensor(0).scalar_type();
    Need(c10::isFloatingType(type));
    const at::Tensor y = axes.Result(type);
    const at::Tensor mean = axes.Temporary(WideType(type));
    const at::Tensor squares = axes.Temporary(WideType(type));
    ops::Reduce(call, ReduceOp::kMean, axes.x(), axes.Kept(mean));
    ops::Formula formula(axes.x().shape());
    const Expr deviation = formula.Input(axes.x()) - formula.Input(axes.Kept(mean));
    ops::Reduce(call, ReduceOp::kSum, deviation * deviation, axes.Kept(squares));
    const double freedom =
        static_cast<double>(axes.length()) - (call[2].isNone() ? 1 : call.real(2));
    Transform(call, y, squares, [&](Expr sum) {
      const Expr variance = sum / std::max(freedom, 0.0);
      return takes_root ? Sqrt(variance) : variance;
    });
    return gives_mean ? Results{y, mean.to(type)} : Results{y};
  };
}

Results VectorNorm(const Call& call) {
  const ReducedAxes axes(call, 2, 3);
  const double order = call.real(1);
  Need(IsFloating(axes.x().dtype()) && (order >= 0 || axes.length() > 0));
  const at::Tensor y = axes.Result(AskedType(call, call.tensor(0).scalar_type()));
  Need(c10::promoteTypes(call.tensor(0).scalar_type(), y.scalar_type()) == y.scalar_type());
  const at::Tensor sums = axes.Temporary(WideType(y.scalar_type()));
  ops::Formula formula(axes.x().shape());
  const Expr x = Abs(formula.Input(axes.x(), DTypeFor(sums.scalar_type())));
  if (std::isinf(order) || order == 0 || order == 1) {
    const ReduceOp op = !std::isinf(order) ? ReduceOp::kSum
                        : order > 0        ? ReduceOp::kMax
                                           : ReduceOp::kMin;
    ops::Reduce(call, op, order == 0 ? IsTrue(x) : x, axes.Kept(y));
    return {y};
  }
  ops::Reduce(call, ReduceOp::kSum, order == 2 ? x * x : Power(x, order), axes.Kept(sums));
  Transform(call, y, sums,
            [&](Expr sum) { return order == 2 ? Sqrt(sum) : Power(sum, 1 / order); });
  return {y};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"sum.dim_IntList", "sum.IntList_out"}, Summing(ReduceOp::kSum));
  Define({"mean.dim", "mean.out"}, Summing(ReduceOp::kMean));
  Define({"amax", "amax.out", "max", "max.unary_out"}, Choosing(ReduceOp::kMax));
  Define({"amin", "amin.out", "min", "min.unary_out"}, Choosing(ReduceOp::kMin));
  Define({"argmax", "argmax.out"}, Choosing(ReduceOp::kArgMax));
  Define({"argmin", "argmin.out"}, Choosing(ReduceOp::kArgMin));
  Define({"max.dim", "max.dim_max"}, ChoosingWithIndex(ReduceOp::kMax, ReduceOp::kArgMax));
  Define({"min.dim", "min.dim_min"}, ChoosingWithIndex(ReduceOp::kMin, ReduceOp::kArgMin));
  Define({"any", "any.dim", "any.all_out", "any.out", "any.dims_out"}, Testing(ReduceOp::kMax));
  Define({"all", "all.dim", "all.all_out", "all.out", "all.dims_out"}, Testing(ReduceOp::kMin));
  Define({"var.correction", "var.correction_out"}, Spreading(false, false));
  Define({"std.correction", "std.correction_out"}, Spreading(true, false));
  Define({"var_mean.correction"}, Spreading(false, true));
  Define({"std_mean.correction"}, Spreading(true, true));
  Define({"linalg_vector_norm", "linalg_vector_norm.out"}, VectorNorm);
  Define({"norm.ScalarOpt_dim"}, [](const Call& call) -> Results {
    const at::Scalar order = call[1].isNone() ? 2 : call[1].toScalar();
    return {at::linalg_vector_norm(call.tensor(0), order, call[2].toDimVector(), call[3].toBool())};
  });
  Define({"aminmax"}, [](const Call& call) -> Results {
    const ReducedAxes axes(call, 1, 2);
    const at::Tensor least = axes.Result(call.tensor(0).scalar_type());
    const at::Tensor most = axes.Result(least.scalar_type(), 1);
    ops::Reduce(call, ReduceOp::kMin, axes.x(), axes.Kept(least));
    ops::Reduce(call, ReduceOp::kMax, axes.x(), axes.Kept(most));
    return {least, most};
  });
  Define({"count_nonzero.dim_IntList"}, [](const Call& call) -> Results {
    return {call.tensor(0).ne(0).sum(call[1].toDimVector())};
  });
  Define({"nansum"}, [](const Call& call) -> Results {
    const at::Tensor x = call.tensor(0);
    const at::DimVector axes = call[1].isNone() ? at::DimVector() : call[1].toDimVector();
    return {
        x.masked_fill(x.isnan(), 0).sum(axes, call[2].toBool(), call[3].toOptional<ScalarType>())};
  });
  Define({"trace"}, [](const Call& call) -> Results {
    Need(call.tensor(0).dim() == 2);
    return {call.tensor(0).diagonal().sum()};
  });
  Define({"equal"}, [](const Call& call) -> Results {
    const at::Tensor a = call.tensor(0);
    return {a.sizes() == call.tensor(1).sizes() && a.eq(call.tensor(1)).all().item<bool>()};
  });
}

}  // namespace
}  // namespace cleat::glue
