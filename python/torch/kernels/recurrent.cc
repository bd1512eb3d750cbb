// The cells of LSTM and GRU, which PyTorch calls on any device but the CPU. It has no kernel of its
// own for them to fall back to.
#include <torch/library.h>

#include "kernels/elementwise.h"

namespace cleat::glue {
namespace {

// One formula over [batch, hidden], for matrices that hold several such blocks side by side.
class Cell {
 public:
  explicit Cell(const at::Tensor& state) : state_(state), formula_(ShapeFor(state.sizes())) {
    Need(state.dim() == 2);
  }

  // 0 for a tensor that was left out.
  Expr Load(const at::Tensor& tensor, int64_t block = 0) {
    return tensor.defined() ? formula_.Input(BlockOf(tensor, block))
                            : formula_.Constant(0, DTypeFor(WideType(state_.scalar_type())));
  }

  at::Tensor Store(std::initializer_list<Expr> blocks) {
    at::Tensor result =
        NewTensor({state_.size(0), state_.size(1) * std::ssize(blocks)}, state_.scalar_type());
    int64_t block = 0;
    for (const Expr value : blocks) formula_.Store(BlockOf(result, block++), value);
    return result;
  }

  void Run(const Call& call) { ops::Map(call, std::move(formula_)); }

 private:
  ops::View BlockOf(const at::Tensor& tensor, int64_t block) const {
    return ViewOf(tensor).Sliced(-1, block * state_.size(1), (block + 1) * state_.size(1));
  }

  at::Tensor state_;
  ops::Formula formula_;
};

// The gates of the input or of the hidden state, with their bias, which comes three arguments on.
at::Tensor BiasedGates(const Call& call, size_t argument) {
  const at::Tensor bias = call.tensor(argument + 3);
  return bias.defined() ? call.tensor(argument).add(bias) : call.tensor(argument);
}

Results LstmCell(const Call& call) {
  const at::Tensor sums = BiasedGates(call, 0).add(BiasedGates(call, 1));
  Cell cell(call.tensor(2));
  const Expr input = Sigmoid(cell.Load(sums, 0));
  const Expr forget = Sigmoid(cell.Load(sums, 1));
  const Expr candidate = Tanh(cell.Load(sums, 2));
  const Expr output = Sigmoid(cell.Load(sums, 3));
  const Expr memory = forget * cell.Load(call.tensor(2)) + input * candidate;
  Results results{cell.Store({output * Tanh(memory)}), cell.Store({memory}),
                  cell.Store({input, forget, candidate, output})};
  cell.Run(call);
  return results;
}

Expr ThroughSigmoid(Expr dy, Expr y) { return dy * (y * (1 - y)); }
Expr ThroughTanh(Expr dy, Expr y) { return dy * (1 - y * y); }

Results LstmCellBackward(const Call& call) {
  const at::Tensor gates = call.tensor(4);
  Cell cell(call.tensor(2));
  const Expr input = cell.Load(gates, 0);
  const Expr forget = cell.Load(gates, 1);
  const Expr candidate = cell.Load(gates, 2);
  const Expr output = cell.Load(gates, 3);
  const Expr dhidden = cell.Load(call.tensor(0));
  const Expr squashed = Tanh(cell.Load(call.tensor(3)));
  const Expr dmemory = cell.Load(call.tensor(1)) + ThroughTanh(dhidden * output, squashed);
  const at::Tensor dgates = cell.Store({ThroughSigmoid(dmemory * candidate, input),
                                        ThroughSigmoid(dmemory * cell.Load(call.tensor(2)), forget),
                                        ThroughTanh(dmemory * input, candidate),
                                        ThroughSigmoid(dhidden * squashed, output)});
  const at::Tensor dbefore = cell.Store({dmemory * forget});
  cell.Run(call);
  return {dgates, dbefore, call[5].toBool() ? dgates.sum(0) : at::Tensor()};
}

Results GruCell(const Call& call) {
  const at::Tensor of_input = BiasedGates(call, 0);
  const at::Tensor of_hidden = BiasedGates(call, 1);
  Cell cell(call.tensor(2));
  const Expr reset = Sigmoid(cell.Load(of_input, 0) + cell.Load(of_hidden, 0));
  const Expr update = Sigmoid(cell.Load(of_input, 1) + cell.Load(of_hidden, 1));
  const Expr recalled = cell.Load(of_hidden, 2);
  const Expr candidate = Tanh(cell.Load(of_input, 2) + reset * recalled);
  const Expr before = cell.Load(call.tensor(2));
  Results results{cell.Store({candidate + update * (before - candidate)}),
                  cell.Store({reset, update, candidate, before, recalled})};
  cell.Run(call);
  return results;
}

Results GruCellBackward(const Call& call) {
  const at::Tensor saved = call.tensor(1);
  Cell cell(call.tensor(0));
  const Expr reset = cell.Load(saved, 0);
  const Expr update = cell.Load(saved, 1);
  const Expr candidate = cell.Load(saved, 2);
  const Expr dy = cell.Load(call.tensor(0));
  const Expr dcandidate = ThroughTanh(dy * (1 - update), candidate);
  const Expr dreset = ThroughSigmoid(dcandidate * cell.Load(saved, 4), reset);
  const Expr dupdate = ThroughSigmoid(dy * (cell.Load(saved, 3) - candidate), update);
  const at::Tensor of_input = cell.Store({dreset, dupdate, dcandidate});
  const at::Tensor of_hidden = cell.Store({dreset, dupdate, dcandidate * reset});
  const at::Tensor dbefore = cell.Store({dy * update});
  cell.Run(call);
  const auto by_bias = [&](const at::Tensor& gates) {
    return call[2].toBool() ? gates.sum(0) : at::Tensor();
  };
  return {of_input, of_hidden, dbefore, by_bias(of_input), by_bias(of_hidden)};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"_thnn_fused_lstm_cell"}, LstmCell);
  Define({"_thnn_fused_lstm_cell_backward_impl"}, LstmCellBackward);
  Define({"_thnn_fused_gru_cell"}, GruCell);
  Define({"_thnn_fused_gru_cell_backward"}, GruCellBackward);
}

}  // namespace
}  // namespace cleat::glue
