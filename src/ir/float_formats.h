#pragma once

#include <array>
#include <bit>
#include <cstdint>

// Conversions between bit patterns and host floats. They have no branches that a compiler cannot
// turn into selects, so loops over them vectorise.

namespace despina::ir {

struct Double {
  using Host = double;

  static double decode(uint64_t bits) { return std::bit_cast<double>(bits); }
  static uint64_t encode(double value) { return std::bit_cast<uint64_t>(value); }
};

struct Single {
  using Host = float;

  static float decode(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
  static uint64_t encode(float value) { return std::bit_cast<uint32_t>(value); }
};

struct Brain {
  using Host = float;

  static float decode(uint64_t bits) { return Single::decode(bits << 16); }

  static uint64_t encode(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : rounded;
  }
};

struct Half {
  using Host = float;

  static float decode(uint64_t bits) {
    const auto magnitude = static_cast<uint32_t>(bits & 0x7FFF);
    const uint32_t rebias = magnitude >= 0x7C00 ? 224 : 112;
    const uint32_t normal = (magnitude << 13) + (rebias << 23);
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t is_subnormal = magnitude < 0x400 ? ~0U : 0;
    const auto sign = static_cast<uint32_t>(bits & 0x8000) << 16;
    return std::bit_cast<float>(sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
  }

  static uint64_t encode(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7FFFFFFF;
    const uint32_t normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    // Beside one half, a float's last place is worth as much as a subnormal's.
    const auto beside_half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F);
    const uint32_t subnormal = beside_half - std::bit_cast<uint32_t>(0.5F);
    const uint32_t is_subnormal = magnitude < (113U << 23) ? ~0U : 0;
    const uint32_t rounded = (subnormal & is_subnormal) | (normal & ~is_subnormal);
    const uint32_t encoded = (bits >> 16 & 0x8000) | (rounded < 0x7C00 ? rounded : 0x7C00);
    return magnitude > 0x7F800000 ? 0x7FFF : encoded;
  }
};

/// E5m2 is the high byte of a half.
inline float decode_e5m2(uint64_t bits) {
  return Half::decode(bits << 8);
}

/// E4m3 is a half with the exponent's top bit clear, scaled by 256, and with one NaN.
inline float decode_e4m3(uint64_t bits) {
  const uint64_t magnitude = bits & 0x7F;
  return Half::decode((bits & 0x80) << 8 | (magnitude == 0x7F ? 0x7FFF : magnitude << 7)) * 256;
}

/// A fnuz float with so many bits of fraction.
template <int kFractionBits>
float decode_fnuz(uint64_t bits) {
  constexpr uint32_t kBias = 64 >> kFractionBits;
  constexpr float kLastPlace = 2.0F / (1 << kBias << kFractionBits);
  const auto magnitude = static_cast<uint32_t>(bits & 0x7F);
  const uint32_t normal = (magnitude << (23 - kFractionBits)) + ((127 - kBias) << 23);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * kLastPlace);
  const uint32_t size = magnitude < 1U << kFractionBits ? subnormal : normal;
  const auto sign = static_cast<uint32_t>(bits & 0x80) << 24;
  return std::bit_cast<float>(bits == 0x80 ? 0x7FFFFFFF : sign | size);
}

/// Of the low four bits.
inline double e2m1_value(uint64_t bits) {
  constexpr std::array kSizes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  return (bits & 8) != 0 ? -kSizes.at(bits & 7) : kSizes.at(bits & 7);
}

}  // namespace despina::ir
