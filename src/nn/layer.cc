// The tree of layers, and its state.
#include <algorithm>

#include "cleat/functions.h"
#include "cleat/nn/layers.h"
#include "cleat/sequence.h"
#include "require.h"

namespace cleat::nn {
namespace {

// "3 tensors (a, b, ...)" of those in `from` that `other` lacks; empty for none.
std::string Lacking(const std::map<std::string, Tensor>& other,
                    const std::map<std::string, Tensor>& from) {
  constexpr int kMostNamed = 3;
  std::string names;
  int count = 0;
  for (const auto& [name, tensor] : from) {
    if (other.contains(name) || ++count > kMostNamed) continue;
    names += fmt::format("{}\"{}\"", count > 1 ? ", " : "", name);
  }
  return count > kMostNamed ? fmt::format("{} and {} more", names, count - kMostNamed) : names;
}

}  // namespace

template <typename Self, typename Visit>
void Layer::Walk(Self& layer, const Visit& visit) {
  visit(layer);
  for (const std::unique_ptr<Layer>& part : layer.parts_) Walk<Self>(*part, visit);
}

std::vector<Parameter*> Layer::Parameters() {
  std::vector<Parameter*> all;
  Walk(*this, [&](Layer& layer) {
    for (Parameter& parameter : layer.parameters_) all.push_back(&parameter);
  });
  return all;
}

std::map<std::string, Tensor> Layer::State() const {
  std::map<std::string, Tensor> state;
  Walk(*this, [&](const Layer& layer) {
    for (const Parameter& parameter : layer.parameters_) {
      state[parameter.name.substr(prefix_.size())] = parameter.value.Detach();
    }
    for (const auto& [name, buffer] : layer.buffers_) {
      state[layer.prefix_.substr(prefix_.size()) + name] = buffer;
    }
  });
  return state;
}

void Layer::LoadState(const std::map<std::string, Tensor>& state, bool strict) {
  const std::map<std::string, Tensor> own = State();
  const std::string missing = Lacking(state, own);
  const std::string extra = Lacking(own, state);
  Require(!strict || missing.empty(), "the weights lack {}{}", missing,
          extra.empty() ? "" : ", and the layers lack " + extra);
  Require(!strict || extra.empty(), "the layers lack {}", extra);
  for (const auto& [name, tensor] : state) {
    if (!own.contains(name)) continue;
    Require(tensor.shape() == own.at(name).shape(), "\"{}\" must have shape {}, got {}", name,
            ToString(own.at(name).shape()), ToString(tensor.shape()));
  }
  const NoGradScope no_grad;
  for (const auto& [name, tensor] : state) {
    if (own.contains(name)) Copy(own.at(name), tensor);
  }
  for (const Parameter* parameter : Parameters()) {
    const Tensor& working = parameter->working;
    if (working.block() != parameter->value.block()) Copy(working, parameter->value);
  }
}

void Layer::SetTraining(bool training) {
  Walk(*this, [&](Layer& layer) {
    Sequence::Assume(layer.is_training_.get(), {}, nullptr);
    *layer.is_training_ = training;
  });
}

bool Layer::is_training() const {
  Sequence::Assume(is_training_.get(), "SetTraining has changed a layer",
                   [now = is_training_, then = *is_training_] { return *now == then; });
  return *is_training_;
}

void Layer::SetFrozen(bool frozen) {
  for (const Parameter* parameter : Parameters()) {
    parameter->working.RequireGrad();
    if (!frozen) continue;
    parameter->working.ClearGrad();
    parameter->working.Freeze();
  }
}

void Layer::Claim(const std::string& name) {
  Require(!name.empty() && name.find_first_of("./") == std::string::npos,
          "Layer: a name must not be empty, or have a dot or a slash, got \"{}\"", name);
  Require(std::ranges::count(names_, name) == 0, "Layer: the name \"{}\" is taken", name);
  names_.push_back(name);
}

Parameter& Layer::AddParameter(const std::string& name, const Tensor& value) {
  value.RequireGrad();
  Claim(name);
  return parameters_.emplace_back(Parameter{prefix_ + name, value, value});
}

Tensor Layer::AddBuffer(const std::string& name, const Tensor& value) {
  const Tensor detached = value.Detach();
  Claim(name);
  return buffers_[name] = detached;
}

Layer& Layer::AddPart(const std::string& name, std::unique_ptr<Layer> part) {
  Require(part != nullptr, "Layer: the part \"{}\" is null", name);
  Claim(name);
  const std::string prefix = prefix_ + name + ".";
  Walk(*part, [&](Layer& layer) {
    layer.prefix_.insert(0, prefix);
    for (Parameter& parameter : layer.parameters_) parameter.name.insert(0, prefix);
  });
  return *parts_.emplace_back(std::move(part));
}

Sequential& Sequential::Add(std::unique_ptr<Layer> layer, const std::string& name) {
  layers_.push_back(
      &AddPart(name.empty() ? std::to_string(layers_.size()) : name, std::move(layer)));
  return *this;
}

Tensor Sequential::Forward(const Tensor& x) {
  Tensor y = x;
  for (Layer* layer : layers_) y = layer->Forward(y);
  return y;
}

Residual& Residual::SetShortcut(std::unique_ptr<Layer> shortcut, const std::string& name) {
  Require(shortcut_ == nullptr, "Residual: it has a shortcut already");
  shortcut_ = &AddPart(name, std::move(shortcut));
  return *this;
}

Tensor Residual::Forward(const Tensor& x) {
  // The shortcut goes first so that its gradient comes last, into a matmul's epilogue.
  const Tensor skipped = shortcut_ != nullptr ? shortcut_->Forward(x) : x;
  const Tensor y = Sequential::Forward(x);
  Require(y.shape() == skipped.shape(), "Residual: the layers give {}, and the {} {}",
          ToString(y.shape()), shortcut_ != nullptr ? "shortcut" : "input, without a shortcut, is",
          ToString(skipped.shape()));
  return y + skipped;
}

}  // namespace cleat::nn
