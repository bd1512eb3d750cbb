// A u64 length, that many bytes of JSON, and then the elements of every tensor, with no gaps.
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <istream>
#include <nlohmann/json.hpp>
#include <set>

#include "base/arithmetic.h"
#include "base/text.h"
#include "cleat/files.h"
#include "tensor/files/files.h"
#include "tensor/files/shards.h"
#include "tensor/tensor_impl.h"

namespace cleat {
namespace {

using internal::TensorReader;
using nlohmann::json;

constexpr uint64_t kMostHeaderBytes = 100'000'000;
constexpr int kDeepestHeader = 16;
constexpr int kMostPartsOfEntry = 1000;
constexpr std::string_view kMetadata = "__metadata__";

struct Entry {
  std::string name;
  internal::StoredArray array = {};
  std::pair<uint64_t, uint64_t> span = {};
};

// Hands the header over in pieces, so that a fault near its start is found before the rest is read.
class HeaderStream final : public std::streambuf {
 public:
  HeaderStream(TensorReader& reader, uint64_t length) : reader_(reader), left_(length) {}

  bool is_spent() const { return left_ == 0 && gptr() == egptr(); }

 private:
  int_type underflow() override {
    if (left_ == 0) return traits_type::eof();
    piece_ = reader_.ReadText(std::min<uint64_t>(left_, 64 << 10), "the rest of its header");
    left_ -= piece_.size();
    setg(piece_.data(), piece_.data(), piece_.data() + piece_.size());
    return traits_type::to_int_type(piece_[0]);
  }

  TensorReader& reader_;
  uint64_t left_;
  std::string piece_;
};

// Calls `take` with each key of the header and its value, and keeps none of them.
void ReadHeader(TensorReader& reader,
                const std::function<void(const std::string&, const json&)>& take) {
  const uint64_t length = reader.ReadLittleEndian(8, "the length of a safetensors header");
  reader.RequireFormat(
      length <= kMostHeaderBytes, "a safetensors file",
      fmt::format(": its header would be {} bytes, and the most is {}", length, kMostHeaderBytes));
  HeaderStream header(reader, length);
  reader.Require(header.sgetc() == '{', "is not a safetensors file: its header must start with {{");
  std::set<std::string> names;
  std::string name;
  int parts = 0;
  const auto watch = [&](int depth, json::parse_event_t event, const json& parsed) {
    using Event = json::parse_event_t;
    reader.Require(depth <= kDeepestHeader, "its header nests more than {} deep", kDeepestHeader);
    if (depth > 1 && name == kMetadata) {
      reader.Require(parsed.is_string(), "{} may hold only strings", kMetadata);
    } else if (depth > 1) {
      reader.Require(++parts <= kMostPartsOfEntry, "the entry of \"{}\" is too long", name);
    } else if (depth == 1 && event == Event::key) {
      name = parsed.get<std::string>();
      parts = 0;
      reader.Require(names.insert(name).second, "has two tensors named \"{}\"", name);
    } else if (depth == 1 && event != Event::object_start && event != Event::array_start) {
      take(name, parsed);
      return false;
    }
    return true;
  };
  std::istream text(&header);
  reader.Require(json::parse(text, watch, /*allow_exceptions=*/false).is_object(),
                 "its header is not valid JSON in UTF-8");
  reader.Require(header.is_spent(), "its header has a zero byte");
}

Entry EntryFrom(const std::string& name, const json& fields, const TensorReader& reader) {
  const std::string what = fmt::format("the tensor \"{}\"", name);
  const auto numbers = [&](const char* field) {
    const auto found = fields.find(field);
    reader.Require(found != fields.end() && found->is_array() &&
                       std::all_of(found->begin(), found->end(),
                                   [](const json& each) { return each.is_number_unsigned(); }),
                   "{} needs `{}`, a list of whole numbers", what, field);
    return found->get<std::vector<uint64_t>>();
  };
  const auto dtype = fields.find("dtype");
  reader.Require(dtype != fields.end() && dtype->is_string(), "{} needs a `dtype`", what);
  Entry entry{name};
  std::vector<std::string> known;
  for (const internal::FileType& type : internal::FileTypes()) {
    known.emplace_back(type.safetensors);
    if (known.back() == dtype->get<std::string>()) entry.array.type = &type;
  }
  reader.Require(entry.array.type != nullptr, "{} has the type {}, and cleat reads only {}", what,
                 dtype->get<std::string>(), fmt::join(known, ", "));
  const uint64_t bytes = reader.SetShape(entry.array, numbers("shape"), what);
  const std::vector<uint64_t> offsets = numbers("data_offsets");
  reader.Require(
      offsets.size() == 2 && offsets[0] <= offsets[1] && offsets[1] - offsets[0] == bytes,
      "{} is {}{}, so its `data_offsets` must be two numbers {} apart", what,
      entry.array.type->safetensors, entry.array.shape, bytes);
  entry.span = {offsets[0], offsets[1]};
  return entry;
}

// In the order of their elements.
std::vector<Entry> ReadEntries(TensorReader& reader, std::map<std::string, std::string>& metadata) {
  std::vector<Entry> entries;
  ReadHeader(reader, [&](const std::string& name, const json& value) {
    if (name != kMetadata) return entries.push_back(EntryFrom(name, value, reader));
    reader.Require(value.is_object() || value.is_null(), "{} may hold only strings", kMetadata);
    if (value.is_object()) value.get_to(metadata);
  });

  std::ranges::sort(entries, {}, &Entry::span);
  uint64_t end = 0;
  for (const Entry& entry : entries) {
    reader.Require(entry.span.first == end, "the tensor \"{}\" {}", entry.name,
                   entry.span.first < end ? "overlaps another" : "follows a gap");
    end = entry.span.second;
  }
  reader.RequireRest(end, "its tensors take");
  return entries;
}

uint64_t LoadedBytes(const std::vector<Entry>& entries) {
  uint64_t bytes = 0;
  for (const Entry& entry : entries)
    bytes += entry.array.shape.count() * SizeOf(entry.array.type->loaded);
  return bytes;
}

// Reads only headers, and returns the bytes that the tensors will take.
uint64_t CheckShards(const internal::Shards& shards, const std::filesystem::path& index) {
  uint64_t bytes = 0;
  for (const auto& [path, listed] : shards) {
    std::error_code ignored;
    internal::Require(std::filesystem::exists(path, ignored), "{}: its shard {} is missing",
                      index.string(), path.string());
    TensorReader reader(path);
    std::map<std::string, std::string> metadata;
    const std::vector<Entry> entries = ReadEntries(reader, metadata);
    std::set<std::string> unseen = listed;
    for (const Entry& entry : entries) {
      reader.Require(unseen.erase(entry.name) > 0,
                     "has \"{}\", which the index {} does not list there", entry.name,
                     index.string());
    }
    reader.Require(unseen.empty(), "lacks \"{}\", which the index {} lists there",
                   unseen.empty() ? "" : *unseen.begin(), index.string());
    bytes += LoadedBytes(entries);
  }
  return bytes;
}

}  // namespace

internal::StoredArray internal::FindInSafetensors(TensorReader& reader, const std::string& name) {
  std::map<std::string, std::string> metadata;
  const std::vector<Entry> entries = ReadEntries(reader, metadata);
  std::vector<std::string> names;
  for (const Entry& entry : entries) {
    AddToShortList(names, entry.name);
    if (entry.name != name && !(name.empty() && entries.size() == 1)) continue;
    reader.Seek(reader.position() + entry.span.first);
    return entry.array;
  }
  reader.Require(!name.empty(), "holds {} tensors, so name one: {}", entries.size(),
                 fmt::join(names, ", "));
  reader.Require(false, "has no tensor \"{}\", but: {}", name, fmt::join(names, ", "));
  return {};
}

Safetensors LoadSafetensors(const std::shared_ptr<Device>& device,
                            const std::filesystem::path& path, Place place) {
  Safetensors contents;
  const auto require_room = [&](uint64_t bytes) {
    internal::Require(device != nullptr, "LoadSafetensors: the device is null");
    const uint64_t limit = device->memory_stats(place).limit;
    internal::Require<OutOfMemory>(
        bytes <= limit, "{}: its tensors take {}, and the limit of {} memory is {}", path.string(),
        internal::ByteCount{bytes}, place == Place::kDevice ? "device" : "host",
        internal::ByteCount{limit});
  };
  const auto load = [&](TensorReader& file) {
    std::map<std::string, std::string> metadata;
    const std::vector<Entry> entries = ReadEntries(file, metadata);
    require_room(LoadedBytes(entries));
    contents.metadata.merge(metadata);
    for (const Entry& entry : entries)
      contents.tensors[entry.name] = file.ReadTensor(entry.array, device, place);
  };
  TensorReader reader(path);
  const internal::Shards shards = ReadShardIndex(reader, path.parent_path());
  shards.empty() ? load(reader) : require_room(CheckShards(shards, path));
  for (const auto& [shard, names] : shards) {
    TensorReader file(shard);
    load(file);
  }
  return contents;
}

std::vector<std::filesystem::path> ListShards(const std::filesystem::path& path) {
  TensorReader reader(path);
  std::vector<std::filesystem::path> files;
  for (const auto& [shard, names] : ReadShardIndex(reader, path.parent_path()))
    files.push_back(shard);
  return files;
}

void SaveSafetensors(const std::filesystem::path& path, const Safetensors& contents) {
  constexpr std::string_view kOp = "SaveSafetensors";
  std::vector<std::pair<std::string, Tensor>> tensors;
  for (const auto& [name, tensor] : contents.tensors) {
    internal::Require(name != kMetadata, "{}: a tensor cannot be named {}", kOp, name);
    internal::Require(tensor.defined(), "{}: the tensor \"{}\" is undefined", kOp, name);
    tensors.emplace_back(name, tensor);
  }
  // Wide types first, so that every tensor is aligned for a reader that maps the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const auto& each) { return SizeOf(each.second.dtype()); });
  json header = json::object();
  if (!contents.metadata.empty()) header[std::string(kMetadata)] = contents.metadata;
  uint64_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    const uint64_t begin = std::exchange(end, end + tensor.count() * SizeOf(tensor.dtype()));
    header[name] = {{"dtype", internal::FileTypeOf(tensor.dtype()).safetensors},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {begin, end}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::type_error&) {
    internal::Fail("{}: names and metadata must be UTF-8", kOp);
  }
  text.resize(internal::RoundUp(text.size(), 8), ' ');
  internal::Require(text.size() <= kMostHeaderBytes,
                    "{}: the header may be at most {} bytes, got {}", kOp, kMostHeaderBytes,
                    text.size());

  internal::os::FileDraft file(path);
  file.Write(internal::LittleEndian(text.size(), 8) + text);
  for (const auto& [name, tensor] : tensors) internal::WriteElements(kOp, tensor, file);
  file.Commit(/*durably=*/true);
}

}  // namespace cleat
