// The calls that code written for SINGA makes.
#include "singa/core/device.h"
#include "support/work.h"

namespace cleat::test {
namespace {

using SingaTest = DeviceTest;

TEST_P(SingaTest, TheNameAfterTheListsIsANameAndNotUseRand) {
  const Tensor x = Zeros(device, {1});
  const auto draw = [&](singa::Context*) { FillUniform(x, 3, 3); };
  EXPECT_ERROR(InvalidArgument, device->Exec(draw, {}, {x.block()}, "literal"), "use_rand");
  EXPECT_ERROR(InvalidArgument, device->Exec(draw, {}, {x.block()}, std::string("string")),
               "use_rand");
  device->Exec(draw, {}, {x.block()}, "literal", true);
  device->Exec(draw, {}, {x.block()}, std::string("string"), true);
  EXPECT_EQ(x.Item<float>(), 3);
  EXPECT_ERROR(InvalidArgument, device->Exec(draw, {nullptr}, {}, "literal"), "literal: ");
  EXPECT_ERROR(InvalidArgument, device->Exec(draw, {nullptr}, {}, std::string("string")),
               "string: ");
  EXPECT_ERROR(InvalidArgument, device->Exec(draw, {}, {}, static_cast<const char*>(nullptr)),
               "name is null");
}

TEST_P(SingaTest, ACopyGoesToTheStreamOfItsContext) {
  const auto profiled = Reopen("profiling: true");
  singa::Block* from = profiled->NewBlock(4);
  singa::Block* to = profiled->NewBlock(4);
  Stream stream(profiled);
  const StreamScope scope(stream);
  profiled->CopyDataFromHostPtr(from, "abcd", 4, 0, profiled->context(0));
  profiled->CopyDataToFrom(to, from, 4, singa::kDeviceToDevice, 0, 0, profiled->context(0));
  profiled->Sync();
  profiled->CopyDataToFrom(to, from, 1, singa::kDeviceToDevice, 0, 3, nullptr);
  std::vector<int> streams;
  for (const ProfileRecord& record : profiled->TakeProfile()) streams.push_back(record.stream);
  EXPECT_EQ(streams, (std::vector{0, 0, 1}));

  profiled->Exec(
      [&](singa::Context* context) {
        profiled->CopyDataToFrom(to, from, 1, singa::kDeviceToDevice, 3, 0, context);
      },
      {from}, {to}, "copy");
  EXPECT_EQ(BytesOf(*profiled, to), "dbca");
}

TEST_P(SingaTest, TheDefaultContextIsWhatAnExecThereGets) {
  singa::Block* block = device->NewBlock(2);
  singa::Context* standing = device->context(0);
  device->Exec(
      [&](singa::Context* given) {
        EXPECT_EQ(given->queue(), standing->queue());
        EXPECT_EQ(&given->random_generator, &standing->random_generator);
        FillWith(block, 'x')(standing);
      },
      {}, {block});
  EXPECT_EQ(BytesOf(*device, block), "xx");
  EXPECT_ERROR(InvalidArgument, standing->buffer(block), "inside an Exec");
  if (auto* opencl = dynamic_cast<singa::OpenclDevice*>(device.get())) {
    EXPECT_EQ(opencl->context(0), standing);
  }
}

TEST_P(SingaTest, AContextThatCannotBeHonouredIsRefused) {
  singa::Block* block = BlockOf(*device, "ab");
  const auto copy = [&](singa::Context* context) {
    device->CopyDataToFrom(block, block, 1, singa::kDeviceToDevice, 1, 0, context);
  };
  singa::CppCPU other;
  EXPECT_ERROR(InvalidArgument, device->context(1), "default stream", "got 1");
  EXPECT_ERROR(InvalidArgument, copy(other.context(0)), "another device");
  EXPECT_ERROR(InvalidArgument, Sequence(device).Record([&] { copy(device->context(0)); }),
               "Sequence::Record");
  Stream stream(device);
  const StreamScope scope(stream);
  const auto from_another_stream = [&] {
    device->Exec([&](singa::Context*) { copy(device->context(0)); }, {}, {block});
    device->Sync();
  };
  EXPECT_ERROR(InvalidArgument, from_another_stream(), "that Exec's stream");
  EXPECT_EQ(BytesOf(*device, block), "ab");
}

CLEAT_ON_EVERY_DEVICE(SingaTest);

}  // namespace
}  // namespace cleat::test
