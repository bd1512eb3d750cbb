// One epoch of a 784-512-256-10 network on Fashion-MNIST (Zalando Research), from where Debian's
// dataset-fashion-mnist installs it.
#include <cleat/cleat.h>
#include <cleat/nn/trainer.h>

#include <iostream>

int main() {
  namespace nn = cleat::nn;
  const std::shared_ptr<cleat::Device> device = cleat::OpenDevice();
  const auto load = [&](const std::string& part) {
    const std::string prefix = "/usr/share/datasets/fashion-mnist/" + part;
    return nn::Batch{cleat::TensorFile(prefix + "-images-idx3-ubyte.gz").Load(device),
                     cleat::TensorFile(prefix + "-labels-idx1-ubyte.gz").Load(device)};
  };

  nn::Sequential model;
  model.Add(std::make_unique<nn::Flatten>())
      .Add(std::make_unique<nn::Linear>(device, 784, 512))
      .Add(std::make_unique<nn::Relu>())
      .Add(std::make_unique<nn::Linear>(device, 512, 256))
      .Add(std::make_unique<nn::Relu>())
      .Add(std::make_unique<nn::Linear>(device, 256, 10));
  nn::Adam adam(model.Parameters());
  nn::Trainer trainer(device, adam, [&](const nn::Batch& batch) {
    cleat::Tensor loss = CrossEntropy(model.Forward(batch.inputs / 255), batch.labels);
    loss.Backward();
    return loss;
  });

  nn::Loader loader(load("train"), 128, /*shuffle_seed=*/0);
  loader.StartEpoch(0);
  while (const std::optional<nn::Batch> batch = loader.Next()) trainer.Step(*batch);

  const cleat::NoGradScope no_grad;
  const nn::Batch test = load("t10k");
  const cleat::Tensor guesses = ArgMax(model.Forward(To(test.inputs, device) / 255), 1);
  const auto accuracy = Mean(Equal(guesses, To(test.labels, device))).Item<float>();
  std::cout << "Test accuracy " << (accuracy > 0.8 ? "above" : "below") << " 80%\n";
}
// Prints: Test accuracy above 80%
