#include <mutex>

#include "cleat/files.h"
#include "tensor/files.h"
#include "tensor/tensor_impl.h"

namespace cleat {

using internal::TensorReader;

namespace {

// Leaves the reader at the first element.
internal::StoredArray ReadAnyHeader(TensorReader& reader, const std::string& name) {
  const std::string start = reader.Peek();
  // The high half of a safetensors header's length. In IDX, that would mean no samples.
  if (start.size() > 8 && start.substr(4, 5) == std::string("\0\0\0\0{", 5))
    return FindInSafetensors(reader, name);
  const bool is_idx = start.starts_with(std::string(2, '\0'));
  reader.Require(is_idx || start.starts_with("\x93NUMPY"),
                 "is not an IDX, NPY or safetensors file");
  reader.Require(name.empty(), "holds one array, so it has none named \"{}\"", name);
  return is_idx ? ReadIdxHeader(reader) : ReadNpyHeader(reader);
}

// The elements of a column-major array, in row-major order.
std::string InRows(const std::string& bytes, const internal::StoredArray& array) {
  const Shape& shape = array.shape;
  const Strides strides = internal::PackedStrides(shape);
  const size_t size = array.type->size;
  std::string rows(bytes.size(), '\0');
  for (int64_t i = 0; i < shape.count(); ++i) {
    int64_t at = 0;
    int64_t rest = i;
    for (int axis = 0; axis < shape.rank(); rest /= shape[axis++]) {
      at += rest % shape[axis] * strides[axis];
    }
    bytes.copy(&rows[at * size], size, i * size);
  }
  return rows;
}

}  // namespace

struct TensorFile::State {
  State(const std::filesystem::path& path, const std::string& name)
      : reader(path), array(ReadAnyHeader(reader, name)) {
    if (std::exchange(array.is_column_major, false)) {
      reader.Replace(InRows(reader.ReadText(reader.bytes_left(), "the elements"), array));
    }
    start = reader.position();
  }

  std::mutex mutex;
  TensorReader reader;
  internal::StoredArray array;
  uint64_t start = 0;
};

TensorFile::TensorFile(const std::filesystem::path& path, const std::string& name)
    : state_(std::make_shared<State>(path, name)) {}

const Shape& TensorFile::shape() const { return state_->array.shape; }

DType TensorFile::dtype() const { return state_->array.type->loaded; }

Tensor TensorFile::Load(const std::shared_ptr<Device>& device, Place place) const {
  const std::lock_guard lock(state_->mutex);
  state_->reader.Seek(state_->start);
  return state_->reader.ReadTensor(state_->array, device, place);
}

Tensor TensorFile::ReadRows(std::span<const int64_t> rows, const Tensor& out) const {
  constexpr std::string_view kName = "TensorFile::ReadRows";
  internal::RequireDefined(kName, out);
  internal::Require(shape().rank() > 0, "{}: a scalar has no rows", kName);
  Shape wanted = shape();
  wanted[0] = std::ssize(rows);
  internal::RequireOut(kName, out, wanted);
  const size_t row_bytes =
      wanted.count() / std::max<size_t>(rows.size(), 1) * state_->array.type->size;
  std::vector<std::byte> bytes(wanted.count() * SizeOf(dtype()));
  std::unique_lock lock(state_->mutex);
  for (size_t first = 0, last = 0; first < rows.size(); first = ++last) {
    internal::Require<OutOfRange>(rows[first] >= 0 && rows[first] < shape()[0],
                                  "{}: {} has no row {}", kName, shape(), rows[first]);
    while (last + 1 < rows.size() && rows[last + 1] == rows[last] + 1 &&
           rows[last + 1] < shape()[0])
      ++last;
    state_->reader.Seek(state_->start + rows[first] * row_bytes);
    state_->reader.Read(bytes.data() + first * row_bytes, (last + 1 - first) * row_bytes, "a row");
  }
  lock.unlock();
  Decode(state_->array, bytes);
  internal::EngineOf(out).Upload(kName, internal::ViewOf(out), bytes.data(), dtype());
  return out;
}

}  // namespace cleat
