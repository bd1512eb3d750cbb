#include "tensor/files.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/gzip_reader.h"
#include "tensor/tensor_impl.h"

namespace cleat::internal {
namespace {

static_assert(std::endian::native == std::endian::little);

using enum DType;

constexpr std::array kFileTypes = {
    FileType{"F64", "f8", kF64},         FileType{"F32", "f4", kF32},
    FileType{"F16", "f2", kF16},         FileType{"BF16", "", kBF16},
    FileType{"I64", "i8", kI64},         FileType{"I32", "i4", kI32},
    FileType{"U8", "u1", kU8},           FileType{"BOOL", "b1", kBool},
    FileType{"I8", "i1", kI32, 1, true}, FileType{"I16", "i2", kI32, 2, true},
    FileType{"U16", "u2", kI32, 2},      FileType{"U32", "u4", kI64, 4}};

constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kOtherFormats = {{
    {"PK\x03\x04", "a zip archive, as .npz and PyTorch's .pt files are"},
    {"version https://git-lfs", "a Git LFS pointer; fetch the file itself with `git lfs pull`"},
    {"<!DOCTYPE", "a web page; download the file itself"},
}};

constexpr std::string_view kTooMuchToUnzip =
    "holds more than a quarter of the memory; unzip it first";

constexpr int64_t kElementsAtOnce = 1 << 21;  // So that a large array is not in memory twice.

uint64_t MostUnzipped() { return os::PhysicalMemory() / 4; }

// In place, from the end, since the elements grow.
void Widen(std::byte* bytes, size_t count, const FileType& type) {
  const size_t wide = SizeOf(type.loaded);
  for (size_t i = count; i-- > 0;) {
    const std::byte* from = bytes + i * type.size;
    const bool is_negative = type.is_signed && from[type.size - 1] >= std::byte{0x80};
    std::copy_backward(from, from + type.size, bytes + i * wide + type.size);
    std::fill(bytes + i * wide + type.size, bytes + (i + 1) * wide,
              is_negative ? std::byte{0xff} : std::byte{0});
  }
}

}  // namespace

std::span<const FileType> FileTypes() { return kFileTypes; }

const FileType& FileTypeOf(DType dtype) {
  return *std::ranges::find(kFileTypes, dtype, &FileType::loaded);
}

TensorReader::TensorReader(const std::filesystem::path& path, bool is_text) : name_(path.string()) {
  std::error_code error;
  size_ = std::filesystem::file_size(path, error);
  Require(!error, "cannot open: {}", error.message());
  file_.rdbuf()->pubsetbuf(nullptr, 0);  // Reads are large, or far apart.
  file_.open(path, std::ios::binary);
  Require(file_.is_open(), "cannot open: {}", std::generic_category().message(errno));
  std::string start = Peek();
  if (start.starts_with("\x1f\x8b\x08") && start.find('{') != 8) {
    zipped_ = std::make_shared<GzipReader>(std::exchange(file_, {}));
    size_ = 0;
    start = Peek();
  }
  // A web page, the last of them, is a text.
  for (const auto& [magic, what] :
       std::span(kOtherFormats).first(kOtherFormats.size() - (is_text ? 1 : 0))) {
    // A safetensors file may start with any four bytes, but has its header's brace at the ninth.
    Require(!start.starts_with(magic) || start.find('{') == 8, "is {}", what);
  }
}

uint64_t TensorReader::BytesLeft(uint64_t enough) {
  constexpr uint32_t kPiece = 256 << 10;
  while (zipped_ && size_ - position_ < enough) {
    Require(size_ < MostUnzipped(), "{}", kTooMuchToUnzip);
    held_.resize(size_ + kPiece);
    const std::optional<uint32_t> size = zipped_->Read(&held_[size_], kPiece);
    Require(size.has_value(), "the gzip file is cut short or damaged");
    size_ += size.value_or(0);
    if (size < kPiece) zipped_.reset();
  }
  return size_ - position_;
}

void TensorReader::RequireRest(uint64_t bytes, std::string_view what, std::string_view excess) {
  Require(!zipped_ || bytes < MostUnzipped(), "{}", kTooMuchToUnzip);
  const uint64_t left = BytesLeft(bytes + 1);
  Require(left == bytes, "{}: {} {} bytes, and it holds {}", left < bytes ? "is cut short" : excess,
          what, bytes, zipped_ ? "more" : std::to_string(left));
}

void TensorReader::Replace(std::string contents) {
  file_.close();
  zipped_.reset();
  held_ = std::move(contents);
  size_ = held_.size();
  position_ = 0;
}

void TensorReader::Seek(uint64_t position) {
  position_ = position;
  if (!file_.is_open()) return;
  file_.clear();
  file_.seekg(static_cast<std::streamoff>(position));
}

std::string TensorReader::Peek() {
  constexpr uint64_t kFew = 32;
  std::string start = ReadText(std::min(BytesLeft(kFew), kFew), "its start");
  Seek(0);
  return start;
}

void TensorReader::Read(void* bytes, uint64_t size, std::string_view what) {
  auto* to = static_cast<char*>(bytes);
  Require(BytesLeft(size) >= size &&
              (!file_.is_open() || file_.read(to, static_cast<std::streamsize>(size)).good()),
          "cannot read {}", what);
  if (!file_.is_open()) held_.copy(to, size, position_);
  position_ += size;
}

std::string TensorReader::ReadText(uint64_t size, std::string_view what) {
  const uint64_t left = BytesLeft(size);
  Require(size <= left, "is cut short: {} takes {} bytes, and {} are left", what, size, left);
  std::string text(size, '\0');
  Read(text.data(), size, what);
  return text;
}

uint64_t TensorReader::ReadLittleEndian(size_t size, std::string_view what) {
  uint64_t number = 0;
  ReadText(size, what).copy(reinterpret_cast<char*>(&number), size);
  return number;
}

uint64_t TensorReader::SetShape(StoredArray& array, std::span<const uint64_t> sizes,
                                std::string_view what) const {
  Require(sizes.size() <= Shape::kMaxRank, "{} has {} axes, and a tensor at most {}", what,
          sizes.size(), Shape::kMaxRank);
  double count = 1;
  for (const uint64_t size : sizes) {
    count *= static_cast<double>(std::max<uint64_t>(size, 1));
    Require(count < 0x1p56, "{} has a shape that is too large", what);
    array.shape.push_back(static_cast<int64_t>(size));
  }
  return array.shape.count() * array.type->size;
}

Tensor TensorReader::ReadTensor(const StoredArray& array, const std::shared_ptr<Device>& device,
                                Place place) {
  const FileType& type = *array.type;
  Tensor tensor(device, array.shape, type.loaded, place);
  std::vector<std::byte> bytes;
  const auto read_into = [&](const View& part) {
    bytes.resize(part.count() * SizeOf(type.loaded));
    Read(bytes.data(), part.count() * type.size, "the elements");
    Decode(array, bytes);
    EngineOf(tensor).Upload("Load", part, bytes.data(), type.loaded);
  };
  const View& whole = ViewOf(tensor);
  if (array.is_column_major) {
    Shape reversed;
    for (int axis = whole.rank(); axis-- > 0;) reversed.push_back(axis);
    read_into(whole.Permuted(reversed));
    return tensor;
  }
  for (int64_t first = 0; first < whole.count(); first += kElementsAtOnce) {
    const int64_t count = std::min(kElementsAtOnce, whole.count() - first);
    read_into(View::Packed(whole.block, whole.dtype, {count}, first));
  }
  return tensor;
}

void Decode(const StoredArray& array, std::span<std::byte> bytes) {
  const FileType& type = *array.type;
  const size_t count = bytes.size() / SizeOf(type.loaded);
  for (size_t i = 0; array.is_big_endian && type.size > 1 && i < count; ++i) {
    std::reverse(&bytes[i * type.size], &bytes[i * type.size] + type.size);
  }
  if (type.size < SizeOf(type.loaded)) Widen(bytes.data(), count, type);
  if (type.loaded == kBool) {
    for (std::byte& value : bytes) value = std::min(value, std::byte{1});
  }
}

void WriteElements(std::string_view op, const Tensor& tensor, os::FileDraft& file) {
  std::string bytes(tensor.count() * SizeOf(tensor.dtype()), '\0');
  EngineOf(tensor).Download(op, bytes.data(), tensor.dtype(), ViewOf(tensor));
  file.Write(bytes);
}

std::string LittleEndian(uint64_t number, size_t size) {
  return {reinterpret_cast<const char*>(&number), size};
}

}  // namespace cleat::internal
