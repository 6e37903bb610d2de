// Branches, calls, and the two functions that the driver links into any module.

#include <cstdio>
#include <cstring>

#include "step.h"

namespace executor {
namespace {

const std::vector<uint32_t>& places_of(Step& step, size_t index) {
  if (step.operands[index].kind != Operand::Kind::Label) fail("it has no label");
  return step.launch.module.labels[step.operands[index].index];
}

void branch_by_table(Step& step) {
  for (const int lane : step.lanes()) {
    step.jump(LaneMask{1} << lane, places_of(step, 1).at(static_cast<uint32_t>(step.in(0)[lane])));
  }
}

uint64_t word_at(Step& step, uint64_t address, uint32_t size, int lane) {
  const bool is_local = Step::resolve(Space::Generic, address) == Space::Local;
  uint64_t word = 0;
  std::memcpy(&word,
              is_local ? step.local(address, size, lane) : step.launch.global.reach(address, size),
              size);
  return word;
}

std::string string_at(Step& step, uint64_t address) {
  std::string text;
  while (const uint64_t letter = word_at(step, address++, 1, 0)) text += static_cast<char>(letter);
  return text;
}

void print(Step& step, const std::string& format, uint64_t values, int lane) {
  for (size_t at = 0; at < format.size(); ++at) {
    if (format[at] != '%' || format[++at] == '%') {
      std::putchar(format[at]);
      continue;
    }
    const size_t end = format.find_first_of("diuxXocpsfFeEgGaA", at);
    const char letter = format.at(end);
    const std::string part = "%" + format.substr(at, end + 1 - at);
    const bool is_float = std::strchr("fFeEgGaA", letter) != nullptr;
    const uint32_t size = is_float || part.find_first_of("lps") != std::string::npos ? 8 : 4;
    values = (values + size - 1) / size * size;
    const uint64_t word = word_at(step, values, size, lane);
    if (is_float) {
      std::printf(part.c_str(), std::bit_cast<double>(word));
    } else if (letter == 's') {
      std::printf(part.c_str(), string_at(step, word).c_str());
    } else {
      std::printf(part.c_str(), word);
    }
    values += size;
    at = end;
  }
  std::fflush(stdout);
}

void call_the_driver(Step& step, const Function& callee, int lane) {
  const auto argument = [&](size_t index) {
    const Parameter& parameter = callee.parameters.at(index);
    return word_at(step, kLocalWindow + parameter.offset, parameter.bytes, lane);
  };
  if (callee.name == "vprintf") return print(step, string_at(step, argument(0)), argument(1), lane);
  if (callee.name != "__assertfail") fail("'", callee.name, "' is not defined");
  fail("assertion failed: ", string_at(step, argument(1)), ":", argument(2), ": ",
       string_at(step, argument(0)));
}

/// The operands of a call: any results, the function, and any arguments.
size_t position_of_callee(const Instruction& call) {
  const size_t position = call.operands[0].is_list() ? 1 : 0;
  if (call.operands.at(position).kind != Operand::Kind::Function) fail("the call is indirect");
  return position;
}

void call(Step& step) {
  const size_t position = position_of_callee(step.instruction);
  const Function& callee = step.launch.module.functions[step.operands[position].index];
  if (step.at >= callee.start && step.at < callee.end) fail("the function calls itself");
  for (const int lane : step.lanes()) {
    for (size_t i = 0; i < callee.parameters.size(); ++i) {
      const auto [offset, bytes] = callee.parameters[i];
      const uint64_t given =
          step.in(step.elements(position + 1, callee.parameters.size())[i])[lane];
      std::memcpy(step.local(offset, bytes, lane), step.local(given, bytes, lane), bytes);
    }
    step.warp.registers[callee.return_register][lane] = step.at;
    if (!callee.is_defined) call_the_driver(step, callee, lane);
  }
  if (callee.is_defined) step.jump(step.active, callee.start);
}

void leave(Step& step) {
  step.leaving = step.active;
  if (step.operands.empty() || step.operands[0].kind != Operand::Kind::Function) return;
  const Module& module = step.launch.module;
  const Function& callee = module.functions[step.operands[0].index];
  for (const int lane : step.lanes()) {
    const auto caller = static_cast<uint32_t>(step.warp.registers[callee.return_register][lane]);
    const std::vector<Operand>& wanted = module.instructions[caller].operands[0].items;
    for (size_t i = 0; i < wanted.size(); ++i) {
      const auto [offset, bytes] = callee.results.at(i);
      const uint64_t target = step.in(wanted[i])[lane];
      std::memcpy(step.local(target, bytes, lane), step.local(offset, bytes, lane), bytes);
    }
    step.jump(LaneMask{1} << lane, caller + 1);
  }
}

/// Without `.maxnreg` the assembler chooses the first limit, so nothing can be checked.
void set_register_limit(Step& step, bool grows) {
  const uint32_t wanted = step.uniform(0);
  if (wanted < 24 || wanted > 256 || wanted % 8 != 0) fail("no thread has ", wanted, " registers");
  uint32_t& limit = step.warp.register_limit;
  if (limit == 0) return;
  if (grows ? wanted < limit : wanted > limit) fail("the warp has ", limit, " registers");
  step.is_blocked = wanted > limit + step.block.spare_registers;
  if (step.is_blocked) return;
  step.block.spare_registers += limit - wanted;
  limit = wanted;
}

}  // namespace

Decoded decode_control(Mnemonic& mnemonic) {
  const std::string_view name = mnemonic.name();
  if (name == "bra" || name == "brx" || name == "call" || name == "ret") mnemonic.take("uni");
  if (name == "bra") {
    return Behaviour{[](Step& step) { step.jump(step.active, places_of(step, 0)[0]); }, 1};
  }
  if (name == "brx" && mnemonic.take("idx")) return Behaviour{branch_by_table, 2};
  if (name == "call") return Behaviour{call, 1};
  if (name == "ret" || name == "exit") return Behaviour{leave};
  if (name == "trap") return Behaviour{[](Step&) { fail("the kernel has trapped"); }};
  if (name == "nanosleep" && mnemonic.take("u32")) return no_effect();
  // Launches do not overlap.
  if (name == "griddepcontrol" && !mnemonic.take_any({"wait", "launch_dependents"}).empty()) {
    return no_effect();
  }
  if (name != "setmaxnreg") return std::nullopt;
  const bool grows = mnemonic.take_any({"inc", "dec"}) == "inc";
  mnemonic.require({"sync", "aligned", "u32"});
  return Behaviour{[=](Step& step) { set_register_limit(step, grows); }, 1,
                   Behaviour::Meeting::WholeWarp};
}

}  // namespace executor
