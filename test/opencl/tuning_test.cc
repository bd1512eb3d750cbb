// What a tuning table holds, and how it decides which kernel runs.
#include "base/message_reader.h"
#include "cleat/tuning.pb.h"
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/ranking.h"
#include "opencl/ops/attention.h"
#include "opencl/tuning/search.h"
#include "opencl/tuning/table.h"
#include "tuning_fixture.h"

namespace cleat::test {
namespace {

TEST_F(TuningTest, AMeasuredGemmComesBeforeTheRatingsAndTheSpecBeforeBoth) {
  std::string entry = OnlyKernel("operands: F32", kDirect);
  entry.insert(
      entry.size() - 2,
      "products { batches: 1 m: 16 n: 16 k: 16 b { transposed: true } kernel {} parts: 1 }");
  // As an editor on Windows saves it.
  std::string table = "\xEF\xBB\xBF";
  for (const char c : TableFor(info, entry)) table += c == '\n' ? "\r\n" : std::string(1, c);
  const auto device = OpenWith(table);
  EXPECT_TRUE(MessageHas(Multiply(device, 16), {"CLBlast"}));
  EXPECT_TRUE(MessageHas(Multiply(device, 32), {"gemm/direct.cl"}));
  EXPECT_TRUE(MessageHas(Multiply(OpenWith(table, "gemm: PORTABLE"), 16), {"gemm/direct.cl"}));
  EXPECT_TRUE(MessageHas(device->info().notes.back(), {"tuned by", "table"}));
  EXPECT_EQ(warnings, "");
}

TEST_F(TuningTest, AttentionTakesTheKernelThatWasMeasuredOnTheNearestLengths) {
  const auto entry = [](const std::string& shape, int own_rows) {
    return fmt::format("attentions {{ {} kind: PORTABLE items: 64 own_rows: {} tile_rows: 32 }} ",
                       shape, own_rows);
  };
  const auto device = OpenWith(
      TableFor(info, "gemm { " + entry("queries: 80 keys: 80 head: 40", 16) +
                         entry("queries: 900 keys: 900 head: 64", 32) +
                         entry("queries: 64 keys: 64 head: 96", 7) +
                         entry("queries: 500 keys: 500 head: 64 backward: true", 16) + "}\n"));
  const auto chosen = [&](int64_t length, int64_t head) {
    const auto matrix = internal::View::Packed(nullptr, DType::kF32, {1, 1, length, head});
    const internal::Attention op{"", matrix, matrix, matrix, matrix, matrix, 1, 0, {}};
    const auto& backend = opencl::Backend::Of(static_cast<OpenclDevice&>(*device));
    return ToString(opencl::BlocksFor(op, backend).at(0).kernel);
  };
  EXPECT_EQ(chosen(100, 64), "portable 16x32 by 64");
  EXPECT_EQ(chosen(500, 48), "portable 32x32 by 64");
  EXPECT_EQ(chosen(64, 96), chosen(64, 32));  // There is no kernel of seven rows.
  for (const int64_t length : {1, 64, 5000}) EXPECT_EQ(chosen(length, 64), chosen(length, 32));
  EXPECT_EQ(warnings, "");
}

TEST_F(TuningTest, AKernelThatWasSeenToBeWrongIsNotUsedThoughItIsShipped) {
  for (const auto& [operands, is_conv] :
       {std::pair{DType::kF32, false}, {DType::kBF16, false}, {DType::kBF16, true}}) {
    const opencl::GemmProblem problem{{operands, false, is_conv}, 1, 100, 200, 300};
    const opencl::GemmKernel first =
        RankMethods(problem, {}, opencl::ShippedTuning(physical), physical).at(0).kernel;
    opencl::Tuning own;
    own[{DType::kF32, false, is_conv}].wrong = {first};
    EXPECT_NE(RankMethods(problem, own, opencl::ShippedTuning(physical), physical).at(0).kernel,
              first);
  }
}

TEST_F(TuningTest, ADamagedOrForeignTableIsIgnoredWithAWarning) {
  const std::string good = TableFor(info, OnlyKernel("operands: F32", ""));
  const auto changed = [&](const std::string& from, const std::string& to) {
    return std::string(good).replace(good.find(from), from.size(), to);
  };
  const std::string untuned = Multiply(OpenWith(TableFor(info, "")), 8);
  for (const auto& [table, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "cut short"},
           {good.substr(0, good.find("device:")), "cut short"},
           {good.substr(0, good.find("rate:")), "has no }"},
           {std::string("\x08\x01\0\xff", 4), "table"},
           {changed("version: 1", "version: 2"), "upgrade cleat"},
           {changed("device: \"", "device: \"Other "), "it is for Other"},
           {changed("driver: \"", "driver: \"older "), "with older"},
           {changed("rate: 100", "rate: 0"), "table:3: gemm[0].ratings[0]"},
           {changed("kernel {", "kernel { kind: PORTABLE m: 8"), "there is no kernel"},
           {changed("kernel {", "kernel { kind: MMA m: 4294967295"), "there is no kernel"},
           {changed("ratings", "products { parts: 0 } ratings"), "parts"},
           {changed("ratings", "attentions { head: 64 } ratings"), "queries"}}) {
    warnings.clear();
    const auto device = OpenWith(table);
    EXPECT_TRUE(MessageHas(warnings, {"ignoring the tuning table", cause}));
    EXPECT_EQ(Multiply(device, 8), untuned);
  }
}

TEST_F(TuningTest, TheTablesOfEveryReleaseOpenWhole) {
  opencl::PhysicalDevice device;
  device.name = "A device";
  device.platform = "A platform";
  device.driver = "1.0";
  for (const auto& release :
       std::filesystem::directory_iterator(CLEAT_SOURCE_DIR "/test/releases")) {
    const std::filesystem::path stored = release.path() / "tuning.textproto";
    SaveTuning(folder.path / "again", device, ReadTuning(stored, device));
    TuningTable before;
    TuningTable after;
    internal::ReadMessageFile(stored, before);
    internal::ReadMessageFile(folder.path / "again", after);
    before.set_version(after.version());
    EXPECT_GT(before.gemm_size(), 0);
    EXPECT_EQ(after.DebugString(), before.DebugString());
  }
}

TEST_F(TuningTest, ASavedTableReadsBackWhole) {
  opencl::PhysicalDevice device = physical;
  device.name = "a \"quoted\" \\ név\n}";
  const opencl::GemmClass type{DType::kBF16, true};
  const opencl::GemmKernel kernel{&opencl::MmaFamily(), 64, 32, 128, 32, 16, 0, 3};
  const opencl::GemmProblem problem{type, 2, 3, 4, 5, {true, 16}, {false, 1}, true};
  const opencl::MeasuredGemm product{problem, {kernel, 7}, 12.25};
  const std::filesystem::path path = folder.path / "new/table";
  SaveTuning(
      path, device,
      {{type,
        {{5000, 1.5, 1.25}, {{kernel, 2e5, 0.25, 1.5, 9, 40, 3}}, {600, product}, {kernel}}}});

  const opencl::GemmTuning read = ReadTuning(path, device).at(type);
  EXPECT_EQ(std::pair(read.overheads.launch_ns, read.overheads.bytes_per_ns), std::pair(5e3, 1.5));
  const auto [rated, rate, unaligned_rate, k_major_cost, start_ns, extra_k, filling] =
      read.ratings.at(0);
  EXPECT_EQ(std::tuple(rated, rate, unaligned_rate, k_major_cost, start_ns, extra_k, filling),
            std::tuple(kernel, 2e5, 0.25, 1.5, 9.0, 40.0, 3));
  EXPECT_EQ(read.overheads.split_allowance, 1.25);
  EXPECT_EQ(read.wrong, std::vector{kernel});
  EXPECT_EQ(read.measured.size(), 500);
  EXPECT_EQ(read.measured.at(0).problem, problem);
  EXPECT_EQ(read.measured.at(0).method, product.method);
  EXPECT_EQ(read.measured.at(0).microseconds, 12.25);
}

TEST_F(TuningTest, ADeviceWithNoTableGetsTensorCoresOrElseClblast) {
  using enum opencl::GemmProvider;
  const auto first_for = [](const opencl::PhysicalDevice& device, opencl::GemmClass type) {
    return RankMethods({type, 1, 2048, 2048, 2048}, {}, opencl::ShippedTuning(device), device)
        .at(0)
        .kernel.provider();
  };
  opencl::PhysicalDevice device;
  device.compute_units = 40;
  device.largest_group = 256;
  device.local_memory_bytes = 32 << 10;
  for (const DType operands : {DType::kF64, DType::kF32, DType::kBF16}) {
    for (const int capability : {0, 86, opencl::kHopper}) {
      device.nvidia_capability = capability;
      EXPECT_EQ(first_for(device, {operands}),
                capability == opencl::kHopper ? kPortable : kClblast);
      const bool has_them = capability >= (operands == DType::kF64 ? opencl::kHopper : 1);
      EXPECT_EQ(first_for(device, {operands, true}), has_them ? kTensorCores : kClblast);
    }
  }
  device.largest_group = 1;
  EXPECT_EQ(first_for(device, {}), kPortable);
}

// So that what the tuner finds in any family, a table can hold.
TEST_F(TuningTest, EveryFamilyHasCandidatesThatATableTellsFromTheOthers) {
  opencl::GemmTuning tuning;
  for (const opencl::GemmFamily* family : opencl::GemmFamilies()) {
    const std::vector<opencl::GemmKernel> candidates = CandidatesOf(*family, DType::kBF16);
    EXPECT_FALSE(candidates.empty()) << family->traits.launch_name;
    tuning.wrong.insert(tuning.wrong.end(), candidates.begin(), candidates.end());
  }
  const opencl::GemmClass type{DType::kBF16};
  SaveTuning(folder.path / "all", physical, {{type, tuning}});
  EXPECT_TRUE(ReadTuning(folder.path / "all", physical).at(type).wrong == tuning.wrong);
}

}  // namespace
}  // namespace cleat::test
