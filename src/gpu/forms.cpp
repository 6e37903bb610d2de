#include "gpu/forms.h"

#include <string>

#include "gpu/queries.h"

namespace despina::gpu {

using namespace ir;

namespace {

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
  if (form < Form::Waits && contains(function.body, Opcode::MmaAsync)) {
    return "a kernel that has no pending sums yet";
  }
  const auto has_scratch = [&](const Op& op) {
    return own_operands(function, op).size() != op.operands.size();
  };
  if (form < Form::Scratch && holds(has_scratch)) return "a kernel that has no scratch yet";
  const auto lacks_offset = [](const Op& op) {
    return op.code == Opcode::Alloc && op.attributes.empty();
  };
  return form == Form::Offsets && holds(lacks_offset) ? "an offset for each alloc" : "";
}

}  // namespace

void require_form(std::string_view pass, const Function& function, Form form) {
  const std::string_view wanted = mismatch(function, form);
  if (!wanted.empty()) throw CompileError(std::string(pass) + " takes " + std::string(wanted));
}

}  // namespace despina::gpu
