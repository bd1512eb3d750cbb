#include <random>
#include <set>

#include "support/devices.h"

namespace cleat::test {
namespace {

using enum DType;
using ops::View;

std::set<int64_t> BytesOf(const View& view) {
  std::set<int64_t> bytes;
  const auto size = static_cast<int64_t>(SizeOf(view.dtype()));
  for (int64_t element = 0; element < view.count(); ++element) {
    int64_t at = view.offset();
    for (int64_t axis = 0, rest = element; axis < view.rank(); rest /= view.shape()[axis++]) {
      at += rest % view.shape()[axis] * view.strides()[axis];
    }
    for (int64_t byte = 0; byte < size; ++byte) bytes.insert(at * size + byte);
  }
  return bytes;
}

TEST(View, OverlapIsExact) {
  CppCPU device;
  const SharedBlock block = device.NewSharedBlock(1024);
  std::mt19937 random(1);
  const auto draw = [&] {
    Shape shape;
    Strides strides;
    for (auto axes = random() % 4; axes > 0; --axes) {
      shape.push_back(random() % 4 + (random() % 8 != 0));
      strides.push_back(random() % 4 == 0 ? 12 : random() % 13);
    }
    return View(block.get(), random() % 4 == 0 ? kF16 : kF32, shape, random() % 16, strides);
  };
  int interleaved = 0;
  for (int i = 0; i < 3000; ++i) {
    const View a = draw();
    const View b = draw();
    std::set<int64_t> both = BytesOf(a);
    std::set<int64_t> shared = BytesOf(b);
    both.merge(shared);
    ASSERT_EQ(Overlap(a, b), !shared.empty()) << "pair " << i;
    interleaved += MayOverlap(a, b) && shared.empty() ? 1 : 0;
  }
  EXPECT_GT(interleaved, 100);
}

TEST(View, StaysInsideItsBlock) {
  CppCPU device;
  const SharedBlock block = device.NewSharedBlock(24);
  const View view(block.get(), kF32, {2, 3});
  EXPECT_ERROR(InvalidArgument, View(block.get(), kF32, {2, 3}, 1), "does not fit");
  EXPECT_ERROR(InvalidArgument, View(block.get(), kF32, {2}, 3, {-1}), "negative");
  EXPECT_ERROR(InvalidArgument, View(nullptr, kF32, {}), "null");
  EXPECT_ERROR(OutOfRange, view.Sliced(1, 2, 4), "[2, 4)");
  EXPECT_ERROR(OutOfRange, view.Selected(0, 2), "no position 2");
  EXPECT_ERROR(InvalidArgument, view.Reshaped({7}), "cannot make [7]");
  EXPECT_FALSE(view.Transposed().Reshaped({6}));
  EXPECT_EQ(view.Selected(-1, 1).bytes().end, 20);
}

TEST(View, AWriteChangesTheVersionsOfJustTheRangesThatItMeets) {
  CppCPU device;
  constexpr int64_t kCount = 24;
  const SharedBlock block = device.NewSharedBlock(4 * kCount);
  const View all(block.get(), kF32, {kCount});
  std::mt19937 random(2);
  const auto draw = [&] {
    const int64_t begin = random() % kCount;
    return all.Sliced(0, begin, begin + 1 + random() % (kCount - begin));
  };
  for (int i = 0; i < 500; ++i) {
    const View watched = draw();
    const View written = draw();
    const uint64_t before = watched.bytes().version();
    ops::Fill(device, written, 1);
    ASSERT_EQ(watched.bytes().version() > before, MayOverlap(watched, written)) << "round " << i;
  }
  const uint64_t before = all.Sliced(0, 3, 4).bytes().version();
  device.Exec([](Context*) {}, {}, {block.get()});
  EXPECT_GT(all.Sliced(0, 3, 4).bytes().version(), before);
}

TEST(SharedBlock, GoesBackWithItsLastOwner) {
  CppCPU device;
  SharedBlock first = device.NewSharedBlock(4096);
  SharedBlock second(first.get());
  EXPECT_EQ(second.use_count(), 2);
  first = {};
  EXPECT_EQ(second.use_count(), 1);
  EXPECT_GE(device.memory_stats().in_use, 4096U);
  second = first;
  EXPECT_EQ(device.memory_stats().in_use, 0U);
}

}  // namespace
}  // namespace cleat::test
