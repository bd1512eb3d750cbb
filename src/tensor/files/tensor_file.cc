#include <algorithm>
#include <mutex>

#include "base/text.h"
#include "base/text_file.h"
#include "cleat/files.h"
#include "cleat/ops/copy.h"
#include "tensor/files/files.h"
#include "tensor/tensor_impl.h"

namespace cleat {

using internal::TensorReader;

namespace {

// Leaves the reader at the first element.
internal::StoredArray ReadAnyHeader(TensorReader& reader, const std::string& name) {
  const std::string start = reader.Peek();
  if (internal::StartsAsSafetensors(start)) return FindInSafetensors(reader, name);
  const bool is_idx = start.starts_with(std::string(2, '\0'));
  reader.RequireFormat(is_idx || start.starts_with("\x93NUMPY"), "an IDX, NPY or safetensors file",
                       "; convert it with numpy.save");
  reader.Require(name.empty(), "holds one array, so it has none named \"{}\"", name);
  return is_idx ? ReadIdxHeader(reader) : ReadNpyHeader(reader);
}

// The elements of a column-major array, in row-major order.
std::string ReadInRows(TensorReader& reader, const internal::StoredArray& array) {
  constexpr std::string_view kAdvice = "save numpy.ascontiguousarray of it, which can stay on disk";
  constexpr int64_t kElementsAtOnce = 1 << 16;
  const Shape& shape = array.shape;
  const Strides strides = internal::PackedStrides(shape);
  const int64_t count = shape.count();
  const size_t size = array.type->size;
  reader.Require(count * size <= internal::os::UsableMemory() / 2,
                 "is column-major, and holds more than half of the memory; {}", kAdvice);
  std::string rows;
  reader.Reserve(rows, count * size, kAdvice);
  rows.resize(count * size);
  std::string piece;
  for (int64_t i = 0; i < count; ++i) {
    if (i % kElementsAtOnce == 0)
      piece = reader.ReadText(std::min(kElementsAtOnce, count - i) * size, "the elements");
    int64_t at = 0;
    int64_t rest = i;
    for (int axis = 0; axis < shape.rank(); rest /= shape[axis++]) {
      at += rest % shape[axis] * strides[axis];
    }
    piece.copy(&rows[at * size], size, i % kElementsAtOnce * size);
  }
  return rows;
}

}  // namespace

struct TensorFile::State {
  struct OpenFile {
    explicit OpenFile(const std::filesystem::path& path, bool is_text = false)
        : reader(path, is_text) {}

    std::mutex mutex;
    TensorReader reader;
  };

  std::shared_ptr<OpenFile> file;
  internal::StoredArray array;
  uint64_t start = 0;
};

TensorFile::TensorFile(State state) : state_(std::make_shared<State>(std::move(state))) {}

TensorFile::TensorFile(const std::filesystem::path& path, const std::string& name) {
  const auto file = std::make_shared<State::OpenFile>(path);
  TensorReader& reader = file->reader;
  internal::StoredArray array = ReadAnyHeader(reader, name);
  if (std::exchange(array.is_column_major, false)) reader.Replace(ReadInRows(reader, array));
  state_ = std::make_shared<State>(State{file, array, reader.position()});
}

TensorFile TensorFile::OfIntegers(const std::filesystem::path& path, int bytes) {
  const auto types = internal::FileTypes();
  const auto type = std::ranges::find(types, fmt::format("u{}", bytes), &internal::FileType::numpy);
  internal::Require(type != types.end(), "{}: an integer has 1, 2 or 4 bytes, got {}",
                    path.string(), bytes);
  const auto file = std::make_shared<State::OpenFile>(path);
  const std::string start = file->reader.Peek();
  file->reader.Require(!start.starts_with("\x93NUMPY"), "is an NPY file, which has a header");
  file->reader.Require(!internal::StartsAsSafetensors(start) || start.substr(9, 1) != "\"",
                       "is a safetensors file, which has a header");
  file->reader.RequireFormat(!internal::Lowercase(start).starts_with("<!doctype"),
                             "a file of integers");
  const auto size = static_cast<int64_t>(file->reader.BytesLeft());
  file->reader.Require(size % bytes == 0, "has {} bytes, which are not whole integers of {}", size,
                       bytes);
  return TensorFile(State{file, {&*type, {size / bytes}}});
}

TensorFile TensorFile::OfText(const std::filesystem::path& path) {
  const auto file = std::make_shared<State::OpenFile>(path, /*is_text=*/true);
  TensorReader& reader = file->reader;
  const auto read_piece = [&] {
    return reader.ReadText(std::min<uint64_t>(reader.BytesLeft(1 << 20), 1 << 20), "the text");
  };
  const std::string start = read_piece();
  const bool is_marked = internal::HasByteOrderMark(start);
  reader.Require(is_marked || start.find('\0') == std::string::npos,
                 "is not text in UTF-8, or in UTF-16 or UTF-32 with a byte-order mark");
  bool is_plain = !is_marked && start.find('\r') == std::string::npos;
  while (is_plain && reader.BytesLeft() > 0)
    is_plain = read_piece().find('\r') == std::string::npos;
  reader.Seek(0);
  if (!is_plain) {
    reader.Require(reader.MeasureSize() <= internal::os::UsableMemory() / 8,
                   "is too large to convert in memory; save it as plain UTF-8 with \\n line ends");
    reader.Replace(
        internal::DecodeText(reader.ReadText(reader.BytesLeft(), "the text"), reader.name()));
  }
  return TensorFile(
      State{file, {&internal::FileTypeOf(DType::kU8), {static_cast<int64_t>(reader.BytesLeft())}}});
}

TensorFile TensorFile::Part(int64_t first, const Shape& shape) const {
  internal::Require<OutOfRange>(first >= 0 && first <= this->shape().count() - shape.count(),
                                "TensorFile::Part: {} has no {} from element {} on", this->shape(),
                                shape, first);
  State part = *state_;
  part.array.shape = shape;
  part.start += first * part.array.type->size;
  return TensorFile(std::move(part));
}

const Shape& TensorFile::shape() const { return state_->array.shape; }

DType TensorFile::dtype() const { return state_->array.type->loaded; }

Tensor TensorFile::Load(const std::shared_ptr<Device>& device, Place place) const {
  const std::lock_guard lock(state_->file->mutex);
  state_->file->reader.Seek(state_->start);
  return state_->file->reader.ReadTensor(state_->array, device, place);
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
  std::unique_lock lock(state_->file->mutex);
  for (size_t first = 0, last = 0; first < rows.size(); first = ++last) {
    internal::Require<OutOfRange>(rows[first] >= 0 && rows[first] < shape()[0],
                                  "{}: {} has no row {}", kName, shape(), rows[first]);
    while (last + 1 < rows.size() && rows[last + 1] == rows[last] + 1 &&
           rows[last + 1] < shape()[0])
      ++last;
    state_->file->reader.Seek(state_->start + rows[first] * row_bytes);
    state_->file->reader.Read(bytes.data() + first * row_bytes, (last + 1 - first) * row_bytes,
                              "a row");
  }
  lock.unlock();
  Decode(state_->array, bytes);
  ops::Upload({out.device(), kName}, out.view(), bytes.data(), dtype());
  return out;
}

}  // namespace cleat
