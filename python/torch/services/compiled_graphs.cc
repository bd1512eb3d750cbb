// The graphs of torch.compile, each as a Routine whose parameters are the storages of its inputs
// and outputs. python/cleat/torch/_compile.py records one for each layout of a graph's inputs.
#include <torch/library.h>

#include <unordered_map>

#include "cleat/recording.h"
#include "cleat/routine.h"
#include "kernels/views.h"
#include "runtime/allocators.h"
#include "runtime/devices.h"
#include "runtime/generator.h"

namespace cleat::glue {
namespace {

// Numbers blocks in the order in which they first come.
class DistinctBlocks {
 public:
  size_t Add(const at::Tensor& tensor) {
    Block* block = LocationOf(tensor.storage()).block;
    const auto [known, is_new] = numbers_.try_emplace(block, blocks.size());
    if (is_new) blocks.push_back(block);
    return known->second;
  }

  std::vector<Block*> blocks;

 private:
  std::unordered_map<const Block*, size_t> numbers_;
};

// Equal for lists of tensors that a recording cannot tell apart. A storage that cannot be resized
// may be memory that is not the device's own.
std::string LayoutOf(at::TensorList tensors) {
  std::string text;
  const auto add = [&](uint64_t number) {  // In ASCII, since Python takes it as text.
    for (; number >= 64; number /= 64) text += static_cast<char>(64 + number % 64);
    text += static_cast<char>(number);
  };
  DistinctBlocks distinct;
  for (const at::Tensor& tensor : tensors) {
    const auto [block, start] = LocationOf(tensor.storage());
    for (const uint64_t number :
         {distinct.Add(tensor), block->size(), static_cast<uint64_t>(start),
          static_cast<uint64_t>(tensor.storage_offset()), static_cast<uint64_t>(tensor.dim()),
          static_cast<uint64_t>(tensor.scalar_type()), static_cast<uint64_t>(tensor.get_device()),
          static_cast<uint64_t>(tensor.is_neg()) << 1 | static_cast<uint64_t>(tensor.is_conj()),
          static_cast<uint64_t>(tensor.storage().resizable())}) {
      add(number);
    }
    for (const int64_t size : tensor.sizes()) add(size);
    for (const int64_t stride : tensor.strides()) add(stride);
  }
  return text;
}

class CompiledGraph {
 public:
  explicit CompiledGraph(c10::DeviceIndex index)
      : index_(index), first_draw_(DefaultGenerator(index).get_offset()) {}

  ~CompiledGraph() { TakeBackDraws(); }

  void Define(at::TensorList inputs, at::TensorList outputs) {
    DistinctBlocks distinct;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (distinct.Add(inputs[i]) == given_.size()) given_.push_back(i);
    }
    for (const at::Tensor& output : outputs) {
      const size_t storage = distinct.Add(output);
      Block* block = distinct.blocks[storage];
      const auto size = static_cast<int64_t>(block->size());
      const bool is_made = storage >= given_.size();
      // As a constant of the graph would be.
      TORCH_CHECK(!is_made || size == 0 || Recording::Current()->Writes({block, 0, size}),
                  "an output is neither computed nor an input");
      TORCH_CHECK(!output.is_neg() && !output.is_conj(), "an output is negated lazily");
      if (storage == given_.size() + made_sizes_.size()) made_sizes_.push_back(size);
      const auto same = std::ranges::find_if(inputs, [&](auto& x) { return x.is_same(output); });
      outputs_.push_back({static_cast<size_t>(same - inputs.begin()), storage, output.dtype(),
                          output.storage_offset(), at::DimVector(output.sizes()),
                          at::DimVector(output.strides())});
    }
    TakeBackDraws();
    routine_.Define(distinct.blocks);
  }

  // Takes what Run needs of the inputs. The caller lets go of them in between, so that a backward
  // pass can free each saved tensor after its last use.
  void Bind(at::TensorList inputs) {
    Unbind();
    for (const size_t input : given_)
      bound_.blocks.emplace_back(LocationOf(inputs.at(input).storage()).block);
    bound_.results.resize(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Output& output = outputs_[i];
      if (output.input < inputs.size()) {
        bound_.results[i] = inputs[output.input];
      } else if (output.storage < given_.size()) {
        bound_.results[i] = output.Over(inputs[given_[output.storage]].storage());
      }
    }
  }

  void Unbind() { bound_ = {}; }

  std::vector<at::Tensor> Run() {
    const OnDevice on(index_);
    Bound bound = std::exchange(bound_, {});
    std::vector<c10::Storage> made;
    made.reserve(made_sizes_.size());
    for (const int64_t size : made_sizes_) {
      made.emplace_back(c10::Storage::use_byte_size_t(), size, DeviceAllocator(),
                        /*resizable=*/true);
      bound.blocks.emplace_back(LocationOf(made.back()).block);
    }
    const DrawingFrom generator(std::nullopt, draws_);
    ThreadContext::Current().rand_state->draws -= first_draw_;
    Translating([&] { routine_.RunAndRelease(std::move(bound.blocks)); });
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (!bound.results[i].defined())
        bound.results[i] = outputs_[i].Over(made[outputs_[i].storage - given_.size()]);
    }
    return std::move(bound.results);
  }

 private:
  struct Output {
    at::Tensor Over(c10::Storage memory) const {
      at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
          std::move(memory), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), type);
      tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
      return tensor;
    }

    size_t input;    // That it is, or else their count.
    size_t storage;  // Among those that are given, and then those that are made.
    caffe2::TypeMeta type;
    int64_t offset;
    at::DimVector sizes;
    at::DimVector strides;
  };

  struct Bound {
    std::vector<SharedBlock> blocks;
    std::vector<at::Tensor> results;  // So far, those in the inputs' memory.
  };

  // A run then draws the very numbers that its ops would draw eagerly.
  void TakeBackDraws() {
    if (std::exchange(has_taken_back_draws_, true)) return;
    at::Generator generator = DefaultGenerator(index_);
    draws_ = generator.get_offset() - first_draw_;
    generator.set_offset(first_draw_);
  }

  const c10::DeviceIndex index_;
  const uint64_t first_draw_;
  uint64_t draws_ = 0;
  bool has_taken_back_draws_ = false;
  Routine routine_{SharedDeviceAt(index_)};
  std::vector<size_t> given_;  // The first input with each storage.
  std::vector<int64_t> made_sizes_;
  std::vector<Output> outputs_;
  Bound bound_;
};

// dy.t() @ x, and dy.sum(0, keepdim=True), which that matmul adds up on its way.
std::tuple<at::Tensor, at::Tensor> WeightAndBiasGradients(const at::Tensor& dy, const at::Tensor& x,
                                                          ScalarType bias_type) {
  const OnDevice on(dy.device().index());
  const at::Tensor dweight = NewTensor({dy.size(1), x.size(1)}, dy.scalar_type());
  const at::Tensor dbias = NewTensor({dy.size(1)}, bias_type);
  Translating([&] {
    ops::LinearBackward({on.device(), "aten::linear_backward"}, {.dy = ViewOf(dy), .x = ViewOf(x)},
                        {.dweight = ViewOf(dweight), .dbias = ViewOf(dbias)});
  });
  return {dweight, dbias.unsqueeze(0)};
}

CompiledGraph& GraphAt(int64_t address) {
  return *reinterpret_cast<CompiledGraph*>(address);  // NOLINT(performance-no-int-to-ptr)
}

TORCH_LIBRARY_FRAGMENT(cleat, library) {
  library.def("weight_and_bias_gradients", WeightAndBiasGradients);
  library.def("await_fused_kernels",
              [] { Translating([] { DeviceAt(CurrentIndex()).AwaitFusedKernels(); }); });
  library.def("layout_of", LayoutOf);
  library.def("begin_graph", [](int64_t device) -> int64_t {
    return reinterpret_cast<intptr_t>(new CompiledGraph(static_cast<c10::DeviceIndex>(device)));
  });
  library.def("define_graph", [](int64_t graph, at::TensorList inputs, at::TensorList outputs) {
    Translating([&] { GraphAt(graph).Define(inputs, outputs); });
  });
  library.def("bind_graph",
              [](int64_t graph, at::TensorList inputs) { GraphAt(graph).Bind(inputs); });
  library.def("unbind_graph", [](int64_t graph) { GraphAt(graph).Unbind(); });
  library.def("run_graph", [](int64_t graph) { return GraphAt(graph).Run(); });
  library.def("delete_graph", [](int64_t graph) { delete &GraphAt(graph); });
}

}  // namespace
}  // namespace cleat::glue
