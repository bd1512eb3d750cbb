// Fits y = 3x - 1 with a loss of your own, through cleat::nn's layers, optimizer and trainer.
#include <cleat/cleat.h>
#include <cleat/nn/trainer.h>

#include <cstdio>

int main() {
  const std::shared_ptr<cleat::Device> device = cleat::OpenDevice();
  cleat::nn::Linear model(device, 1, 1);
  cleat::nn::Adam adam(model.Parameters(), {.learning_rate = 0.05});
  cleat::nn::Trainer trainer(device, adam, [&](const cleat::nn::Batch& batch) {
    const cleat::Tensor error = model.Forward(batch.inputs) - batch.labels;
    cleat::Tensor loss = Mean(error * error);
    loss.Backward();
    return loss;
  });

  for (int step = 0; step < 400; ++step) {
    const cleat::Tensor x = FillNormal(cleat::Tensor(device, {32, 1}));
    trainer.Step({x, 3 * x - 1});
  }
  for (const cleat::nn::Parameter* parameter : model.Parameters()) {
    std::printf("%s %.2f ", parameter->name.c_str(), parameter->value.Item<double>());
  }
  std::printf("\n");
}
// Prints: weight 3.00 bias -1.00
