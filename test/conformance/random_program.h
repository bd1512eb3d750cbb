#pragma once

#include <random>
#include <thread>

#include "conformance/harness.h"

namespace cleat::test {

// Makes the same choices whenever it is run.
class RandomProgram {
 public:
  RandomProgram(uint64_t seed, std::vector<Tensor> inputs)
      : generator_(seed), tensors_(std::move(inputs)) {}

  // Returns a few of the tensors that it made. The others are temporaries.
  std::vector<Tensor> Run(int steps) && {
    for (int step = 0; step < steps; ++step) TryStep();
    std::vector<Tensor> kept = {tensors_.back(), Any(), Any()};
    tensors_.clear();
    return kept;
  }

  // The same, but it also frees tensors as it goes, and makes a few of its steps on another stream
  // or thread.
  std::vector<Tensor> RunScattered(int steps, Stream& stream) && {
    for (int step = 0; step < steps; ++step) {
      const int kind = Below(24);
      if (kind == 0) {
        const StreamScope scope(stream);
        TryStep();
      } else if (kind == 1) {
        std::thread([&] { TryStep(); }).join();
      } else {
        TryStep();
      }
      while (tensors_.size() > 4 && Below(3) > 0)
        tensors_.erase(tensors_.end() - 2 - Below(Below(2) == 0 ? 1 : std::ssize(tensors_) - 1));
    }
    return std::move(tensors_);
  }

 private:
  void TryStep() {
    try {
      Tensor made = Step();
      // Or a long column and a long row would broadcast to gigabytes.
      for (int axis = 0; axis < made.rank(); ++axis) made = Slice(made, axis, 0, 300);
      tensors_.push_back(made);
    } catch (const InvalidArgument&) {  // NOLINT(bugprone-empty-catch): shapes that do not fit
    }
  }

  int Below(int64_t count) { return static_cast<int>(generator_() % std::max<int64_t>(count, 1)); }

  // Most often a recent one, so that there are chains.
  Tensor Any() {
    const auto count = std::ssize(tensors_);
    return tensors_[count - 1 - Below(Below(3) == 0 ? count : 2)];
  }

  Tensor ViewOf(const Tensor& x) {
    const int axis = Below(x.rank());
    const int kind = Below(5);
    if (kind == 0) return Transpose(x);
    if (kind == 1) return Reshape(x, {-1, 2 + 2 * Below(2)});
    if (kind == 2) return Reshape(x, {-1});
    if (kind == 3) return Expand(Reshape(x, {1, -1}), {2, -1});
    const int begin = Below(3);
    return Slice(x, axis, begin, begin + 4);
  }

  Tensor Elementwise(const Tensor& x, const Tensor& y, const Tensor& out) {
    switch (Below(8)) {
      case 0:
        return Add(x, y, out);
      case 1:
        return Multiply(x, y, out);
      case 2:
        return Subtract(Below(4), x, out);
      case 3:
        return Where(Less(x, y), x, 0.1, out);
      case 4:
        return Relu(x, out);
      case 5:
        return Tanh(x, out);
      case 6:
        return Divide(x, 3, out);
      default:
        return Dropout(x, 0.25, out);
    }
  }

  // Something of x's shape that is written in parts: its rotated halves, or a slice over a filling.
  Tensor InPieces(const Tensor& x, bool is_filled) {
    const int axis = Below(x.rank());
    const int64_t size = x.rank() > 0 ? x.shape()[axis] : 0;
    const int seam = Below(size);
    const Tensor first = Slice(x, axis, 0, seam);
    if (!is_filled) return Concatenate({Slice(x, axis, seam, size) * 2, first}, axis);
    Tensor whole = Fill(Tensor(x.device(), x.shape(), x.dtype()), 1);
    Copy(Slice(whole, axis, size - seam, size), first);
    return whole;
  }

  Tensor Step() {
    Tensor x = Any();
    const Tensor y = Any();
    const int kind = Below(28);
    if (kind >= 24) return InPieces(x, kind == 24);
    if (kind < 8) return Elementwise(x, y, {});
    if (kind < 12) return Elementwise(x, y, Below(2) == 0 ? x : Any());
    if (kind < 15) return ViewOf(x);
    switch (kind) {
      case 15:
        return Cast(x, std::array{DType::kF32, DType::kBF16, DType::kF16, DType::kI32,
                                  DType::kBool}[Below(5)]);
      case 16:
        return Sum(x, Kept(Below(x.rank())));
      case 17:
        return MatMul(x, Transpose(Below(2) == 0 ? x : y));
      case 18:
        return Below(2) == 0 ? Softmax(x, Below(x.rank())) : Max(x);
      case 19:
        return Below(2) == 0 ? Copy(x, y) : Fill(x, Below(3));
      case 20:
        return Concatenate({x, y}, Below(x.rank()));
      case 21:
        return Arange(x.device(), 0, static_cast<double>(x.count()));
      case 22:
        return Linear(x, y);
      default:
        // Whatever lies before and after this must stay there.
        Add(x, 1, x);  // Throws now if `x` cannot be written.
        x.device()->Exec([x = x.Detach()](Context*) { Fill(x, 2); }, {}, {x.block()});
        return x;
    }
  }

  std::mt19937_64 generator_;
  std::vector<Tensor> tensors_;
};

// A program's inputs. Some are large enough for several tiles and threads.
inline std::vector<Tensor> InputsOfProgram(const std::shared_ptr<Device>& device, uint64_t seed,
                                           bool is_large) {
  device->SetRandSeed(seed);
  const int64_t rows = is_large ? 200 : 6;
  const int64_t columns = is_large ? 200 : 4 + 2 * static_cast<int64_t>(seed % 3);
  std::vector<Tensor> tensors;
  for (const Shape& shape : {Shape{}, {rows, 1}, {columns}, {rows, columns}, {rows, columns}}) {
    tensors.push_back(FillNormal(Tensor(device, shape)));
  }
  return tensors;
}

}  // namespace cleat::test
