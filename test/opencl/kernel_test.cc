#include <array>
#include <thread>

#include "opencl/runtime/api.h"
#include "support/work.h"

namespace cleat::test {
namespace {

constexpr const char* kSource = R"(
__kernel void axpy(float a, const __global float* x, __global float* y) {
  y[get_global_id(0)] += a * x[get_global_id(0)];
}
__kernel void number(__global int* y, long offset, int first) {
  y[offset + get_global_id(1) * get_global_size(0) + get_global_id(0)] = first + STEP * get_global_id(1);
})";

class KernelTest : public testing::Test {
 protected:
  const std::shared_ptr<Device> device = OpenDevice("opencl");
  const Kernel axpy{device, kSource, "axpy", "-DSTEP=10"};
  const Kernel number{device, kSource, "number", "-DSTEP=10"};
};

TEST_F(KernelTest, TakesScalarsTensorsAndBlocksAlsoInASequence) {
  const Tensor x = Tensor::FromVector<float>(device, {1, 2}, {2});
  const Tensor y = Zeros(device, {2});
  axpy.Run({2}, {10.0F, Read(x.block()), y});
  axpy.Run({0}, {10.0F, Read(x), y});
  Sequence sequence(device);
  sequence.Record([&] { axpy.Run({2}, {1.0F, Read(x), Write(y)}, {1}); }).Run().Run().Run();
  EXPECT_EQ(y.ToVector<int>(), (std::vector{13, 26}));
  EXPECT_TRUE(MessageHas(sequence.Describe(), {"axpy"}));

  const Tensor grid = Zeros(device, {3, 2}, DType::kI32);
  number.Run({2, 2}, {Write(Slice(grid, 0, 1, 3)), 5});
  EXPECT_EQ(grid.ToVector<int>(), (std::vector{0, 0, 5, 5, 15, 15}));
}

TEST_F(KernelTest, ThreadsDoNotMixUpTheirArguments) {
  std::array<std::jthread, 8> threads;
  for (int i = 0; i < std::ssize(threads); ++i) {
    threads[i] = std::jthread([this, i] {
      Stream stream(device);
      const StreamScope scope(stream);
      for (int round = 0; round < 30; ++round) {
        const Tensor y(device, {2}, DType::kI32);
        number.Run({2, 1}, {Write(y), i});
        EXPECT_EQ(y.ToVector<int>(), std::vector(2, i));
      }
    });
  }
}

TEST_F(KernelTest, MistakesAreNamed) {
  const Tensor x = Zeros(device, {2, 2});
  EXPECT_ERROR(DeviceFailure, Kernel(device, kSource, "axpy"), "did not build", "STEP");
  EXPECT_ERROR(InvalidArgument, Kernel(device, kSource, "apxy", "-DSTEP=10"), "no kernel \"apxy\"",
               "axpy");
  EXPECT_ERROR(Unsupported, Kernel(OpenDevice("cpu"), kSource, "axpy"), "use Exec");
  EXPECT_ERROR(InvalidArgument, axpy.Run({4}, {1.0F}), "axpy", "3 parameters", "1 arguments");
  EXPECT_ERROR(InvalidArgument, axpy.Run({4}, {1.0, x, x}), "parameter 0", "8 bytes");
  EXPECT_ERROR(InvalidArgument, axpy.Run({4}, {1.0F, 2.0, x}), "parameter 1 is a pointer");
  EXPECT_ERROR(InvalidArgument, axpy.Run({2}, {1.0F, x, Slice(x, 0, 1, 2)}), "offset 2", "`long`");
  EXPECT_ERROR(InvalidArgument, axpy.Run({4}, {1.0F, x, Transpose(x)}), "row-major");
  EXPECT_ERROR(InvalidArgument, axpy.Run({4}, {1.0F, x, Write(device->NewBlock(16, Place::kHost))}),
               "host block");
  EXPECT_ERROR(InvalidArgument, axpy.Run({4}, {1.0F, x, x}, {3}), "[3] must divide the range [4]");
  EXPECT_EQ(Sum(x).Item<float>(), 0);
}

TEST_F(KernelTest, NumbersAndTensorsMustHaveTheirParametersTypes) {
  const Tensor x = Zeros(device, {4});
  const Tensor integers = Zeros(device, {4}, DType::kI32);
  EXPECT_ERROR(InvalidArgument, axpy.Run({4}, {2, x, x}), "axpy: parameter 0 is `float`",
               "32-bit signed integer");
  EXPECT_ERROR(InvalidArgument, axpy.Run({4}, {2.0F, Read(integers), x}), "1 is `float*`", "i32");
  EXPECT_ERROR(InvalidArgument, axpy.Run({4}, {2.0F, x, Zeros(device, {4}, DType::kBF16)}), "bf16");
  EXPECT_ERROR(InvalidArgument, number.Run({1, 1}, {x, 1}), "`int*`", "f32");
  EXPECT_ERROR(InvalidArgument, number.Run({1, 1}, {integers, 1.0F}), "2 is `int`", "floating");
  EXPECT_ERROR(InvalidArgument, number.Run({1, 1}, {integers, 1U << 31}), "cannot hold");
  // With one argument too few, `a` would get the offset of x.
  const Kernel scale(device, "__kernel void scale(__global float* x, float2 a) { *x *= a.x; }",
                     "scale");
  EXPECT_ERROR(InvalidArgument, scale.Run({1}, {x}), "1 is `float2`", "offset");

  number.Run({1, 1}, {integers, 7U});
  number.Run({1, 1}, {Write(integers.block(), 1), 8});
  axpy.Run({4}, {0.0F, Read(integers.block()), x});
  EXPECT_EQ(integers.ToVector<int>(), (std::vector{7, 8, 0, 0}));
}

TEST_F(KernelTest, TypesAreSeenThroughTypedefsAndVectors) {
  const Kernel mixed(device, R"(
      typedef REAL real;
      typedef real real2 __attribute__((ext_vector_type(2)));
      typedef const __global real* reals;
      typedef struct { int add; float scale; } Pair;
      __kernel void mixed(real a, real2 b, Pair pair, reals x, const __global ushort* bits,
                          const __global half* halves, __global void* any, __global float4* y) {
        *y = (float4)(a * x[0] + b.y, pair.add * pair.scale, bits[0], vload_half(0, halves));
      })",
                     "mixed", "-DREAL=float");
  struct Pair {
    int add;
    float scale;
  };
  const auto twos = [&](DType dtype) { return Tensor::FromVector<float>(device, {2}, {1}, dtype); };
  const Tensor f32 = twos(DType::kF32), f16 = twos(DType::kF16), bf16 = twos(DType::kBF16);
  const Tensor i32 = twos(DType::kI32), y = Zeros(device, {4});
  const std::vector<KernelArgument> right = {
      3.0F, cl_float2{{0, 1}}, Pair{2, 4}, f32, bf16, f16, i32, y};
  mixed.Run({1}, right);
  EXPECT_EQ(y.ToVector<int>(), (std::vector{7, 8, 0x4000, 2}));
  for (const auto& [place, wrong] :
       std::vector<std::pair<int, KernelArgument>>{{0, 3},
                                                   {1, cl_int2{}},
                                                   {1, std::array{0, 1}},
                                                   {1, 1.0},
                                                   {2, 1.0},
                                                   {2, std::array<int, 3>{}},
                                                   {3, i32},
                                                   {4, f32},
                                                   {5, bf16},
                                                   {7, i32}}) {
    std::vector<KernelArgument> arguments = right;
    arguments[place] = wrong;
    EXPECT_ERROR(InvalidArgument, mixed.Run({1}, arguments), "parameter " + std::to_string(place));
  }
}

TEST_F(KernelTest, CheckAccessCatchesAWriteToWhatIsOnlyRead) {
  const auto checked = OpenDevice("opencl {} check_access: true");
  const Kernel add(checked, kSource, "axpy", "-DSTEP=10");
  const Tensor x = Tensor::FromVector<float>(checked, {1, 2}, {2});
  const Tensor y = Zeros(checked, {2});
  add.Run({2}, {1.0F, Read(x), Write(y)});
  add.Run({2}, {1.0F, Read(y), Write(y)});
  EXPECT_EQ(y.ToVector<int>(), (std::vector{2, 4}));
  EXPECT_ERROR(InvalidArgument, add.Run({2}, {1.0F, Write(x), Read(y)}), "axpy", "write list");

  Block* block = BlockOf(*checked, "abc");
  checked->Exec("fill", FillWith(block, 'x'), {block, x.block()}, {block});
  EXPECT_ERROR(InvalidArgument, checked->Exec("fill", FillWith(block, 'y'), {block}, {}), "fill",
               "writes", "write list");
  Sequence sequence(checked);
  sequence.Record([&] { checked->Exec("fill", FillWith(block, 'z'), {block}, {}); });
  EXPECT_ERROR(InvalidArgument, sequence.Run(), "fill", "write list");
}

TEST(Adoption, WorksInTheCallersContextQueueAndBuffer) {
  const OpenclDevice ours;
  const cl::Device physical = cl::Context(ours.context(), true).getInfo<CL_CONTEXT_DEVICES>()[0];
  const cl::Context context(physical);
  const cl::CommandQueue queue(context, physical);
  std::array<float, 2> values = {1, 2};
  const cl::Buffer buffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values.data());
  {
    const auto device = std::make_shared<OpenclDevice>(context(), queue());
    device->Exec([&](Context* given) { EXPECT_EQ(given->queue(), queue()); }, {}, {});
    const Tensor x = Tensor::OverBlock(device, device->WrapBuffer(buffer()), {2}, DType::kF32);
    Multiply(x, 3, x);
    queue.enqueueReadBuffer(buffer, CL_TRUE, 0, sizeof values, values.data());
    EXPECT_EQ(values, (std::array<float, 2>{3, 6}));

    // Another context is another device's memory.
    OpenclDevice other;
    Block* copy = other.NewBlock(sizeof values);
    other.CopyDataToFrom(copy, x.block(), sizeof values, kDeviceToDevice);
    EXPECT_EQ(BytesOf(other, copy), BytesOf(*device, x.block()));
    EXPECT_ERROR(InvalidArgument, other.WrapBuffer(buffer()), "another context");
    EXPECT_ERROR(InvalidArgument, other.Exec([](Context*) {}, {x.block()}, {}), "another device");
  }
  EXPECT_EQ(queue.enqueueReadBuffer(buffer, CL_TRUE, 0, sizeof values, values.data()), CL_SUCCESS);
  EXPECT_ERROR(InvalidArgument, OpenclDevice(ours.context(), queue()),
               "must belong to the context");
  const cl::CommandQueue unordered(context, physical, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  EXPECT_ERROR(InvalidArgument, OpenclDevice(context(), unordered()),
               unordered() != nullptr ? "in-order" : "queue");
}

}  // namespace
}  // namespace cleat::test
