#include <algorithm>

#include "base/arithmetic.h"
#include "opencl/programs/kernel_call.h"

namespace cleat::internal::opencl {
namespace {

// As in cl/ops/magnitudes.cl. With their pointers, they fit the 1024 bytes that OpenCL promises.
struct MeasuredMembers {
  static constexpr size_t kCount = 32;
  static constexpr int64_t kTurns = 128;

  std::array<int64_t, kCount> offset{};
  std::array<int64_t, kCount> count{};
  std::array<int32_t, kCount + 1> first_piece{};
  int32_t padding = 0;
};

KernelCall MeasuringCall(const char* kernel, const Magnitudes& op, const Backend& backend) {
  const DType stored = op.members[0].dtype;
  const std::string name =
      fmt::format("magnitudes {} of {} in {}", static_cast<int>(op.kind), stored, op.y.dtype);
  return KernelCall(backend.Kernel(name, kernel, [&] {
    ProgramSource source = backend.NewProgram(name, op.y.dtype);
    std::string uses;
    for (size_t i = 0; i < MeasuredMembers::kCount; ++i) uses += fmt::format(" use({})", i);
    source.Define("EACH_MEMBER(use)", uses);
    source.Define("MEMBERS", MeasuredMembers::kCount);
    source.Define("TURNS", MeasuredMembers::kTurns);
    source.Define("IN", stored);
    source.Define("SQUARES", op.kind == Magnitudes::Kind::kSumOfSquares);
    source.Define("COMBINATION",
                  static_cast<int>(op.kind == Magnitudes::Kind::kLargest ? Combination::kMax
                                                                         : Combination::kSum));
    source.Include({"programs/combination.cl", "ops/magnitudes.cl"});
    return source;
  }));
}

}  // namespace

template <>
void Prepare(Magnitudes& op, const Backend& backend, Plan& plan) {
  for (size_t first = 0; first < op.members.size(); first += MeasuredMembers::kCount) {
    const size_t count = std::min(MeasuredMembers::kCount, op.members.size() - first);
    KernelCall measure = MeasuringCall("measure_pieces", op, backend);
    const int64_t group = measure.group_size();
    MeasuredMembers members;
    std::array<const BlockImpl*, MeasuredMembers::kCount> blocks{};
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (i < count) {
        const View& member = op.members[first + i];
        members.offset[i] = member.offset;
        members.count[i] = member.count();
        blocks[i] = member.block;
      }
      members.first_piece[i + 1] =
          members.first_piece[i] +
          static_cast<int32_t>(CeilDiv(members.count[i], group * MeasuredMembers::kTurns));
    }
    const int64_t groups = members.first_piece.back();
    const View pieces = plan.Scratch(op.y.dtype, {std::max<int64_t>(groups, 1)});
    measure.With(members, pieces);
    for (const BlockImpl* block : blocks) measure.With(block);
    if (groups > 0) measure.Over(groups, group).AddTo(plan, "ops/magnitudes.cl");
    KernelCall join = MeasuringCall("join_pieces", op, backend);
    join.With(members, pieces, op.y, op.y.offset + static_cast<int64_t>(first))
        .Over(static_cast<int64_t>(count), join.group_size())
        .AddTo(plan, "ops/magnitudes.cl");
  }
}

}  // namespace cleat::internal::opencl
