// A row of the result at a time, which goes through the epilogue while it is in the cache. Backward
// too, each pixel gathers from its source, so that no two threads add to one sum.
#include <algorithm>

#include "base/arithmetic.h"
#include "cpu/evaluator.h"
#include "cpu/ops.h"
#include "cpu/ops/channel_kernels.h"
#include "device/lowering/images.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

// One axis of the pixels that a place of the result gathers from.
struct Reach {
  std::vector<Link> links;
  int64_t divisor = 1;
};

std::vector<Reach> ReachesAlong(const Pooling& op, int axis) {
  const Sliding& sliding = op.window[axis - 1];
  const int64_t size = op.x.shape[axis];
  const int64_t margin = op.kind == Pooling::Kind::kMeanWithPadding ? sliding.padding : 0;
  const int64_t step = op.source().strides[axis];
  std::vector<Reach> reaches(op.result().shape[axis]);
  for (int64_t position = 0; position < op.y.shape[axis]; ++position) {
    const int64_t start = sliding.Place(position, 0);
    const int64_t divisor =
        std::min(start + sliding.taps, size + margin) - std::max(start, -margin);
    if (!op.backward) reaches[position].divisor = divisor;
    for (int64_t tap = 0; tap < sliding.taps; ++tap) {
      const int64_t place = sliding.Place(position, tap);
      if (place < 0 || place >= size) continue;
      op.backward ? reaches[place].links.push_back({position * step, tap, divisor})
                  : reaches[position].links.push_back({place * step, tap, 1});
    }
  }
  return reaches;
}

// The source is packed, and of the type T.
template <typename T>
class RowPooler {
 public:
  RowPooler(const Pooling& op, const Map& epilogue)
      : op_(op),
        epilogue_(epilogue.formula, epilogue.outputs),
        down_(ReachesAlong(op, 1)),
        across_(ReachesAlong(op, 2)),
        channels_(op.x.shape[3]),
        row_length_(std::ssize(across_) * channels_) {}

  void Run(int threads) const {
    const int64_t rows = op_.x.shape[0] * std::ssize(down_);
    ParallelFor(threads, rows, kElementsPerThread / row_length_, [&](int64_t begin, int64_t end) {
      Evaluator evaluator(epilogue_);
      std::vector<T> values(row_length_);
      std::vector<Link> links;
      for (int64_t row = begin; row < end; ++row) {
        PoolRow(row, values.data(), links);
        for (int64_t i = 0; i < row_length_; i += kTileSize) {
          evaluator.Evaluate(row * row_length_ + i, std::min(kTileSize, row_length_ - i),
                             &values[i]);
        }
      }
    });
  }

 private:
  void PoolRow(int64_t row, T* values, std::vector<Link>& links) const {
    const ChannelKernels<T>& kernels = Channels<T>();
    const Reach& down = down_[row % std::ssize(down_)];
    const int64_t image = row / std::ssize(down_) * op_.source().strides[0];
    PooledPixel<T> pixel{reinterpret_cast<const T*>(op_.source().host()),
                         {},
                         channels_,
                         values,
                         nullptr,
                         op_.WinnerType() == DType::kI32};
    std::byte* winners = op_.winners ? op_.winners->host() : nullptr;
    const auto winner_size =
        static_cast<int64_t>(winners && !op_.backward ? SizeOf(op_.WinnerType()) : 0);
    for (const Reach& across : across_) {
      links.resize(down.links.size() * across.links.size());
      Link* link = links.data();
      for (const Link& line : down.links) {
        for (const Link& step : across.links) {
          *link++ = {image + line.at + step.at, line.tap * op_.window[1].taps + step.tap,
                     line.divisor * step.divisor};
        }
      }
      pixel.links = links;
      pixel.winners = winners + (row * row_length_ + (pixel.result - values)) * winner_size;
      if (op_.kind == Pooling::Kind::kMax) {
        (op_.backward ? kernels.pass_to_winners : kernels.take_max)(pixel);
      } else {
        kernels.average(pixel, down.divisor * across.divisor);
      }
      pixel.result += channels_;
    }
  }

  Pooling op_;
  Program epilogue_;
  std::vector<Reach> down_;
  std::vector<Reach> across_;
  int64_t channels_;
  int64_t row_length_;
};

}  // namespace

template <>
void Prepare(Pooling& op, int threads, Plan& plan) {
  if (op.result().count() == 0) return;
  (op.backward ? op.y : op.x) = AsPacked(op.name, op.source(), op.arithmetic, plan);
  const auto add = [&]<typename T>(T) {
    plan.Add("highway",
             [=, pooling = RowPooler<T>(op, op.Epilogue())](Lane&) { pooling.Run(threads); });
  };
  op.arithmetic == DType::kF64 ? add(double{}) : add(float{});
}

}  // namespace cleat::internal::cpu
