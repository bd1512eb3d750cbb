#include "cleat/nn/data.h"

#include <zlib.h>

#include <algorithm>
#include <numeric>

#include "support/devices.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

using namespace std::string_literals;

class IdxTest : public testing::Test {
 protected:
  Tensor Read(const std::string& bytes) const {
    return TensorFile(folder.Write("file", bytes)).Load(OpenDevice("cpu"));
  }

  std::string Gzipped(const std::string& bytes) const {
    const std::string path = folder.Write("zipped", "");
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
    return {std::istreambuf_iterator<char>(std::ifstream(path, std::ios::binary).rdbuf()), {}};
  }

  const TempFolder folder;
  const std::string two_by_three = "\0\0\x08\x02\0\0\0\x02\0\0\0\x03\x01\x02\x03\x04\x05\xff"s;
};

TEST_F(IdxTest, ReadsBigEndianDataGzippedOrNot) {
  for (const std::string& bytes : {two_by_three, Gzipped(two_by_three)}) {
    EXPECT_EQ(Read(bytes).shape(), (Shape{2, 3}));
    EXPECT_EQ(Read(bytes).ToVector<int>(), (std::vector{1, 2, 3, 4, 5, 255}));
  }
  EXPECT_EQ(Read("\0\0\x0d\x01\0\0\0\x01\x3f\xc0\0\0"s).Item<float>(), 1.5);
  EXPECT_EQ(Read("\0\0\x0c\x01\0\0\0\x01\0\0\x01\x02"s).Item<int>(), 258);
}

TEST_F(IdxTest, AGzipFileThatLacksItsChecksumIsRefusedAtAnyLength) {
  // With its header, each of these ends just before, at or just after a piece that is unzipped.
  for (const std::string& size : {"\0\x03\xff\xf7"s, "\0\x03\xff\xf8"s, "\0\x03\xff\xf9"s}) {
    const int count = 0x3ff00 + static_cast<uint8_t>(size.back());
    const std::string zipped = Gzipped("\0\0\x08\x01"s + size + std::string(count, 'x'));
    EXPECT_EQ(Read(zipped).count(), count);
    for (size_t lost = 1; lost <= 8; ++lost) {
      EXPECT_ERROR(InvalidArgument, Read(zipped.substr(0, zipped.size() - lost)), "cut short");
    }
  }
}

TEST_F(IdxTest, AGzipFileMayHaveSeveralMembersAndPadding) {
  const std::vector<int> expected = Read(two_by_three).ToVector<int>();
  const std::string joined =
      Gzipped(two_by_three.substr(0, 14)) + Gzipped("") + Gzipped(two_by_three.substr(14));
  EXPECT_EQ(Read(joined).ToVector<int>(), expected);
  EXPECT_EQ(Read(joined + std::string(512, '\0')).ToVector<int>(), expected);
  EXPECT_ERROR(InvalidArgument, Read(joined.substr(0, joined.size() - 1)), "cut short");
}

TEST_F(IdxTest, AWrongFileIsNamedWithItsFault) {
  const std::string name = (folder.path / "file").string();
  const std::string zipped = Gzipped(two_by_three);
  std::string damaged = zipped;
  damaged[damaged.size() - 6] ^= 1;  // In the checksum.
  EXPECT_ERROR(InvalidArgument, Read(two_by_three.substr(0, 17)), name, "cut short", "u8[2, 3]",
               "holds 5");
  EXPECT_ERROR(InvalidArgument, Read(two_by_three.substr(0, 9)), name, "its header");
  EXPECT_ERROR(InvalidArgument, Read(two_by_three + "x"), name, "too long");
  EXPECT_ERROR(InvalidArgument, Read(zipped.substr(0, zipped.size() - 12)), name, "cut short");
  EXPECT_ERROR(InvalidArgument, Read(damaged), name, "damaged");
  EXPECT_ERROR(InvalidArgument, Read("\0\0\x08\x03"s + std::string(12, '\xff')), name, "too large");
  EXPECT_ERROR(InvalidArgument, Read("<html>"), name, "not an IDX");
  EXPECT_ERROR(InvalidArgument, Read(""), name, "not an IDX");
  EXPECT_ERROR(InvalidArgument, Read("\0\0\x0a\x01\0\0\0\0"s), name, "type 0x0a");
  EXPECT_ERROR(InvalidArgument, TensorFile(folder.path / "no"), "No such file");
}

TEST_F(IdxTest, RowsComeFromAFileOfAnyFormat) {
  const std::shared_ptr<Device> cpu = OpenDevice("cpu");
  const Tensor values = Read(two_by_three);
  SaveNpy(folder.path / "plain", values);
  SaveSafetensors(folder.path / "named", {{{"a", Zeros(cpu, {5})}, {"b", values}}});
  const std::string by_columns = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3)}";
  const std::string turned = "\x93NUMPY\1\0"s + static_cast<char>(by_columns.size()) + '\0' +
                             by_columns + "\0\1\0\4\0\2\0\5\0\3\0\xff"s;
  for (const TensorFile& file :
       {TensorFile(folder.path / "file"), TensorFile(folder.path / "plain"),
        TensorFile(folder.path / "named", "b"),
        TensorFile(folder.Write("turned", Gzipped(turned)))}) {
    EXPECT_EQ(file.ReadRows(std::vector<int64_t>{1, 0, 1}, Tensor(cpu, {3, 3})).ToVector<int>(),
              (std::vector{4, 5, 255, 1, 2, 3, 4, 5, 255}));
    EXPECT_EQ(file.Load(cpu).ToVector<int>(), values.ToVector<int>());
    EXPECT_ERROR(OutOfRange, file.ReadRows(std::vector<int64_t>{1, 2}, Tensor(cpu, {2, 3})),
                 "no row 2");
  }
  EXPECT_ERROR(InvalidArgument, TensorFile(folder.path / "named"), "name one: a, b");
  EXPECT_ERROR(InvalidArgument, TensorFile(folder.path / "named", "c"), "no tensor \"c\"");
  EXPECT_ERROR(InvalidArgument, TensorFile(folder.path / "plain", "c"), "holds one array");
}

using LoaderTest = DeviceTest;

TEST_P(LoaderTest, AnEpochHoldsEachSampleOnceWithItsLabel) {
  std::vector<int> numbers(103);
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto on_host = [&](const Shape& shape, DType dtype) {
    return Copy(Tensor(device, shape, dtype, Place::kHost),
                Tensor::FromVector(OpenDevice("cpu"), numbers, shape));
  };
  nn::Loader loader({on_host({103, 1}, DType::kF32), on_host({103}, DType::kU8)}, 10,
                    /*shuffle_seed=*/1);
  const auto order_of = [&](int epoch) {
    // Everything is submitted before anything is read, so that slots are reused while in flight.
    std::vector<nn::Batch> batches;
    loader.StartEpoch(epoch);
    while (const auto batch = loader.Next()) {
      const auto keep = [&](const Tensor& x) {
        return Copy(Tensor(device, x.shape(), x.dtype()), x);
      };
      batches.push_back({keep(batch->inputs), keep(batch->labels)});
    }
    EXPECT_EQ(std::ssize(batches), loader.batches_per_epoch());
    std::vector<int> order;
    for (const nn::Batch& batch : batches) {
      EXPECT_EQ(batch.inputs.ToVector<int>(), batch.labels.ToVector<int>());
      for (const int label : batch.labels.ToVector<int>()) order.push_back(label);
    }
    return order;
  };
  const std::vector<int> first = order_of(0);
  EXPECT_TRUE(std::is_permutation(first.begin(), first.end(), numbers.begin(), numbers.end()));
  EXPECT_NE(first, order_of(1));
  EXPECT_EQ(first, order_of(0));
}

TEST_P(LoaderTest, FilesGiveTheSameBatchesFromAnyPosition) {
  const TempFolder folder;
  const Tensor numbers = Arange(device, 0, 23);
  SaveNpy(folder.path / "numbers", numbers);
  const TensorFile file(folder.path / "numbers");
  nn::Loader held({numbers, numbers}, 5, /*shuffle_seed=*/1);
  nn::Loader streamed(device, file, file, 5, /*shuffle_seed=*/1);
  held.StartEpoch(3);
  held.Next();
  streamed.StartEpoch(3, /*first_batch=*/1);
  for (const int64_t size : {5, 5, 5, 3}) {
    const nn::Batch batch = streamed.Next().value();
    EXPECT_EQ(batch.labels.count(), size);
    EXPECT_EQ(batch.inputs.ToVector<int>(), held.Next().value().labels.ToVector<int>());
  }
  EXPECT_FALSE(streamed.Next());
  EXPECT_ERROR(InvalidArgument, streamed.StartEpoch(0, 6), "has 5 batches");
  std::filesystem::resize_file(folder.path / "numbers", 10);
  streamed.StartEpoch(0);
  EXPECT_ERROR(InvalidArgument, streamed.Next(), "numbers: cannot read");
}

CLEAT_ON_EVERY_DEVICE(LoaderTest);

}  // namespace
}  // namespace cleat::test
