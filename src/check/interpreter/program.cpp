#include "check/interpreter/program.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>

#include "check/interpreter/diagnostics.h"
#include "despina/ir/builder.h"
#include "ir/evaluate.h"

namespace despina::check::interpreter {
namespace {

using ir::Opcode;

constexpr size_t kWorkBetweenPolls = size_t{1} << 24;
/// An instruction costs about as much as this many elements.
constexpr size_t kWorkOfInstruction = 32;
/// A loop that counts its tries never looks stuck, so it gives way after this many.
constexpr int kPollsInTurn = 64;

template <size_t kBytes>
void load_lanes(ConstElements pointers, ConstElements mask, ConstElements other, Elements result) {
  for (size_t lane = 0; lane < pointers.size(); ++lane) {
    result[lane] = at(mask, lane) != 0 ? read_memory(pointers[lane], kBytes) : at(other, lane);
  }
}

template <size_t kBytes>
void store_lanes(ConstElements pointers, ConstElements mask, ConstElements values) {
  for (size_t lane = 0; lane < pointers.size(); ++lane) {
    if (at(mask, lane) != 0) write_memory(pointers[lane], kBytes, at(values, lane));
  }
}

constexpr std::array kLoaders = {load_lanes<1>, load_lanes<2>, load_lanes<4>, load_lanes<8>};
constexpr std::array kStorers = {store_lanes<1>, store_lanes<2>, store_lanes<4>, store_lanes<8>};

/// A For's bounds, mirrored if it counts down so that it seems to count up.
struct Ascent {
  Ascent(const ir::ScalarOp& loop, uint64_t index_bits, uint64_t stop_bits, uint64_t step_bits) {
    const int64_t mirror = loop.attribute != 0 ? -1 : 0;
    index = ir::sign_extended(index_bits, loop.result) ^ mirror;
    stop = ir::sign_extended(stop_bits, loop.result) ^ mirror;
    const int64_t step = ir::sign_extended(step_bits, loop.result);
    advances = mirror != 0 ? step < 0 : step > 0;
    stride = mirror != 0 ? 0 - static_cast<uint64_t>(step) : static_cast<uint64_t>(step);
  }

  bool has_next() const {
    return static_cast<uint64_t>(stop) - static_cast<uint64_t>(index) > stride;
  }

  int64_t index;
  int64_t stop;
  uint64_t stride;
  bool advances;
};

}  // namespace

Launch::Launch(const ir::Function& function, const HostLaunch& host,
               const InterpretOptions& options)
    : function(function),
      host(host),
      options(options),
      code(translate(function, static_cast<bool>(options.observe))),
      sites(find_sites(function)),
      faults(function, host.grid, options),
      bounds(function, host, faults) {
  if (options.checked && host.grid != Grid{1, 1, 1}) {
    races.emplace(function, host, sites, bounds, faults);
  }
}

void Program::start(ProgramNumber number) {
  number_ = number;
  position_ = 0;
  for (BufferId index = 0; index < launch_.host.arguments.size(); ++index) {
    const ir::Scalar scalar = launch_.function.scalar(launch_.function.body.arguments[index]);
    elements(index)[0] = ir::truncated(launch_.host.arguments[index], scalar);
  }
  if (launch_.options.checked) {
    const Taint::Context context{launch_.function, launch_.code, launch_.sites, launch_.faults};
    taint_.emplace(context, number, arena_.data());
  }
  if (launch_.races) history_ = launch_.races->start(number);
}

bool Program::run() {
  stuck_at_version_.reset();
  polls_ = 0;
  launch_.work_since_poll += kWorkOfInstruction;
  const std::vector<Instruction>& instructions = launch_.code.instructions;
  while (position_ < instructions.size()) {
    const Instruction& instruction = instructions[position_];
    launch_.work_since_poll += kWorkOfInstruction;
    if (instruction.output) launch_.work_since_poll += elements(*instruction.output).size();
    if (launch_.work_since_poll > kWorkBetweenPolls) {
      launch_.work_since_poll = 0;
      if (launch_.host.poll != nullptr) launch_.host.poll();
    }
    if (taint_) taint_->step(position_);
    ++position_;
    if (!execute(instruction)) return false;
  }
  return true;
}

void Program::report_deadlock() const {
  launch_.faults.stop(
      "deadlock", *launch_.code.instructions[position_ - 1].op,
      launch_.faults.program(number_) +
          " repeats this loop for ever, and no program can change what it waits for");
}

Elements Program::elements(BufferId buffer) {
  const Buffer& place = launch_.code.buffers[buffer];
  return {arena_.data() + place.offset, place.size};
}

Operand Program::operand(const Instruction& instruction, size_t index) {
  return {launch_.function.type(instruction.op->operands[index]),
          elements(instruction.inputs[index])};
}

bool Program::execute(const Instruction& instruction) {
  const auto input = [&](size_t index) { return elements(instruction.inputs[index]); };
  const Elements output = instruction.output ? elements(*instruction.output) : Elements();
  switch (instruction.action) {
    case Action::Map: map(instruction); break;
    case Action::Call: call(instruction); break;
    case Action::Move: move(instruction.movement, input(0), output); break;
    case Action::Copy: copy_box(instruction.box, input(0), output); break;
    case Action::Interleave: interleave(instruction.bit, input(0), input(1), output); break;
    case Action::Extract: output[0] = input(0)[input(1)[0]]; break;
    case Action::Insert: output[input(1)[0]] = input(0)[0]; break;
    case Action::Jump: position_ = instruction.target; break;
    case Action::JumpUnless: position_ = input(0)[0] != 0 ? position_ : instruction.target; break;
    case Action::EnterLoop: enter_loop(instruction); break;
    case Action::RepeatLoop: repeat_loop(instruction); break;
    case Action::BeginRound: output[0] = launch_.memory_version; break;
    case Action::EndRound: return end_round(instruction);
    case Action::Tile: on_tiles(instruction); break;
    case Action::Observe: launch_.options.observe(instruction.observed, input(0)); break;
  }
  return true;
}

void Program::map(const Instruction& instruction) {
  const Elements output = elements(*instruction.output);
  std::array<ConstElements, 3> inputs = {output, output, output};
  size_t period = output.size();
  for (size_t index = 0; index < instruction.inputs.size(); ++index) {
    inputs[index] = elements(instruction.inputs[index]);
    period = std::min(period, inputs[index].size());
  }
  for (size_t start = 0; start < output.size(); start += period) {
    const auto from = [&](size_t index) {
      return &inputs[index][start & (inputs[index].size() - 1)];
    };
    ir::evaluate_each(instruction.scalar, from(0), from(1), from(2), &output[start], period);
  }
}

void Program::call(const Instruction& instruction) {
  const Elements output = elements(*instruction.output);
  std::array<uint64_t, ir::LibraryCall::kMaxOperands> arguments{};
  for (size_t lane = 0; lane < output.size(); ++lane) {
    for (size_t index = 0; index < instruction.inputs.size(); ++index) {
      arguments[index] = at(elements(instruction.inputs[index]), lane);
    }
    output[lane] = (*instruction.library)(arguments.data());
  }
}

void Program::enter_loop(const Instruction& instruction) {
  const auto input = [&](size_t index) { return elements(instruction.inputs[index])[0]; };
  const Ascent ascent(instruction.scalar, input(0), input(1), input(2));
  if (ascent.index >= ascent.stop) {
    position_ = instruction.target;
  } else if (!ascent.advances) {
    const int64_t step = ir::sign_extended(input(2), instruction.scalar.result);
    launch_.faults.stop("endless loop", *instruction.op,
                        "in " + launch_.faults.program(number_) + ", the step is " +
                            std::to_string(step) + "; only a constexpr step may be negative");
  }
}

void Program::repeat_loop(const Instruction& instruction) {
  const auto input = [&](size_t index) { return elements(instruction.inputs[index])[0]; };
  if (!Ascent(instruction.scalar, input(0), input(1), input(2)).has_next()) return;
  elements(instruction.inputs[0])[0] =
      ir::truncated(input(0) + input(2), instruction.scalar.result);
  position_ = instruction.target;
}

bool Program::end_round(const Instruction& instruction) {
  const std::vector<BufferId>& inputs = instruction.inputs;
  bool same = elements(inputs[0])[0] == launch_.memory_version;
  for (size_t index = 1; same && index < inputs.size(); index += 2) {
    same = std::ranges::equal(elements(inputs[index]), elements(inputs[index + 1]));
  }
  if (same) stuck_at_version_ = launch_.memory_version;
  return !same && polls_ < kPollsInTurn;
}

void Program::on_tiles(const Instruction& instruction) {
  const ir::Op& op = *instruction.op;
  const auto in = [&](size_t index) { return operand(instruction, index); };
  const Elements output = instruction.output ? elements(*instruction.output) : Elements();
  const bool checked = launch_.options.checked;
  switch (op.code) {
    case Opcode::ProgramId:
      output[0] = program_id(number_, launch_.host.grid)[op.attribute(0)];
      break;
    case Opcode::NumPrograms: output[0] = launch_.host.grid[op.attribute(0)]; break;
    case Opcode::Clock: output[0] = ir::clock_now(); break;
    case Opcode::Iota:
      for (uint32_t lane = 0; lane < output.size(); ++lane) {
        output[lane] = op.attribute<uint32_t>(0) + lane;
      }
      break;
    case Opcode::Gather: gather(in(0), in(1), op.attribute<int>(0), output); break;
    case Opcode::Position:
      output[0] = checked_position(op, in(0), number_, checked ? &launch_.faults : nullptr);
      break;
    case Opcode::Extract: extract(in(0), op.attribute<int>(0), in(1).elements[0], output); break;
    case Opcode::Histogram: histogram(in(0).elements, in(1).elements, output); break;
    case Opcode::Dot: dot(in(0), in(1), in(2), output); break;
    case Opcode::Load:
    case Opcode::Store:
    case Opcode::Atomic:
    case Opcode::AtomicCas: access(instruction); break;
    case Opcode::Barrier: break;
    case Opcode::Exit: position_ = launch_.code.instructions.size(); break;
    case Opcode::Print:
    case Opcode::PrintAs: print(instruction); break;
    case Opcode::Assert: check_condition(op, in(0), number_, launch_.faults); break;
    case Opcode::Assume:
      if (checked) check_condition(op, in(0), number_, launch_.faults);
      break;
    case Opcode::Hint:
      if (checked) check_hint(op, in(0), number_, launch_.faults);
      break;
    default: internal_error("the interpreter lacks " + std::string(ir::info(op.code).mnemonic));
  }
}

void Program::print(const Instruction& instruction) {
  std::vector<Operand> values;
  for (size_t index = 0; index < instruction.inputs.size(); ++index) {
    const ir::Type shown = ir::printed_type(launch_.function, *instruction.op, index);
    values.push_back({shown, elements(instruction.inputs[index]).first(shown.size())});
  }
  const Grid id = program_id(number_, launch_.host.grid);
  for (size_t lane = 0; lane < (values.empty() ? 1 : values[0].elements.size()); ++lane) {
    const std::string line = printed_line(*instruction.op, values, lane, id);
    if (launch_.options.print) {
      launch_.options.print(line);
    } else {
      std::fwrite(line.data(), 1, line.size(), stdout);
    }
  }
  std::fflush(stdout);
}

void Program::access(const Instruction& instruction) {
  const Site& site = launch_.sites.at(instruction.op);
  const ConstElements pointers = elements(instruction.inputs[0]);
  const ConstElements values = elements(instruction.inputs[2]);
  ConstElements mask = elements(instruction.inputs[1]);
  if (launch_.options.checked) mask = launch_.bounds.check(number_, site, pointers, mask);
  if (site.listens && site.in_while) ++polls_;

  const int size_class = std::countr_zero(site.bytes);
  if (site.is_atomic()) {
    atomic(instruction, site, mask);
  } else if (site.writes()) {
    if (launch_.races) launch_.races->store(history_, site, pointers, mask, values);
    kStorers[size_class](pointers, mask, values);
    ++launch_.memory_version;
  } else {
    if (launch_.races) launch_.races->load(history_, site, pointers, mask);
    kLoaders[size_class](pointers, mask, values, elements(*instruction.output));
  }
}

void Program::atomic(const Instruction& instruction, const Site& site, ConstElements mask) {
  const ir::Op& op = *instruction.op;
  const ir::Scalar scalar = launch_.function.scalar(op.result());
  const ConstElements pointers = elements(instruction.inputs[0]);
  const ConstElements values = elements(instruction.inputs.back());
  const Elements output = elements(*instruction.output);
  for (size_t lane = 0; lane < output.size(); ++lane) {
    output[lane] = 0;
    if (at(mask, lane) == 0) continue;
    const uint64_t old = output[lane] = read_memory(pointers[lane], site.bytes);
    uint64_t updated = old;
    if (op.code == Opcode::Atomic) {
      updated = ir::evaluate_atomic(op.attribute<ir::AtomicKind>(0), scalar, old, values[lane]);
    } else if (old == elements(instruction.inputs[2])[lane]) {
      updated = values[lane];
    }
    if (launch_.races) launch_.races->atomic(history_, site, lane, pointers[lane], updated != old);
    if (updated == old) continue;
    write_memory(pointers[lane], site.bytes, updated);
    ++launch_.memory_version;
  }
  if (launch_.races) launch_.races->finish_atomic(history_);
}

}  // namespace despina::check::interpreter
