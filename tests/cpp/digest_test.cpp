// SHA-256 against the examples that NIST publishes for FIPS 180.

#include "support/digest.h"

#include <gtest/gtest.h>

namespace despina::support {
namespace {

std::string sha256(std::string_view bytes) {
  return hex(Hasher().append(bytes).finish());
}

TEST(Digest, MatchesThePublishedValues) {
  EXPECT_EQ(sha256(""), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
            "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
}

TEST(Digest, TakesAMillionBytesInPiecesOfAnySize) {
  for (const size_t size : {1, 40, 64, 125, 1'000'000}) {
    Hasher hasher;
    const std::string piece(size, 'a');
    for (size_t done = 0; done < 1'000'000; done += size) hasher.append(piece);
    EXPECT_EQ(hex(hasher.finish()),
              "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
  }
}

}  // namespace
}  // namespace despina::support
