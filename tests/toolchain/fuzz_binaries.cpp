// Feeds arbitrary bytes to the readers of binaries. Built with -fsanitize=fuzzer and
// -DDESPINA_LIBFUZZER it is a libFuzzer target; otherwise `fuzz COUNT SEED...` mutates each seed.

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "toolchain/inspect/binary.h"
#include "toolchain/inspect/gpu_code.h"
#include "toolchain/load/image.h"

namespace {

using namespace despina::toolchain;

/// Returns whether the readers accepted the bytes.
bool inspect(std::string_view bytes) {
  static const int descriptor = ::memfd_create("input", 0);
  if (::ftruncate(descriptor, 0) != 0 ||
      ::pwrite(descriptor, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    std::abort();
  }
  try {
    const FileRange file(descriptor);
    Image(file).defines({.hash = symbol_hash("LLVMContextCreate")});
    inspect_binary(file, Depth::kConstants);
    if (!ElfFile::has_magic(bytes)) return true;
    ElfFile(file).code_of("LLVMContextCreate", 16);
    gpu_code_in(ElfFile(file));
    return true;
  } catch (const BadFile&) {
    return false;
  }
}

}  // namespace

#ifdef DESPINA_LIBFUZZER

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  inspect({reinterpret_cast<const char*>(data), size});
  return 0;
}

#else

namespace {

/// Headers and tables lie near the two ends of a file, so most changes go there.
std::string mutated(std::string bytes, std::mt19937& random) {
  constexpr std::array<char, 6> kEdgeValues = {0, 1, 2, '\x7f', '\x80', '\xff'};
  for (unsigned changes = 1 + random() % 8; changes > 0; --changes) {
    const size_t reach = std::min<size_t>(bytes.size(), size_t{64} << random() % 8);
    const size_t offset = random() % reach;
    const size_t at = random() % 2 == 0 ? offset : bytes.size() - 1 - offset;
    const size_t width = std::min(size_t{1} << random() % 4, bytes.size() - at);
    const char value = random() % 2 == 0 ? kEdgeValues[random() % kEdgeValues.size()]
                                         : static_cast<char>(random());
    bytes.replace(at, width, width, value);
  }
  if (random() % 16 == 0) bytes.resize(random() % bytes.size());
  return bytes;
}

}  // namespace

int main(int count, char** arguments) {
  std::mt19937 random;
  int accepted = 0;
  int refused = 0;
  for (int index = 2; index < count; ++index) {
    const std::string seed = text_of(arguments[index]);
    for (int round = std::atoi(arguments[1]); round > 0; --round) {
      ++(inspect(mutated(seed, random)) ? accepted : refused);
    }
  }
  std::printf("%d %d\n", accepted, refused);
}

#endif
