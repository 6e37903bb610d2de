#include "support/digest.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace despina::support {
namespace {

/// FIPS 180-4 takes its constants from the fractional bits of the roots of the first primes.
struct Constants {
  std::array<uint32_t, 8> initial{};
  std::array<uint32_t, 64> rounds{};

  Constants() {
    const auto fraction = [](double root) {
      return static_cast<uint32_t>(std::ldexp(root - std::floor(root), 32));
    };
    size_t found = 0;
    for (int number = 2; found < rounds.size(); ++number) {
      int divisor = 2;
      while (number % divisor != 0) ++divisor;
      if (divisor != number) continue;
      if (found < initial.size()) initial[found] = fraction(std::sqrt(number));
      rounds[found++] = fraction(std::cbrt(number));
    }
  }
};

const Constants& constants() {
  static const Constants table;
  return table;
}

}  // namespace

std::string hex(const Digest& digest) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : digest) {
    text += kDigits[byte >> 4];
    text += kDigits[byte & 15];
  }
  return text;
}

Hasher::Hasher() : state_(constants().initial) {}

Hasher& Hasher::add(int64_t number) {
  // Seven bits to a byte, since nearly all numbers in a kernel are small.
  std::array<char, 10> bytes{};
  size_t count = 0;
  auto rest = static_cast<uint64_t>(number);
  for (; rest >= 0x80; rest >>= 7) bytes[count++] = static_cast<char>(rest | 0x80);
  bytes[count++] = static_cast<char>(rest);
  return append({bytes.data(), count});
}

Hasher& Hasher::add(std::string_view text) {
  return add(static_cast<int64_t>(text.size())).append(text);
}

Hasher& Hasher::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t used = length_ % block_.size();
    const size_t count = std::min(bytes.size(), block_.size() - used);
    std::memcpy(block_.data() + used, bytes.data(), count);
    bytes.remove_prefix(count);
    length_ += count;
    if (used + count == block_.size()) compress();
  }
  return *this;
}

Digest Hasher::finish() const {
  Hasher last = *this;
  last.append("\x80");
  while (last.length_ % block_.size() != 56) last.append({"\0", 1});
  for (int shift = 56; shift >= 0; shift -= 8) {
    const auto byte = static_cast<char>((length_ * 8) >> shift);
    last.append({&byte, 1});
  }
  Digest digest;
  for (size_t i = 0; i < digest.size(); ++i) {
    digest[i] = static_cast<uint8_t>(last.state_[i / 4] >> (24 - 8 * (i % 4)));
  }
  return digest;
}

void Hasher::compress() {
  using std::rotr;
  std::array<uint32_t, 64> schedule{};
  for (size_t i = 0; i < block_.size(); ++i) schedule[i / 4] = schedule[i / 4] << 8 | block_[i];
  for (size_t i = 16; i < schedule.size(); ++i) {
    const uint32_t far = schedule[i - 15];
    const uint32_t near = schedule[i - 2];
    schedule[i] = schedule[i - 16] + (rotr(far, 7) ^ rotr(far, 18) ^ (far >> 3)) + schedule[i - 7] +
                  (rotr(near, 17) ^ rotr(near, 19) ^ (near >> 10));
  }
  const auto& rounds = constants().rounds;
  auto [a, b, c, d, e, f, g, h] = state_;
  for (size_t i = 0; i < rounds.size(); ++i) {
    const uint32_t choice = (e & f) ^ (~e & g);
    const uint32_t majority = (a & b) ^ (a & c) ^ (b & c);
    const uint32_t first =
        h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + choice + rounds[i] + schedule[i];
    const uint32_t second = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + majority;
    h = g;
    g = f;
    f = e;
    e = d + first;
    d = c;
    c = b;
    b = a;
    a = first + second;
  }
  const std::array<uint32_t, 8> mixed = {a, b, c, d, e, f, g, h};
  for (size_t i = 0; i < state_.size(); ++i) state_[i] += mixed[i];
}

}  // namespace despina::support
