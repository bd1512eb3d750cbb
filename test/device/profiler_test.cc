#include "support/work.h"

namespace cleat::test {
namespace {

using ProfilerTest = DeviceTest;

TEST_P(ProfilerTest, EveryOpCopyAndExecHasItsTimesStreamAndCost) {
  EXPECT_ERROR(InvalidArgument, device->TakeProfile(), "profiling: true");
  const auto profiled = Reopen("profiling: true");
  const Tensor x = Zeros(profiled, {64, 32});
  const Tensor host(profiled, {64, 32}, DType::kF32, Place::kPinned);
  Tensor product;
  Sequence sequence(profiled);
  sequence.Record([&] {
    profiled->Exec("mine", FillWith(x.block(), 0), {}, {x.block()});
    product = MatMul(x, Transpose(x));
  });
  sequence.Run();
  Stream stream(profiled);
  const StreamScope scope(stream);
  Copy(host, x);

  const std::vector<ProfileRecord> records = profiled->TakeProfile();
  std::string summary;
  for (const ProfileRecord& record : records) {
    summary += record.name + " " + record.kind + " " + std::to_string(record.stream) + " " +
               std::to_string(record.bytes) + " " + std::to_string(record.operations) + "; ";
    EXPECT_LE(record.start_ns, record.end_ns);
  }
  ASSERT_EQ(summary,
            "Fill map 0 8192 0; mine exec 0 0 0; MatMul gemm 0 32768 262144; Copy copy 1 8192 0; ");
  EXPECT_LE(records[1].end_ns, records[2].start_ns);
  EXPECT_LT(records[2].start_ns, records[2].end_ns);
  EXPECT_TRUE(profiled->TakeProfile().empty());
}

TEST_P(ProfilerTest, ItCanBeTurnedOnAndOff) {
  const auto switched = Reopen("");
  const Tensor x = Zeros(switched, {8});
  switched->SetProfiling(true);
  Exp(x);
  switched->SetProfiling(false);
  Log(x);
  const std::vector<ProfileRecord> records = switched->TakeProfile();
  ASSERT_EQ(records.size(), 1);
  EXPECT_EQ(records[0].name, "Exp");
}

CLEAT_ON_EVERY_DEVICE(ProfilerTest);

}  // namespace
}  // namespace cleat::test
