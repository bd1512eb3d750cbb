// nn.LSTM and nn.GRU, a layer at a time. PyTorch's own way, a cell at a time, makes small matmuls
// for the inputs and for the weights' gradients at every step, and autograd's nodes for all of
// them.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "runtime/devices.h"
#include "services/own_gradients.h"

namespace cleat::glue {
namespace {

// One direction of one layer.
struct Recurrence {
  bool is_lstm() const { return memory.defined(); }
  int64_t steps() const { return x.size(0); }
  int64_t TimeOf(int64_t turn) const { return is_reversed ? steps() - 1 - turn : turn; }

  // [time, batch, gates]. It is as large as all that the backward pass needs, so it is not kept.
  at::Tensor GatesFromInputs() const { return at::linear(x, input_weight, input_bias); }

  at::Tensor x;  // [time, batch, inputs]
  at::Tensor input_weight;
  at::Tensor input_bias;  // Optional.
  at::Tensor hidden;
  at::Tensor memory;  // Undefined for a GRU.
  at::Tensor weight;
  at::Tensor bias;  // Optional.
  bool is_reversed;
};

// What the backward pass needs, by time.
struct Trace {
  at::Tensor hiddens;
  at::Tensor memories;
  at::Tensor saved;
};

Trace RunForward(const Recurrence& layer) {
  const OnDevice on(layer.x.device().index());
  const ops::Target target(on.device(), layer.is_lstm() ? "aten::lstm" : "aten::gru");
  const at::Tensor gates = layer.GatesFromInputs();
  const int64_t size = layer.hidden.size(1);
  const auto by_time = [&](int64_t blocks) {
    return NewTensor({layer.steps(), layer.hidden.size(0), blocks * size}, gates.scalar_type());
  };
  Trace trace{by_time(1), by_time(layer.is_lstm() ? 1 : 0), by_time(layer.is_lstm() ? 4 : 5)};
  const at::Tensor products = NewTensor(gates.sizes().slice(1), gates.scalar_type());
  ops::View hidden = ViewOf(layer.hidden);
  ops::View memory = ViewOf(layer.memory);
  for (int64_t turn = 0; turn < layer.steps(); ++turn) {
    const auto now = [&](const at::Tensor& all) {
      return ViewOf(all).Selected(0, layer.TimeOf(turn));
    };
    ops::MatMul(target, {hidden, ViewOf(layer.weight).Transposed()}, ViewOf(products));
    const ops::CellInputs inputs{
        now(gates), ViewOf(products), layer.is_lstm() ? memory : hidden, {}, ViewOf(layer.bias)};
    hidden = now(trace.hiddens);
    if (layer.is_lstm()) memory = now(trace.memories);
    layer.is_lstm() ? ops::LstmCell(target, inputs, {hidden, memory, now(trace.saved)})
                    : ops::GruCell(target, inputs, {hidden, now(trace.saved)});
  }
  return trace;
}

// The gradients of the tensors of `layer`, in order.
variable_list RunBackward(const Recurrence& layer, const Trace& trace, const at::Tensor& dhiddens,
                          const at::Tensor& dlast_memory) {
  const OnDevice on(layer.x.device().index());
  const ops::Target target(on.device(),
                           layer.is_lstm() ? "aten::lstm_backward" : "aten::gru_backward");
  const ScalarType type = layer.x.scalar_type();
  const at::Tensor dgates = NewTensor({layer.steps(), layer.x.size(1), layer.weight.size(0)}, type);
  const at::Tensor dproducts = layer.is_lstm() ? dgates : NewTensor(dgates.sizes(), type);
  const at::Tensor dhidden = NewTensor(layer.hidden.sizes(), WideType(type))
                                 .copy_(dhiddens[layer.TimeOf(layer.steps() - 1)]);
  at::Tensor dstate = NewTensor(layer.hidden.sizes(), WideType(type));
  at::Tensor dmemory = layer.is_lstm() ? at::empty_like(dstate).copy_(dlast_memory) : at::Tensor();
  for (int64_t turn = layer.steps(); turn-- > 0;) {
    const auto now = [&](const at::Tensor& all, int64_t back = 0) {
      return ViewOf(all).Selected(0, layer.TimeOf(turn - back));
    };
    if (layer.is_lstm()) {
      ops::LstmCellBackward(target,
                            {ViewOf(dhidden), ViewOf(dmemory),
                             turn > 0 ? now(trace.memories, 1) : ViewOf(layer.memory),
                             now(trace.memories), now(trace.saved)},
                            {now(dgates), ViewOf(dstate)});
      std::swap(dmemory, dstate);
    } else {
      ops::GruCellBackward(target, {ViewOf(dhidden), now(trace.saved)},
                           {now(dgates), now(dproducts), ViewOf(dstate)});
    }
    ops::MatMul(
        target, {now(dproducts), ViewOf(layer.weight)}, [&](ops::Formula& formula, ops::Expr sum) {
          if (!layer.is_lstm()) sum = sum + formula.Input(ViewOf(dstate));
          formula.Store(ViewOf(dhidden), turn > 0 ? sum + formula.Input(now(dhiddens, 1)) : sum);
        });
  }
  const at::Tensor others = trace.hiddens.narrow(0, layer.is_reversed ? 1 : 0, layer.steps() - 1);
  const at::Tensor before = layer.is_reversed ? at::cat({others, layer.hidden.unsqueeze(0)})
                                              : at::cat({layer.hidden.unsqueeze(0), others});
  const at::Tensor slopes = dgates.flatten(0, 1);
  return {layer.x.requires_grad() ? dgates.matmul(layer.input_weight) : at::Tensor(),
          slopes.t().mm(layer.x.flatten(0, 1)),
          layer.input_bias.defined() ? slopes.sum(0) : at::Tensor(),
          dhidden.to(type),
          layer.is_lstm() ? dmemory.to(type) : dmemory,
          dproducts.flatten(0, 1).t().mm(before.flatten(0, 1)),
          layer.bias.defined() ? dproducts.sum(IntArrayRef{0, 1}) : at::Tensor()};
}

// The forward pass from ops that autograd knows.
variable_list RunCellByCell(const Recurrence& layer) {
  const at::Tensor by_time = layer.GatesFromInputs();
  variable_list hiddens(layer.steps());
  at::Tensor hidden = layer.hidden;
  at::Tensor memory = layer.memory;
  for (int64_t turn = 0; turn < layer.steps(); ++turn) {
    const at::Tensor gates = by_time[layer.TimeOf(turn)];
    const at::Tensor products = at::linear(hidden, layer.weight, layer.bias);
    if (layer.is_lstm())
      std::tie(hidden, memory, std::ignore) = at::_thnn_fused_lstm_cell(gates, products, memory);
    if (!layer.is_lstm()) hidden = std::get<0>(at::_thnn_fused_gru_cell(gates, products, hidden));
    hiddens[layer.TimeOf(turn)] = hidden;
  }
  variable_list results = {at::stack(hiddens)};
  if (layer.is_lstm()) results.push_back(memory);
  return results;
}

struct RecurrentLayer : torch::autograd::Function<RecurrentLayer> {
  using Optional = const std::optional<at::Tensor>&;

  static variable_list forward(AutogradContext* context, const at::Tensor& x,
                               const at::Tensor& input_weight, Optional input_bias,
                               const at::Tensor& hidden, Optional memory, const at::Tensor& weight,
                               Optional bias, bool is_reversed) {
    const auto given = [](Optional tensor) { return tensor.value_or(at::Tensor()); };
    const Recurrence layer{x,      input_weight, given(input_bias), hidden, given(memory),
                           weight, given(bias),  is_reversed};
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const Trace trace = Translating([&] { return RunForward(layer); });
    context->save_for_backward({x, input_weight, layer.input_bias, hidden, layer.memory, weight,
                                layer.bias, trace.hiddens, trace.memories, trace.saved});
    context->saved_data["is_reversed"] = is_reversed;
    return {trace.hiddens, trace.memories[layer.TimeOf(layer.steps() - 1)].clone()};
  }

  static variable_list backward(AutogradContext* context, const variable_list& slopes) {
    const variable_list kept = context->get_saved_variables();
    Recurrence layer{kept[0], kept[1], kept[2], kept[3],
                     kept[4], kept[5], kept[6], context->saved_data["is_reversed"].toBool()};
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    variable_list gradients =
        at::GradMode::is_enabled()
            ? DifferentiateAgain(
                  {&layer.x, &layer.input_weight, &layer.input_bias, &layer.hidden, &layer.memory,
                   &layer.weight, &layer.bias},
                  [&] { return RunCellByCell(layer); }, slopes)
            : Translating([&] {
                return RunBackward(layer, {kept[7], kept[8], kept[9]}, slopes[0], slopes[1]);
              });
    gradients.emplace_back();
    return gradients;
  }
};

// The arguments are input, hx, params, has_biases, num_layers, dropout, train, bidirectional and
// batch_first.
void RunLayers(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  at::Tensor x = arguments[0].toTensor();
  const variable_list states = arguments[1].isList() ? arguments[1].toTensorVector()
                                                     : variable_list{arguments[1].toTensor()};
  const variable_list parameters = arguments[2].toTensorVector();
  const int64_t each = arguments[3].toBool() ? 4 : 2;
  const int64_t directions = arguments[7].toBool() ? 2 : 1;
  const int64_t count = arguments[4].toInt() * directions;
  const bool is_batch_first = arguments[8].toBool();
  const bool casts = at::autocast::is_autocast_enabled(kDeviceType);
  const auto suits = [&](const at::Tensor& t) {
    return IsPlain(t) && t.device() == x.device() && (casts || t.dtype() == x.dtype());
  };
  const auto is_state = [&](const at::Tensor& t) {
    return suits(t) && t.dim() == 3 && t.size(0) == count;
  };
  // With projections, there are more parameters.
  if (IsTraced() || !IsPlain(x) || x.dim() != 3 || std::ssize(parameters) != count * each ||
      states.size() + 1 != op.schema().returns().size() ||
      !std::ranges::all_of(parameters, suits) || !std::ranges::all_of(states, is_state)) {
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  }

  // As autocast does for a matmul.
  const bool narrows = casts && x.scalar_type() != at::kDouble;
  const ScalarType type = narrows ? at::autocast::get_autocast_dtype(kDeviceType) : x.scalar_type();
  const auto cast = [&](const at::Tensor& t) { return t.to(type); };
  if (is_batch_first) x = x.transpose(0, 1);
  variable_list last_hiddens;
  variable_list last_memories;
  for (int64_t first = 0; first < count; first += directions) {
    if (first > 0) x = at::dropout(x, arguments[5].toDouble(), arguments[6].toBool());
    x = cast(x).contiguous();
    variable_list outputs;
    for (int64_t i = first; i < first + directions; ++i) {
      const at::Tensor* own = &parameters[i * each];
      const variable_list results = RecurrentLayer::apply(
          x, cast(own[0]), each == 4 ? std::optional(cast(own[2])) : std::nullopt,
          cast(states[0][i]), states.size() == 2 ? std::optional(cast(states[1][i])) : std::nullopt,
          cast(own[1]), each == 4 ? std::optional(cast(own[3])) : std::nullopt, i > first);
      outputs.push_back(results[0]);
      last_hiddens.push_back(results[0][i > first ? 0 : -1]);
      last_memories.push_back(results[1]);
    }
    x = directions == 1 ? outputs[0] : at::cat(outputs, 2);
  }
  torch::jit::drop(*stack, arguments.size());
  torch::jit::push(*stack, is_batch_first ? x.transpose(0, 1) : x, at::stack(last_hiddens));
  if (states.size() == 2) torch::jit::push(*stack, at::stack(last_memories));
}

void DefineLayers(torch::Library& library) {
  for (const char* name : {"lstm.input", "gru.input"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&RunLayers>());
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { DefineLayers(library); }
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { DefineLayers(library); }

}  // namespace
}  // namespace cleat::glue
