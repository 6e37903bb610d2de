#include "check/simulator/assembly.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>

#include "check/simulator/program.h"
#include "despina/ir/builder.h"
#include "ir/amd_assembly.h"
#include "ir/evaluate.h"

namespace despina::check::simulator {
namespace {

using Reach = Meaning::Reach;
using Statement = Assembly::Statement;

constexpr int kRow = 16;

[[noreturn]] void refuse(std::string_view word) {
  throw CompileError("the simulator cannot run '" + std::string(word) + "' in inline assembly");
}

int64_t integer_of(std::string_view word) {
  const bool is_hex = word.starts_with("0x");
  int64_t number = 0;
  const auto [end, error] =
      std::from_chars(word.begin() + (is_hex ? 2 : 0), word.end(), number, is_hex ? 16 : 10);
  if (error != std::errc() || end != word.end()) refuse(word);
  return number;
}

uint64_t literal_of(std::string_view word) {
  if (word.find('.') == word.npos) return integer_of(word);
  double number = 0;
  if (std::from_chars(word.begin(), word.end(), number).ptr != word.end()) refuse(word);
  return ir::float_bits(number, ir::Scalar::F32);
}

/// The digits of a list such as [1,0,0], each in so many bits and the first lowest.
int packed_list(std::string_view list, int bits) {
  int packed = 0;
  for (auto digit = list.rbegin(); digit != list.rend(); ++digit) {
    if (*digit >= '0' && *digit <= '3') packed = (packed << bits | (*digit - '0')) & 0xFF;
  }
  return packed;
}

int source_in_row(std::string_view name, std::string_view value, int lane) {
  if (name == "quad_perm") return (lane & ~3) | (packed_list(value, 2) >> 2 * (lane & 3) & 3);
  if (name == "row_mirror") return lane ^ 15;
  if (name == "row_half_mirror") return lane ^ 7;
  if (name != "row_ror" && name != "row_shr" && name != "row_shl") refuse(name);
  const auto distance = static_cast<int>(integer_of(value) % kRow);
  const int source = name == "row_shl" ? lane + distance : lane - distance;
  if (name == "row_ror") return source & (kRow - 1);
  return source >= 0 && source < kRow ? source : -1;
}

void read_modifier(std::string_view word, Statement& statement) {
  const std::string_view name = word.substr(0, word.find(':'));
  const std::string_view value = word.substr(std::min(name.size() + 1, word.size()));
  if (name == "op_sel" && statement.meaning->takes_op_sel) {
    statement.op_sel = packed_list(value, 1);
  } else if (name == "bound_ctrl") {
    statement.has_bound_ctrl = true;
  } else if (name == "row_mask" || name == "bank_mask") {
    if (integer_of(value) != 0xF) refuse(word);
  } else {
    statement.sources.resize(kRow);
    for (int lane = 0; lane < kRow; ++lane)
      statement.sources[lane] = source_in_row(name, value, lane);
  }
}

void read_statement(const std::vector<std::string_view>& words, size_t named, Assembly& assembly) {
  std::string_view mnemonic = words[0];
  for (const std::string_view encoding : {"_e32", "_e64", "_dpp"}) {
    if (mnemonic.ends_with(encoding)) mnemonic.remove_suffix(encoding.size());
  }
  Statement& statement = assembly.statements.emplace_back(Statement{meaning_of(mnemonic)});
  if (statement.meaning == nullptr) refuse(words[0]);
  if (statement.meaning->apply == nullptr) return;
  const size_t count = 1 + statement.meaning->inputs;
  if (words.size() <= count) throw CompileError(std::string(words[0]) + " lacks an operand");
  for (const std::string_view word : std::span(words).subspan(1, count)) {
    const bool is_named = word.starts_with('$');
    const size_t number = is_named ? static_cast<size_t>(integer_of(word.substr(1)))
                                   : named + assembly.literals.size();
    // Instructions on halves read a constant in their own ways.
    const bool takes_literal = !statement.registers.empty() && !mnemonic.ends_with("f16");
    if (is_named ? number >= named : !takes_literal) refuse(word);
    if (!is_named) assembly.literals.push_back(literal_of(word));
    const size_t input = number - (named - assembly.homes.size());
    statement.registers.push_back(input < assembly.homes.size() ? assembly.homes[input] : number);
  }
  for (const std::string_view word : std::span(words).subspan(1 + count)) {
    read_modifier(word, statement);
  }
}

/// Each lane's own result. Nothing for one that is off, or whose DPP has no source.
std::array<std::optional<uint64_t>, kMostLanes> results_of(const Statement& statement,
                                                           const std::vector<Cells>& file,
                                                           Lanes active) {
  std::array<std::optional<uint64_t>, kMostLanes> results{};
  for (const int lane : active) {
    LaneInputs inputs{{}, file[statement.registers[0]][lane], lane, statement.op_sel};
    for (size_t i = 1; i < statement.registers.size(); ++i) {
      inputs.in.at(i - 1) = file[statement.registers[i]][lane];
    }
    if (!statement.sources.empty()) {
      const int source = statement.sources[lane % kRow];
      if (source < 0 && !statement.has_bound_ctrl) continue;
      inputs.in[0] = source < 0 ? 0 : file[statement.registers[1]][lane / kRow * kRow + source];
    }
    results.at(lane) = statement.meaning->apply(inputs);
  }
  return results;
}

void run_statement(const Statement& statement, std::vector<Cells>& file, const Warp& warp) {
  const Reach reach = statement.meaning->reach;
  if (reach == Reach::Trap) throw KernelFault("inline assembly has trapped");
  if (reach == Reach::Nothing) return;
  if (reach != Reach::Own || !statement.sources.empty()) require_whole_warp(warp);
  const auto results = results_of(statement, file, warp.active);
  const auto input = [&](size_t i, int lane) { return file[statement.registers[1 + i]][lane]; };
  uint64_t ballot = 0;
  Cells written = file[statement.registers[0]];
  for (const int lane : warp.active) {
    uint64_t source = reach == Reach::FirstLane ? 0 : lane;
    if (reach == Reach::NamedLane) source = input(1, 0);
    if (reach == Reach::Permute) source = input(0, lane) / 4;
    written[lane] = results.at(source % warp.width).value_or(written[lane]);
    ballot |= (written[lane] & 1) << lane;
  }
  if (reach == Reach::Ballot) written.fill(ballot);
  file[statement.registers[0]] = written;
}

}  // namespace

Assembly read_assembly(const ir::Function& function, const ir::Op& op, std::string_view processor) {
  try {
    const ir::AmdAssembly text = ir::amd_assembly(op, processor);
    const size_t outputs = op.results.size();
    Assembly assembly;
    for (const std::string_view constraint : text.inputs) {
      const bool is_tied = constraint[0] >= '0' && constraint[0] <= '9';
      assembly.homes.push_back(is_tied ? static_cast<size_t>(integer_of(constraint))
                                       : outputs + assembly.homes.size());
      if (is_tied && assembly.homes.back() >= outputs) refuse(constraint);
      assembly.is_uniform.push_back(constraint == "s");
    }
    for (const auto& words : text.statements) {
      read_statement(words, outputs + op.operands.size(), assembly);
    }
    return assembly;
  } catch (CompileError& error) {
    error.frames = function.frames(op.location);
    throw;
  }
}

void run_assembly(const Program& program, Warp& warp, const ir::Op& op) {
  // An output starts as whatever its register held, which no kernel may count on.
  constexpr uint64_t kLeftOver = 0xDEADBEEFDEADBEEF;
  const Assembly& assembly = program.launch.assembly.at(op.text);
  const size_t named = op.results.size() + op.operands.size();
  std::vector<Cells> file(named + assembly.literals.size());
  for (size_t i = 0; i < op.results.size(); ++i) file[i].fill(kLeftOver);
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const Row given = warp[op.operands[i]];
    std::ranges::copy(given, file[assembly.homes[i]].begin());
    if (assembly.is_uniform[i]) file[assembly.homes[i]].fill(given[*warp.active]);
  }
  for (size_t i = 0; i < assembly.literals.size(); ++i) file[named + i].fill(assembly.literals[i]);
  for (const Statement& statement : assembly.statements) run_statement(statement, file, warp);
  for (size_t i = 0; i < op.results.size(); ++i) {
    const ir::Scalar scalar = program.function.scalar(op.results[i]);
    for (int lane = 0; lane < warp.width; ++lane) {
      warp[op.results[i]][lane] = ir::truncated(file[i][lane], scalar);
    }
  }
}

}  // namespace despina::check::simulator
