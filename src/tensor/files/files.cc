#include "tensor/files/files.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/gzip_reader.h"
#include "base/text.h"
#include "cleat/ops/copy.h"
#include "tensor/files/other_formats.h"
#include "tensor/tensor_impl.h"

namespace cleat::internal {
namespace {

static_assert(std::endian::native == std::endian::little);

using enum DType;

// Unsigned integers that no DType stores, and that are loaded as wider ones.
constexpr std::array kWidenedTypes = {FileType{"U16", "u2", 0, kI32, 2},
                                      FileType{"U32", "u4", 0, kI64, 4}};

std::vector<FileType> ListFileTypes() {
  std::vector<FileType> types;
  types.reserve(kDTypes.size() + kWidenedTypes.size());
  for (const DTypeInfo& type : kDTypes)
    types.push_back({type.safetensors, type.npy, type.idx, type.dtype});
  types.insert(types.end(), kWidenedTypes.begin(), kWidenedTypes.end());
  return types;
}

constexpr std::string_view kTooMuchToUnzip =
    "holds more than a quarter of the memory; unzip it first";

constexpr uint32_t kUnzippedAtOnce = 256 << 10;
// To hold more of a gzipped file, it must be known that the rest will fit.
constexpr uint64_t kUnzippedOnTrust = 64 << 20;

constexpr int64_t kElementsAtOnce = 1 << 21;  // So that a large array is not in memory twice.

uint64_t MostUnzipped() {
  static const uint64_t kMost = os::UsableMemory() / 4;
  return kMost;
}

// In place, from the end, since the elements grow.
void Widen(std::byte* bytes, size_t count, const FileType& type) {
  const size_t wide = SizeOf(type.loaded);
  for (size_t i = count; i-- > 0;) {
    const std::byte* from = bytes + i * type.size;
    std::copy_backward(from, from + type.size, bytes + i * wide + type.size);
    std::fill(bytes + i * wide + type.size, bytes + (i + 1) * wide, std::byte{0});
  }
}

}  // namespace

std::span<const FileType> FileTypes() {
  static const auto* const kTypes = new std::vector(ListFileTypes());
  return *kTypes;
}

const FileType& FileTypeOf(DType dtype) {
  return *std::ranges::find(FileTypes(), dtype, &FileType::loaded);
}

bool StartsAsSafetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

TensorReader::TensorReader(const std::filesystem::path& path, bool is_text) : name_(path.string()) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) Fail("{}: is {}", name_, DescribeFolder(path));
  Require(!std::filesystem::is_other(path, error),
          "is a pipe or a device; save its contents as a file first");
  size_ = std::filesystem::file_size(path, error);
  Require(!error, "cannot open: {}", error.message());
  file_.rdbuf()->pubsetbuf(nullptr, 0);  // Reads are large, or far apart.
  file_.open(path, std::ios::binary);
  Require(file_.is_open(), "cannot open: {}", std::generic_category().message(errno));
  std::string start = Peek();
  if (start.starts_with("\x1f\x8b\x08") && !StartsAsSafetensors(start)) {
    zipped_ = std::make_shared<GzipReader>(std::exchange(file_, {}));
    size_ = 0;
    start = Peek();
  }
  const bool is_ours = StartsAsSafetensors(start) || start.starts_with("\x93NUMPY") ||
                       start.starts_with(std::string(2, '\0'));
  const std::string_view other = is_ours ? "" : RecogniseFormat(start);
  Require(other.empty(), "is {}{}", is_text ? "not text, but " : "", other);
}

void TensorReader::RequireFormat(bool ok, std::string_view format, std::string_view detail) {
  if (ok) return;
  Seek(0);
  const std::string_view guess = GuessFormat(Peek());
  Fail("{}: is not {}{}{}", name_, format, guess.empty() ? detail : ", but ", guess);
}

uint32_t TensorReader::UnzipPiece(GzipReader& zipped, char* piece, uint64_t earlier) const {
  Require(earlier < MostUnzipped(), "{}", kTooMuchToUnzip);
  const std::optional<uint32_t> size = zipped.Read(piece, kUnzippedAtOnce);
  Require(size.has_value(), "the gzip file is cut short or damaged");
  return *size;
}

void TensorReader::UnzipUntil(uint64_t size) {
  while (zipped_ && size_ < size) {
    held_.resize(size_ + kUnzippedAtOnce);
    const uint32_t more = UnzipPiece(*zipped_, &held_[size_], size_);
    size_ += more;
    if (more < kUnzippedAtOnce) zipped_.reset();
  }
}

uint64_t TensorReader::MeasureSize() {
  UnzipUntil(kUnzippedOnTrust);
  if (!zipped_) return size_;
  if (!measured_size_) {
    // gzip's own record of the size is only of its last member, and wraps at 4 GiB.
    GzipReader again(std::ifstream(name_, std::ios::binary));
    std::string piece(kUnzippedAtOnce, '\0');
    uint64_t size = 0;
    while (const uint32_t more = UnzipPiece(again, piece.data(), size)) size += more;
    measured_size_ = size;
  }
  return *measured_size_;
}

void TensorReader::Reserve(std::string& bytes, uint64_t size, std::string_view advice) const {
  try {
    bytes.reserve(size);
  } catch (const std::bad_alloc&) {
    Fail<OutOfMemory>("{}: there is no memory for its {}; {}", name_, ByteCount{size}, advice);
  }
}

uint64_t TensorReader::BytesLeft(uint64_t enough) {
  const uint64_t wanted = position_ + enough;
  UnzipUntil(std::min(wanted, kUnzippedOnTrust));
  if (zipped_ && size_ < wanted) {
    Reserve(held_, (wanted <= MostUnzipped() ? wanted : MeasureSize()) + kUnzippedAtOnce,
            "unzip it first");
    UnzipUntil(wanted);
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
  constexpr uint64_t kFew = kBytesThatTellFormat;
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
  const auto read_into = [&](const ops::View& part) {
    bytes.resize(part.count() * SizeOf(type.loaded));
    Read(bytes.data(), part.count() * type.size, "the elements");
    Decode(array, bytes);
    ops::Upload({device, "Load"}, part, bytes.data(), type.loaded);
  };
  const ops::View& whole = tensor.view();
  if (array.is_column_major) {
    Shape reversed;
    for (int axis = whole.rank(); axis-- > 0;) reversed.push_back(axis);
    read_into(whole.Permuted(reversed));
    return tensor;
  }
  for (int64_t first = 0; first < whole.count(); first += kElementsAtOnce) {
    const int64_t count = std::min(kElementsAtOnce, whole.count() - first);
    read_into({whole.block(), whole.dtype(), {count}, first});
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
  ops::Download({tensor.device(), op}, bytes.data(), tensor.dtype(), tensor.view());
  file.Write(bytes);
}

std::string LittleEndian(uint64_t number, size_t size) {
  return {reinterpret_cast<const char*>(&number), size};
}

}  // namespace cleat::internal
