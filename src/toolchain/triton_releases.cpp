#include "toolchain/triton_releases.h"

#include "toolchain/text.h"

namespace despina::toolchain {

int first_for_second_ptxas(Version triton, std::string_view compiler_source) {
  std::string_view chooser = after(compiler_source, "def get_ptxas(");
  chooser = chooser.substr(0, chooser.find("\ndef "));
  if (!chooser.empty() && !contains(chooser, "blackwell")) return 0;
  for (const std::string_view test : {"arch < ", "arch >= "}) {
    const int capability = version_after(chooser, test).major;
    if (capability != 0) return capability;
  }
  const Version release = triton.without_patch();
  if (release >= Version{3, 9}) return 90;
  return release >= Version{3, 6} || release == Version{3, 3} ? 100 : 0;
}

Version newest_ptxas_for(Version triton) {
  if (triton < Version{3, 2}) return {12, 5};
  if (triton < Version{3, 3}) return {12, 6};
  if (triton < Version{3, 5}) return {12, 9};
  return {1000};
}

}  // namespace despina::toolchain
