#include "singa/core/device.h"

#include "support/work.h"

namespace cleat::test {
namespace {

using BlockTest = DeviceTest;

TEST(Singa, NamesAreCleatsAndDevicesLiveOnTheStack) {
  static_assert(std::is_same_v<singa::OpenclDevice, OpenclDevice>);
  singa::CppCPU host;
  singa::OpenclDevice device;
  EXPECT_EQ(host.id(), -1);
  EXPECT_EQ(device.id(), 0);

  // None of these is freed: each device does that as it goes.
  singa::Block* source = BlockOf(host, "cleat");
  singa::Block* first = device.NewBlock(5);
  singa::Block* second = device.NewBlock(5);
  singa::Block* result = host.NewBlock(5);
  device.CopyDataToFrom(first, source, 5, singa::kHostToDevice);
  device.CopyDataToFrom(second, first, 5, singa::kDeviceToDevice);
  device.CopyDataToFrom(result, second, 5, singa::kDeviceToHost);
  EXPECT_EQ(std::string(static_cast<const char*>(result->data()), 5), "cleat");
}

TEST_P(BlockTest, CopiesTakeOffsetsInEveryDirection) {
  Block* host = BlockOf(*device, "abcdef", Place::kHost);
  Block* pinned = BlockOf(*device, "......", Place::kPinned);
  Block* first = BlockOf(*device, "------");
  Block* second = BlockOf(*device, "======");
  device->CopyDataToFrom(pinned, host, 4, kHostToHost, 1, 2);
  EXPECT_EQ(BytesOf(*device, pinned), ".cdef.");
  device->CopyDataToFrom(first, pinned, 3, kHostToDevice, 3, 1);
  EXPECT_EQ(BytesOf(*device, first), "---cde");
  device->CopyDataToFrom(second, first, 3, kDeviceToDevice, 1, 2);
  device->CopyDataFromHostPtr(second, "!", 1, 5);
  EXPECT_EQ(BytesOf(*device, second), "=-cd=!");

  // On return the host side is ready, even through a pointer taken before.
  const auto* bytes = static_cast<const char*>(host->data());
  device->CopyDataToFrom(host, second, 2, kDeviceToHost, 0, 4);
  EXPECT_EQ(std::string(bytes, 6), "=!cdef");
}

TEST_P(BlockTest, OverlappingCopiesBehaveAsMemmove) {
  Block* block = BlockOf(*device, "1234");
  device->CopyDataToFrom(block, block, 3, kDeviceToDevice, 1, 0);
  EXPECT_EQ(BytesOf(*device, block), "1123");
  device->CopyDataToFrom(block, block, 3, kDeviceToDevice, 0, 1);
  EXPECT_EQ(BytesOf(*device, block), "1233");
}

TEST_P(BlockTest, EmptyBlocksAndCopiesAreLegal) {
  Block* empty = device->NewBlock(0);
  Block* full = BlockOf(*device, "ab");
  device->CopyDataToFrom(full, empty, 0, kDeviceToDevice, 2, 0);
  device->CopyDataFromHostPtr(empty, nullptr, 0);
  EXPECT_EQ(BytesOf(*device, empty), "");
  EXPECT_EQ(BytesOf(*device, full), "ab");
  EXPECT_EQ(device->NewBlock(0, Place::kHost)->data(), nullptr);
}

TEST_P(BlockTest, ABadCopyThrowsBeforeWriting) {
  Block* small = BlockOf(*device, "abcd");
  Block* large = BlockOf(*device, "12345678");
  EXPECT_ERROR(InvalidArgument, device->CopyDataToFrom(small, large, 5, kDeviceToDevice),
               "CopyDataToFrom", "5 bytes at offset 0", "destination", "4 bytes");
  EXPECT_ERROR(InvalidArgument, device->CopyDataToFrom(small, large, 2, kDeviceToDevice, 0, 7),
               "source");
  EXPECT_ERROR(InvalidArgument, device->CopyDataFromHostPtr(small, "xy", 2, SIZE_MAX),
               "do not fit");
  EXPECT_ERROR(InvalidArgument, device->CopyDataFromHostPtr(small, nullptr, 2), "null");
  EXPECT_ERROR(InvalidArgument, device->CopyDataToFrom(small, nullptr, 1, kDeviceToDevice), "null");
  if (!IsCpu()) {
    EXPECT_ERROR(InvalidArgument, device->CopyDataToFrom(small, large, 2, kHostToDevice),
                 "kHostToDevice", "from a device block");
    EXPECT_ERROR(InvalidArgument, CppCPU().CopyDataFromHostPtr(small, "x", 1), "another device");
    EXPECT_ERROR(InvalidArgument, small->data(), "cannot address");
  }
  EXPECT_EQ(BytesOf(*device, small), "abcd");
}

TEST_P(BlockTest, OnlyTheOwnerFreesABlock) {
  CppCPU other;
  device->FreeBlock(nullptr);
  EXPECT_ERROR(InvalidArgument, device->FreeBlock(other.NewBlock(1)), "not this device's");
}

TEST_P(BlockTest, ExecCallsItsFunctionBeforeReturning) {
  Block* block = device->NewBlock(3);
  int calls = 0;
  device->Exec([&](Context*) { ++calls; }, {block}, {block}, false);
  EXPECT_EQ(calls, 1);
  EXPECT_ERROR(InvalidArgument, device->Exec("mine", [&](Context*) { ++calls; }, {nullptr}, {}),
               "mine", "null");
  EXPECT_EQ(calls, 1);
  device->Exec(FillWith(block, 'x'), {}, {block});
  EXPECT_EQ(BytesOf(*device, block), "xxx");
}

TEST_P(BlockTest, ExecMayCallTheDeviceAgain) {
  Block* first = device->NewBlock(2);
  Block* second = device->NewBlock(2);
  device->Exec(
      [&](Context* context) {
        FillWith(first, 'y')(context);
        device->CopyDataToFrom(second, first, 2, kDeviceToDevice);
        EXPECT_EQ(BytesOf(*device, second), "yy");
        device->Sync();
      },
      {}, {first, second});
}

TEST_P(BlockTest, TheDeviceWorksAfterExecThrows) {
  Block* block = BlockOf(*device, "ok");
  EXPECT_THROW(device->Exec([](Context*) { throw std::logic_error("mine"); }, {}, {block}),
               std::logic_error);
  EXPECT_EQ(BytesOf(*device, block), "ok");
}

TEST_P(BlockTest, ExecHasASeededGenerator) {
  const auto draw = [](Device& from) {
    std::mt19937::result_type value = 0;
    from.Exec([&](Context* context) { value = context->random_generator(); }, {}, {}, true);
    return value;
  };
  EXPECT_EQ(draw(*Reopen("seed: 7")), std::mt19937(7)());
  device->SetRandSeed(8);
  EXPECT_EQ(draw(*device), std::mt19937(8)());
}

TEST_P(BlockTest, CheckAccessRefusesUnlistedBlocks) {
  const auto checked = Reopen("check_access: true");
  Block* listed = checked->NewBlock(4);
  Block* other = checked->NewBlock(4);
  EXPECT_ERROR(InvalidArgument, checked->Exec("fill", FillWith(other, 0), {}, {listed}), "fill",
               "not in its");
  const auto write_to_listed = [&](Context*) { checked->CopyDataFromHostPtr(listed, "abcd", 4); };
  EXPECT_ERROR(InvalidArgument, checked->Exec(write_to_listed, {listed}, {}), "writes",
               "write list");

  // Blocks that the function makes itself need no listing.
  const Tensor x = Tensor::OverBlock(checked, listed, {}, DType::kF32);
  checked->Exec([&](Context*) { Add(FillUniform(Tensor(checked, {}), 1, 1), 2, x); }, {}, {listed},
                true);
  EXPECT_EQ(x.Item<float>(), 3);
}

CLEAT_ON_EVERY_DEVICE(BlockTest);
LABEL_SUITE(BlockTest, label::kTsan);

}  // namespace
}  // namespace cleat::test
