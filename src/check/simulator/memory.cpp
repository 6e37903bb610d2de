// Loads, stores and atomics that each thread does by itself, and at once.

#include <cstring>

#include "check/simulator/cluster.h"
#include "ir/evaluate.h"

namespace despina::check::simulator {
namespace {

using ir::Op;
using ir::Opcode;
using Values = std::span<const ir::Value>;

static_assert(std::endian::native == std::endian::little, "a GPU's bytes are copied as they are");

/// The words of one access, in the order of their addresses.
class Vector {
 public:
  Vector(const Program& program, Warp& warp, Values words)
      : warp_(warp), words_(words), word_bytes_(ir::byte_width(program.function.scalar(words[0]))) {
    ensure(size() <= bytes_.size() && std::has_single_bit(size()), "no vector has this size");
  }

  uint32_t size() const { return static_cast<uint32_t>(words_.size()) * word_bytes_; }

  const uint8_t* bytes_of(int lane) {
    for (size_t i = 0; i < words_.size(); ++i) {
      std::memcpy(&bytes_[i * word_bytes_], &warp_[words_[i]][lane], word_bytes_);
    }
    return bytes_.data();
  }

  void set(int lane, const uint8_t* bytes) {
    for (size_t i = 0; i < words_.size(); ++i) {
      uint64_t& word = warp_[words_[i]][lane] = 0;
      std::memcpy(&word, bytes + i * word_bytes_, word_bytes_);
    }
  }

 private:
  Warp& warp_;
  Values words_;
  uint32_t word_bytes_;
  std::array<uint8_t, 16> bytes_{};
};

/// Every operation here but LoadShared has a predicate as its second operand.
Lanes enabled(const Warp& warp, const Op& op) {
  return warp.active.where(warp[op.operands[1]]);
}

uint8_t* reach(Program& program, Warp& warp, const Op& op, int lane, uint32_t size) {
  const bool has_offset = op.code != Opcode::Atomic && op.code != Opcode::AtomicCas;
  const uint64_t address = warp[op.operands[0]][lane] + (has_offset ? op.attribute(0) : 0);
  return program.launch.global.reach(address, size, size, warp.note(op.operands[0]).origin);
}

void run_load_global(Program& program, Warp& warp, const Op& op) {
  const bool is_volatile = op.attribute<bool>(3);
  warp.has_polled = warp.has_polled || is_volatile;
  for (size_t i = 0; i < op.results.size(); ++i)
    warp[op.results[i]].assign(warp[op.operands[2 + i]]);
  Vector vector(program, warp, op.results);
  for (const int lane : enabled(warp, op)) {
    vector.set(lane, reach(program, warp, op, lane, vector.size()));
  }
}

void run_store_global(Program& program, Warp& warp, const Op& op) {
  Vector vector(program, warp, Values(op.operands).subspan(2));
  for (const int lane : enabled(warp, op)) {
    uint8_t* const place = reach(program, warp, op, lane, vector.size());
    program.launch.global.write(place, vector.bytes_of(lane), vector.size(), &op);
  }
}

void run_atomic(Program& program, Warp& warp, const Op& op) {
  warp.has_polled = true;
  const bool compares = op.code == Opcode::AtomicCas;
  const Values values = Values(op.operands).subspan(compares ? 3 : 2);
  const ir::Scalar scalar = program.function.scalar(values.front());
  const size_t bytes = ir::byte_width(scalar);
  const auto kind = op.code == Opcode::Atomic ? op.attribute<ir::AtomicKind>(0)
                    : compares                ? ir::AtomicKind::Exchange
                                              : ir::AtomicKind::FAdd;
  for (const ir::Value result : op.results) warp[result].fill(0);
  for (const int lane : enabled(warp, op)) {
    uint8_t* place = reach(program, warp, op, lane, static_cast<uint32_t>(values.size() * bytes));
    for (size_t i = 0; i < values.size(); ++i, place += bytes) {
      uint64_t old = 0;
      std::memcpy(&old, place, bytes);
      if (!op.results.empty()) warp[op.results[i]][lane] = old;
      if (compares && old != warp[op.operands[2]][lane]) continue;
      const uint64_t next = ir::evaluate_atomic(kind, scalar, old, warp[values[i]][lane]);
      program.launch.global.write(place, &next, bytes, &op);
    }
  }
}

void run_load_shared(Program& program, Warp& warp, const Op& op) {
  if (warp.active != warp.all()) {
    for (const ir::Value result : op.results) warp[result].fill(0);
  }
  Vector vector(program, warp, op.results);
  for (const int lane : warp.active) {
    const Access access = program.access(warp, op, lane);
    const auto [block, address] = place_of(program, shared_address(warp, op, lane), access);
    vector.set(lane, block.shared.read(address, vector.size(), access));
  }
}

void run_shared_atomic(Program& program, Warp& warp, const Op& op) {
  const Row old = warp[op.result()];
  old.fill(0);
  for (const int lane : enabled(warp, op)) {
    const Access access = program.access(warp, op, lane);
    const auto [block, address] = place_of(program, shared_address(warp, op, lane), access);
    old[lane] = block.shared.update(address, op.attribute<ir::AtomicKind>(2),
                                    program.function.scalar(op.result()),
                                    warp[op.operands[2]][lane], access);
  }
}

void run_store_shared(Program& program, Warp& warp, const Op& op) {
  Vector vector(program, warp, Values(op.operands).subspan(2));
  for (const int lane : enabled(warp, op)) {
    const Access access = program.access(warp, op, lane);
    const auto [block, address] = place_of(program, shared_address(warp, op, lane), access);
    if (op.code == Opcode::AddShared) {
      block.shared.update(address, ir::AtomicKind::Add, ir::Scalar::I32, warp[op.operands[2]][lane],
                          access);
    } else {
      block.shared.write(address, vector.bytes_of(lane), vector.size(), access);
    }
  }
}

}  // namespace

void run_memory_op(Program& program, Warp& warp, const Op& op) {
  switch (op.code) {
    case Opcode::LoadGlobal: return run_load_global(program, warp, op);
    case Opcode::StoreGlobal: return run_store_global(program, warp, op);
    case Opcode::LoadShared: return run_load_shared(program, warp, op);
    case Opcode::StoreShared:
    case Opcode::AddShared: return run_store_shared(program, warp, op);
    case Opcode::AtomicShared: return run_shared_atomic(program, warp, op);
    default: return run_atomic(program, warp, op);
  }
}

}  // namespace despina::check::simulator
