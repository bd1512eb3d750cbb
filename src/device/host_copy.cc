#include "device/host_copy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "device/parallel.h"
#include "ir/elements.h"
#include "ir/map.h"

namespace cleat::internal {
namespace {

constexpr int64_t kElementsPerCopyingThread = 1 << 18;

void MoveBytes(const Copy& op, int threads) {
  std::byte* to = op.destination.host();
  const std::byte* from = op.source.host();
  const auto element = static_cast<int64_t>(SizeOf(op.source.dtype));
  const int64_t size = op.source.count() * element;
  // By address, since borrowed blocks can overlap each other.
  const bool overlaps = std::less()(to, from + size) && std::less()(from, to + size);
  ParallelFor(
      overlaps ? 1 : threads, size, kElementsPerCopyingThread * element,
      [&](int64_t begin, int64_t end) { std::memmove(to + begin, from + begin, end - begin); });
}

}  // namespace

HostSide::HostSide(const View& view, const std::optional<View>& indices)
    : view_(view), base_(view.block->host()), indices_(indices) {
  if (!indices) return;
  row_length_ = Shape(std::span(view.shape.begin() + 1, view.shape.end())).count();
  rows_.resize(indices->count());
}

HostSide::HostSide(std::byte* bytes, DType dtype, int64_t first, int64_t count)
    : view_(View::Packed(nullptr, dtype, {count})), base_(bytes), first_(first) {}

void HostSide::LoadIndices(Lane& lane) {
  if (!indices_) return;
  Elements(*indices_, DType::kI64).Load(0, std::ssize(rows_), rows_.data());
  Fault fault;
  for (int64_t i = 0; i < std::ssize(rows_); ++i) {
    if (rows_[i] >= 0 && rows_[i] < view_.shape[0]) continue;
    if (fault.kind == Fault::kNone) fault = {Fault::kRowIndex, i, rows_[i], view_.shape[0]};
    rows_[i] = -1;
  }
  if (fault.kind != Fault::kNone) lane.Report(fault);
}

int64_t HostSide::PositionOf(int64_t i) const {
  return indices_ ? rows_[i / row_length_] * row_length_ + i % row_length_ : i - first_;
}

// Calls run(to position, from position, length) for each stretch that is in order on both sides.
template <typename Run>
void ForEachRun(const HostSide& to, const HostSide& from, int64_t first, int64_t count,
                const Run& run) {
  const int64_t row_length = std::max(to.row_length_, from.row_length_);
  for (const int64_t end = first + count; first < end;) {
    const int64_t length =
        row_length == 0 ? end - first : std::min(end - first, row_length - first % row_length);
    const int64_t target = to.PositionOf(first);
    const int64_t source = from.PositionOf(first);
    if (target >= 0 && source >= 0) run(target, source, length);
    first += length;
  }
}

void CopyElements(const HostSide& to, const HostSide& from, int64_t first, int64_t count) {
  if (to.view_.dtype == from.view_.dtype && to.view_.IsPacked() && from.view_.IsPacked()) {
    const size_t element = SizeOf(to.view_.dtype);
    return ForEachRun(to, from, first, count, [&](int64_t target, int64_t source, int64_t length) {
      std::memcpy(to.base_ + (to.view_.offset + target) * element,
                  from.base_ + (from.view_.offset + source) * element, length * element);
    });
  }
  const DType arithmetic = ConversionArithmetic(to.view_.dtype, from.view_.dtype);
  const Elements reader(from.view_, arithmetic, from.base_);
  const Elements writer(to.view_, arithmetic, to.base_);
  constexpr int64_t kTile = 512;
  alignas(double) std::array<std::byte, kTile * sizeof(double)> tile;
  ForEachRun(to, from, first, count, [&](int64_t target, int64_t source, int64_t length) {
    for (int64_t done = 0; done < length; done += kTile) {
      const int64_t part = std::min(kTile, length - done);
      reader.Load(source + done, part, tile.data());
      writer.Store(target + done, part, tile.data());
    }
  });
}

void CopyElement(void* to, DType dtype, const View& from) {
  if (dtype == from.dtype) return static_cast<void>(std::memcpy(to, from.host(), SizeOf(dtype)));
  const DType arithmetic = ConversionArithmetic(dtype, from.dtype);
  alignas(double) std::array<std::byte, sizeof(double)> value;
  LoaderFor(from.dtype, arithmetic)(value.data(), 1, from.host(), 1, 1);
  StorerFor(dtype, arithmetic)(to, 1, value.data(), 1, 1);
}

void CopyAllElements(const HostSide& to, const HostSide& from, int64_t count, int threads) {
  ParallelFor(threads, count, kElementsPerCopyingThread,
              [&](int64_t begin, int64_t end) { CopyElements(to, from, begin, end - begin); });
}

std::function<void(Lane&)> HostCopyLaunch(const Copy& op, int threads) {
  if (op.IsPlain()) return [=](Lane&) { MoveBytes(op, threads); };
  return [to = HostSide(op.destination, op.scatter), from = HostSide(op.source, op.gather),
          count = op.domain().count(), threads](Lane& lane) mutable {
    to.LoadIndices(lane);
    from.LoadIndices(lane);
    CopyAllElements(to, from, count, threads);
  };
}

}  // namespace cleat::internal
