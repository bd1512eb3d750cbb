// The cells of LSTM and GRU, which PyTorch calls on any device but the CPU. It has no kernel of its
// own for them to fall back to.
#include <torch/library.h>

#include "kernels/kernel.h"

namespace cleat::glue {
namespace {

ops::CellInputs CellInputsOf(const Call& call) {
  return {call.view(0), call.view(1), call.view(2), call.view(3), call.view(4)};
}

// So many matrices like `state`, side by side.
at::Tensor NewBlocks(const at::Tensor& state, int64_t count = 1) {
  return NewTensor({state.size(0), state.size(1) * count}, state.scalar_type());
}

Results LstmCell(const Call& call) {
  const at::Tensor hidden = NewBlocks(call.tensor(2));
  const at::Tensor memory = NewBlocks(hidden);
  const at::Tensor saved = NewBlocks(hidden, 4);
  ops::LstmCell(call, CellInputsOf(call), {ViewOf(hidden), ViewOf(memory), ViewOf(saved)});
  return {hidden, memory, saved};
}

Results LstmCellBackward(const Call& call) {
  const at::Tensor dstate = NewBlocks(call.tensor(2));
  const at::Tensor dgates = NewBlocks(dstate, 4);
  ops::LstmCellBackward(call,
                        {call.view(0), call.view(1), call.view(2), call.view(3), call.view(4)},
                        {ViewOf(dgates), ViewOf(dstate)});
  return {dgates, dstate, call[5].toBool() ? dgates.sum(0) : at::Tensor()};
}

Results GruCell(const Call& call) {
  const at::Tensor hidden = NewBlocks(call.tensor(2));
  const at::Tensor saved = NewBlocks(hidden, 5);
  ops::GruCell(call, CellInputsOf(call), {ViewOf(hidden), ViewOf(saved)});
  return {hidden, saved};
}

Results GruCellBackward(const Call& call) {
  const at::Tensor dstate = NewBlocks(call.tensor(0));
  const at::Tensor of_input = NewBlocks(dstate, 3);
  const at::Tensor of_hidden = NewBlocks(dstate, 3);
  ops::GruCellBackward(call, {call.view(0), call.view(1)},
                       {ViewOf(of_input), ViewOf(of_hidden), ViewOf(dstate)});
  const auto by_bias = [&](const at::Tensor& gates) {
    return call[2].toBool() ? gates.sum(0) : at::Tensor();
  };
  return {of_input, of_hidden, dstate, by_bias(of_input), by_bias(of_hidden)};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, unused) {
  Define({"_thnn_fused_lstm_cell"}, LstmCell);
  Define({"_thnn_fused_lstm_cell_backward_impl"}, LstmCellBackward);
  Define({"_thnn_fused_gru_cell"}, GruCell);
  Define({"_thnn_fused_gru_cell_backward"}, GruCellBackward);
}

}  // namespace
}  // namespace cleat::glue
