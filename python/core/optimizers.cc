#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "cleat/nn/optimizer.h"
#include "objects.h"

namespace cleat::python {
namespace {

using Tensors = const std::vector<TensorObject*>&;
using State = std::map<std::string, Tensor>;

// The optimizer of one group, whose parameters are named by their positions.
class OptimizerObject {
 public:
  template <typename Optimizer, typename Options>
  static OptimizerObject Make(Tensors tensors, const Options& options) {
    OptimizerObject self;
    std::vector<nn::Parameter*> pointers;
    self.parameters_.reserve(tensors.size());
    for (const TensorObject* object : tensors) {
      if (object == nullptr) throw nb::type_error("Optimizer: a parameter is None");
      const Tensor& x = object->tensor();
      if (!x.keeps_grad()) x.RequireGrad().Freeze();
      self.parameters_.push_back({std::to_string(pointers.size()), x, x});
      pointers.push_back(&self.parameters_.back());
    }
    const WithoutGil released;
    self.optimizer_ = std::make_shared<Optimizer>(pointers, options);
    return self;
  }

  // False once one has other memory or another gradient, as on another device.
  bool Holds(Tensors tensors) const {
    const auto is_same = [](const TensorObject* object, const nn::Parameter& parameter) {
      return object != nullptr && IsSameView(object->tensor(), parameter.working) &&
             object->tensor().SharesGradWith(parameter.working);
    };
    return std::equal(tensors.begin(), tensors.end(), parameters_.begin(), parameters_.end(),
                      is_same);
  }

  template <auto kMethod, typename... Arguments>
  auto Call(Arguments... arguments) {
    const ExclusiveUse use(is_in_use_, "Optimizer");
    const WithoutGil released;
    return (optimizer_.get()->*kMethod)(arguments...);
  }

 private:
  std::vector<nn::Parameter> parameters_;
  std::shared_ptr<nn::Optimizer> optimizer_;
  bool is_in_use_ = false;
};

}  // namespace

void BindOptimizers(nb::module_& module) {
  using Object = OptimizerObject;
  nb::class_<Object>(module, "Optimizer")
      .def("holds", &Object::Holds)
      .def("step", &Object::Call<&nn::Optimizer::Step>)
      .def("set_learning_rate", &Object::Call<&nn::Optimizer::SetLearningRate, double>)
      .def("state", &Object::Call<&nn::Optimizer::State>)
      .def("load_state", &Object::Call<&nn::Optimizer::LoadState, const State&>);

  module.def("sgd", [](Tensors tensors, double rate, double momentum, bool nesterov, double decay) {
    return Object::Make<nn::Sgd>(tensors, nn::SgdOptions{rate, momentum, nesterov, decay});
  });
  for (const bool decoupled : {false, true}) {
    module.def(decoupled ? "adam_w" : "adam", [=](Tensors tensors, double rate,
                                                  std::pair<double, double> betas, double epsilon,
                                                  double decay) {
      return Object::Make<nn::Adam>(
          tensors, nn::AdamOptions{rate, betas.first, betas.second, epsilon, decay, decoupled});
    });
  }
  module.def("rms_prop", [](Tensors tensors, double rate, double alpha, double epsilon,
                            double momentum, double decay) {
    return Object::Make<nn::RmsProp>(tensors,
                                     nn::RmsPropOptions{rate, alpha, epsilon, momentum, decay});
  });
  module.def("adagrad", [](Tensors tensors, double rate, double epsilon, double decay) {
    return Object::Make<nn::Adagrad>(tensors, nn::AdagradOptions{rate, epsilon, decay});
  });
  module.def(
      "adadelta", [](Tensors tensors, double rate, double rho, double epsilon, double decay) {
        return Object::Make<nn::Adadelta>(tensors, nn::AdadeltaOptions{rate, rho, epsilon, decay});
      });
  module.def("clip_norm", nn::ClipNorm, kWithoutGil);
}

}  // namespace cleat::python
