#include <cstdlib>

#include "cleat/device_spec.pb.h"
#include "support/devices.h"
#include "support/temp_folder.h"

namespace cleat::test {
namespace {

// In UTF-16 or UTF-32, by `width`, with a byte-order mark.
std::string Wide(const std::u16string& text, int width, bool little_endian) {
  std::string bytes;
  for (const uint32_t unit : u"\ufeff" + text) {
    for (int i = 0; i < width; ++i) {
      bytes += static_cast<char>(unit >> 8 * (little_endian ? i : width - 1 - i));
    }
  }
  return bytes;
}

TEST(OpenDevice, TakesShortNamesAndTheEnvironmentsDefault) {
  EXPECT_EQ(OpenDevice("cpu")->id(), -1);
  EXPECT_EQ(OpenDevice(" OpenCL ")->id(), 0);
  EXPECT_EQ(OpenDevice("opencl:0")->id(), 0);
  EXPECT_EQ(OpenDevice("auto")->id(), ListDevices().at(1).type == "GPU" ? 0 : -1);
  setenv("CLEAT_DEVICE", "cpu { threads: 3 }", 1);
  EXPECT_EQ(OpenDevice()->spec().cpu().threads(), 3U);
  setenv("CLEAT_DEVICE", "tpu", 1);
  EXPECT_ERROR(InvalidArgument, OpenDevice(), "CLEAT_DEVICE \"tpu\"", "opencl:N");
  unsetenv("CLEAT_DEVICE");
}

TEST(OpenDevice, EveryListedDeviceOpensByItsSpecAndByItsFilledInSpec) {
  for (const DeviceInfo& info : ListDevices()) {
    const auto device = OpenDevice(info.spec);
    EXPECT_EQ(device->info().name, info.name);
    EXPECT_EQ(OpenDevice(device->spec())->id(), device->id());
  }
}

TEST(OpenDevice, ASpecThatMatchesNothingListsWhatExists) {
  const DeviceInfo first = ListDevices().at(1);
  EXPECT_ERROR(InvalidArgument, OpenDevice("opencl { name: 'abacus' }"), "abacus", "cpu",
               "opencl:0", first.name);
  EXPECT_ERROR(InvalidArgument, OpenDevice("opencl:99"), "index 99", first.name);
}

TEST(OpenDevice, LetsTheCallerAdjustTheSpec) {
  const auto device = OpenDevice("cpu { threads: 3 }", [](DeviceSpec& spec) { spec.set_seed(7); });
  EXPECT_EQ(device->spec().cpu().threads(), 3U);
  EXPECT_EQ(device->rand_state().seed, 7U);
}

TEST(MatchingDevices, BeginWithTheOneThatTheSpecOpens) {
  DeviceSpec spec;
  EXPECT_TRUE(MatchingDevices(spec).empty());
  spec.mutable_opencl();
  const std::vector<DeviceInfo> all = MatchingDevices(spec);
  EXPECT_EQ(all.at(0).spec, "opencl:0");
  spec.mutable_opencl()->set_index(1);
  EXPECT_EQ(MatchingDevices(spec).size(), all.size() - 1);
}

TEST(ResolveSpec, ChecksTheSettingsAndTakesPathsFromTheFile) {
  DeviceSpec spec;
  ResolveSpec(spec, "/jobs/mine");
  EXPECT_EQ(spec.backend_case(), DeviceSpec::BACKEND_NOT_SET);
  spec.mutable_opencl()->set_tuning_table("table");
  ResolveSpec(spec, "/jobs/mine");
  EXPECT_EQ(spec.opencl().tuning_table(), "/jobs/table");
  spec.set_memory_limit("much");
  EXPECT_ERROR(InvalidArgument, ResolveSpec(spec, "/jobs/mine"), "memory_limit");
}

TEST(DefaultCpuThreads, IsWhatTheCpuTakes) {
  EXPECT_EQ(DefaultCpuThreads(), OpenDevice("cpu")->spec().cpu().threads());
  EXPECT_ERROR(InvalidArgument, DefaultCpuThreads(0), "at least 1");
}

TEST(SpecFile, ReadsTheSameHoweverItWasSaved) {
  const TempFolder folder;
  const std::string plain = "# c\nopencl {\n\tgemm: CLBLAST\n}\nseed: 10\nmemory_limit: \"4 MB\"";
  const std::u16string wide = u"# é 漢\r\n" + std::u16string(plain.begin(), plain.end());
  const std::vector<std::string> forms = {
      plain,
      "\xef\xbb\xbf" + plain,
      "# Latin-1, as a comment may be: \xe9\n" + plain,
      Wide(wide, 2, true),
      Wide(wide, 2, false),
      Wide(wide, 4, true),
      Wide(wide, 4, false),
      "# c\ropencl { gemm: clblast }\rseed: 10\rmemory_limit: '4mb'\r",
      "# c\r\nopencl: < gemm: 1; >,\r\nseed: 10, memory_limit: '4000000'\r\n",
      R"({"opencl": {"gemm": "CLBLAST", "name": null}, "seed": "10", "memoryLimit": "4 MB"})",
      R"({"opencl": {"gemm": "ClBlast", "program_cache": "\/"}, "seed": 1.0e1, "memory_limit": "4 MB"})"};
  for (const std::string& form : forms) {
    const auto device = OpenDevice(folder.Write("spec.txtpb", form));
    EXPECT_EQ(device->spec().opencl().gemm(), DeviceSpec::Opencl::CLBLAST) << form;
    EXPECT_EQ(device->spec().seed(), 10U) << form;
    EXPECT_EQ(device->memory_stats().limit, 4'000'000U) << form;
  }
}

TEST(SpecFile, MayHaveAnyExtension) {
  const TempFolder folder;
  for (const char* name : {"a b.textproto", "é.TXTPB", "a.pbtxt", "a.Prototxt", "a.JSON", "a"}) {
    EXPECT_EQ(OpenDevice(folder.Write(name, "cpu {} seed: 3"))->spec().seed(), 3U);
    EXPECT_EQ(OpenDevice(folder.Write(name, R"({"cpu": {}, "seed": 4})"))->spec().seed(), 4U);
  }
}

TEST(SpecFile, AMistakeGivesFileLineAndCause) {
  const TempFolder folder;
  const std::vector<std::vector<std::string>> cases = {
      {"cpu {}\nsead: 1", ":2:", "no field \"sead\"", "did you mean seed?"},
      {"cpu { Thread: 1 }", ":1:", "did you mean threads?"},
      {"cpu {} memory: 1", ":1:", "did you mean memory_limit?"},
      {"cpu { abacus: 1 }", ":1:", "\"abacus\"; it has threads, gemm"},
      {"cpu {}\nmemory_limit: '1,5 GB'", ":2:", "use a decimal point"},
      {"opencl {\n\n  type: FPGA }", ":3:", "opencl.type", "GPU, CPU, ACCELERATOR", "FPGA"},
      {"opencl { type: 7 }", ":1:", "opencl.type", "got 7"},
      {"opencl {\nindex: 0\nindex: 2 }", ":3:", "index is given twice"},
      {"cpu {}\nopencl {}", ":2:", "cpu and opencl exclude each other"},
      {"cpu {\n threads: 0 }", ":2:", "cpu.threads", "from 1 to 1024"},
      {"cpu { threads: -1 }", ":1:", "whole number", "got -1"},
      {"cpu {}\nseed: 1.5", ":2:", "whole number", "got 1.5"},
      {"cpu {}\nseed: 010", ":2:", "must not start with 0"},
      {"cpu {}\nseed: 08", ":2:", "must not start with 0"},
      {"cpu {}\nseed: 1,000", ":2:", "comma"},
      {"cpu {}\nmemory_limit: 4GB", ":2:", "in quotes"},
      {"cpu {}\n\nmemory_limit: \"4 parsecs\"", ":3:", "memory_limit", "4 parsecs"},
      {"cpu {}\nmemory_limit: “4 GB”", ":2:", "curly quote"},
      {"cpu {}\n// why", ":2:", "comments start with #"},
      {"seed: 1\ncpu {\n", ":2:", "opened on line 2 has no }"},
      {"# nothing\n", ":1:", "names no device"},
      {"cpu {}\nversion: 2", ":2:", "upgrade cleat"},
      {"\nopencl { name: 'abacus' }", ":2:", "no device has"},
      {"{\"cpu\": {\n\"threads\": true}}", ":2:", "cpu.threads", "got true"},
      {std::string("c\0p\0u\0", 6), ":", "UTF-16"},
      {Wide(u"cpu {}\r\n# \xd800 ", 2, true), ":2:", "not valid UTF-16LE"},
      {Wide(u"cpu {}", 2, false) + "x", ":1:", "not valid UTF-16BE"},
      {Wide(u"cpu {}\n\n# \xdc00", 4, true), ":3:", "not valid UTF-32LE"},
      {"cpu {}\n\xa0seed: 1", ":2:", "not ASCII"},
      {std::string(2 << 20, '#'), ":", "at most 1 MiB"}};
  for (std::vector<std::string> parts : cases) {
    const std::string path = folder.Write("spec.textproto", parts[0]);
    parts.erase(parts.begin());
    parts[0] = path + parts[0];
    EXPECT_TRUE(MessageHas(MessageOf<InvalidArgument>([&] { OpenDevice(path); }), parts));
  }
}

TEST(SpecFile, TheExamplesOpenOrSayThatTheirDeviceIsMissing) {
  for (const auto& file : std::filesystem::directory_iterator(CLEAT_SOURCE_DIR "/examples/specs")) {
    const std::string message =
        MessageOf<InvalidArgument>([&] { OpenDevice(file.path().string()); });
    EXPECT_TRUE(MessageHas(message, {"nothing was thrown"}) ||
                MessageHas(message, {"no device has"}))
        << message;
  }
}

}  // namespace
}  // namespace cleat::test
