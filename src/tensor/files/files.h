// What the file formats share.
#pragma once

#include <filesystem>
#include <fstream>
#include <span>

#include "base/os.h"
#include "base/require.h"
#include "cleat/tensor.h"

namespace cleat::internal {

class GzipReader;

// A type of element that a file may hold.
struct FileType {
  std::string_view safetensors;
  std::string_view numpy;  // Without the byte order. Empty if it has none.
  uint8_t idx;             // 0 if it has none.
  DType loaded;
  size_t size = SizeOf(loaded);
};

std::span<const FileType> FileTypes();
const FileType& FileTypeOf(DType dtype);

// Elements that lie one after another in a file.
struct StoredArray {
  const FileType* type = nullptr;
  Shape shape = {};
  bool is_big_endian = false;
  bool is_column_major = false;
};

class TensorReader {
 public:
  // Refuses files that people mistake for ours, such as archives, by name.
  explicit TensorReader(const std::filesystem::path& path, bool is_text = false);

  template <typename... Args>
  void Require(bool ok, fmt::format_string<Args...> format, Args&&... args) const {
    if (!ok) Fail("{}: {}", name_, fmt::format(format, std::forward<Args>(args)...));
  }

  // Fails with "is not `format`", and says what it is instead, or else `detail`.
  void RequireFormat(bool ok, std::string_view format, std::string_view detail = "");

  // A gzipped file is unzipped only as far as it is asked for, so that a bad one is refused early.
  // With `enough`, the count may stop at any number from there on.
  uint64_t BytesLeft(uint64_t enough = UINT64_MAX / 2);

  // Of the whole file, which it need not hold to find that out.
  uint64_t MeasureSize();

  // Makes room in `bytes`, or fails with the `advice`.
  void Reserve(std::string& bytes, uint64_t size, std::string_view advice) const;

  // The file must end `bytes` from here. `what` takes them, and `excess` is the fault if it goes
  // on.
  void RequireRest(uint64_t bytes, std::string_view what, std::string_view excess = "is too long");

  const std::string& name() const { return name_; }
  uint64_t position() const { return position_; }
  void Seek(uint64_t position);
  std::string Peek();                  // The first few bytes, from the start.
  void Replace(std::string contents);  // Reads these from now on.

  // `what` is for the message if the file ends first.
  void Read(void* bytes, uint64_t size, std::string_view what);
  std::string ReadText(uint64_t size, std::string_view what);
  uint64_t ReadLittleEndian(size_t size, std::string_view what);
  Tensor ReadTensor(const StoredArray& array, const std::shared_ptr<Device>& device, Place place);

  // Gives the array these sizes, unless no tensor could have them, and returns its bytes.
  uint64_t SetShape(StoredArray& array, std::span<const uint64_t> sizes,
                    std::string_view what) const;

 private:
  uint32_t UnzipPiece(GzipReader& zipped, char* piece, uint64_t earlier) const;
  void UnzipUntil(uint64_t size);

  std::string name_;
  std::ifstream file_;  // Unless it is closed, and the contents are in `held_`.
  std::string held_;
  std::shared_ptr<GzipReader> zipped_;  // While there is more to come.
  std::optional<uint64_t> measured_size_;
  uint64_t size_ = 0;
  uint64_t position_ = 0;
};

// Its first bytes could be any, but then come the high half of its header's length, and a brace.
bool StartsAsSafetensors(std::string_view start);

// Each of these leaves the reader at the first element.
StoredArray ReadIdxHeader(TensorReader& reader);
StoredArray ReadNpyHeader(TensorReader& reader);
StoredArray FindInSafetensors(TensorReader& reader, const std::string& name);

// Turns stored elements, at the start of `bytes`, into loaded ones that fill it.
void Decode(const StoredArray& array, std::span<std::byte> bytes);

// In row-major order and little-endian.
void WriteElements(std::string_view op, const Tensor& tensor, os::FileDraft& file);

std::string LittleEndian(uint64_t number, size_t size);

}  // namespace cleat::internal
