#include "conformance/images.h"

namespace cleat::test {
namespace {

Shape WithChannelsLast(const Shape& shape) { return {shape[0], shape[2], shape[3], shape[1]}; }

}  // namespace

GuardedImages::GuardedImages(const std::shared_ptr<Device>& device, const Shape& shape, DType dtype,
                             ImageLayout layout, const Values& values)
    : shape_(shape),
      channels_last_(layout.channels_last && shape.rank() == 4),
      guarded_(device, channels_last_ ? WithChannelsLast(shape) : shape, dtype, layout.layout, [&] {
        Values stored(values.size());
        for (int64_t i = 0; i < std::ssize(values); ++i) stored[StoredAt(i)] = values[i];
        return stored;
      }()) {
  tensor = channels_last_ ? Permute(guarded_.tensor, {0, 3, 1, 2}) : guarded_.tensor;
}

int64_t GuardedImages::StoredAt(int64_t index) const {
  if (!channels_last_) return index;
  const auto [image, channel, row, column] = PlaceOf(index, shape_);
  return IndexOf({image, row, column, channel}, WithChannelsLast(shape_));
}

Values GuardedImages::Read() const {
  const Values stored = guarded_.Read();
  Values values(stored.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = stored[StoredAt(i)];
  return values;
}

testing::AssertionResult AreNear(const Values& actual, const Sums& expected, double error,
                                 DType stored) {
  return AreNear(actual, expected.values, [&](size_t i) {
    return error * expected.magnitudes[i] + Epsilon(stored) * std::abs(expected.values[i]) +
           (stored == DType::kF16 ? 0x1p-24 : 0);
  });
}

std::array<int64_t, 4> PlaceOf(int64_t index, const Shape& shape) {
  std::array<int64_t, 4> place{};
  for (int axis = 3; axis >= 0; index /= shape[axis--]) place[axis] = index % shape[axis];
  return place;
}

int64_t IndexOf(const std::array<int64_t, 4>& place, const Shape& shape) {
  return ((place[0] * shape[1] + place[1]) * shape[2] + place[2]) * shape[3] + place[3];
}

}  // namespace cleat::test
