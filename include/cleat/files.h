// Tensors in the files of other frameworks.
//
// Loading gives row-major tensors, from files that may be gzipped. Integers of a width that cleat
// lacks are widened: i8, i16 and u16 to i32, and u32 to i64. It throws InvalidArgument, naming the
// file and the cause, before it takes any memory for elements.
//
// Saving waits for the tensors, and replaces the file in one step. If it fails it throws Error, and
// the file is as it was.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "cleat/tensor.h"

namespace cleat {

struct Safetensors {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata = {};
};

// Also takes an index of shards, such as "model.safetensors.index.json", and loads them all. Throws
// OutOfMemory at once if the tensors exceed the device's limit.
Safetensors LoadSafetensors(const std::shared_ptr<Device>& device,
                            const std::filesystem::path& path, Place place = Place::kDevice);

// The files that an index of shards lists; none if the file is not such an index.
std::vector<std::filesystem::path> ListShards(const std::filesystem::path& path);

// Names and metadata must be UTF-8. The tensors may be on any devices.
void SaveSafetensors(const std::filesystem::path& path, const Safetensors& contents);

// NumPy's format, in any version, byte order and axis order.
Tensor LoadNpy(const std::shared_ptr<Device>& device, const std::filesystem::path& path,
               Place place = Place::kDevice);

// NumPy has no bf16.
void SaveNpy(const std::filesystem::path& path, const Tensor& tensor);

// One tensor in an IDX (MNIST's format), NPY or safetensors file, whichever it turns out to be. It
// stays on disk, so it may be larger than memory, unless it is gzipped or column-major. Copies
// share the open file, and any thread may use them.
class TensorFile {
 public:
  // `name` chooses among the tensors of a safetensors file, if it has several.
  explicit TensorFile(const std::filesystem::path& path, const std::string& name = "");

  // A file with no header: unsigned little-endian integers of 1, 2 or 4 bytes.
  static TensorFile OfIntegers(const std::filesystem::path& path, int bytes);

  // The bytes of a text in UTF-8. One that has a byte-order mark, of UTF-8, UTF-16 or UTF-32, or
  // other line ends than '\n', is converted, in memory.
  static TensorFile OfText(const std::filesystem::path& path);

  // The elements from number `first` on, with another shape. Throws OutOfRange.
  TensorFile Part(int64_t first, const Shape& shape) const;

  const Shape& shape() const;
  DType dtype() const;

  Tensor Load(const std::shared_ptr<Device>& device, Place place = Place::kDevice) const;

  // out[i] = tensor[rows[i]], converted as Copy does. Returns `out`. Throws OutOfRange.
  Tensor ReadRows(std::span<const int64_t> rows, const Tensor& out) const;

 private:
  struct State;

  explicit TensorFile(State state);

  std::shared_ptr<const State> state_;
};

}  // namespace cleat
