#include <dlfcn.h>

#include "base/message_reader.h"
#include "cleat/device_spec.pb.h"
#include "cleat/tuning.pb.h"
#include "opencl/gemm/families/list.h"
#include "opencl/gemm/ranking.h"
#include "opencl/ops/attention.h"
#include "opencl/runtime/api.h"
#include "opencl/tuning/search.h"
#include "opencl/tuning/table.h"
#include "support/devices.h"
#include "support/process.h"
#include "support/temp_folder.h"
#include "support/tuning_table.h"

namespace {

// Programs whose source has one of these compute wrongly, as if the driver miscompiled them.
std::vector<std::string> miscompiled;

// Where to put which operator, in our products, attention and depthwise convolution, and CLBlast.
constexpr std::array<std::pair<std::string_view, char>, 5> kSlips = {
    {{"* alpha", '+'},
     {"* LOG2_E;", '/'},
     {" fma(value, *(const", '-'},
     {" fma(UNPACK(IN, REAL, VEC, run", '-'},
     {"+= a * b", '-'}}};

// Every kernel whose source has this gets work-groups of 32, whatever the device says of itself,
// as on rusticl.
std::optional<std::string> has_small_groups;

// What the next builds give, in place of building.
std::vector<cl_int> build_statuses;

// As NVIDIA's driver does not, of a program that comes from a binary.
bool describes_binaries = true;

template <typename Function>
Function* Real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

cl::Program ProgramOf(cl_kernel kernel) {
  return cl::Kernel(kernel, /*retainObject=*/true).getInfo<CL_KERNEL_PROGRAM>();
}

}  // namespace

// Takes the place of the loader's function, for the library too.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char** strings,
                                     const size_t* lengths, cl_int* status) {
  const auto real = Real(clCreateProgramWithSource, __func__);
  for (const std::string& mark : miscompiled) {
    std::string text = strings[0];
    if (text.find(mark) == std::string::npos) continue;
    for (const auto& [place, wrong] : kSlips) {
      for (size_t at = 0; (at = text.find(place, at)) != std::string::npos;) text[at] = wrong;
    }
    const char* changed = text.c_str();
    return real(context, 1, &changed, nullptr, status);
  }
  return real(context, count, strings, lengths, status);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info name, size_t size, void* value,
                                size_t* written) {
  const cl_int status =
      Real(clGetKernelWorkGroupInfo, __func__)(kernel, device, name, size, value, written);
  if (has_small_groups && name == CL_KERNEL_WORK_GROUP_SIZE && value != nullptr &&
      ProgramOf(kernel).getInfo<CL_PROGRAM_SOURCE>().find(*has_small_groups) != std::string::npos) {
    *static_cast<size_t*>(value) = 32;
  }
  return status;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                      const char* options, void (*notify)(cl_program, void*), void* data) {
  if (build_statuses.empty()) {
    return Real(clBuildProgram, __func__)(program, count, devices, options, notify, data);
  }
  const cl_int status = build_statuses.back();
  build_statuses.pop_back();
  return status;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cl_int clGetKernelArgInfo(cl_kernel kernel, cl_uint index, cl_kernel_arg_info name, size_t size,
                          void* value, size_t* written) {
  if (!describes_binaries && ProgramOf(kernel).getInfo<CL_PROGRAM_SOURCE>().empty()) {
    return CL_KERNEL_ARG_INFO_NOT_AVAILABLE;
  }
  return Real(clGetKernelArgInfo, __func__)(kernel, index, name, size, value, written);
}

namespace cleat::test {
namespace {

namespace opencl = internal::opencl;

constexpr const char* kDirect =
    "kind: PORTABLE m: 8 n: 8 k: 16 each_m: 2 each_n: 4 vector_width: 4";

class TuningTest : public testing::Test {
 protected:
  TuningTest() {
    SetLogHandler([&](LogLevel level, std::string_view text) {
      warnings += level == LogLevel::kWarning ? text : "";
    });
  }
  ~TuningTest() override {
    SetLogHandler({});
    miscompiled.clear();
    has_small_groups.reset();
    build_statuses.clear();
    describes_binaries = true;
  }

  std::shared_ptr<Device> OpenWith(const std::string& table, const std::string& fields = "") {
    // A new name each time, since a warning is not repeated.
    const std::string path = folder.Write(std::to_string(++tables) + ".table", table);
    return OpenDevice("opencl { " + fields + " tuning_table: \"" + path + "\" }");
  }

  // Its programs are built afresh, and then forgotten.
  std::shared_ptr<Device> InANewContext(const DeviceSpec& spec) const {
    const cl::Context context{cl::Device(physical.id, /*retainObject=*/true)};
    return std::make_shared<OpenclDevice>(context(), cl::CommandQueue(context)(), spec);
  }

  // Checks a product of ones, and returns its launches.
  static std::string Multiply(const std::shared_ptr<Device>& device, int64_t size,
                              DType dtype = DType::kF32, bool transposes = true) {
    const Tensor x =
        Tensor::FromVector(device, std::vector<float>(size * size, 1), {size, size}, dtype);
    Tensor y;
    Sequence sequence(device);
    sequence.Record([&] { y = MatMul(x, transposes ? Transpose(x) : x); }).Run();
    EXPECT_EQ(y.ToVector<int64_t>(), std::vector(size * size, size));
    return sequence.Describe();
  }

  const TempFolder folder;
  const DeviceInfo info = OpenDevice("opencl")->info();
  const opencl::PhysicalDevice& physical = opencl::PhysicalDevices().at(0);
  std::string warnings;
  int tables = 0;
};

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

TEST_F(TuningTest, EachLayoutHasACheckOfItsOwn) {
  const std::string table = TableFor(info, OnlyKernel("", kDirect));
  miscompiled = {"#define B_K_MAJOR 0"};
  const auto device = InANewContext(OpenWith(table, "program_cache: ''")->spec());
  EXPECT_TRUE(MessageHas(Multiply(device, 8), {"gemm/direct.cl"}));
  EXPECT_EQ(warnings, "");
  Multiply(device, 8, DType::kF32, /*transposes=*/false);
  EXPECT_TRUE(MessageHas(warnings, {"failed its check"}));
}

TEST_F(TuningTest, SplitsAndConvolutionsHaveChecksOfTheirOwn) {
  const DeviceSpec spec =
      OpenWith(TableFor(info, OnlyKernel("", kDirect) + OnlyKernel("convolution: true", kDirect)),
               "program_cache: '' gemm: PORTABLE")
          ->spec();
  miscompiled = {"#define SPLITS 1\n#define VECTOR_WIDTH 4\n#define STAGES 0",
                 "#define A_IS_IM2COL 1\n#define B_K_MAJOR 1\n#define B_RUN 1\n#define B_IS_IM2COL "
                 "0\n#define TILE_M 8\n"};
  const auto device = InANewContext(spec);
  const Tensor x = Fill(Tensor(device, {8, 1 << 16}), 1);
  EXPECT_EQ(MatMul(x, Transpose(x)).ToVector<int>(), std::vector(64, 1 << 16));
  EXPECT_TRUE(MessageHas(std::exchange(warnings, ""), {"8x8x16", "wrong product"}));
  const Tensor images = Fill(Tensor(device, {4, 4, 3, 3}), 1);
  EXPECT_EQ(Conv2d(images, images, {}).ToVector<int>(), std::vector(16, 36));
  EXPECT_TRUE(MessageHas(warnings, {"8x8x16", "wrong product"}));
}

// In a process of its own, since CLBlast keeps its binaries.
TEST_F(TuningTest, ClblastsOwnTuningIsCheckedOnEachPath) {
  ExpectInAFreshProcess([&] {
    miscompiled = {"#define ROUTINE_GEMMSTRIDEDBATCHED"};
    const auto device = OpenWith(TableFor(info, OnlyKernel("", "")));
    EXPECT_TRUE(MessageHas(Multiply(device, 8), {"CLBlast"}));
    EXPECT_EQ(warnings, "");
    const Tensor x = Fill(Tensor(device, {2, 8, 8}), 1);
    EXPECT_EQ(MatMul(x, x).ToVector<int>(), std::vector(128, 8));
    EXPECT_TRUE(MessageHas(warnings, {"CLBlast", "wrong product"}));
  });
}

TEST_F(TuningTest, AWrongDepthwiseKernelGivesWayToProducts) {
  miscompiled = {"ops/windows.cl\"\n", "ops/depthwise_gradient.cl\"\n"};
  const auto device = InANewContext(OpenDevice("opencl { program_cache: '' }")->spec());
  const Tensor weights = Fill(Tensor(device, {4, 1, 2, 2}), 1).RequireGrad();
  const Tensor y = Conv2d(Fill(Tensor(device, {1, 4, 3, 3}), 1), weights, {}, {.groups = 4});
  EXPECT_EQ(y.ToVector<int>(), std::vector(16, 4));
  EXPECT_TRUE(MessageHas(std::exchange(warnings, ""), {"depthwise", "wrong convolution"}));
  y.Backward(y.Detach());
  EXPECT_EQ(weights.grad().ToVector<int>(), std::vector(16, 16));
  EXPECT_TRUE(MessageHas(warnings, {"depthwise", "wrong convolution"}));
}

TEST_F(TuningTest, AttentionThatIsWrongInEveryKernelIsAnError) {
  // So that there is one kernel to build.
  int64_t& largest_group = const_cast<opencl::PhysicalDevice&>(physical).largest_group;
  const int64_t before = std::exchange(largest_group, 8);
  miscompiled = {"ops/attention.cl\"\n"};
  const auto device = InANewContext(OpenDevice("opencl { program_cache: '' }")->spec());
  const Tensor x = Zeros(device, {1, 1, 2, 4});
  EXPECT_ERROR(Unsupported, Attention(x, x, x), "Attention", "failed its check", "wrong result");
  largest_group = before;
}

TEST_F(TuningTest, ABuildThatFailedIsTriedAgainOnlyIfItLackedResources) {
  const auto device =
      InANewContext(OpenDevice("opencl { program_cache: '' gemm: CLBLAST }")->spec());
  const Tensor x = Tensor::FromVector<float>(device, {1, 2, 3, 4}, {2, 2});
  for (const auto& compute :
       std::vector<std::function<Tensor()>>{[&] { return x * 7; }, [&] { return MatMul(x, x); }}) {
    build_statuses = {CL_OUT_OF_RESOURCES, CL_OUT_OF_HOST_MEMORY};
    // The pool may make room and try again by itself.
    for (int tries = 0; tries < 2 && !build_statuses.empty(); ++tries) MessageOf<Error>(compute);
    EXPECT_TRUE(build_statuses.empty());
    EXPECT_EQ(compute().ToVector<int>()[0], 7);
  }
  build_statuses = {CL_BUILD_PROGRAM_FAILURE, CL_BUILD_PROGRAM_FAILURE};
  for (int i = 0; i < 3; ++i) EXPECT_ERROR(DeviceFailure, Exp(x), "did not build");
  EXPECT_EQ(build_statuses.size(), 1);
}

TEST_F(TuningTest, AKernelFromTheCacheKnowsItsTypes) {
  describes_binaries = false;
  const DeviceSpec spec =
      OpenDevice("opencl { program_cache: '" + folder.path.string() + "' }")->spec();
  const std::string source = R"(__kernel void first(float a, __global float* y) { *y = a; }
                                __kernel void second(int a, __global float* y) { *y = a; })";
  for (const int start : {0, 1, 2}) {
    const auto device = InANewContext(spec);
    const Tensor y(device, {1});
    EXPECT_ERROR(InvalidArgument, Kernel(device, source, "first").Run({1}, {1, y}), "`float`");
    if (start == 0) continue;
    EXPECT_ERROR(InvalidArgument, Kernel(device, source, "second").Run({1}, {1.0F, y}), "`int`");
  }
}

TEST_F(TuningTest, AFormulaThatShrinksWorkGroupsChangesNoBitOfASum) {
  has_small_groups = "op_tanh(float";
  const auto device = InANewContext(OpenDevice("opencl { program_cache: '' }")->spec());
  const Tensor x = FillNormal(Tensor(device, {3, 9000}));
  std::vector<Tensor> results;
  const auto compute = [&] {
    results.insert(results.end(), {Sum(Tanh(x), 1), Tanh(LayerNorm(x + x))});
  };
  compute();
  Sequence(device).Record(compute).Run();
  for (const size_t i : {0, 1}) {
    EXPECT_TRUE(results[i].ToVector<float>() == results[i + 2].ToVector<float>()) << i;
  }
}

TEST_F(TuningTest, AKernelWhoseGroupIsTooLargeGivesWayWithoutAWarning) {
  const std::string tiled = "kind: PORTABLE m: 32 n: 32 k: 16 each_m: 4 each_n: 4 vector_width: 4";
  const std::string table = TableFor(info, OnlyKernel("", tiled + " stages: 2"));
  const DeviceSpec spec = OpenWith(table, "gemm: PORTABLE")->spec();
  EXPECT_TRUE(MessageHas(Multiply(InANewContext(spec), 8), {"gemm/portable.cl"}));
  has_small_groups = "";
  EXPECT_TRUE(MessageHas(Multiply(InANewContext(spec), 8), {"gemm/direct.cl"}));
  EXPECT_EQ(warnings, "");
}

TEST_F(TuningTest, AKernelThatGivesWrongNumbersGivesWayToTheNext) {
  const bool is_hopper = physical.nvidia_capability == opencl::kHopper;
  const std::string wgmma = "kind: WGMMA m: 64 n: 64 k: 64 stages: 4";
  const std::string table = TableFor(
      info, OnlyKernel("operands: HALF tensor_cores: true", wgmma) + OnlyKernel("", kDirect));
  const DeviceSpec spec = OpenWith(table, "program_cache: ''")->spec();
  std::vector<std::pair<std::string, std::string>> steps = {{"gemm/direct.cl", "CLBlast"}};
  if (physical.nvidia_capability >= opencl::kAmpere) {
    steps.insert(steps.begin(), {"gemm_mma.cl", "gemm/direct.cl"});
  }
  if (is_hopper) steps.insert(steps.begin(), {"gemm_wgmma.cl", "mma.sync"});
  for (const auto& [broken, next] : steps) {
    miscompiled.push_back(broken + "\"\n");
    warnings.clear();
    const auto device = InANewContext(spec);
    EXPECT_TRUE(MessageHas(Multiply(device, 64, DType::kBF16), {next}));
    EXPECT_TRUE(MessageHas(warnings, {"failed its check", "wrong product"}));
  }
}

}  // namespace
}  // namespace cleat::test
