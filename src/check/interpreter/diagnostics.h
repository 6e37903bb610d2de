#pragma once

#include <span>
#include <string>

#include "check/interpreter/faults.h"
#include "check/interpreter/tiles.h"

// The operations that speak to the user: hints and promises that are tested, and printing.

namespace despina::check::interpreter {

void check_hint(const ir::Op& hint, const Operand& value, ProgramNumber program, Faults& faults);

/// For Assert and Assume.
void check_condition(const ir::Op& op, const Operand& condition, ProgramNumber program,
                     Faults& faults);

/// What a Position gives. It reports to `faults` unless that is null.
uint64_t checked_position(const ir::Op& op, const Operand& index, ProgramNumber program,
                          Faults* faults);

/// The line that Print gives for one element.
std::string printed_line(const ir::Op& print, std::span<const Operand> values, size_t index,
                         const Grid& program);

}  // namespace despina::check::interpreter
