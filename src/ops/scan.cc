#include "cleat/ops/scan.h"

#include "ops/call.h"

namespace cleat::ops {

void Scan(const Target& target, ScanOp op, const View& x, const View& y,
          const ScanOptions& options) {
  using enum ir::Combination;
  Call call(target, "Scan");
  Require(op >= ScanOp::kSum && op <= ScanOp::kMin, "{}: {} is not a ScanOp", call.name(),
          static_cast<int>(op));
  const ir::View input = call.In("x", x);
  const ir::View output = call.Out("y", y, x.shape(), {.may_be = &x});
  const int axis = ir::NormalizeAxis(call.name(), options.axis, x.rank());
  if (x.count() == 0) return;
  const int64_t inner = ir::PackedStrides(x.shape())[axis];
  const Shape lines{x.count() / x.shape()[axis] / inner, x.shape()[axis], inner};
  const DType type = op >= ScanOp::kMax ? ArithmeticFor(x.dtype()) : ArithmeticOf(x.dtype());
  const auto as_lines = [&](const ir::View& packed) {
    return ir::View::Packed(packed.block, type, lines, packed.offset);
  };
  call.Run({ir::Scan{call.name(), std::array{kSum, kProduct, kMax, kMin}[static_cast<size_t>(op)],
                     as_lines(call.PackedAs(type, input)),
                     as_lines(call.WrittenPackedAs(type, output)), options.reverses}});
  call.Finish();
}

}  // namespace cleat::ops
