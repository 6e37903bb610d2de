#include "gpu/forms.h"

#include <string>

#include "gpu/queries.h"
#include "gpu/tensor_memory.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool lacks_view(const Function& function, const Op& op) {
  if (!is_product(op.code)) return false;
  const auto is_view = [&](size_t side) {
    return function.type(op.operands[side]).kind() == Kind::View;
  };
  const auto instruction = op.attribute<Instruction>(kMmaInstruction);
  if (instruction == Instruction::Fma) return !is_view(0) || !is_view(1);
  return (instruction == Instruction::Wgmma || instruction == Instruction::Tcgen05) && !is_view(1);
}

bool lacks_wait(const Op& op) {
  return op.code == Opcode::Mma &&
         op.attribute<Instruction>(kMmaInstruction) == Instruction::Wgmma &&
         op.attribute(kMmaCoarseLimit) == 0;
}

bool lacks_tensor_memory(const Op& op) {
  return is_product(op.code) && op.attribute<Instruction>(kMmaInstruction) == Instruction::Tcgen05;
}

/// What the function lacks, or has too much of, to be in that form. Empty if nothing.
std::string_view mismatch(const Function& function, Form form) {
  const auto holds = [&](const std::function<bool(const Op&)>& test) {
    return contains(function.body, test);
  };
  if (form == Form::Any) return {};
  if (form == Form::Tiles) return function.level() == Level::Tile ? "" : "Tile IR";
  if (form == Form::Threads) return function.level() == Level::Thread ? "" : "Thread IR";
  if (function.level() != Level::Scheduled) return "Scheduled IR, which assign_warps makes";
  if (form == Form::Dots) {
    const auto is_scheduled = [](const Op& op) { return info(op.code).level == Level::Scheduled; };
    return holds(is_scheduled) || !function.layouts.empty() ? "only Tile IR's operations" : "";
  }
  if (contains(function.body, Opcode::Dot)) return "an mma for each dot";
  if (function.layouts.empty() != (form < Form::Layouts)) {
    return form < Form::Layouts ? "tiles with no layouts" : "tiles with layouts";
  }
  if (form == Form::Mmas && contains(function.body, Opcode::PipeCreate)) return "no pipes";
  if (form > Form::Mmas && holds([&](const Op& op) { return lacks_view(function, op); })) {
    return "products whose operands are staged";
  }
  if (form == Form::Offsets && holds(lacks_wait)) return "wgmmas that have their waits";
  if (form >= Form::Tmem && holds(lacks_tensor_memory)) return "tcgen05's sums in tensor memory";
  if (form < Form::Waits && contains(function.body, Opcode::MmaAsync)) {
    return "a kernel that has no pending sums yet";
  }
  const auto has_scratch = [&](const Op& op) {
    return own_operands(function, op).size() != op.operands.size();
  };
  if (form < Form::Scratch && holds(has_scratch)) return "a kernel that has no scratch yet";
  const auto lacks_offset = [](const Op& op) {
    return (op.code == Opcode::Alloc || op.code == Opcode::TmemAlloc) && op.attributes.empty();
  };
  return form == Form::Offsets && holds(lacks_offset) ? "an offset for each alloc" : "";
}

}  // namespace

void require_form(std::string_view pass, const Function& function, Form form) {
  const std::string_view wanted = mismatch(function, form);
  if (!wanted.empty()) throw CompileError(std::string(pass) + " takes " + std::string(wanted));
}

void require_types(const Function& function, const Target& target) {
  if (target.capability == 0) return;
  const auto refuse = [&](const Values& values, Location location) {
    for (const Value value : values) {
      if (!is_fnuz(function.scalar(value))) continue;
      const std::string name = function.scalar(value) == Scalar::F8E4B8 ? "fp8e4b8" : "fp8e5b16";
      throw CompileError("type " + name +
                             " is not supported in this architecture: it is AMD's, and " +
                             target.name() + " has fp8e4nv and fp8e5",
                         function.frames(location));
    }
  };
  refuse(function.body.arguments, Location::Unknown);
  walk(function.body, [&](const Op& op) { refuse(op.results, op.location); });
}

void require_target(const Function& function, const Target& target) {
  if (function.level() != Level::Scheduled) return;
  if (function.block.lane_bits != target.lane_bits) {
    throw CompileError("the warps of " + target.name() + " have other lanes than the kernel's");
  }
  if (!target.tensor_memory && contains(function.body, Opcode::TmemWindow)) {
    throw CompileError("the kernel uses tensor memory, but " + target.name() +
                       " has no tcgen05 here: its assembler is too old, or the path is turned off");
  }
  const bool has_tcgen05 = target.tensor_memory && suits_tensor_memory(function.block);
  const auto is_foreign = [&](const Op& op) {
    if (op.code == Opcode::TmemAlloc) return function.type(op.result()).rank() > 1 && !has_tcgen05;
    if (op.code != Opcode::Mma && op.code != Opcode::MmaAsync) return false;
    switch (op.attribute<Instruction>(kMmaInstruction)) {
      case Instruction::MmaSync: return !target.warp_mma;
      case Instruction::Wgmma: return !target.wgmma || function.block.warps() < 4;
      case Instruction::MatrixCore:
        return !target.amd.has_matrix_core() || target.amd.repeats_operands;
      case Instruction::Wmma3: return !target.amd.repeats_operands;
      case Instruction::Tcgen05: return !has_tcgen05;
      default: return false;
    }
  };
  if (contains(function.body, is_foreign)) {
    throw CompileError("an mma has an instruction that the kernel's warps lack on this target");
  }
}

}  // namespace despina::gpu
