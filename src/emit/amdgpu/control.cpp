// Regions, the operations that hold them, and the choice of a writer for every other operation.

#include <algorithm>
#include <set>
#include <tuple>

#include "emit/amdgpu/kernel.h"

namespace despina::emit::gcn {
namespace {

using ir::Op;
using ir::Opcode;

/// What a block hands to one that follows it.
struct Edge {
  Operands values;
  int block;
};

Edge leaving(Kernel& kernel, Values values) {
  return {kernel.in(values), kernel.block()};
}

/// Binds each value to a new register.
Operands define(Kernel& kernel, Values values) {
  Operands registers;
  for (const ir::Value value : values) registers.push_back(kernel.fresh(kernel.type(value)));
  kernel.bind(values, registers);
  return registers;
}

/// Puts the phis at `position`, which for a loop lies before the text that gives the second edge.
void merge(Kernel& kernel, size_t position, const Operands& merged, const Edge& a, const Edge& b) {
  Text phis;
  for (size_t i = 0; i < merged.size(); ++i) {
    phis.add("  $ = phi # [$, %b#], [$, %b#]\n", merged[i], merged[i].type, a.values[i], a.block,
             b.values[i], b.block);
  }
  kernel.body.insert(position, phis);
}

void write_for(Kernel& kernel, const Op& op) {
  const ir::Region& body = op.regions.front();
  const bool counts_down = op.attribute<bool>(ir::kLoopCountsDown);
  const Operands bounds = kernel.in(Values(op.operands).first(3));
  const auto [start, stop, step] = std::tie(bounds[0], bounds[1], bounds[2]);
  // The index comes after the carried values, so that the results can do without it.
  Edge entry = leaving(kernel, Values(op.operands).subspan(3));
  entry.values.push_back(start);
  const int top = kernel.new_block();
  const int end = kernel.new_block();
  kernel.branch(kernel.compute("i1", "icmp # #, $", counts_down ? "sgt" : "slt", start, stop), top,
                end);

  kernel.start(top);
  const size_t position = kernel.body.size();
  Operands carried = define(kernel, Values(body.arguments).subspan(1));
  const Operand index = carried.emplace_back(define(kernel, Values(body.arguments).first(1))[0]);
  write_region(kernel, body);
  kernel.locate(op.location);
  Edge again = leaving(kernel, body.yielded());
  again.values.push_back(kernel.compute(index.type, "add #, $", index, step));
  // Distances compare without overflow, where the next index might not.
  const Operand left = kernel.compute(index.type, "sub #, $", stop, index);
  kernel.branch(kernel.compute("i1", "icmp # #, $", counts_down ? "ult" : "ugt", left, step), top,
                end);
  merge(kernel, position, carried, entry, again);

  kernel.start(end);
  merge(kernel, kernel.body.size(), define(kernel, op.results), entry, again);
}

void write_while(Kernel& kernel, const Op& op) {
  const ir::Region& test = op.regions[0];
  const ir::Region& body = op.regions[1];
  const Edge entry = leaving(kernel, op.operands);
  const int top = kernel.new_block();
  const int inside = kernel.new_block();
  const int end = kernel.new_block();
  kernel.jump(top);

  kernel.start(top);
  const size_t position = kernel.body.size();
  const Operands carried = define(kernel, op.results);
  kernel.bind(test.arguments, carried);
  kernel.bind(body.arguments, carried);
  write_region(kernel, test);
  kernel.branch(kernel.in(test.yielded().front()), inside, end);

  kernel.start(inside);
  write_region(kernel, body);
  const Edge again = leaving(kernel, body.yielded());
  kernel.jump(top);
  merge(kernel, position, carried, entry, again);
  kernel.start(end);
}

void write_if(Kernel& kernel, const Op& op) {
  const int first = kernel.new_block();
  const int second = kernel.new_block();
  const int end = kernel.new_block();
  kernel.branch(kernel.in(op.operands.front()), first, second);
  const auto write_branch = [&](int block, const ir::Region& region) {
    kernel.start(block);
    write_region(kernel, region);
    Edge edge = leaving(kernel, region.yielded());
    kernel.jump(end);
    return edge;
  };
  const Edge taken = write_branch(first, op.regions[0]);
  const Edge otherwise = write_branch(second, op.regions[1]);
  kernel.start(end);
  merge(kernel, kernel.body.size(), define(kernel, op.results), taken, otherwise);
}

void write_op(Kernel& kernel, const Op& op) {
  const auto give = [&](Operand result) { kernel.bind(op.result(), result); };
  if (op.code == Opcode::LibCall) return give(write_library_call(kernel, op));
  if (op.code == Opcode::BufferPtr || op.code == Opcode::InBuffer) {
    return give(write_buffer_arithmetic(kernel, op));
  }
  if (ir::has(op.code, ir::Elementwise)) return give(write_elementwise(kernel, op));
  switch (op.code) {
    case Opcode::For: return write_for(kernel, op);
    case Opcode::While: return write_while(kernel, op);
    case Opcode::If: return write_if(kernel, op);
    case Opcode::Yield: return;
    case Opcode::Exit: kernel.line("ret void"); return kernel.start(kernel.new_block());
    case Opcode::Pack:
    case Opcode::Unpack:
    case Opcode::ConvertPair:
    case Opcode::OnPairs: return write_packed(kernel, op);
    case Opcode::WidenToBf16: return give(write_widening_to_bf16(kernel, op));
    case Opcode::ProgramId:
    case Opcode::NumPrograms: return give(write_grid_query(kernel, op));
    case Opcode::Clock: return give(write_clock(kernel));
    case Opcode::ThreadId: return give(write_thread_id(kernel));
    case Opcode::Shuffle: return give(write_shuffle(kernel, op));
    case Opcode::WaveMma: return write_wave_mma(kernel, op);
    case Opcode::SharedBase:
      return give(Operand::i32(kernel.function.buffers.at(op.attribute(0)).offset));
    case Opcode::LoadGlobal: return write_load_global(kernel, op);
    case Opcode::StoreGlobal: return write_buffer_store(kernel, op);
    case Opcode::LoadShared: return write_load_shared(kernel, op);
    case Opcode::LoadTransposed: return write_load_transposed(kernel, op);
    case Opcode::CpAsync:
    case Opcode::CpCommit:
    case Opcode::CpWait: return write_copy(kernel, op);
    case Opcode::Barrier:
    case Opcode::SyncWarp:
    case Opcode::Fence: return write_ordering(kernel, op);
    case Opcode::Assert:
    case Opcode::Printf: return write_diagnostic(kernel, op);
    case Opcode::InlineAsm: return write_assembly(kernel, op);
    case Opcode::Advise: return write_advice(kernel, op);
    default:
      throw CompileError(kernel.target.name() + " has no '" +
                         std::string(ir::info(op.code).mnemonic) + "'");
  }
}

void write_at_its_line(Kernel& kernel, const Op& op) {
  kernel.locate(op.location);
  try {
    write_op(kernel, op);
  } catch (CompileError& error) {
    if (error.frames.empty()) error.frames = kernel.function.frames(op.location);
    throw;
  }
}

/// Of operations that start with an access, the accesses that can share its branch: LLVM merges no
/// branches that lanes may take differently. What lies between them can all go before them.
std::vector<const Op*> accesses_under_one_mask(const Kernel& kernel, std::span<const Op> ops) {
  std::vector<const Op*> accesses;
  std::set<ir::Value> loaded;
  for (const Op& op : ops) {
    if (std::ranges::any_of(op.operands, [&](ir::Value value) { return loaded.contains(value); }))
      break;
    if (ir::has(op.code, ir::Pure)) continue;
    if (!is_masked_access(kernel, op) || op.operands[1] != ops.front().operands[1]) break;
    accesses.push_back(&op);
    loaded.insert(op.results.begin(), op.results.end());
  }
  return accesses;
}

}  // namespace

void write_region(Kernel& kernel, const ir::Region& region) {
  std::span<const Op> rest = region.ops;
  while (!rest.empty()) {
    if (!is_masked_access(kernel, rest.front())) {
      write_at_its_line(kernel, rest.front());
      rest = rest.subspan(1);
      continue;
    }
    const bool is_always = kernel.in(rest.front().operands[1]) == Operand::flag(true);
    const std::vector<const Op*> accesses =
        accesses_under_one_mask(kernel, is_always ? rest.first(1) : rest);
    const auto count = static_cast<size_t>(accesses.back() - rest.data()) + 1;
    for (const Op& op : rest.first(count)) {
      if (!is_masked_access(kernel, op)) write_at_its_line(kernel, op);
    }
    write_masked_accesses(kernel, accesses);
    rest = rest.subspan(count);
  }
}

}  // namespace despina::emit::gcn
