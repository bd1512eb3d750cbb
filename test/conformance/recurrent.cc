#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

using enum DType;
using enum Layout;

// Their backward passes are checked against finite differences in test/ops.
class RecurrentTest : public DeviceTest {
 protected:
  static constexpr int64_t kBatch = 3;
  static constexpr int64_t kSize = 5;

  static double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

  // Makes the operands of a cell with so many gates.
  ops::CellInputs Inputs(int64_t gates) {
    gates_ = gates;
    for (const Shape& shape : {Shape{kBatch, gates * kSize},
                               {kBatch, gates * kSize},
                               {kBatch, kSize},
                               {gates * kSize},
                               {gates * kSize}}) {
      values_.push_back(RandomValues(shape.count(), kF32, -2, 2, values_.size()));
      tensors_.emplace_back(device, shape, kF32, kPitched, values_.back());
    }
    return {tensors_[0].view(), tensors_[1].view(), tensors_[2].view(), tensors_[3].view(),
            tensors_[4].view()};
  }

  // For element i of the state: from the input if `side` is 0, and from the hidden state if it
  // is 1.
  double Gate(int side, int64_t gate, int64_t i) const {
    const int64_t column = gate * kSize + i % kSize;
    return values_[side][i / kSize * gates_ * kSize + column] + values_[3 + side][column];
  }
  double Sum(int64_t gate, int64_t i) const { return Gate(0, gate, i) + Gate(1, gate, i); }
  double State(int64_t i) const { return values_[2][i]; }

 private:
  int64_t gates_ = 0;
  std::vector<Values> values_;
  std::vector<Guarded> tensors_;
};

TEST_P(RecurrentTest, AnLstmFollowsItsDefinition) {
  const Guarded hidden(device, {kBatch, kSize}, kF32, kShifted),
      memory(device, {kBatch, kSize}, kF32, kTransposed);
  ops::LstmCell(device, Inputs(4), {hidden.view(), memory.view()});
  Values want_hidden, want_memory;
  for (int64_t i = 0; i < kBatch * kSize; ++i) {
    want_memory.push_back(Logistic(Sum(1, i)) * State(i) +
                          Logistic(Sum(0, i)) * std::tanh(Sum(2, i)));
    want_hidden.push_back(Logistic(Sum(3, i)) * std::tanh(want_memory.back()));
  }
  EXPECT_TRUE(AreNear(hidden.Read(), want_hidden, 0, 2e-6));
  EXPECT_TRUE(AreNear(memory.Read(), want_memory, 0, 2e-6));
}

TEST_P(RecurrentTest, AGruFollowsItsDefinition) {
  const Guarded hidden(device, {kBatch, kSize}, kF32, kShifted);
  ops::GruCell(device, Inputs(3), {hidden.view()});
  Values expected;
  for (int64_t i = 0; i < kBatch * kSize; ++i) {
    const double candidate = std::tanh(Gate(0, 2, i) + Logistic(Sum(0, i)) * Gate(1, 2, i));
    expected.push_back(std::lerp(candidate, State(i), Logistic(Sum(1, i))));
  }
  EXPECT_TRUE(AreNear(hidden.Read(), expected, 0, 2e-6));
}

CLEAT_ON_EVERY_DEVICE(RecurrentTest);

}  // namespace
}  // namespace cleat::test
