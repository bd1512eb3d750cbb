#include "cleat/nn/optimizer.h"

#include <array>
#include <cmath>

#include "support/devices.h"

namespace cleat::test {
namespace {

using Parameters = std::vector<nn::Parameter*>;

// One element's history, for a rule as textbooks write it.
struct Element {
  double value = 0;
  double first = 0;
  double second = 0;
  int steps = 0;
};

struct Rule {
  const char* name;
  std::unique_ptr<nn::Optimizer> (*make)(const Parameters&);
  void (*step)(Element&, double gradient);
};

template <typename Optimizer, typename Options>
std::unique_ptr<nn::Optimizer> Make(const Parameters& parameters, Options options) {
  options.learning_rate = 0.01;
  options.weight_decay = 0.5;
  options.working_dtype = DType::kBF16;
  return std::make_unique<Optimizer>(parameters, options);
}

void AdamStep(Element& e, double g) {
  e.first = 0.9 * e.first + 0.1 * g;
  e.second = 0.999 * e.second + 0.001 * g * g;
  e.value -= 0.01 * e.first / (1 - std::pow(0.9, e.steps)) /
             (std::sqrt(e.second / (1 - std::pow(0.999, e.steps))) + 1e-8);
}

// `g` has the decay in it.
const std::array kRules = {
    Rule{"SGD", [](const Parameters& p) { return Make<nn::Sgd>(p, nn::SgdOptions{}); },
         [](Element& e, double g) { e.value -= 0.01 * g; }},
    Rule{"Nesterov",
         [](const Parameters& p) {
           return Make<nn::Sgd>(p, nn::SgdOptions{.momentum = 0.9, .nesterov = true});
         },
         [](Element& e, double g) {
           e.first = 0.9 * e.first + g;
           e.value -= 0.01 * (g + 0.9 * e.first);
         }},
    Rule{"Adam", [](const Parameters& p) { return Make<nn::Adam>(p, nn::AdamOptions{}); },
         AdamStep},
    Rule{"AdamW",
         [](const Parameters& p) { return Make<nn::Adam>(p, nn::AdamOptions{.decoupled = true}); },
         [](Element& e, double g) {
           g -= 0.5 * e.value;
           e.value *= 1 - 0.01 * 0.5;
           AdamStep(e, g);
         }},
    Rule{"RMSProp",
         [](const Parameters& p) {
           return Make<nn::RmsProp>(p, nn::RmsPropOptions{.momentum = 0.5});
         },
         [](Element& e, double g) {
           e.first = 0.99 * e.first + 0.01 * g * g;
           e.second = 0.5 * e.second + g / (std::sqrt(e.first) + 1e-8);
           e.value -= 0.01 * e.second;
         }},
    Rule{"Adagrad", [](const Parameters& p) { return Make<nn::Adagrad>(p, nn::AdagradOptions{}); },
         [](Element& e, double g) {
           e.first += g * g;
           e.value -= 0.01 * g / (std::sqrt(e.first) + 1e-10);
         }},
    Rule{"Adadelta",
         [](const Parameters& p) { return Make<nn::Adadelta>(p, nn::AdadeltaOptions{}); },
         [](Element& e, double g) {
           e.first = 0.9 * e.first + 0.1 * g * g;
           const double change = std::sqrt((e.second + 1e-6) / (e.first + 1e-6)) * g;
           e.second = 0.9 * e.second + 0.1 * change * change;
           e.value -= 0.01 * change;
         }}};

using OptimizerTest = DeviceTest;

// The second parameter is frozen for two steps, and a new optimizer takes over after three.
TEST_P(OptimizerTest, EveryRuleFollowsTheTextbook) {
  constexpr int64_t kCount = 70;
  for (const Rule& rule : kRules) {
    std::array<nn::Parameter, 3> parameters;
    std::array<std::vector<Element>, 3> expected;
    Parameters pointers;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Tensor start = FillUniform(Tensor(device, {kCount}), -1, 1).RequireGrad();
      pointers.push_back(&(parameters[i] = {std::to_string(i), start, start}));
      for (const double value : start.ToVector<double>()) expected[i].push_back({value});
    }
    parameters[1].working.Freeze();
    std::unique_ptr<nn::Optimizer> optimizer = rule.make(pointers);
    for (int step = 0; step < 5; ++step) {
      if (step == 2) parameters[1].working.RequireGrad();
      optimizer->ClearGrad();
      for (size_t i = 0; i < parameters.size(); ++i) {
        if (!parameters[i].working.requires_grad()) continue;
        const Tensor slopes = FillUniform(Tensor(device, {kCount}, DType::kBF16), 1, 2);
        parameters[i].working.Backward(slopes);
        const std::vector<double> gradients = slopes.ToVector<double>();
        for (int64_t j = 0; j < kCount; ++j) {
          ++expected[i][j].steps;
          rule.step(expected[i][j], gradients[j] + 0.5 * expected[i][j].value);
        }
      }
      if (step == 3) {
        const auto state = optimizer->State();
        (optimizer = rule.make(pointers))->LoadState(state);
      }
      optimizer->Step();
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      const std::vector<double> actual = parameters[i].value.ToVector<double>();
      for (int64_t j = 0; j < kCount; ++j) {
        ASSERT_NEAR(actual[j], expected[i][j].value, 5e-7) << rule.name << " " << i;
      }
      EXPECT_EQ(parameters[i].working.ToVector<float>(),
                Cast(parameters[i].value, DType::kBF16).ToVector<float>());
    }
  }
}

TEST_P(OptimizerTest, RefusesWrongSettingsAndStatesWithNothingChanged) {
  nn::Linear layer(device, 2, 3);
  const Block* before = layer.Parameters()[0]->value.block();
  EXPECT_ERROR(InvalidArgument, nn::Adam(layer.Parameters(), {.beta2 = 1}), "Adam", "[0, 1)");
  EXPECT_ERROR(InvalidArgument, nn::Sgd(layer.Parameters(), {.momentum = NAN}), "momentum");
  EXPECT_EQ(layer.Parameters()[0]->value.block(), before);

  nn::Adam adam(layer.Parameters());
  auto state = adam.State();
  state["bias.step"] = Fill(Tensor(device, {}), 7);
  state["weight.exp_avg"] = Zeros(device, {2, 3});
  EXPECT_ERROR(InvalidArgument, adam.LoadState(state), "weight.exp_avg", "[3, 2]");
  state.erase("weight.exp_avg");
  EXPECT_ERROR(InvalidArgument, adam.LoadState(state), "has no \"weight.exp_avg\"");
  EXPECT_EQ(adam.State().at("bias.step").Item<int64_t>(), 0);
}

TEST_P(OptimizerTest, ClippingScalesAllGradientsAlike) {
  const std::vector gradients = {Fill(Tensor(device, {1}), 3), Fill(Tensor(device, {2, 2}), 2)};
  EXPECT_FLOAT_EQ(nn::ClipNorm(gradients, 10).Item<float>(), 5);
  EXPECT_EQ(gradients[0].Item<float>(), 3);
  nn::ClipNorm(gradients, 1);
  EXPECT_FLOAT_EQ(gradients[0].Item<float>(), 0.6F);
  EXPECT_FLOAT_EQ(gradients[1].ToVector<float>()[3], 0.4F);
}

CLEAT_ON_EVERY_DEVICE(OptimizerTest);

}  // namespace
}  // namespace cleat::test
