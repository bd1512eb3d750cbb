// A magic string, a version, a length, a Python dict of that length, and then the elements.
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "base/arithmetic.h"
#include "base/text.h"
#include "cleat/files.h"
#include "tensor/files/files.h"
#include "tensor/tensor_impl.h"

namespace cleat {
namespace {

using internal::TensorReader;
using internal::Trim;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint64_t kMostNpyHeaderBytes = 10'000;  // NumPy's own limit.

// What follows 'key': in the dict. Its three values cannot hold those words.
std::string_view ValueOf(std::string_view dict, std::string_view key, const TensorReader& reader) {
  const size_t at = dict.find(key);
  const size_t colon = dict.find(':', at);
  reader.Require(colon != std::string_view::npos, "its header has no '{}'", key);
  return Trim(dict.substr(colon + 1));
}

void ReadType(std::string_view value, const TensorReader& reader, internal::StoredArray& array) {
  reader.Require(value.starts_with('\'') || value.starts_with('"'),
                 "holds records with fields, and cleat reads only arrays of numbers");
  std::string_view name = value.substr(1, value.find(value[0], 1) - 1);
  array.is_big_endian = name.starts_with('>');
  if (name.find_first_of("<>|=") == 0) name.remove_prefix(1);
  reader.Require(!name.starts_with('O'), "holds pickled objects, and cleat reads only numbers");
  std::vector<std::string> known;
  for (const internal::FileType& type : internal::FileTypes()) {
    if (type.numpy.empty()) continue;
    known.emplace_back(type.numpy);
    if (type.numpy == name) array.type = &type;
  }
  reader.Require(array.type != nullptr, "has the type {}, and cleat reads only {}",
                 name.substr(0, 20), fmt::join(known, ", "));
}

std::vector<uint64_t> ReadSizes(std::string_view value, const TensorReader& reader) {
  reader.Require(value.starts_with('('), "its shape is not a tuple");
  std::vector<uint64_t> sizes;
  for (value = Trim(value.substr(1)); !value.starts_with(')'); value = Trim(value)) {
    const auto [rest, error] =
        std::from_chars(value.data(), value.data() + value.size(), sizes.emplace_back());
    reader.Require(error == std::errc(), "its shape is not a tuple of whole numbers");
    value.remove_prefix(rest - value.data());
    if (value.starts_with('L')) value.remove_prefix(1);  // Python 2 wrote that.
    value = Trim(value);
    if (value.starts_with(',')) value.remove_prefix(1);
  }
  return sizes;
}

}  // namespace

internal::StoredArray internal::ReadNpyHeader(TensorReader& reader) {
  reader.RequireFormat(reader.Peek().starts_with(kMagic), "an NPY file",
                       ", which starts with \\x93NUMPY");
  reader.Seek(kMagic.size());
  const uint64_t version = reader.ReadLittleEndian(2, "its version") % 256;
  reader.Require(version >= 1 && version <= 3, "is of version {}, and cleat reads 1 to 3", version);
  const uint64_t length = reader.ReadLittleEndian(version == 1 ? 2 : 4, "the header's length");
  reader.Require(length <= kMostNpyHeaderBytes, "its header is {} bytes, and the most is {}",
                 length, kMostNpyHeaderBytes);
  const std::string dict = reader.ReadText(length, "its header");

  internal::StoredArray array;
  ReadType(ValueOf(dict, "descr", reader), reader, array);
  const std::string_view order = ValueOf(dict, "fortran_order", reader);
  array.is_column_major = order.starts_with("True");
  reader.Require(array.is_column_major || order.starts_with("False"),
                 "its 'fortran_order' must be True or False");
  const uint64_t bytes =
      reader.SetShape(array, ReadSizes(ValueOf(dict, "shape", reader), reader), "the array");
  // NumPy would leave the rest unread, and with it any further arrays that were saved there.
  reader.RequireRest(bytes, fmt::format("{}{} takes", array.type->numpy, array.shape),
                     "holds more than one array");
  return array;
}

Tensor LoadNpy(const std::shared_ptr<Device>& device, const std::filesystem::path& path,
               Place place) {
  TensorReader reader(path);
  return reader.ReadTensor(ReadNpyHeader(reader), device, place);
}

void SaveNpy(const std::filesystem::path& path, const Tensor& tensor) {
  constexpr std::string_view kOp = "SaveNpy";
  internal::RequireDefined(kOp, tensor);
  const internal::FileType& type = internal::FileTypeOf(tensor.dtype());
  internal::Require(!type.numpy.empty(), "{}: NumPy has no {}; cast it to f32, or use safetensors",
                    kOp, tensor.dtype());
  std::vector<std::string> sizes;
  for (const int64_t size : tensor.shape()) sizes.push_back(std::to_string(size));
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 type.size == 1 ? '|' : '<', type.numpy, fmt::join(sizes, ", "),
                                 sizes.size() == 1 ? "," : "");
  // So that the elements start at a multiple of 64.
  const size_t before = kMagic.size() + 4;
  dict.resize(internal::RoundUp(before + dict.size() + 1, 64) - before, ' ');
  dict.back() = '\n';

  internal::os::FileDraft file(path);
  file.Write(std::string(kMagic) + internal::LittleEndian(1, 2) +
             internal::LittleEndian(dict.size(), 2) + dict);
  internal::WriteElements(kOp, tensor, file);
  file.Commit(/*durably=*/true);
}

}  // namespace cleat
