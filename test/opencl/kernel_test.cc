#include <array>
#include <thread>

#include "opencl/api.h"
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
