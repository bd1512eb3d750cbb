// What cpp.txt cannot list: templates, friends, protected members and the order of fields.
#include <cleat/cleat.h>
#include <cleat/nn/trainer.h>
#include <singa/core/device.h>

namespace nn = cleat::nn;
using cleat::DType;
using cleat::Tensor;

class OwnLayer final : public nn::Layer {
 public:
  explicit OwnLayer(const Tensor& x)
      : weight_(AddParameter("weight", x)),
        count_(AddBuffer("count", x)),
        part_(AddPart("part", std::make_unique<nn::Relu>())) {}

  Tensor Forward(const Tensor& x) override {
    return part_.Forward(x * weight_.working + count_ - 0.5);
  }

 private:
  nn::Parameter& weight_;
  Tensor count_;
  Layer& part_;
};

class OwnOptimizer final : public nn::Optimizer {
 public:
  explicit OwnOptimizer(nn::Layer& model)
      : Optimizer(model.Parameters(), 0.1, std::nullopt, {"sum"}) {}

 private:
  void Update(const Part& part) const override {
    Subtract(part.values, learning_rate() * (part.gradients + part.moments[0]) / part.step,
             part.values);
  }
};

class OwnGroup final : public cleat::Group {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  Tensor CollectPieces(const Tensor& x, const std::vector<int64_t>&, DType) override { return x; }
  void SharePieces(const Tensor&, const std::vector<int64_t>&) override {}
};

void Use(const std::shared_ptr<singa::Device>& device, const cleat::Kernel& kernel) {
  static_assert(cleat::DTypeOf<float>() == DType::kF32);
  const Tensor x = Tensor::FromVector<float>(device, {1, 2}, {2}, DType::kBF16);
  kernel.Run({2}, {x.Item<float>(), x, Read(x), Write(x.block())});
  Tensor::FromVector(device, x.ToVector<bool>(), {2});
  const nn::Batch batch{x, x};
  const nn::AdamOptions adam{
      .learning_rate = 1, .beta1 = 0.9, .weight_decay = 0, .decoupled = true};
  const nn::SgdOptions sgd{
      .learning_rate = 1, .momentum = 0.9, .nesterov = true, .weight_decay = 0};
  const cleat::ConvOptions window{.stride = 2, .padding = {1, 2}, .dilation = 1, .groups = 1};
  const OwnGroup group;
}
