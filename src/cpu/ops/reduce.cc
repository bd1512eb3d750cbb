// The work is a grid of cells: a band of outputs by a segment of the reduced elements. Cells depend
// on the shape alone and are combined in order, so the thread count never changes a result.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "cpu/evaluator.h"
#include "cpu/ops.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

// Rows that are added in the arithmetic type before their sum moves into the wider total.
constexpr int64_t kRowsPerRun = 64;
constexpr int64_t kRowsAtOnce = 3;  // Divides what follows a run's first row.

// Enough cells to occupy a large machine, and few enough for their partial results to be small.
constexpr int64_t kWantedCells = 64;

template <typename T>
class Reduction {
 public:
  Reduction(const Reduce& op, const Formula& formula, bool across)
      : op_(op),
        program_(formula, {}),
        output_(op.output, op.gives_index() ? DType::kI64 : DTypeOf<T>()),
        across_(across),
        outputs_(op.output.count()),
        length_(op.length()),
        band_(std::min(outputs_, across ? kWideBand : CeilDiv(kElementsPerThread, length_))),
        bands_(CeilDiv(outputs_, band_)),
        segment_(RoundUp(std::max(CeilDiv(length_, CeilDiv(kWantedCells, bands_)),
                                  CeilDiv(kElementsPerThread, band_)),
                         across ? kRowsPerRun : kTileSize)),
        segments_(CeilDiv(length_, segment_)) {}

  void Run(int threads) const {
    std::vector<Partial> partials(segments_ > 1 ? segments_ * outputs_ : 0);
    ParallelFor(threads, bands_ * segments_, 1, [&](int64_t begin, int64_t end) {
      Evaluator evaluator(program_);
      std::vector<Partial> band;
      for (int64_t cell = begin; cell < end; ++cell) {
        const int64_t first = cell % bands_ * band_;
        const int64_t segment = cell / bands_;
        const Range reduced{segment * segment_, std::min(length_, (segment + 1) * segment_)};
        band.assign(std::min(band_, outputs_ - first), {});
        across_ ? ReduceAcross(evaluator, first, reduced, band)
                : ReduceAlong(evaluator, first, reduced, band);
        if (segments_ == 1) {
          Finish(first, band);
        } else {
          std::copy(band.begin(), band.end(), partials.begin() + segment * outputs_ + first);
        }
      }
    });
    if (segments_ == 1) return;
    for (int64_t i = outputs_; i < segments_ * outputs_; ++i) {
      Absorb(partials[i % outputs_], partials[i].value, partials[i].index);
    }
    Finish(0, std::span(partials).first(outputs_));
  }

 private:
  static constexpr int64_t kWideBand = 4 * kTileSize;  // Long reads suit the prefetcher.

  using Total = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

  struct Partial {
    Total value = 0;
    int64_t index = -1;  // Of the best element; -1 while there is none.
  };

  struct Range {
    int64_t begin;
    int64_t end;
  };

  // Values must come in the order of their indices.
  void Absorb(Partial& partial, Total value, int64_t index) const {
    if (op_.kind == Reduce::Kind::kSum) {
      if constexpr (std::is_integral_v<T>) {
        __builtin_add_overflow(partial.value, value, &partial.value);  // Wraps.
      } else {
        partial.value += value;
      }
    } else if (partial.index < 0 ||
               (!std::isnan(partial.value) &&
                !(op_.wants_largest() ? value <= partial.value : value >= partial.value))) {
      partial = {value, index};
    }
  }

  // The domain is [outputs, reduced].
  void ReduceAlong(Evaluator& evaluator, int64_t first, Range reduced,
                   std::span<Partial> band) const {
    const SimdKernels<T>& simd = Simd<T>();
    const auto reduce_tile = op_.kind == Reduce::Kind::kSum ? simd.sum
                             : op_.wants_largest()          ? simd.max
                                                            : simd.min;
    for (Partial& partial : band) {
      const auto* direct = static_cast<const T*>(program_.Direct(first * length_, length_));
      for (int64_t i = reduced.begin; i < reduced.end; i += kTileSize) {
        const int64_t count = std::min(kTileSize, reduced.end - i);
        const T* values =
            direct != nullptr
                ? direct + i
                : static_cast<const T*>(evaluator.Evaluate(first * length_ + i, count));
        const T result = reduce_tile(values, count);
        Absorb(partial, result, i);
        if (op_.gives_index() && partial.index == i) {
          const auto wins = [&](T value) { return value == result || std::isnan(value); };
          partial.index += std::find_if(values, values + count, wins) - values;
        }
      }
      ++first;
    }
  }

  // Reduces the next few rows into `run` in one pass, if they are plain arrays.
  bool ReduceRows(Primitive step, int64_t first, std::span<T> run) const {
    const SimdKernels<T>& simd = Simd<T>();
    if (simd.chain == nullptr) return false;
    std::array<const void*, kRowsAtOnce + 1> arrays = {run.data()};
    std::array<ChainStep, kRowsAtOnce + 2> steps = {{{ChainStep::kLoad}}};
    for (NodeId row = 1; row <= kRowsAtOnce; ++row, first += outputs_) {
      arrays[row] = program_.Direct(first, std::ssize(run));
      if (arrays[row] == nullptr) return false;
      steps[row] = {ChainStep::Code(ChainStep::kApply, step), {row, row}};
    }
    steps.back() = {ChainStep::kStore};
    const size_t done = simd.chain(steps, arrays.data(), run.size());
    const std::span<T> rest = run.subspan(done);
    for (size_t row = 1; row <= kRowsAtOnce && !rest.empty(); ++row) {
      simd.Apply(step, rest.data(), static_cast<const T*>(arrays[row]) + done, rest.data(),
                 rest.size());
    }
    return true;
  }

  // The domain is [reduced, outputs].
  void ReduceAcross(Evaluator& evaluator, int64_t first, Range reduced,
                    std::span<Partial> band) const {
    const Primitive step = op_.kind == Reduce::Kind::kSum ? Primitive::kAdd
                           : op_.wants_largest()          ? Primitive::kMaximum
                                                          : Primitive::kMinimum;
    const SimdKernels<T>& simd = Simd<T>();
    const int64_t rows_per_run = op_.gives_index() ? 1 : kRowsPerRun;
    const auto width = static_cast<int64_t>(band.size());
    std::vector<T> run(width);
    for (int64_t top = reduced.begin; top < reduced.end; top += rows_per_run) {
      const int64_t bottom = std::min(top + rows_per_run, reduced.end);
      for (int64_t row = top; row < bottom; ++row) {
        if (row > top && row + kRowsAtOnce <= bottom &&
            ReduceRows(step, row * outputs_ + first, run)) {
          row += kRowsAtOnce - 1;
          continue;
        }
        for (int64_t i = 0; i < width; i += kTileSize) {
          const int64_t count = std::min(kTileSize, width - i);
          const auto* values =
              static_cast<const T*>(evaluator.Evaluate(row * outputs_ + first + i, count));
          if (row == top) {
            std::copy_n(values, count, &run[i]);
          } else {
            simd.Apply(step, &run[i], values, &run[i], count);
          }
        }
      }
      for (int64_t i = 0; i < width; ++i) Absorb(band[i], run[i], top);
    }
  }

  void Finish(int64_t first, std::span<const Partial> partials) const {
    const auto store = [&]<typename Value>(Value, const auto& value_of) {
      std::vector<Value> values(partials.size());
      std::transform(partials.begin(), partials.end(), values.begin(), value_of);
      output_.Store(first, std::ssize(values), values.data());
    };
    if (op_.gives_index()) {
      store(int64_t{}, [](const Partial& partial) { return partial.index; });
    } else {
      const auto divisor = static_cast<Total>(op_.divisor);
      store(T{}, [&](const Partial& partial) { return static_cast<T>(partial.value / divisor); });
    }
  }

  Reduce op_;  // For its settings. A cached launch outlives its blocks, though not their memory.
  Program program_;
  Elements output_;
  bool across_;
  int64_t outputs_;
  int64_t length_;
  int64_t band_;
  int64_t bands_;
  int64_t segment_;
  int64_t segments_;
};

}  // namespace

template <>
void Prepare(Reduce& op, int threads, Plan& plan) {
  if (op.formula.domain.count() == 0) return plan.Add({EmptyReduction(op)});
  SimplifyAxes(op);
  const bool across = ReadsAcrossOutputs(op);
  WithArithmeticType(op.type(), [&]<typename T>(T) {
    Reduction<T> reduction(op, op.formula.Permuted(AxesInReadingOrder(op, across)), across);
    plan.Add("highway", [=, reduction = std::move(reduction)](Lane&) { reduction.Run(threads); });
  });
}

}  // namespace cleat::internal::cpu
