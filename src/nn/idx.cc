// IDX: two zero bytes, a type code, a rank, then the sizes and the elements, all big-endian.
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <system_error>

#include "cleat/nn/data.h"
#include "require.h"

namespace cleat::nn {
namespace {

// zlib passes a file that is not gzipped through as it is.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path)
      : name_(path.string()), file_(gzopen(name_.c_str(), "rb"), gzclose) {
    const int cause = errno;
    Require(file_ != nullptr, "{}: cannot open: {}", name_, std::generic_category().message(cause));
    gzbuffer(file_.get(), 1 << 17);
  }

  // Returns fewer than `size` bytes only at the end of the data.
  size_t Read(void* bytes, size_t size) {
    const size_t got = gzfread(bytes, 1, size, file_.get());
    int status = Z_OK;
    const char* message = gzerror(file_.get(), &status);  // Starts with the file's name.
    Require(status == Z_OK, "{}{}", message,
            status == Z_ERRNO ? "" : "; the gzip file is cut short or damaged");
    return got;
  }

  // The most that the file can hold, so that a wrong header is refused before memory is taken.
  double MostBytes() const {
    constexpr double kBestCompression = 1032;  // Deflate's limit.
    std::error_code error;
    const auto size = static_cast<double>(std::filesystem::file_size(name_, error));
    return gzdirect(file_.get()) != 0 ? size : size * kBestCompression;
  }

  const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

DType TypeOf(uint8_t code, const std::string& name) {
  constexpr std::array<std::pair<uint8_t, DType>, 4> kTypes = {
      {{0x08, DType::kU8}, {0x0c, DType::kI32}, {0x0d, DType::kF32}, {0x0e, DType::kF64}}};
  for (const auto& [known, dtype] : kTypes) {
    if (code == known) return dtype;
  }
  throw InvalidArgument(fmt::format(
      "{}: IDX type 0x{:02x} is not one of u8 (0x08), i32 (0x0c), f32 (0x0d) and f64 (0x0e)", name,
      code));
}

}  // namespace

Tensor ReadIdx(std::shared_ptr<Device> device, const std::filesystem::path& path) {
  InputFile file(path);
  std::array<uint8_t, 4> word{};
  Require(file.Read(word.data(), 4) == 4 && word[0] == 0 && word[1] == 0,
          "{}: is not an IDX file, which starts with two zero bytes, a type and a rank",
          file.name());
  const DType dtype = TypeOf(word[2], file.name());
  const int rank = word[3];
  Require(rank >= 1 && rank <= Shape::kMaxRank, "{}: the rank must be from 1 to {}, got {}",
          file.name(), Shape::kMaxRank, rank);

  Shape shape;
  const size_t element = SizeOf(dtype);
  auto promised = static_cast<double>(element);
  for (int axis = 0; axis < rank; ++axis) {
    Require(file.Read(word.data(), 4) == 4, "{}: ends within its header", file.name());
    shape.push_back(int64_t{word[0]} << 24 | word[1] << 16 | word[2] << 8 | word[3]);
    promised *= static_cast<double>(shape[axis]);
  }
  const std::string too_short =
      fmt::format("{}: is too short: its header promises {}{}, {:.0f} bytes", file.name(),
                  ToString(dtype), ToString(shape), promised);
  Require(promised <= file.MostBytes(), "{}", too_short);

  Tensor tensor(std::move(device), shape, dtype, Place::kHost);
  auto* bytes = static_cast<std::byte*>(tensor.block()->mutable_data());
  const size_t size = tensor.block()->size();
  const size_t got = file.Read(bytes, size);
  Require(got == size, "{}, and it holds {}", too_short, got);
  // Reading on to the end also checks gzip's checksum.
  Require(file.Read(word.data(), 1) == 0, "{}: holds more than the {}{} that its header promises",
          file.name(), ToString(dtype), ToString(shape));
  if (std::endian::native == std::endian::little && element > 1) {
    for (size_t at = 0; at < size; at += element) std::reverse(bytes + at, bytes + at + element);
  }
  return tensor;
}

}  // namespace cleat::nn
