// Every case checks a device against plain loops over doubles, through the public API alone.
// Tensors lie in poisoned blocks, with guard bytes on both sides and in every gap that their
// strides leave.
#pragma once

#include <functional>
#include <vector>

#include "support/devices.h"

namespace cleat::test {

using Values = std::vector<double>;

// How a tensor lies in its block.
enum class Layout {
  kAligned,     // Row-major from an aligned offset: the fastest paths.
  kShifted,     // Row-major from an odd offset.
  kPitched,     // Aligned rows with gaps between them.
  kTransposed,  // Column-major.
  kPitchedTransposed,
  kStrided,  // Every other element, in rows of an odd pitch.
};
std::string ToString(Layout layout);

// The nearest value that `dtype` holds, found without any of cleat's conversions.
double RoundTo(DType dtype, double value);

// The relative error of rounding to `dtype`; 0 for integers.
double Epsilon(DType dtype);

// Seeded, and already rounded to `dtype`.
Values RandomValues(int64_t count, DType dtype, double low, double high, uint64_t seed);

// The row-major index, in `source`, that broadcasts to element `index` of `shape`.
int64_t BroadcastIndex(int64_t index, const Shape& shape, const Shape& source);

// As Device::NewBlock, with kBorrowed too.
Block* BlockIn(Device& device, Place place, size_t size);

class Guarded {
 public:
  // With no `values` the elements hold the poison too, which is a NaN in every float type.
  Guarded(const std::shared_ptr<Device>& device, const Shape& shape, DType dtype, Layout layout,
          const Values& values = {}, Place place = Place::kDevice);

  // Fails the test if a guard byte has changed.
  Values Read() const;

  ops::View view() const { return tensor.view(); }

  Tensor tensor;
};

// Fails when a matmul's kernel gives way to another, which would otherwise pass every test.
class ChosenKernelTest : public DeviceTest {
 protected:
  ChosenKernelTest();
  ~ChosenKernelTest() override;

  // AMD's or Intel's, which take only halves.
  bool HasMatrixUnits() const;
  std::string KindOfMatrixUnits() const;  // As in a tuning table.
  DType F16IfMatrixUnitsTakeIt() const;   // Or else bf16.
  // Whether the spec under test allows nothing else, as for label::kMatrixUnits.
  bool HasOnlyMatrixUnits() const;
  // A table's entry by which every matmul of halves takes their largest usual tile.
  static std::string LargeTileOfMatrixUnits();
};

// Equal, both NaN, or within tolerance(index).
testing::AssertionResult AreNear(const Values& actual, const Values& expected,
                                 const std::function<double(size_t)>& tolerance);
testing::AssertionResult AreNear(const Values& actual, const Values& expected, double relative = 0,
                                 double absolute = 0);

}  // namespace cleat::test
