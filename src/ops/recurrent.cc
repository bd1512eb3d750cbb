#include "cleat/ops/recurrent.h"

#include "ops/call.h"

namespace cleat::ops {
namespace {

// One formula over [batch, size], for matrices that hold several such blocks side by side.
class Cell {
 public:
  using Blocks = std::vector<Expr>;

  Cell(const Target& target, std::string_view name, std::string_view role, const View& state)
      : call_(target, name), map_(call_.NewMap(ArithmeticOf(state.dtype()), state.shape())) {
    Require(Given(call_.name(), role, state).rank() == 2 && IsFloating(state.dtype()),
            "{}: `{}` must be floats [batch, size], got {}", call_.name(), role, ToIr(state));
  }

  Blocks Load(std::string_view role, const View& view, int count) {
    return Split(call_.FloatsIn(role, view, ShapeOf(count)), count);
  }

  Expr LoadOrZero(std::string_view role, const View& view) {
    return view.defined() ? Load(role, view, 1)[0] : map_.formula.Constant(0);
  }

  Blocks LoadWithBias(std::string_view role, const View& view, const View& bias, int count) {
    Blocks gates = Load(role, view, count);
    if (!bias.defined()) return gates;
    const Blocks terms = Split(call_.FloatsIn("bias", bias, {ShapeOf(count)[1]}), count);
    for (int i = 0; i < count; ++i) gates[i] = gates[i] + terms[i];
    return gates;
  }

  // Nothing is stored if it is left out.
  void Store(std::string_view role, const Gradient& output, const Blocks& values) {
    const auto count = static_cast<int>(values.size());
    const std::optional<ir::View> view = call_.GradientOut(role, output, ShapeOf(count));
    for (int i = 0; view && i < count; ++i) map_.Store(BlockOf(*view, i), values[i]);
  }

  void Run() {
    if (!map_.outputs.empty()) call_.RunFormula(std::move(map_));
    call_.Finish();
  }

 private:
  Shape ShapeOf(int count) const {
    return {map_.formula.domain[0], count * map_.formula.domain[1]};
  }

  ir::View BlockOf(const ir::View& view, int which) const {
    const int64_t size = map_.formula.domain[1];
    return view.Sliced(view.rank() - 1, which * size, (which + 1) * size);
  }

  Blocks Split(const ir::View& view, int count) {
    Blocks blocks;
    for (int i = 0; i < count; ++i) blocks.push_back(map_.formula.Input(BlockOf(view, i)));
    return blocks;
  }

  Call call_;
  ir::Map map_;
};

Expr ThroughSigmoid(Expr dy, Expr y) { return dy * (y * (1 - y)); }
Expr ThroughTanh(Expr dy, Expr y) { return dy * (1 - y * y); }

}  // namespace

void LstmCell(const Target& target, const CellInputs& inputs, const LstmOutputs& outputs) {
  Cell cell(target, "LstmCell", "state", inputs.state);
  const Cell::Blocks a = cell.LoadWithBias("input_gates", inputs.input_gates, inputs.input_bias, 4);
  const Cell::Blocks b =
      cell.LoadWithBias("hidden_gates", inputs.hidden_gates, inputs.hidden_bias, 4);
  const Expr input = Sigmoid(a[0] + b[0]);
  const Expr forget = Sigmoid(a[1] + b[1]);
  const Expr candidate = Tanh(a[2] + b[2]);
  const Expr output = Sigmoid(a[3] + b[3]);
  const Expr kept = forget * cell.Load("state", inputs.state, 1)[0];
  const Expr memory = kept + input * candidate;
  cell.Store("hidden", outputs.hidden, {output * Tanh(memory)});
  cell.Store("memory", outputs.memory, {memory});
  cell.Store("saved", outputs.saved, {input, forget, candidate, output});
  cell.Run();
}

void LstmCellBackward(const Target& target, const LstmBackwardInputs& inputs,
                      const LstmGradients& gradients) {
  Cell cell(target, "LstmCellBackward", "state", inputs.state);
  const Cell::Blocks gates = cell.Load("saved", inputs.saved, 4);
  const auto [input, forget, candidate, output] =
      std::array{gates[0], gates[1], gates[2], gates[3]};
  const Expr before = cell.Load("state", inputs.state, 1)[0];
  const Expr dhidden = cell.LoadOrZero("dhidden", inputs.dhidden);
  const Expr squashed = Tanh(cell.Load("memory", inputs.memory, 1)[0]);
  const Expr given = cell.LoadOrZero("dmemory", inputs.dmemory);
  const Expr dmemory = given + ThroughTanh(dhidden * output, squashed);
  cell.Store("dgates", gradients.dgates,
             {ThroughSigmoid(dmemory * candidate, input), ThroughSigmoid(dmemory * before, forget),
              ThroughTanh(dmemory * input, candidate), ThroughSigmoid(dhidden * squashed, output)});
  cell.Store("dstate", gradients.dstate, {dmemory * forget});
  cell.Run();
}

void GruCell(const Target& target, const CellInputs& inputs, const GruOutputs& outputs) {
  Cell cell(target, "GruCell", "state", inputs.state);
  const Cell::Blocks a = cell.LoadWithBias("input_gates", inputs.input_gates, inputs.input_bias, 3);
  const Cell::Blocks b =
      cell.LoadWithBias("hidden_gates", inputs.hidden_gates, inputs.hidden_bias, 3);
  const Expr reset = Sigmoid(a[0] + b[0]);
  const Expr update = Sigmoid(a[1] + b[1]);
  const Expr candidate = Tanh(a[2] + reset * b[2]);
  const Expr before = cell.Load("state", inputs.state, 1)[0];
  cell.Store("hidden", outputs.hidden, {candidate + update * (before - candidate)});
  cell.Store("saved", outputs.saved, {reset, update, candidate, before, b[2]});
  cell.Run();
}

void GruCellBackward(const Target& target, const GruBackwardInputs& inputs,
                     const GruGradients& gradients) {
  Cell cell(target, "GruCellBackward", "dhidden", inputs.dhidden);
  const Cell::Blocks saved = cell.Load("saved", inputs.saved, 5);
  const auto [reset, update, candidate, before, recalled] =
      std::array{saved[0], saved[1], saved[2], saved[3], saved[4]};
  const Expr dy = cell.Load("dhidden", inputs.dhidden, 1)[0];
  const Expr dcandidate = ThroughTanh(dy * (1 - update), candidate);
  const Expr dreset = ThroughSigmoid(dcandidate * recalled, reset);
  const Expr dupdate = ThroughSigmoid(dy * (before - candidate), update);
  cell.Store("dinput_gates", gradients.dinput_gates, {dreset, dupdate, dcandidate});
  cell.Store("dhidden_gates", gradients.dhidden_gates, {dreset, dupdate, dcandidate * reset});
  cell.Store("dstate", gradients.dstate, {dy * update});
  cell.Run();
}

}  // namespace cleat::ops
