// printf, with each value read as the GPU's library reads it.

#include <algorithm>
#include <bit>
#include <cstdio>
#include <string>

#include "check/simulator/program.h"

namespace despina::check::simulator {
namespace {

template <typename Argument>
std::string formatted(const std::string& specification, Argument argument) {
  const int length = std::snprintf(nullptr, 0, specification.c_str(), argument);
  std::string text(std::max(length, 0), '\0');
  std::snprintf(text.data(), text.size() + 1, specification.c_str(), argument);
  return text;
}

/// `specification` runs from the percent sign to the conversion's letter.
std::string converted(std::string specification, uint64_t bits, ir::Scalar scalar) {
  const char conversion = specification.back();
  const bool is_long = specification.find('l') != std::string::npos;
  std::erase_if(specification, [](char c) { return c == 'l' || c == 'h'; });
  const auto is_one_of = [&](std::string_view letters) {
    return letters.find(conversion) != std::string_view::npos;
  };
  if (is_one_of("aAeEfFgG") && scalar == ir::Scalar::F64) {
    return formatted(specification, std::bit_cast<double>(bits));
  }
  if (conversion == 'p' && ir::bit_width(scalar) == 64) return formatted("0x%llx", bits + 0ULL);
  if (!is_one_of("diouxXc") || ir::bit_width(scalar) != (is_long ? 64 : 32)) {
    throw KernelFault("the printf format '" + specification + "' does not take an " +
                      std::string(ir::name_of(scalar)));
  }
  if (!is_long) return formatted(specification, static_cast<uint32_t>(bits));
  return formatted(specification.insert(specification.size() - 1, "ll"), bits + 0ULL);
}

std::string line_of(const Program& program, const Warp& warp, const ir::Op& op, int lane) {
  const std::string& format = op.text;
  std::string line;
  size_t next = 1;
  for (size_t at = 0; at < format.size(); ++at) {
    if (format[at] != '%') {
      line += format[at];
      continue;
    }
    const size_t end = format.find_first_not_of("+-# .0123456789lh", at + 1);
    const bool is_percent = end != std::string::npos && format[end] == '%';
    if (end == std::string::npos || (!is_percent && next == op.operands.size())) {
      throw KernelFault("a printf format asks for more values than it is given");
    }
    if (is_percent) {
      line += '%';
    } else {
      const ir::Value value = op.operands[next++];
      line += converted(format.substr(at, end + 1 - at), warp[value][lane],
                        program.function.scalar(value));
    }
    at = end;
  }
  return line;
}

}  // namespace

void run_print(Program& program, Warp& warp, const ir::Op& op) {
  for (const int lane : warp.active.where(warp[op.operands[0]])) {
    std::fputs(line_of(program, warp, op, lane).c_str(), stdout);
  }
  std::fflush(stdout);
}

}  // namespace despina::check::simulator
