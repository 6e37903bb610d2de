#include "cpu/lower/services.h"

#include <algorithm>
#include <cstddef>

#include "cpu/lower/sweep.h"
#include "ir/library.h"

namespace despina::cpu {

using ir::Op;
using ir::Value;

namespace {

Operand context() {
  return {"%context", Kind::Ptr};
}

Operand field(Writer& w, const Operand& base, size_t offset) {
  return w.offset(base, Writer::integer(Kind::I64, static_cast<int64_t>(offset)));
}

std::string service(Writer& w, size_t offset) {
  return w.load(Kind::Ptr, 1, field(w, context(), offset), 8).name;
}

int64_t add_site(Lowering& k, const Op& op) {
  Site site{op.code, op.text, k.function.frames(op.location), op.attributes};
  for (const Value operand : op.operands) site.scalars.push_back(k.function.scalar(operand));
  for (const Value result : op.results) site.scalars.push_back(k.function.scalar(result));
  if (!op.operands.empty()) site.shape = k.type(op.operands[0]).shape();
  if (op.code == ir::Opcode::PrintAs) {
    site.code = ir::Opcode::Print;
    site.shape = ir::printed_type(k.function, op, 0).shape();
  }
  k.manifest.sites.push_back(std::move(site));
  return std::ssize(k.manifest.sites) - 1;
}

Operand as_words(Writer& w, const Operand& value, int lanes) {
  const Operand bits = w.bitcast(value, integer_kind(bits_in(value.kind)));
  return w.splat(w.cast("zext", bits, Kind::I64), lanes);
}

/// Room for `count` times `each` words.
Tile allocate_words(Lowering& k, size_t count, int64_t each) {
  return k.scratch.allocate_bytes(static_cast<int64_t>(count) * each * 8);
}

Operand word_of(Activity activity) {
  return word(static_cast<int>(activity));
}

void tick(Writer& w, const Operand& activity) {
  const std::string callee = service(w, offsetof(Context, tick));
  const Operand stop = w.here(Kind::I32, 1, w.call("i32", callee, {context(), activity}));
  w.when(w.compare("icmp ne", stop, 0), Writer::Odds::Unlikely, [&] { w.leave(word(0)); });
}

}  // namespace

Operand program_id(int axis) {
  return {"%id" + std::to_string(axis), Kind::I32};
}

Operand num_programs(Lowering& k, int axis) {
  const size_t offset = offsetof(Context, grid) + sizeof(int32_t) * axis;
  return k.writer.load(Kind::I32, 1, field(k.writer, context(), offset), 4);
}

Operand call_library(Lowering& k, const Op& op, const Operands& operands) {
  try {
    if (op.code == ir::Opcode::LibCall) static_cast<void>(ir::LibraryCall(k.function, op));
  } catch (const CompileError& error) {
    throw CompileError(error.what(), k.function.frames(op.location));
  }
  Writer& w = k.writer;
  int lanes = 1;
  for (const Operand& operand : operands) lanes = std::max(lanes, operand.lanes);
  const Operand words =
      k.scratch.base(allocate_words(k, std::max<size_t>(operands.size(), 1), lanes));
  for (size_t i = 0; i < operands.size(); ++i) {
    w.store(as_words(w, operands[i], lanes), field(w, words, i * lanes * 8), 8);
  }
  w.effect(w.call("void", service(w, offsetof(Context, library)),
                  {context(), word(add_site(k, op)), words, word(lanes)}));
  const Kind kind = kind_of(k.function.scalar(op.result()));
  const Operand results = w.load(Kind::I64, lanes, words, 8);
  k.manifest.work += 32 * k.type(op.result()).size();
  return w.bitcast(w.cast("trunc", results, integer_kind(bits_in(kind))), kind);
}

void lower_print(Lowering& k, const Op& op) {
  Writer& w = k.writer;
  const int64_t size = op.operands.empty() ? 1 : k.type(op.operands[0]).size();
  const Tile words = allocate_words(k, op.operands.size(), size);
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const Value value = op.operands[i];
    Sweep sweep(k, {.values = {value}, .order = row_major(k.type(value))});
    sweep.run([&](Elements& elements) {
      const Step& step = elements.step();
      const Operand first = field(w, k.scratch.base(words), i * size * 8);
      w.store(as_words(w, elements.at(value, sweep.index()), step.lanes()),
              w.offset(first, index_value(w, sweep.index(), step, 3)), 8);
    });
  }
  k.scratch.begin_phase();
  w.effect(w.call("void", service(w, offsetof(Context, print)),
                  {context(), word(add_site(k, op)), k.scratch.base(words), program_id(0),
                   program_id(1), program_id(2)}));
}

void lower_assert(Lowering& k, const Op& op) {
  Writer& w = k.writer;
  const Operand status = word(add_site(k, op) + 1);
  Sweep sweep(k, {.values = op.operands});
  sweep.run([&](Elements& elements) {
    const Operand condition = elements.at(op.operands[0], sweep.index());
    const Operand fails = w.binary("xor", condition, 1);
    w.when(w.any_lane(fails), Writer::Odds::Unlikely, [&] { w.leave(status); });
  });
}

Operand report_output(Lowering& k, int64_t bytes) {
  Writer& w = k.writer;
  const Operand counter = field(w, context(), offsetof(Context, cache_room));
  const Operand room = w.binary("sub", w.load(Kind::I64, 1, counter, 8), bytes);
  w.store(room, counter, 8);
  return w.compare("icmp slt", room, 0);
}

void report_work(Lowering& k, int64_t work) {
  static_assert(offsetof(Context, budget) == 0);
  Writer& w = k.writer;
  const Operand budget = w.binary("sub", w.load(Kind::I64, 1, context(), 8), work);
  w.store(budget, context(), 8);
  w.when(w.compare("icmp slt", budget, 0), Writer::Odds::Unlikely,
         [&] { tick(w, word_of(Activity::Working)); });
}

void report_waiting(Lowering& k, const Operand& is_idle) {
  k.manifest.waits = true;
  tick(k.writer, k.writer.select(is_idle, word_of(Activity::Idle), word_of(Activity::MayWait)));
}

}  // namespace despina::cpu
