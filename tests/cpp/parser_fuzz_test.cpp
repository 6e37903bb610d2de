// Damages valid IR at random. Whatever the parser still takes must print back to the same, and run
// in checked mode; the rest must be refused with an error. The sanitizers judge everything else.

#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "check/interpret.h"
#include "despina/ir/text.h"
#include "despina/ir/verify.h"
#include "opt/optimise.h"
#include "samples.h"

namespace despina {
namespace {

using Tokens = std::vector<std::string>;

Tokens tokens_of(std::string_view text) {
  const auto is_word = [](char c) { return std::isalnum(c) != 0 || c == '.' || c == '_'; };
  Tokens tokens;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at == 0 || !is_word(text[at]) || !is_word(text[at - 1])) tokens.emplace_back();
    tokens.back() += text[at];
  }
  return tokens;
}

class Mutator {
 public:
  Mutator() {
    for (int code = 0; code < ir::kOpcodeCount; ++code) {
      mnemonics_.emplace_back(ir::info(static_cast<ir::Opcode>(code)).mnemonic);
    }
  }

  std::string next() {
    Tokens tokens = tokens_of(test::kSamples[below(test::kSamples.size())]);
    for (size_t count = 1 + below(2); count > 0; --count) mutate(tokens);
    std::string text;
    for (const std::string& token : tokens) text += token;
    return below(50) == 0 ? text.substr(0, below(text.size())) : text;
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }
  const std::string& one_of(const Tokens& choices) { return choices[below(choices.size())]; }

  void mutate(Tokens& tokens) {
    std::string& token = tokens[below(tokens.size())];
    // Keeping a token's kind gets most texts past the syntax, to the verifier.
    if (std::ranges::count(mnemonics_, token) != 0) {
      token = one_of(mnemonics_);
    } else if (std::ranges::count(scalars_, token) != 0) {
      token = one_of(scalars_);
    } else if (!token.empty() && std::isdigit(static_cast<unsigned char>(token[0])) != 0) {
      token = below(3) == 0 ? one_of(odd_numbers_) : std::to_string(below(20));
    } else if (below(3) == 0) {
      token = below(2) == 0 ? "" : std::string(1, static_cast<char>(below(256)));
    } else {
      token = one_of(tokens);
    }
  }

  std::mt19937 random_{0};
  Tokens mnemonics_;
  Tokens scalars_ = {"i1", "i8", "i16", "i32", "i64", "f8e4", "f16", "bf16", "f32", "f64", "ptr"};
  Tokens odd_numbers_ = {"-1", "2147483647", "-9223372036854775808", "1e40", "1x1", "0x", "1024"};
};

void run_checked(const ir::Function& function) {
  std::vector<uint64_t> memory(128, 0x3C003C003C003C00);
  const auto begin = reinterpret_cast<uintptr_t>(memory.data());
  std::vector<uint64_t> arguments;
  for (const ir::Value parameter : function.body.arguments) {
    arguments.push_back(function.scalar(parameter) == ir::Scalar::Ptr ? begin : 3);
  }
  const std::vector<Storage> storage(arguments.size(), {begin, begin + 8 * memory.size()});
  const auto give_up = [] { throw KernelFault("it runs too long"); };
  try {
    check::interpret(function, {{2, 1, 1}, arguments, storage, give_up},
                     {.checked = true, .warn = [](auto&) {}, .print = [](auto) {}});
  } catch (const SourceError&) {
    // A failed assertion, say, or a name that libdevice lacks.
  }
}

TEST(ParserFuzz, DamagedTextIsRefusedOrSound) {
  const char* const wanted = std::getenv("DESPINA_FUZZ_TEXTS");
  const int texts = wanted != nullptr ? std::atoi(wanted) : 10000;
  Mutator mutator;
  int accepted = 0;
  for (int trial = 0; trial < texts; ++trial) {
    const std::string text = mutator.next();
    SCOPED_TRACE(text);
    ir::Function function;
    try {
      function = ir::parse(text);
    } catch (const CompileError&) {
      continue;
    }
    ++accepted;
    const std::string printed = ir::print(function, ir::Locations::Print);
    ASSERT_EQ(ir::print(ir::parse(printed), ir::Locations::Print), printed);
    if (function.level() != ir::Level::Tile) continue;
    ASSERT_NO_THROW(run_checked(function));
    try {
      opt::optimise(function);
    } catch (const CompileError&) {
      continue;
    }
    ASSERT_NO_THROW(ir::verify(function));
  }
  EXPECT_GT(accepted, texts / 50);
}

}  // namespace
}  // namespace despina
