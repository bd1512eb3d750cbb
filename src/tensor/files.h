// What the file formats share.
#pragma once

#include <filesystem>
#include <fstream>
#include <span>

#include "base/os.h"
#include "base/require.h"
#include "cleat/tensor.h"

namespace cleat::internal {

// A type of element that a file may hold.
struct FileType {
  std::string_view safetensors;
  std::string_view numpy;  // Without the byte order. Empty if it has none.
  DType loaded;
  size_t size = SizeOf(loaded);
  bool is_signed = false;  // Of an integer that is widened.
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
  explicit TensorReader(const std::filesystem::path& path);

  template <typename... Args>
  void Require(bool ok, fmt::format_string<Args...> format, Args&&... args) const {
    if (!ok) Fail("{}: {}", name_, fmt::format(format, std::forward<Args>(args)...));
  }

  uint64_t bytes_left() const { return bytes_left_; }

  // `what` is for the message if the file ends first.
  std::string ReadText(uint64_t size, std::string_view what);
  uint64_t ReadLittleEndian(size_t size, std::string_view what);
  Tensor ReadTensor(const StoredArray& array, const std::shared_ptr<Device>& device, Place place);

  // Gives the array these sizes, unless no tensor could have them, and returns its bytes.
  uint64_t SetShape(StoredArray& array, std::span<const uint64_t> sizes,
                    std::string_view what) const;

 private:
  void Read(void* bytes, uint64_t size, std::string_view what);

  std::string name_;
  std::ifstream file_;
  uint64_t bytes_left_ = 0;
};

// In row-major order and little-endian.
void WriteElements(std::string_view op, const Tensor& tensor, os::FileDraft& file);

std::string LittleEndian(uint64_t number, size_t size);

}  // namespace cleat::internal
