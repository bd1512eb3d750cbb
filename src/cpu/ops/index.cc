#include <algorithm>
#include <vector>

#include "cpu/ops.h"
#include "cpu/ops/row_offset.h"
#include "device/lane.h"
#include "device/parallel.h"
#include "ir/elements.h"

namespace cleat::internal::cpu {
namespace {

// Calls use(element of the table or null, value) in row-major order, for positions [begin, end) of
// axis `split`. Returns the first fault.
template <typename T, typename Use>
Fault ForEachPair(const Index& op, int split, int64_t begin, int64_t end, const Use& use) {
  const View values = op.values.Sliced(split, begin, end);
  const View table = split == op.axis ? op.table : op.table.Sliced(split, begin, end);
  const Elements indices(op.indices.Sliced(split, begin, end), DType::kI64);
  const int last = values.rank() - 1;
  const int64_t width = values.shape[last];
  const int64_t limit = op.limit();
  const int64_t table_step = last == op.axis ? 0 : table.strides[last];
  const View numbering = View::Packed(nullptr, values.dtype, op.values.shape);

  Fault fault;
  std::vector<int64_t> chosen(width);
  for (int64_t row = 0; row < values.count() / width; ++row) {
    indices.Load(row * width, width, chosen.data());
    T* value = reinterpret_cast<T*>(values.host()) + RowOffset(values, values.shape, row);
    T* line = reinterpret_cast<T*>(table.host()) + RowOffset(table, values.shape, row, op.axis);
    for (int64_t i = 0; i < width; ++i) {
      const int64_t index = chosen[i] < 0 && op.wraps() ? chosen[i] + limit : chosen[i];
      const bool is_valid = index >= 0 && index < limit;
      if (!is_valid && fault.kind == Fault::kNone) {
        const int64_t element =
            begin * numbering.strides[split] + RowOffset(numbering, values.shape, row) + i;
        fault = {op.fault, element, chosen[i], limit};
      }
      use(is_valid ? line + i * table_step + index * table.strides[op.axis] : nullptr,
          value[i * values.strides[last]]);
    }
  }
  return fault;
}

Fault Run(const Index& op, int split, int64_t begin, int64_t end) {
  const auto move = [&]<typename T>(T) {
    return ForEachPair<T>(op, split, begin, end, [gathers = !op.scatters](T* chosen, T& value) {
      if (gathers) value = chosen != nullptr ? *chosen : 0;
      if (!gathers && chosen != nullptr) *chosen = value;
    });
  };
  const size_t size = SizeOf(op.values.dtype);
  if (op.moves_bits() && size >= 4) return size == 8 ? move(uint64_t{}) : move(uint32_t{});
  if (op.moves_bits()) return size == 2 ? move(uint16_t{}) : move(uint8_t{});
  return WithArithmeticType(op.values.dtype, [&]<typename T>(T) {
    return ForEachPair<T>(op, split, begin, end, [how = *op.scatters](T* chosen, T value) {
      if (chosen != nullptr) *chosen = Combine(how, *chosen, value);
    });
  });
}

}  // namespace

template <>
void Prepare(Index& op, int threads, Plan& plan) {
  if (op.values.count() == 0) return;
  SimplifyAxes(op);
  // Threads that scatter must not meet, so they never share out the indexed axis.
  int split = op.axis == 0 ? 1 : 0;
  for (int axis = 0; axis < op.values.rank(); ++axis) {
    if (op.values.shape[axis] > op.values.shape[split] && !(op.scatters && axis == op.axis)) {
      split = axis;
    }
  }
  const int64_t size = op.values.shape[split];
  plan.Add("loops", [=](Lane& lane) {
    ParallelFor(threads, size, kElementsPerThread / (op.values.count() / size),
                [&](int64_t begin, int64_t end) {
                  const Fault fault = Run(op, split, begin, end);
                  if (fault.kind != Fault::kNone) lane.Report(fault);
                });
  });
}

}  // namespace cleat::internal::cpu
