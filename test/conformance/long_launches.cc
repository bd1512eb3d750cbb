// Work that would keep a screen waiting is cut into several launches. Each case gives every compute
// unit a little more than one launch may.
#include <cmath>

#include "conformance/harness.h"

namespace cleat::test {
namespace {

class LongLaunchTest : public ChosenKernelTest {
 protected:
  void SetUp() override {
    if (device->info().type == "CPU") GTEST_SKIP() << "needs a GPU";
  }

  static Tensor On(const std::shared_ptr<Device>& on, const Tensor& x) {
    return Tensor::FromVector(on, x.ToVector<float>(), x.shape());
  }

  static Tensor Repeated(const Tensor& x, const Shape& shape) {
    return Copy(Tensor(x.device(), shape), Expand(x, shape));
  }

  // Returns how many launches of that kernel it took.
  static int64_t Run(const std::shared_ptr<Device>& on, std::string_view kernel,
                     const std::function<void()>& work) {
    Sequence sequence(on);
    sequence.Record(work).Run();
    const std::string launches = sequence.Describe();
    int64_t count = 0;
    for (size_t at = 0; (at = launches.find(kernel, at)) != std::string::npos; ++at) ++count;
    return count;
  }

  const int64_t units = device->info().compute_units;
  const std::shared_ptr<Device> cpu = OpenDevice("cpu");
};

LABEL_SUITE(LongLaunchTest, label::kWatchdog);

TEST_P(LongLaunchTest, Matmuls) {
  constexpr int64_t kRows = 320;
  constexpr int64_t kSide = 2048;
  const auto integers = [&](int64_t rows, uint64_t seed) {
    return Tensor::FromVector(cpu, RandomValues(rows * kSide, DType::kI32, -3, 3, seed),
                              {rows, kSide}, DType::kF32);
  };
  const Tensor x = integers(kRows, 1);
  const Tensor w = integers(kSide, 2);
  const Tensor expected = MatMul(x, w);
  // A Sequence shows all of CLBlast's calls as one launch.
  for (const auto& [provider, kernel, fewest] :
       {std::tuple{"PORTABLE", "gemm/portable.cl", 2}, {"CLBLAST", "CLBlast", 1}}) {
    const auto forced = Reopen(std::string("opencl { gemm: ") + provider + " }");
    const Tensor rows = Repeated(On(forced, x), {units, kRows, kSide});
    const Tensor weights = On(forced, w);
    const Tensor y = Fill(Tensor(forced, {units * kRows, kSide}), NAN);
    EXPECT_GE(Run(forced, kernel,
                  [&] {
                    Gemm(1, Reshape(rows, {units * kRows, kSide}), weights, 0, y);
                  }),
              fewest);
    EXPECT_EQ(Sum(Abs(Reshape(y, rows.shape()) - On(forced, expected))).Item<float>(), 0);
  }
}

TEST_P(LongLaunchTest, Attention) {
  const Shape head{1, 1, 3072, 32};
  std::vector<Tensor> given;  // q, k, v and dy.
  for (uint64_t seed = 1; seed <= 4; ++seed) {
    given.push_back(Tensor::FromVector(cpu, RandomValues(head.count(), DType::kF32, -2, 2, seed),
                                       head, DType::kF32));
  }
  // y, dq, dk and dv.
  const auto attend = [&](const std::shared_ptr<Device>& on, int64_t heads) {
    std::vector<Tensor> in;
    std::vector<Tensor> out;
    for (const Tensor& matrix : given) {
      in.push_back(Repeated(On(on, matrix), {1, heads, head[2], head[3]}));
      out.push_back(Fill(Tensor(on, in.back().shape()), NAN));
    }
    const Tensor log_sums(on, {1, heads, head[2], 2});
    const int64_t launches = Run(on, "attention_portable", [&] {
      ops::Attention(on, {in[0].view(), in[1].view(), in[2].view()},
                     {out[0].view(), log_sums.view()});
      ops::AttentionBackward(on,
                             {in[3].view(),
                              in[0].view(),
                              in[1].view(),
                              in[2].view(),
                              {},
                              out[0].view(),
                              log_sums.view()},
                             {out[1].view(), out[2].view(), out[3].view()});
    });
    if (on != cpu) {
      EXPECT_GE(launches, 6);
    }
    return out;
  };
  const std::vector<Tensor> expected = attend(cpu, 1);
  const std::vector<Tensor> actual = attend(device, units);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_LT(Max(Abs(actual[i] - On(device, expected[i]))).Item<float>(), 1e-4);
}

CLEAT_ON_EVERY_DEVICE(LongLaunchTest);

}  // namespace
}  // namespace cleat::test
