// NVIDIA does not document the format. These offsets are those that nvcc 11 to 13 write.

#include "toolchain/inspect/gpu_code.h"

namespace despina::toolchain {
namespace {

constexpr uint64_t kFatMagic = 0xba55ed50;
constexpr uint64_t kFatHeaderSize = 16;
constexpr uint64_t kFatAlignment = 8;
constexpr uint64_t kEntryHeaderSize = 48;
constexpr uint64_t kPtxEntry = 1;
constexpr uint64_t kCubinEntry = 2;
constexpr uint64_t kForOneGpu = 1 << 20;
constexpr uint64_t kForAFamily = 1 << 21;

std::set<GpuCode> code_among(FileRange entries) {
  std::set<GpuCode> found;
  while (entries.size() >= kEntryHeaderSize) {
    const std::string header = entries.head(kEntryHeaderSize);
    const auto field = [&](int at, int width) { return number_at(header, at, width); };
    if (field(4, 4) < kEntryHeaderSize) break;
    GpuCode code{.capability = static_cast<int>(field(28, 2))};
    if ((field(40, 8) & kForOneGpu) != 0) code.suffix = 'a';
    if ((field(40, 8) & kForAFamily) != 0) code.suffix = 'f';
    if (field(0, 2) == kPtxEntry) {
      code.ptx = {static_cast<int>(field(26, 2)), static_cast<int>(field(24, 2))};
    }
    if (field(0, 2) == kPtxEntry || field(0, 2) == kCubinEntry) found.insert(code);
    entries = entries.from(field(4, 4)).from(field(8, 8));
  }
  return found;
}

}  // namespace

std::map<std::set<GpuCode>, int> gpu_code_in(const ElfFile& library) {
  std::map<std::set<GpuCode>, int> counts;
  FileRange rest = library.section(".nv_fatbin");
  while (rest.size() >= kFatHeaderSize) {
    const std::string header = rest.head(kFatHeaderSize);
    if (number_at(header, 0, 4) != kFatMagic) {
      // The linker pads between object files.
      if (number_at(header, 0, 8) != 0) break;
      rest = rest.from(kFatAlignment);
      continue;
    }
    const FileRange entries = rest.slice(kFatHeaderSize, number_at(header, 8, 8));
    if (const std::set<GpuCode> code = code_among(entries); !code.empty()) ++counts[code];
    rest = rest.from(kFatHeaderSize + entries.size());
  }
  return counts;
}

}  // namespace despina::toolchain
