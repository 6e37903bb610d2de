#include "ir/evaluate.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "despina/ir/builder.h"
#include "ir/float_formats.h"

namespace despina::ir {
namespace {

using enum Scalar;

uint64_t on(Opcode code, Scalar scalar, uint64_t a, uint64_t b = 0, uint64_t c = 0) {
  return evaluate({code, scalar, scalar}, a, b, c);
}

TEST(Evaluate, EveryNarrowFloatSurvivesADouble) {
  for (const Scalar scalar : {F8E4, F8E5, F16, BF16}) {
    for (uint64_t bits = 0; bits >> bit_width(scalar) == 0; ++bits) {
      const double value = float_value(bits, scalar);
      if (std::isfinite(value)) {
        ASSERT_EQ(float_bits(value, scalar), bits) << name_of(scalar);
      }
    }
  }
}

TEST(Evaluate, TheFastConversionsRoundAsTheGeneralOneDoes) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 200000; ++trial) {
    // Every other one is within a step of a tie.
    const uint32_t bits = trial % 2 == 0 ? random() : (random() & ~0xFFFU) + random() % 3 - 1;
    const float value = Single::decode(bits);
    ASSERT_EQ(Half::encode(value), float_bits(value, F16)) << value;
    ASSERT_EQ(Brain::encode(value), float_bits(value, BF16)) << value;
  }
}

TEST(Evaluate, ANarrowFmaRoundsOnce) {
  // The product is a tie, which an addend far below a double's last place must break.
  const auto fma = [](double c) {
    const uint64_t factor = float_bits(17, BF16);
    return float_value(on(Opcode::Fma, BF16, factor, factor, float_bits(c, BF16)), BF16);
  };
  EXPECT_EQ(fma(0), 288);
  EXPECT_EQ(fma(1e-30), 290);
  EXPECT_EQ(fma(-1e-30), 288);
}

TEST(Evaluate, FloatsSaturateOnTheirWayToIntegers) {
  const auto convert = [](Opcode code, Scalar to, double value) {
    return evaluate({code, to, F64}, float_bits(value, F64));
  };
  EXPECT_EQ(convert(Opcode::FToS, I32, 1e10), 0x7FFFFFFFU);
  EXPECT_EQ(convert(Opcode::FToS, I64, -1e30), uint64_t{1} << 63);
  EXPECT_EQ(convert(Opcode::FToU, I64, 1e30), ~uint64_t{0});
  EXPECT_EQ(convert(Opcode::FToU, I32, -3), 0U);
  EXPECT_EQ(convert(Opcode::FToS, I32, NAN), 0U);
  EXPECT_EQ(convert(Opcode::FToS, I8, 300), 44U);
}

TEST(Evaluate, WhatTrapsOnTheHostDoesNotHere) {
  const uint64_t lowest = uint64_t{1} << 63;
  EXPECT_EQ(on(Opcode::DivS, I64, lowest, ~uint64_t{0}), lowest);
  EXPECT_EQ(on(Opcode::RemS, I64, lowest, ~uint64_t{0}), 0U);
  EXPECT_EQ(on(Opcode::RemU, I32, 7, 0), 7U);
  EXPECT_EQ(on(Opcode::Shl, I64, 1, 64), 0U);
  EXPECT_EQ(on(Opcode::ShrS, I8, 0x80, 200), 0xFFU);
}

TEST(Evaluate, NegativeZeroIsTheSmallerZero) {
  EXPECT_EQ(on(Opcode::FMin, F16, 0, 0x8000), 0x8000U);
  EXPECT_EQ(on(Opcode::FMax, F16, 0x8000, 0), 0U);
}

}  // namespace
}  // namespace despina::ir
