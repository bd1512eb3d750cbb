#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "cpu/evaluator.h"
#include "cpu/ops.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

constexpr int64_t kRowsPerPart = 32;  // Of the sums that give the parameters' gradients.

// One thread's work, a row at a time.
template <typename T>
class Rows {
 public:
  Rows(const Norm& op, const Program& epilogue)
      : op_(op),
        length_(op.length()),
        x_(op.x, kType),
        means_(op.mean ? reinterpret_cast<T*>(op.mean->host()) : nullptr),
        rstds_(reinterpret_cast<T*>(op.rstd.host())),
        epilogue_(epilogue),
        values_(length_),
        others_(length_),
        products_(length_) {}

  void Forward(int64_t row) {
    const int64_t first = row * length_;
    if (op_.addends) {
      Elements((*op_.addends)[0], kType).Load(first, length_, values_.data());
      Elements((*op_.addends)[1], kType).Load(first, length_, others_.data());
      Apply(Primitive::kAdd, values_, others_, values_.data());
      x_.Store(first, length_, values_.data());
    }
    x_.Load(first, length_, values_.data());
    if (op_.centres()) {
      // Measured from the first element, a large mean is never rounded, and equal ones give 0.
      const T origin = values_[0];
      for (T& value : values_) value -= origin;
      const T offset = Mean(values_);
      for (T& value : values_) value -= offset;
      means_[row] = origin + offset;
    }
    Apply(Primitive::kMultiply, values_, values_, products_.data());
    const T rstd = 1 / std::sqrt(Mean(products_) + static_cast<T>(op_.epsilon));
    for (T& value : values_) value *= rstd;
    rstds_[row] = rstd;
    Finish(row);
  }

  // Adds the row's share to `partials`, which is [2, length].
  void Backward(int64_t row, T* partials) {
    const T mean = op_.centres() ? means_[row] : 0;
    const T rstd = rstds_[row];
    std::vector<T>& slopes = others_;
    x_.Load(row * length_, length_, values_.data());
    Elements(op_.gradient->dy, kType).Load(row * length_, length_, slopes.data());
    for (T& value : values_) value = (value - mean) * rstd;
    Apply(Primitive::kMultiply, slopes, values_, products_.data());
    simd_.Apply(Primitive::kAdd, partials, products_.data(), partials, length_);
    simd_.Apply(Primitive::kAdd, partials + length_, slopes.data(), partials + length_, length_);
    if (op_.gradient->weight) {
      Elements(*op_.gradient->weight, kType).Load(0, length_, products_.data());
      Apply(Primitive::kMultiply, slopes, products_, slopes.data());
      Apply(Primitive::kMultiply, slopes, values_, products_.data());
    }
    // What x's gradient loses because it moves the mean, and the variance.
    const T by_mean = op_.centres() ? Mean(slopes) : 0;
    const T by_variance = Mean(products_);
    for (int64_t i = 0; i < length_; ++i) {
      values_[i] = (slopes[i] - by_mean - values_[i] * by_variance) * rstd;
    }
    Finish(row);
  }

 private:
  static constexpr DType kType = DTypeOf<T>();

  void Apply(Primitive primitive, const std::vector<T>& a, const std::vector<T>& b, T* out) const {
    simd_.Apply(primitive, a.data(), b.data(), out, length_);
  }

  T Mean(const std::vector<T>& row) const {
    double sum = 0;
    for (int64_t i = 0; i < length_; i += kTileSize) {
      sum += simd_.sum(&row[i], std::min(kTileSize, length_ - i));
    }
    return static_cast<T>(sum / static_cast<double>(length_));
  }

  void Finish(int64_t row) {
    for (int64_t i = 0; i < length_; i += kTileSize) {
      epilogue_.Evaluate(row * length_ + i, std::min(kTileSize, length_ - i), &values_[i]);
    }
  }

  const SimdKernels<T>& simd_ = Simd<T>();
  const Norm& op_;
  int64_t length_;
  Elements x_;
  T* means_;
  T* rstds_;
  Evaluator epilogue_;
  std::vector<T> values_;
  std::vector<T> others_;
  std::vector<T> products_;
};

// `partials` is null, forward.
template <typename T>
void RunParts(const Norm& op, const Program& epilogue, std::byte* partials, int64_t begin,
              int64_t end) {
  Rows<T> rows(op, epilogue);
  for (int64_t row = begin * kRowsPerPart; row < std::min(end * kRowsPerPart, op.rows()); ++row) {
    if (partials == nullptr) {
      rows.Forward(row);
      continue;
    }
    T* sums = reinterpret_cast<T*>(partials) + row / kRowsPerPart * 2 * op.length();
    if (row % kRowsPerPart == 0) std::fill_n(sums, 2 * op.length(), 0);
    rows.Backward(row, sums);
  }
}

// `partials` is [parts, 2, length].
void AddParameterGradients(const Norm& op, const View& partials, Plan& plan) {
  const auto add_up = [&](const View& terms, const View& sums) {
    Reduce reduce{Reduce::Kind::kSum, Formula(op.name, terms.dtype, terms.shape), sums};
    reduce.formula.Input(terms);
    plan.Add({std::move(reduce)});
  };
  const auto row = [](const View& both, int64_t i) {
    return both.Sliced(0, i, i + 1).WithoutAxis(0);
  };
  const View terms = partials.Permuted({1, 2, 0});
  const auto& [dy, weight, by_weight, by_bias] = *op.gradient;
  if (by_weight) add_up(row(terms, 0), *by_weight);
  if (by_bias) add_up(row(terms, 1), *by_bias);
}

}  // namespace

template <>
void Prepare(Norm& op, int threads, Plan& plan) {
  const int64_t parts = CeilDiv(op.rows(), kRowsPerPart);
  const View partials =
      op.gradient ? plan.Scratch(op.arithmetic(), {parts, 2, op.length()}) : View{};
  const auto epilogue = std::make_shared<const Program>(op.epilogue->formula, op.epilogue->outputs);
  const auto run = op.arithmetic() == DType::kF64 ? RunParts<double> : RunParts<float>;
  plan.Add("highway", [=](Lane&) {
    ParallelFor(threads, parts, kElementsPerThread / (kRowsPerPart * op.length()),
                [&](int64_t begin, int64_t end) {
                  run(op, *epilogue, op.gradient ? partials.host() : nullptr, begin, end);
                });
  });
  if (op.gradient) AddParameterGradients(op, partials, plan);
}

}  // namespace cleat::internal::cpu
