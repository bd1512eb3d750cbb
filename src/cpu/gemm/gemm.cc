// Shares a Gemm out between threads, as blocks of C. A thread runs the epilogue on its block
// while that is in its cache. No sum depends on how C is cut, so neither on the number of threads.
#include "cpu/gemm/gemm.h"

#include <algorithm>
#include <array>
#include <vector>

#include "cpu/evaluator.h"
#include "cpu/gemm/kernel.h"
#include "cpu/gemm/packed_weights.h"
#include "cpu/gemm/tap_runs.h"
#include "device/lowering/gemm.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

constexpr int64_t kMostBlockColumns = 1024;
constexpr int64_t kFewestBlockRows = 24;
constexpr int64_t kMostRowsBeforeAnEpilogue = 528;  // They wait for it in scratch.

// With more rows than this, packing B is a small part of the work. A smaller B is packed in less
// time than it takes to find its copy.
constexpr int64_t kMostRowsToKeepPacking = 32;
constexpr int64_t kFewestWeightsToKeep = 1 << 12;

// Beside a Gemm that needs no more scratch than this, a block of the pool is a noticeable cost.
constexpr int64_t kStackScratchBytes = 16 << 10;

template <typename T>
Matrix<T> MatrixOf(const View& view, int64_t batch) {
  const MatrixLayout layout = LayoutOf(view);
  T* data = reinterpret_cast<T*>(view.host()) + batch * view.strides[0];
  return layout.transposed ? Matrix<T>{data, 1, layout.pitch} : Matrix<T>{data, layout.pitch, 1};
}

template <typename T>
class BlockedGemm {
 public:
  BlockedGemm(const Gemm& op, int threads, size_t packed_limit, Plan& plan)
      : op_(op),
        threads_(threads),
        packed_limit_(packed_limit),
        workers_(std::clamp<int64_t>(op.c.count() * op.k() / kMultiplyAddsPerThread, 1, threads)),
        down_(gathers_b()   ? CeilDiv(op.m(), MostRowsInOneBand(sizeof(T)))
              : op.epilogue ? CeilDiv(op.m(), kMostRowsBeforeAnEpilogue)
                            : 1),
        across_(gathers_b() && !op.epilogue ? 1 : CeilDiv(op.n(), kMostBlockColumns)) {
    // More blocks, each as square as may be, until the workers' shares are nearly equal.
    while (blocks() % workers_ != 0 && blocks() < 8 * workers_) {
      const bool is_tall = op.m() / down_ > op.n() / across_;
      if (is_tall ? op.m() / down_ < kFewestBlockRows : op.n() / across_ <= TileWidth()) {
        break;
      }
      ++(is_tall ? down_ : across_);
    }
    rows_ = CeilDiv(op.m(), down_);
    columns_ = RoundUp(CeilDiv(op.n(), across_), TileWidth());
    down_ = CeilDiv(op.m(), rows_);
    across_ = CeilDiv(op.n(), columns_);

    kernel_scratch_ = BlockScratchBytes(rows_, columns_, op.k(), sizeof(T)) / sizeof(T);
    if (gathers_b()) kernel_scratch_ += kMostSharedPixels * TileWidth();
    if (op.epilogue)
      epilogue_ = std::make_shared<Program>(op.epilogue->formula, op.epilogue->outputs);
    worker_scratch_ = kernel_scratch_ +
                      (epilogue_ ? RoundUp<int64_t>(rows_ * pitch(), kLineBytes / sizeof(T)) : 0);
    if (worker_scratch_ <= kStackScratch) return;
    scratch_ = reinterpret_cast<T*>(plan.Scratch(op.sums, {workers_ * worker_scratch_}).host());
  }

  void Run() const {
    const std::shared_ptr<const Memory> kept = KeptWeights();
    const T* packed = kept ? reinterpret_cast<const T*>(kept->host) : nullptr;
    ParallelFor(threads_, workers_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t worker = begin; worker < end; ++worker) RunShare(worker, packed);
    });
  }

 private:
  static constexpr int64_t kStackScratch = kStackScratchBytes / sizeof(T);

  static int64_t TileWidth() { return TileBytes() / static_cast<int64_t>(sizeof(T)); }

  // Then a block is one band, and as wide as may be, so that many taps share each panel.
  bool gathers_b() const { return op_.im2col && op_.im2col->is_b; }

  int64_t packed_columns() const { return RoundUp(op_.n(), TileWidth()); }

  std::shared_ptr<const Memory> KeptWeights() const {
    if (op_.m() > kMostRowsToKeepPacking || op_.b.count() < kFewestWeightsToKeep ||
        op_.batches() > 1 || op_.im2col || packed_limit_ == 0) {
      return nullptr;
    }
    return PackedWeights(
        op_.b, op_.k() * packed_columns() * sizeof(T), packed_limit_, [&](std::byte* to) {
          PackColumns(MatrixOf<const T>(op_.b, 0), op_.k(), op_.n(), reinterpret_cast<T*>(to));
        });
  }

  void RunShare(int64_t worker, const T* packed) const {
    alignas(kLineBytes) std::array<T, kStackScratch> on_stack;
    T* scratch = scratch_ != nullptr ? scratch_ + worker * worker_scratch_ : on_stack.data();
    const auto evaluator = epilogue_ ? std::make_unique<Evaluator>(*epilogue_) : nullptr;
    for (int64_t i = blocks() * worker / workers_; i < blocks() * (worker + 1) / workers_; ++i) {
      MultiplyOne(i, scratch, packed, evaluator.get());
    }
    if (op_.row_sums) SumRows(op_.m() * worker / workers_, op_.m() * (worker + 1) / workers_);
  }

  int64_t blocks() const { return op_.batches() * down_ * across_; }

  // Of a block that waits for the epilogue. Short rows go to it several at a time, and padding
  // keeps long ones in different cache sets.
  int64_t pitch() const { return has_short_rows() ? op_.n() : columns_ + kLineBytes / sizeof(T); }
  bool has_short_rows() const { return across_ == 1 && op_.n() <= kTileSize / 2; }

  void MultiplyOne(int64_t block, T* scratch, const T* packed, Evaluator* evaluator) const {
    const int64_t batch = block / (down_ * across_);
    const int64_t top = block / across_ % down_ * rows_;
    const int64_t left = block % across_ * columns_;
    const int64_t rows = std::min(rows_, op_.m() - top);
    const int64_t columns = std::min(columns_, op_.n() - left);
    const Matrix<T> c = evaluator != nullptr ? Matrix<T>{scratch + kernel_scratch_, pitch(), 1}
                                             : MatrixOf<T>(op_.c, batch).At(top, left);
    const auto run_epilogue = [&](int64_t first, int64_t count) {
      const int64_t at_once = has_short_rows() ? count : 1;
      for (int64_t i = first; i < first + count; i += at_once) {
        for (int64_t j = 0; j < at_once * columns; j += kTileSize) {
          evaluator->Evaluate((batch * op_.m() + top + i) * op_.n() + left + j,
                              std::min(kTileSize, at_once * columns - j), c.At(i, j).data);
        }
      }
    };
    const std::function<void(int64_t, int64_t)> finish = std::cref(run_epilogue);
    const auto stored = [&](const View& operand, bool is_b) {
      if (op_.im2col && op_.im2col->is_b == is_b) return Matrix<const T>{};
      return MatrixOf<const T>(operand, batch).At(is_b ? 0 : top, is_b ? left : 0);
    };
    MultiplyBlock({stored(op_.a, false),
                   stored(op_.b, true),
                   c,
                   rows,
                   columns,
                   op_.k(),
                   static_cast<T>(op_.alpha),
                   static_cast<T>(op_.beta),
                   scratch,
                   {packed, packed_columns(), left},
                   {op_.im2col ? &*op_.im2col : nullptr, top, left},
                   evaluator != nullptr ? &finish : nullptr});
  }

  // In short runs, whose sums are added in double.
  void SumRows(int64_t begin, int64_t end) const {
    constexpr int64_t kRun = 64;
    const SimdKernels<T>& simd = Simd<T>();
    const Matrix<const T> a = MatrixOf<const T>(op_.a, 0).At(begin, 0);
    const int64_t rows = end - begin;
    std::vector<double> totals(rows);
    std::vector<T> run(rows);
    for (int64_t p = 0; p < op_.k(); p += kRun) {
      const int64_t length = std::min(kRun, op_.k() - p);
      if (a.column == 1) {
        for (int64_t i = 0; i < rows; ++i) run[i] = simd.sum(a.At(i, p).data, length);
      } else {
        std::fill(run.begin(), run.end(), 0);
        for (int64_t q = p; q < p + length; ++q) {
          simd.Apply(Primitive::kAdd, run.data(), a.At(0, q).data, run.data(), rows);
        }
      }
      for (int64_t i = 0; i < rows; ++i) totals[i] += run[i];
    }
    std::copy(totals.begin(), totals.end(), run.begin());
    Elements(*op_.row_sums, op_.sums).Store(begin, rows, run.data());
  }

  Gemm op_;
  int threads_;
  size_t packed_limit_;
  int64_t workers_;
  int64_t down_;  // Blocks in each direction, and their size.
  int64_t across_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t kernel_scratch_ = 0;
  int64_t worker_scratch_ = 0;
  std::shared_ptr<const Program> epilogue_;
  T* scratch_ = nullptr;
};

}  // namespace

void PrepareWithHighway(const Gemm& op, int threads, size_t packed_limit, Plan& plan) {
  const GemmRequirements requirements{
      .operands = op.sums, .takes_batches = true, .takes_epilogue = true, .takes_row_sums = true};
  LowerGemm(op, requirements, plan, [&](const Gemm& lowered) {
    const auto add = [&]<typename T>(T) {
      plan.Add("highway", [gemm = BlockedGemm<T>(lowered, threads, packed_limit, plan)](Lane&) {
        gemm.Run();
      });
    };
    op.sums == DType::kF64 ? add(double{}) : add(float{});
  });
}

}  // namespace cleat::internal::cpu
