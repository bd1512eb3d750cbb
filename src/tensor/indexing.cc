#include "cleat/transformers.h"
#include "tensor/autograd.h"
#include "tensor/copies.h"

namespace cleat {

using internal::Aliasing;
using internal::Gradients;
using internal::Require;
using internal::Saved;
using internal::View;
using internal::ViewOf;
using internal::WriteAs;

namespace {

// The corner of `tensor` that the indices cover. Axis `whole`, if there is one, is not cut.
View Covered(std::string_view op, const Tensor& tensor, const Tensor& indices, int whole) {
  View view = ViewOf(tensor);
  bool fits = view.rank() == indices.rank();
  for (int axis = 0; fits && axis < view.rank(); ++axis) {
    if (axis == whole) continue;
    fits = indices.shape()[axis] <= view.shape[axis];
    view.shape[axis] = indices.shape()[axis];
  }
  Require(fits, "{}: the indices {} must have the rank of {}, and be no larger{}", op,
          ViewOf(indices), ViewOf(tensor), whole < 0 ? "" : " on the axes that are not indexed");
  return view;
}

Tensor GatherAs(std::string_view op, const Tensor& x, int axis, const Tensor& indices,
                const Tensor& out, bool wraps) {
  const View table = Covered(op, x, indices, axis);
  const Tensor y = internal::ResultTensor(op, {&x, &indices}, indices.shape(), x.dtype(), out);
  WriteAs(op, x.dtype(), y, [&](const Tensor& values) {
    internal::EngineOf(x).Run({internal::Index{op, /*scatters=*/false, axis, table, ViewOf(indices),
                                               ViewOf(values), wraps}});
  });
  return internal::Differentiable(op, y, {&x}, [&] {
    return [axis, saved = Saved(op, indices)](const Tensor& dy, Gradients& gradients) {
      const Tensor& chosen = saved.get();
      const Tensor dx = gradients.Accumulator(0);
      ScatterAdd(dx, axis, chosen, Cast(dy, dx.dtype()), dx);
    };
  });
}

Tensor TakeAs(std::string_view op, const Tensor& x, int axis, const Tensor& indices,
              const Tensor& out, bool wraps) {
  internal::RequireSameDevice(op, x, indices);
  axis = internal::NormalizeAxis(op, axis, x.rank());
  Require(x.rank() - 1 + indices.rank() <= Shape::kMaxRank,
          "{}: {} and {} would give more than {} axes", op, ViewOf(x), ViewOf(indices),
          Shape::kMaxRank);
  Shape line;
  Shape shape;
  for (int other = 0; other < x.rank(); ++other) {
    line.push_back(other == axis ? indices.count() : 1);
    for (const int64_t size : other == axis ? indices.shape() : Shape{x.shape()[other]}) {
      shape.push_back(size);
    }
  }
  Shape flat = x.shape();
  flat[axis] = indices.count();
  const Tensor spread = Expand(Reshape(indices, line), flat);
  if (!out.defined()) return Reshape(GatherAs(op, x, axis, spread, {}, wraps), shape);

  internal::RequireOut(op, out, shape, {&x});
  const std::optional<View> view = ViewOf(out).Reshaped(flat);
  const Tensor y = GatherAs(op, x, axis, spread, view ? Aliasing(out, *view) : Tensor(), wraps);
  if (!view) internal::RunCopy(op, out, Reshape(y, shape));
  return out;
}

}  // namespace

Tensor Gather(const Tensor& x, int axis, const Tensor& indices, const Tensor& out) {
  internal::RequireSameDevice("Gather", x, indices);
  return GatherAs("Gather", x, internal::NormalizeAxis("Gather", axis, x.rank()), indices, out,
                  /*wraps=*/true);
}

Tensor Take(const Tensor& x, int axis, const Tensor& indices, const Tensor& out) {
  return TakeAs("Take", x, axis, indices, out, /*wraps=*/true);
}

Tensor Embed(const Tensor& table, const Tensor& indices) {
  return TakeAs("Embed", table, 0, indices, {}, /*wraps=*/false);
}

Tensor ScatterAdd(const Tensor& x, int axis, const Tensor& indices, const Tensor& source,
                  const Tensor& out) {
  constexpr std::string_view kName = "ScatterAdd";
  internal::RequireSameDevice(kName, x, indices);
  internal::RequireSameDevice(kName, x, source);
  axis = internal::NormalizeAxis(kName, axis, x.rank());
  Require(source.dtype() == x.dtype(), "{}: operands must have one type, got {} and {}", kName,
          ViewOf(x), ViewOf(source));
  Covered(kName, x, indices, axis);
  const Tensor added = Aliasing(source, Covered(kName, source, indices, -1));
  const Tensor y = internal::ResultTensor(kName, {&x, &source}, x.shape(), x.dtype(), out);
  // Halves would stop growing long before a sum ended. Elements that receive nothing pass through
  // this type too, so it is never narrower than x's.
  const DType sums = x.dtype() == DType::kF64 ? DType::kF64 : internal::ArithmeticOf(x.dtype());
  WriteAs(kName, sums, y, [&](const Tensor& table) {
    const Tensor values = Cast(added, sums);
    internal::Op op{internal::Index{kName, /*scatters=*/true, axis,
                                    Covered(kName, table, indices, axis), ViewOf(indices),
                                    ViewOf(values)}};
    for (const Tensor* other : {&indices, &values}) {
      RequireApart(kName, ViewOf(table), ViewOf(*other));
    }
    internal::Validate(op);  // Before the copy writes anything.
    if (!AreIdentical(ViewOf(table), ViewOf(x))) internal::RunCopy(kName, table, x);
    internal::EngineOf(x).Run(std::move(op));
  });
  return internal::Differentiable(kName, y, {&x, &source}, [&] {
    return [=, saved = Saved(kName, indices), shape = source.shape()](const Tensor& dy,
                                                                      Gradients& gradients) {
      gradients.Add(0, dy);
      if (!gradients.needed(1)) return;
      const Tensor slope = gradients.Destination(1);
      if (shape != saved.get().shape()) Fill(slope, 0);
      Gather(dy, axis, saved.get(), Aliasing(slope, Covered(kName, slope, saved.get(), -1)));
      gradients.Add(1, slope);
    };
  });
}

}  // namespace cleat
