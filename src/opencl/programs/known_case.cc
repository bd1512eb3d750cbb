#include "opencl/programs/known_case.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "ir/elements.h"
#include "opencl/runtime/buffers.h"
#include "opencl/runtime/errors.h"
#include "opencl/runtime/runtime.h"

namespace cleat::internal::opencl {
namespace {

std::vector<std::byte> BytesHolding(const View& view, const Values& values) {
  std::vector bytes((view.offset + view.Extent()) * SizeOf(view.dtype), std::byte{0xff});
  if (values.empty()) return bytes;
  Elements(view, DType::kF64, bytes.data()).Store(0, view.count(), values.data());
  return bytes;
}

Values ValuesIn(const View& view, std::vector<std::byte> bytes) {
  Values values(view.count());
  Elements(view, DType::kF64, bytes.data()).Load(0, view.count(), values.data());
  return values;
}

}  // namespace

Values SmallIntegers(int64_t count, unsigned seed) {
  std::minstd_rand generator(seed);
  Values values(count);
  for (double& value : values) value = static_cast<double>(generator() % 7) - 3;
  return values;
}

KnownTensor::KnownTensor(const Backend& backend, View layout, const Values& values)
    : view_(layout) {
  const std::vector<std::byte> bytes = BytesHolding(view_, values);
  const cl::Buffer buffer = backend.runtime->NewBuffer(bytes.size(), bytes.data());
  block_ = std::make_shared<BlockImpl>(bytes.size(), Place::kDevice,
                                       WrapMemory(backend.runtime, buffer()), nullptr,
                                       backend.runtime.get());
  view_.block = block_.get();
}

Values KnownTensor::Read() const {
  std::vector<std::byte> bytes(block_->size());
  TransferBlocking(block_->memory(), 0, bytes.data(), bytes.size(), /*is_upload=*/false);
  return ValuesIn(view_, std::move(bytes));
}

void KnownTensor::Expect(std::string_view what, const Values& expected, double tolerance) const {
  ExpectValues(what, Read(), ValuesIn(view_, BytesHolding(view_, expected)), tolerance);
}

void ExpectValues(std::string_view what, const Values& actual, const Values& expected,
                  double tolerance) {
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::fabs(value));
  const auto is_near = [&](double a, double b) { return std::fabs(a - b) <= tolerance * largest; };
  Require<LastingFailure>(std::ranges::equal(actual, expected, is_near), "it gave a wrong {}",
                          what);
}

void RunOnServiceQueue(const Backend& backend, KernelCall call) {
  call.Enqueue(backend.runtime->service_queue()());
}

std::vector<int64_t> Im2colIndices(const Shape& images, const Window& window,
                                   std::array<int64_t, 2> positions) {
  std::vector<int64_t> indices;
  const int64_t per_image = positions[0] * positions[1];
  for (int64_t pixel = 0; pixel < images[0] * per_image; ++pixel) {
    for (int64_t tap = 0; tap < TapCount(window); ++tap) {
      const int64_t row = window[0].Place(pixel % per_image / positions[1], tap / window[1].taps);
      const int64_t column = window[1].Place(pixel % positions[1], tap % window[1].taps);
      const bool is_inside = row >= 0 && row < images[1] && column >= 0 && column < images[2];
      const int64_t first =
          ((pixel / per_image * images[1] + row) * images[2] + column) * images[3];
      for (int64_t c = 0; c < images[3]; ++c) indices.push_back(is_inside ? first + c : -1);
    }
  }
  return indices;
}

}  // namespace cleat::internal::opencl
