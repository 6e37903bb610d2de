#include "despina/ir/text.h"

#include <gtest/gtest.h>

#include <string>

#include "despina/ir/verify.h"
#include "samples.h"

namespace despina::ir {
namespace {

std::string complaint_about(const std::string& text) {
  try {
    parse(text);
  } catch (const CompileError& error) {
    return error.what();
  }
  return "none";
}

std::string kernel_of(const std::string& lines) {
  return "kernel \"k\" (%p: ptr \"p\", %n: i32 \"n\", %x: f32 \"x\", %b: i1 \"b\") {\n"
         "%t: i32[4x2] = const [1]\n" +
         lines + "\nyield\n}";
}

TEST(Text, PrintsWhatItParsed) {
  for (const std::string_view sample : test::kSamples) {
    EXPECT_EQ(print(parse(sample), Locations::Print), sample);
  }
}

TEST(Text, ReadsAFileAsEditorsSaveIt) {
  std::string saved = "\xEF\xBB\xBF; a comment\r\n";
  for (const char character : test::kSamples[1]) {
    saved += character == '\n' ? "\r\n\t" : std::string(1, character);
  }
  EXPECT_EQ(print(parse(saved)), test::kSamples[1]);
}

TEST(Text, ReadsAStoredTrapAsAnAssertion) {
  const std::string meant = "%1: i1 = const [1]\n%2: i1 = xor %b, %1\nassert %2 \"trap\"";
  EXPECT_EQ(print(parse(kernel_of("trap_if %b"))), print(parse(kernel_of(meant))));
}

TEST(Text, SaysWhatIsWrong) {
  const std::pair<std::string, std::string> cases[] = {
      {"%y: i32 = plus %n, %n", "line 3 of the IR: no operation is called 'plus'"},
      {"%y: i32 = add %n, %z", "%z is not defined"},
      {"%n: i32 = const [0]", "%n is defined twice"},
      {"%y: i32[0] = iota [0]", "must be positive"},
      {"%y: i32 = const [99999999999999999999]", "bad number"},
      {"assert %b \"open", "not closed"},
      {"%y: i32 = add %y, %n", "not defined here"},
      {"if %b {\n%y: i32 = abs %n\nyield\n} {\nyield\n}\n%z: i32 = abs %y", "not defined here"},
      {"%y: i32 = if %b {\nyield %n\n} {\nyield %x\n}", "yields the wrong types"},
      {"yield", "yield must come last"},
      {"%y: i32 = add %n", "wrong number of operands"},
      {"%y: f32 = add %x, %x", "operands have the wrong types"},
      {"%y: i1[4] = cmp %n, %n [eq]", "shapes differ"},
      {"%y: i1 = fcmp %x, %x [7]", "no such attribute value"},
      {"%y: i8 = const [0x100]", "not zero-extended"},
      {"%y: i16 = sext %n", "must widen"},
      {"%y: i32[4x4] = broadcast %t", "only axes of size 1 grow"},
      {"%y: i32[4x2] = permute %t [1, 0]", "not so permuted"},
      {"%y: i32[4x2] = dot %t, %t, %t [ieee, 0]", "M, N or K differs"},
      {"%y: f32 = atomic %p, %b, %x [xor, relaxed, device]", "wrong type for this kind"},
      {"%y: i32 = thread_id", "another level"},
      {"barrier @5", "no such location"},
  };
  for (const auto& [lines, expected] : cases) {
    const std::string complaint = complaint_about(kernel_of(lines));
    EXPECT_NE(complaint.find(expected), std::string::npos) << lines << " gave " << complaint;
  }
}

TEST(Text, RefusesEndlessNesting) {
  std::string lines;
  for (int depth = 0; depth < 100000; ++depth) lines += "if %b {\n";
  EXPECT_NE(complaint_about(kernel_of(lines)).find("nest deeper"), std::string::npos);
}

TEST(Verify, QuotesAnOperationWhoseOperandIsMissing) {
  Function function = parse(kernel_of("%y: i32 = abs %n"));
  function.body.ops[1].operands[0] = Value{};
  try {
    verify(function);
    FAIL();
  } catch (const InternalError& error) {
    EXPECT_NE(std::string(error.what()).find("abs %none"), std::string::npos);
  }
}

}  // namespace
}  // namespace despina::ir
