// What cleat does when a driver miscompiles a kernel, fails to build it, or tells less about it.
#include <dlfcn.h>

#include "cleat/device_spec.pb.h"
#include "opencl/runtime/api.h"
#include "support/process.h"
#include "tuning_fixture.h"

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

class FaultyDriverTest : public TuningTest {
 protected:
  ~FaultyDriverTest() override {
    miscompiled.clear();
    has_small_groups.reset();
    build_statuses.clear();
    describes_binaries = true;
  }

  // Its programs are built afresh, and then forgotten.
  std::shared_ptr<Device> InANewContext(const DeviceSpec& spec) const {
    const cl::Context context{cl::Device(physical.id, /*retainObject=*/true)};
    return std::make_shared<OpenclDevice>(context(), cl::CommandQueue(context)(), spec);
  }
};

TEST_F(FaultyDriverTest, EachLayoutHasACheckOfItsOwn) {
  const std::string table = TableFor(info, OnlyKernel("", kDirect));
  miscompiled = {"#define B_K_MAJOR 0"};
  const auto device = InANewContext(OpenWith(table, "program_cache: ''")->spec());
  EXPECT_TRUE(MessageHas(Multiply(device, 8), {"gemm/direct.cl"}));
  EXPECT_EQ(warnings, "");
  Multiply(device, 8, DType::kF32, /*transposes=*/false);
  EXPECT_TRUE(MessageHas(warnings, {"failed its check"}));
}

TEST_F(FaultyDriverTest, SplitsAndConvolutionsHaveChecksOfTheirOwn) {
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
TEST_F(FaultyDriverTest, ClblastsOwnTuningIsCheckedOnEachPath) {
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

TEST_F(FaultyDriverTest, AWrongDepthwiseKernelGivesWayToProducts) {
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

TEST_F(FaultyDriverTest, AttentionThatIsWrongInEveryKernelIsAnError) {
  // So that there is one kernel to build.
  int64_t& largest_group = const_cast<opencl::PhysicalDevice&>(physical).largest_group;
  const int64_t before = std::exchange(largest_group, 8);
  miscompiled = {"ops/attention.cl\"\n"};
  const auto device = InANewContext(OpenDevice("opencl { program_cache: '' }")->spec());
  const Tensor x = Zeros(device, {1, 1, 2, 4});
  EXPECT_ERROR(Unsupported, Attention(x, x, x), "Attention", "failed its check", "wrong result");
  largest_group = before;
}

TEST_F(FaultyDriverTest, ABuildThatFailedIsTriedAgainOnlyIfItLackedResources) {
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

TEST_F(FaultyDriverTest, AKernelFromTheCacheKnowsItsTypes) {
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

TEST_F(FaultyDriverTest, AFormulaThatShrinksWorkGroupsChangesNoBitOfASum) {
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

TEST_F(FaultyDriverTest, AKernelWhoseGroupIsTooLargeGivesWayWithoutAWarning) {
  const std::string tiled = "kind: PORTABLE m: 32 n: 32 k: 16 each_m: 4 each_n: 4 vector_width: 4";
  const std::string table = TableFor(info, OnlyKernel("", tiled + " stages: 2"));
  const DeviceSpec spec = OpenWith(table, "gemm: PORTABLE")->spec();
  EXPECT_TRUE(MessageHas(Multiply(InANewContext(spec), 8), {"gemm/portable.cl"}));
  has_small_groups = "";
  EXPECT_TRUE(MessageHas(Multiply(InANewContext(spec), 8), {"gemm/direct.cl"}));
  EXPECT_EQ(warnings, "");
}

TEST_F(FaultyDriverTest, AKernelThatGivesWrongNumbersGivesWayToTheNext) {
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
