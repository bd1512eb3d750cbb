#include <zlib.h>

#include <numeric>
#include <sstream>

#include "support/devices.h"
#include "support/full_disk.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

using namespace std::string_literals;
using enum DType;
using Values = std::vector<double>;

std::string Length(uint64_t number, size_t size) {
  return {reinterpret_cast<const char*>(&number), size};
}

std::string SafetensorsFile(const std::string& header, const std::string& data) {
  return Length(header.size(), 8) + header + data;
}

std::string Entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + offsets + "]}";
}

std::string NpyFile(const std::string& type, const std::string& shape, const std::string& data,
                    const std::string& order = "False", int version = 1) {
  const std::string dict =
      "{'descr': " + type + ", 'fortran_order': " + order + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY" + Length(version, 2) + Length(dict.size(), version == 1 ? 2 : 4) + dict + data;
}

class FilesTest : public DeviceTest {
 protected:
  std::string Contents() const {
    std::ostringstream bytes;
    bytes << std::ifstream(path, std::ios::binary).rdbuf();
    return bytes.str();
  }

  Safetensors Load(const std::string& bytes) const {
    return LoadSafetensors(device, folder.Write("file", bytes));
  }
  Tensor LoadArray(const std::string& bytes) const {
    return LoadNpy(device, folder.Write("file", bytes));
  }

  static void ExpectEqual(const Tensor& actual, const Tensor& expected) {
    EXPECT_EQ(actual.dtype(), expected.dtype());
    EXPECT_EQ(actual.shape(), expected.shape());
    EXPECT_EQ(actual.ToVector<double>(), expected.ToVector<double>());
  }

  const TempFolder folder;
  const std::filesystem::path path = folder.path / "file";
};

TEST_P(FilesTest, EveryTypeAndShapeComesBack) {
  Safetensors saved{{{"scalar", Tensor::FromVector<float>(device, {7}, {})},
                     {"empty \"é\"\n", Tensor(device, {0, 3})}},
                    {{"note", "a \"quoted\" \\ line\n"}}};
  for (const DType dtype : {kF64, kF32, kF16, kBF16, kI64, kI32, kI16, kI8, kU8, kBool}) {
    saved.tensors[std::string(ToString(dtype))] =
        Tensor::FromVector<double>(device, {0, 1, 2.5, 3, 200}, {5}, dtype);
  }
  saved.tensors["view"] = Transpose(Tensor::FromVector<float>(device, {0, 1, 2, 3, 4, 5}, {2, 3}));
  SaveSafetensors(path, saved);
  EXPECT_EQ(Contents()[0] % 8, 0);
  const Safetensors loaded = LoadSafetensors(device, path);
  EXPECT_EQ(loaded.metadata, saved.metadata);
  EXPECT_EQ(loaded.tensors.size(), saved.tensors.size());
  for (const auto& [name, tensor] : saved.tensors) {
    ExpectEqual(loaded.tensors.at(name), tensor);
    if (tensor.dtype() == kBF16) continue;
    SaveNpy(path, tensor);
    ExpectEqual(LoadNpy(device, path, Place::kHost), tensor);
  }
}

TEST_P(FilesTest, AnArrayIsWrittenAsNumpyWritesIt) {
  SaveNpy(path, Tensor::FromVector<int32_t>(device, {1, -2}, {2}));
  std::string header =
      "\x93NUMPY\x01\0\x76\0{'descr': '<i4', 'fortran_order': False, 'shape': (2,), }"s;
  header.resize(127, ' ');
  EXPECT_EQ(Contents(), header + "\n\x01\0\0\0\xfe\xff\xff\xff"s);
}

TEST_P(FilesTest, SafetensorsMayComeInAnyOrderAndAlignment) {
  const Safetensors loaded =
      Load(SafetensorsFile("{" + Entry("a", "F32", "", "3,7") + "," + Entry("b", "I8", "3", "0,3") +
                               R"(,"__metadata__":null} )",
                           "\x01\xff\x80\0\0\xc0\x3f"s));
  EXPECT_EQ(loaded.tensors.at("a").Item<float>(), 1.5);
  ExpectEqual(loaded.tensors.at("b"), Tensor::FromVector<int8_t>(device, {1, -1, -128}, {3}));
  EXPECT_TRUE(Load(SafetensorsFile("{}", "")).tensors.empty());
}

TEST_P(FilesTest, ArraysMayHaveAnyVersionByteOrderAndAxisOrder) {
  ExpectEqual(LoadArray(NpyFile("'|u1'", "(3, 2)", "\0\1\2\3\4\5"s, "True", 2)),
              Tensor::FromVector<uint8_t>(device, {0, 3, 1, 4, 2, 5}, {3, 2}));
  const auto values = [&](const std::string& type, const std::string& data) {
    return LoadArray(NpyFile(type, "(2L,)", data, "False", 3)).ToVector<double>();
  };
  EXPECT_EQ(values("'>f4'", "\x3f\xc0\0\0\xc0\0\0\0"s), (Values{1.5, -2}));
  EXPECT_EQ(values("'>i2'", "\x01\x02\xff\xfe"), (Values{258, -2}));
  EXPECT_EQ(values("\"<u2\"", "\x01\x02\xff\xff"), (Values{513, 65535}));
  EXPECT_EQ(values("'<u4'", "\x01\0\0\0\xff\xff\xff\xff"s), (Values{1, 4294967295}));
  EXPECT_EQ(values("'|b1'", "\0\x07"s), (Values{0, 1}));
}

TEST_P(FilesTest, ABadSafetensorsFileIsRefusedWithItsCause) {
  const auto file = [](const std::string& entries, size_t bytes) {
    return SafetensorsFile("{" + entries + "}", std::string(bytes, '\0'));
  };
  const std::string first = Entry("a", "U8", "2", "0,2");
  for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {"1234567", "cut short"},
           {Length(uint64_t{1} << 63, 8), "not a safetensors file"},
           {Length(99, 8) + "{}", "cut short"},
           {SafetensorsFile("[]", ""), "must start with {"},
           {SafetensorsFile("{\"\xff\":1}", ""), "not valid JSON"},
           {SafetensorsFile("{\"a\":" + std::string(100'000, '['), ""), "nests"},
           {file(first + "," + Entry("b", "U8", "1", "3,4"), 4), "\"b\" follows a gap"},
           {file(first + "," + Entry("b", "U8", "2", "1,3"), 3), "\"b\" overlaps"},
           {file(first + "," + Entry("a", "U8", "2", "0,2"), 2), "two tensors named \"a\""},
           {file(first, 3), "too long"},
           {file(first, 1), "cut short"},
           {file(Entry("a", "F32", "4294967296,4294967296", "0,0"), 0), "too large"},
           {file(Entry("a", "F32", "3", "0,8"), 8), "12 apart"},
           {file(Entry("a", "F32", "-1", "0,8"), 8), "whole numbers"},
           {file(Entry("a", "U8", "1,1,1,1,1,1,1,1,1", "0,1"), 1), "9 axes"},
           {file(Entry("a", "F8_E4M3", "1", "0,1"), 1), "F8_E4M3"},
           {file(R"("a":3)", 0), "dtype"},
           {file(R"("a":[1])", 0), "dtype"},
           {SafetensorsFile("{}\0 "s, ""), "zero byte"},
           {file(R"("__metadata__":["a"])", 0), "only strings"},
           {file(R"("__metadata__":{"step":3})", 0), "only strings"},
           {"PK\x03\x04 and more", "zip archive"},
           {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}}) {
    const std::string& held = bytes;
    EXPECT_ERROR(InvalidArgument, Load(held), path.string(), cause);
  }
  EXPECT_ERROR(InvalidArgument, LoadSafetensors(device, folder.path / "none"), "No such file");
  EXPECT_ERROR(InvalidArgument, LoadSafetensors(device, folder.path), "directory");
}

TEST_P(FilesTest, ABadArrayIsRefusedWithItsCause) {
  for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "not an NPY file"},
           {NpyFile("'|u1'", "()", "1", "False", 4), "version 4"},
           {"\x93NUMPY\x02\0"s + Length(1 << 30, 4), "the most is 10000"},
           {NpyFile("'|O'", "(1,)", "1"), "pickled"},
           {NpyFile("[('shape', '<f4')]", "(1,)", "1234"), "records"},
           {NpyFile("'<c8'", "()", "12345678"), "type c8"},
           {NpyFile("'|u1'", "(-1,)", "1"), "whole numbers"},
           {NpyFile("'|u1'", "(1, 2", "12"), "whole numbers"},
           {NpyFile("'|u1'", "()", "1", "0"), "True or False"},
           {NpyFile("'<f4'", "(1000000000000,)", "1234"), "cut short"},
           {NpyFile("'|u1'", "()", "12"), "more than one array"}}) {
    const std::string& held = bytes;
    EXPECT_ERROR(InvalidArgument, LoadArray(held), path.string(), cause);
  }
}

// The tail is damaged, so an error about anything else shows that it was never unzipped.
TEST_P(FilesTest, AGzippedFileIsRefusedAtItsFirstFault) {
  const auto zip = [&](const std::string& start) {
    const std::string bytes = start + std::string(4 << 20, '1');
    gzFile file = gzopen(path.c_str(), "wb");
    gzfwrite(bytes.data(), 1, bytes.size(), file);
    gzclose(file);
    std::filesystem::resize_file(path, std::filesystem::file_size(path) - 9);
    return path;
  };
  for (const auto& [start, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "is not an IDX"},
           {"\0\0\x08\x01\0\0\0\x05"s, "too long"},
           {NpyFile("'|u1'", "(5,)", ""), "more than one array"},
           {NpyFile("'|u1'", "(100000000000000,)", ""), "unzip it first"},
           {Length(99'000'000, 8) + "{\"a\":" + std::string(99, '['), "nests"},
           {NpyFile("'|u1'", "(4194304,)", ""), "cut short"}}) {
    const std::string& held = start;
    EXPECT_ERROR(InvalidArgument, TensorFile{zip(held)}, cause);
  }
}

TEST_P(FilesTest, ALargeGzippedFileIsMeasuredAndThenHeldWhole) {
  constexpr int64_t kMembers = 70;
  const std::string text = std::string((1 << 20) - 1, 'a') + "z";
  gzFile file = gzopen(path.c_str(), "wb");
  gzfwrite(text.data(), 1, text.size(), file);
  gzclose(file);
  const std::string member = Contents();
  std::string members;
  for (int i = 0; i < kMembers; ++i) members += member;
  const TensorFile whole = TensorFile::OfText(folder.Write("file", members));
  ASSERT_EQ(whole.shape(), (Shape{kMembers << 20}));
  EXPECT_EQ(whole.Part((kMembers << 20) - 2, {2}).Load(device).ToVector<double>(),
            (Values{'a', 'z'}));
  members.pop_back();
  EXPECT_ERROR(InvalidArgument, TensorFile::OfIntegers(folder.Write("file", members), 1),
               "cut short");
}

TEST_P(FilesTest, AColumnMajorFileOfManyPiecesComesInRows) {
  constexpr int kRows = 300;
  constexpr int kColumns = 301;
  std::string elements;
  std::vector<int32_t> expected(kRows * kColumns);
  std::iota(expected.begin(), expected.end(), 0);
  for (int i = 0; i < kRows * kColumns; ++i)
    elements += Length(i % kRows * kColumns + i / kRows, 4);
  folder.Write("file", NpyFile("'<i4'", "(300, 301)", elements, "True"));
  EXPECT_TRUE(TensorFile(path).Load(device).ToVector<int32_t>() == expected);
}

TEST_P(FilesTest, AnIndexLoadsItsShardsIfTheyAreAsItSays) {
  folder.Write("one", SafetensorsFile("{" + Entry("a", "U8", "1", "0,1") + "}", "\x05"));
  folder.Write("two", SafetensorsFile("{" + Entry("b", "U8", "1", "0,1") + "," +
                                          Entry("c", "U8", "1", "1,2") + "}",
                                      "\x06\x07"));
  const auto index = [](const std::string& entries) {
    return R"( {"metadata": {"sizes": [{}, 3]}, "weight_map": {)" + entries + "}}";
  };
  const Safetensors loaded = Load(index(R"("a": "one", "b": "two", "c": "./two")"));
  EXPECT_EQ(loaded.tensors.size(), 3);
  EXPECT_EQ(loaded.tensors.at("a").Item<int>(), 5);
  EXPECT_EQ(loaded.tensors.at("c").Item<int>(), 7);
  for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {index(R"("a": "one", "d": "three")"), "three is missing"},
           {index(R"("a": "one", "d": "one")"), "lacks \"d\""},
           {index(R"("b": "two")"), "has \"c\", which the index"},
           {index(R"("a": "file")"), "not a safetensors file"},
           {index(R"("a": "../one")"), "in the index's folder"},
           {index(R"("a": 1)"), "in the index's folder"},
           {index(R"("a": "one",)"), "valid JSON"},
           {R"({"hidden_size": 768})", "weight_map"},
           {"{\"a\":" + std::string(100'000, '['), "nests"}}) {
    const std::string& held = bytes;
    EXPECT_ERROR(InvalidArgument, Load(held), cause);
  }
}

TEST_P(FilesTest, AnArrayThatIsReadInPiecesComesWhole) {
  std::string big_endian;
  std::vector<int32_t> expected(3 * 1'500'001);
  for (size_t i = 0; i < expected.size(); ++i) {
    expected[i] = static_cast<int32_t>(i % 65'521) - 32'768;
    big_endian += static_cast<char>(expected[i] >> 8);
    big_endian += static_cast<char>(expected[i]);
  }
  const Tensor loaded = LoadArray(NpyFile("'>i2'", "(3, 1500001)", big_endian));
  EXPECT_EQ(loaded.shape(), (Shape{3, 1'500'001}));
  EXPECT_TRUE(loaded.ToVector<int32_t>() == expected);
}

TEST_P(FilesTest, AHeaderMayHaveManyTensorsButNoneWithAnEndlessEntry) {
  std::string entries = Entry("last", "U8", "1", "0,1");
  std::string sizes = "1";
  for (int i = 0; i < 100'000; ++i) {
    entries += "," + Entry(std::to_string(i), "U8", "0", "0,0");
    sizes += ",1";
  }
  folder.Write("file", SafetensorsFile("{" + entries + "}", "\x07"));
  EXPECT_EQ(TensorFile(path, "last").Load(device).Item<int>(), 7);
  EXPECT_ERROR(InvalidArgument,
               Load(SafetensorsFile("{" + Entry("a", "U8", sizes, "0,1") + "}", "1")), "too long");
}

TEST_P(FilesTest, ASaveThatFailsLeavesTheEarlierFile) {
  folder.Write("file", "earlier");
  const Tensor x = Zeros(device, {1 << 16});
  EXPECT_ERROR(InvalidArgument, SaveNpy(path, Tensor(device, {1}, kBF16)), "no bf16");
  EXPECT_ERROR(InvalidArgument, SaveSafetensors(path, {{{"\xff", x}}}), "UTF-8");
  EXPECT_ERROR(InvalidArgument, SaveSafetensors(path, {{{"__metadata__", x}}}), "named");
  EXPECT_ERROR(InvalidArgument, SaveSafetensors(path, {{{"w", Tensor()}}}), "\"w\" is undefined");
  EXPECT_ERROR(Error, SaveNpy(folder.path, x), "not a regular file");

  device->Sync();
  const std::string message = MessageOf<Error>([&] {
    const FullDisk full;
    SaveSafetensors(path, {{{"w", x}}});
  });
  EXPECT_TRUE(MessageHas(message, {"cannot write", path.string(), "File too large"}));

  EXPECT_EQ(Contents(), "earlier");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path), {}), 1);
}

TEST_P(FilesTest, ASaveKeepsALinkAndThePermissions) {
  namespace fs = std::filesystem;
  folder.Write("file", "earlier");
  const fs::perms private_file = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path, private_file);
  fs::create_symlink("file", folder.path / "latest");
  SaveNpy(folder.path / "latest", Zeros(device, {2}));
  EXPECT_TRUE(fs::is_symlink(folder.path / "latest"));
  EXPECT_EQ(LoadNpy(device, path).count(), 2);
  EXPECT_EQ(fs::status(path).permissions(), private_file);
  fs::remove(path);
  SaveNpy(folder.path / "latest", Zeros(device, {3}));
  EXPECT_EQ(LoadNpy(device, path).count(), 3);
}

TEST_P(FilesTest, BareIntegersAndTextCanBeReadInParts) {
  folder.Write("file", "\x01\x00\x02\x00\xff\xff\x04\x00\x05\x00"s);
  const TensorFile part = TensorFile::OfIntegers(path, 2).Part(1, {2, 2});
  EXPECT_EQ(part.Load(device).ToVector<double>(), (Values{2, 65535, 4, 5}));
  EXPECT_EQ(part.Part(2, {2}).ReadRows(std::vector<int64_t>{1}, Tensor(device, {1})).Item<int>(),
            5);
  EXPECT_ERROR(OutOfRange, part.Part(1, {4}), "[2, 2] has no [4] from element 1");
  EXPECT_ERROR(InvalidArgument, TensorFile::OfIntegers(path, 3), "1, 2 or 4 bytes");
  EXPECT_ERROR(InvalidArgument, TensorFile::OfText(path), "is not text");

  folder.Write("file", "<!DOCTYPE\r\n\xc3\xa9");
  EXPECT_EQ(TensorFile::OfText(path).Part(8, {4}).Load(device).ToVector<double>(),
            (Values{'E', '\n', 0xc3, 0xa9}));
  folder.Write("file", std::string(3 << 20, 'a') + "\r\n");
  EXPECT_EQ(TensorFile::OfText(path).shape(), (Shape{(3 << 20) + 1}));
}

CLEAT_ON_EVERY_DEVICE(FilesTest);

}  // namespace
}  // namespace cleat::test
