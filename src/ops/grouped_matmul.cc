#include <algorithm>

#include "cleat/ops/matmul.h"
#include "ops/call.h"

namespace cleat::ops {

Shape GroupedMatMulShape(const MatMulInputs& inputs, std::span<const int64_t> ends,
                         std::string_view name) {
  const ir::View a = Given(name, "a", inputs.a);
  const ir::View b = Given(name, "b", inputs.b);
  const int64_t groups = std::ssize(ends);
  const auto fits = [&](const ir::View& x) {
    return x.rank() == 2 || (x.rank() == 3 && x.shape[0] == groups);
  };
  Require(fits(a) && fits(b) && a.rank() + b.rank() < 6 &&
              a.shape[a.rank() - 1] == b.shape[b.rank() - 2],
          "{}: needs [m, k] and [k, n], of which one may come once for each of the {} groups; got "
          "{} and {}",
          name, groups, a.shape, b.shape);
  Require(IsFloating(a.dtype) && a.dtype == b.dtype,
          "{}: operands must have one floating-point type, got {} and {}", name, a, b);
  const int64_t m = a.shape[a.rank() - 2];
  const int64_t n = b.shape[b.rank() - 1];
  const int64_t length = b.rank() == 3 ? m : a.rank() == 3 ? n : a.shape[1];
  Require(
      ends.empty() || (std::ranges::is_sorted(ends) && ends.front() >= 0 && ends.back() <= length),
      "{}: the groups' ends must rise from 0 to at most {}", name, length);
  return a.rank() == b.rank() ? Shape{groups, m, n} : Shape{m, n};
}

void GroupedMatMul(const Target& target, const MatMulInputs& inputs, std::span<const int64_t> ends,
                   const View& y) {
  Call call(target, "GroupedMatMul");
  const ir::View a = call.In("a", inputs.a);
  const ir::View b = call.In("b", inputs.b);
  const ir::View c = call.FloatsOut("y", y, GroupedMatMulShape(inputs, ends, call.name()));
  const int cut = b.rank() == 3 ? 0 : 1;  // Of y, unless that has the groups.
  int64_t begin = 0;
  for (int64_t group = 0; group < std::ssize(ends); begin = ends[group++]) {
    const auto part = [&](const ir::View& x, int axis) {
      return x.rank() == 3 ? x.Sliced(0, group, group + 1).WithoutAxis(0)
                           : x.Sliced(axis, begin, ends[group]);
    };
    ir::Gemm gemm{call.name(), part(a, c.rank() == 3 ? 1 : 0), part(b, c.rank() == 3 ? 0 : 1),
                  part(c, cut)};
    gemm.sums = ArithmeticOf(a.dtype);
    if (gemm.c.count() == 0) continue;
    gemm.k() == 0 ? call.Fill(gemm.c, 0) : call.Run({std::move(gemm)});
  }
  if (c.rank() == 2 && begin < c.shape[cut]) call.Fill(c.Sliced(cut, begin, c.shape[cut]), 0);
}

}  // namespace cleat::ops
