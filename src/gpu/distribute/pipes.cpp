#include "gpu/distribute/pipes.h"

#include <algorithm>

#include "gpu/buffers.h"
#include "gpu/distribute/clusters.h"
#include "gpu/queries.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// A pipe's first mbarriers say that each stage is full. The next say that all warps have moved on
/// to each stage, and so are done with the one before it.
class AsyncWriter {
 public:
  AsyncWriter(ThreadBuilder& out, ValueTable& values, const Op& op)
      : out_(out), values_(values), scheduled_(values.scheduled), op_(op) {}

  bool write(const std::function<void(const Region&)>& lower_region) {
    switch (op_.code) {
      case Opcode::CursorAt: define(at(scalar(0), stages_of(op_.result()))); break;
      case Opcode::CursorNext: define(next(op_.operands[0])); break;
      case Opcode::CursorAhead: define(ahead(op_.operands[0])); break;
      case Opcode::MbarrierInit: initialise(); break;
      case Opcode::MbarrierInvalidate: invalidate(); break;
      case Opcode::MbarrierArrive:
        arrive(op_.operands[0], scalar(1), op_.attribute(0), scalar(2));
        break;
      case Opcode::MbarrierWait:
        wait(op_.operands[0], scalar(1), op_.attribute(0), scalar(2));
        break;
      case Opcode::PipeCreate: create(); break;
      case Opcode::PipeAcquire: acquire(); break;
      case Opcode::PipeExpect: expect(); break;
      case Opcode::PipeWait: wait(mbarriers_of(op_), here().stage, 0, here().phase); break;
      case Opcode::PipeRelease: release(); break;
      case Opcode::PipeCommit: commit_to_pipe(); break;
      case Opcode::TmemCommit: commit(op_.operands[0], scalar(1), op_.attribute(0)); break;
      case Opcode::TmaLoad: load(); break;
      case Opcode::TmaStore: store(); break;
      case Opcode::TmaPrefetch: prefetch(); break;
      case Opcode::TmaWait: out_.effect(Opcode::TensorWait, {}, values_.with_buffers(op_)); break;
      case Opcode::WarpId: values_.define(op_.result(), {warp_number()}); break;
      case Opcode::FirstWarp: {
        const Value is_first = out_.compare(Predicate::Eq, scalar(0), 0);
        out_.when(out_.binary(Opcode::And, is_first, scalar(1)),
                  [&] { lower_region(op_.regions[0]); });
        break;
      }
      case Opcode::Specialise: specialise(lower_region); break;
      default: return false;
    }
    return true;
  }

 private:
  Value scalar(size_t operand) const { return values_.scalar(op_.operands[operand]); }
  int stages_of(Value value) const { return scheduled_.type(value).count(); }
  Value thread() const { return out_.make(Opcode::ThreadId, Scalar::I32, {}); }

  // ---- Cursors ----

  Cursor cursor_of(Value value) const {
    const Values& registers = values_.registers(value);
    return {registers[0], registers[1], registers[2]};
  }

  /// That of an operation on a pipe.
  Cursor here() const { return cursor_of(op_.operands[1]); }

  void define(const Cursor& cursor) {
    values_.define(op_.result(), {cursor.stage, cursor.previous_stage, cursor.phase});
  }

  Value stage_before(Value stage, int stages) const {
    const Value wraps = out_.compare(Predicate::Eq, stage, 0);
    return out_.select(wraps, out_.i32(stages - 1), out_.binary(Opcode::Sub, stage, 1));
  }

  Value flipped_if(Value condition, Value phase) const {
    return out_.binary(Opcode::Xor, phase, out_.cast(Opcode::ZExt, condition, Scalar::I32));
  }

  Cursor at(Value stage, int stages) const {
    return {stage, stage_before(stage, stages), out_.i32(0)};
  }

  Cursor next(Value value) const {
    const Cursor cursor = cursor_of(value);
    const Value stepped = out_.binary(Opcode::Add, cursor.stage, 1);
    const Value wraps = out_.compare(Predicate::Eq, stepped, stages_of(value));
    return {out_.select(wraps, out_.i32(0), stepped), cursor.stage,
            flipped_if(wraps, cursor.phase)};
  }

  Cursor ahead(Value value) const {
    const Cursor cursor = cursor_of(value);
    return {cursor.previous_stage, stage_before(cursor.previous_stage, stages_of(value)),
            flipped_if(out_.compare(Predicate::Ne, cursor.stage, 0), cursor.phase)};
  }

  // ---- Mbarriers ----

  Value address(Value mbarriers, Value index) const {
    const Value base = out_.buffer_base(values_.buffer(mbarriers));
    return out_.binary(Opcode::Add, base, out_.binary(Opcode::Mul, index, kMbarrierBytes));
  }

  Attributes place(Value mbarriers, int64_t first) const {
    return {values_.buffer(mbarriers), first * kMbarrierBytes};
  }

  /// In one branch, since ptxas would give each predicated instruction its own, and a fence.
  void by_first_thread(Opcode code, int64_t first, int64_t count, const Attributes& more) const {
    const Value base = address(op_.operands[0], out_.i32(0));
    out_.when(out_.compare(Predicate::Eq, thread(), 0), [&] {
      for (int64_t i = first; i < first + count; ++i) {
        Attributes attributes = place(op_.operands[0], i);
        append(attributes, more);
        out_.effect(code, {base, out_.boolean(true)}, std::move(attributes));
      }
    });
  }

  void initialise() const {
    // Other lanes of the first warp may still be invalidating those of the iteration before.
    if (op_.attribute(0) == 0 && out_.depth() > 0) out_.effect(Opcode::SyncWarp, {});
    by_first_thread(Opcode::MbarInit, op_.attribute(0), op_.attribute(1), {op_.attribute(2)});
  }

  /// Unlike their initialising, this is one instruction for many lanes.
  void invalidate() const {
    const Value mbarriers = op_.operands[0];
    const Value own = address(mbarriers, thread());
    for (int first = 0; first < stages_of(mbarriers); first += out_.block.lanes()) {
      const int count = std::min(stages_of(mbarriers) - first, out_.block.lanes());
      const Value has_one = out_.compare(Predicate::Lt, thread(), count);
      out_.effect(Opcode::MbarInvalidate, {own, has_one}, place(mbarriers, first));
    }
  }

  void arrive(Value mbarriers, Value index, int64_t first, Value condition) const {
    const Value lane = out_.binary(Opcode::And, thread(), out_.block.lanes() - 1);
    const Value is_first_lane = out_.compare(Predicate::Eq, lane, 0);
    out_.effect(Opcode::MbarArrive,
                {address(mbarriers, index), out_.binary(Opcode::And, is_first_lane, condition)},
                place(mbarriers, first));
  }

  void wait(Value mbarriers, Value index, int64_t first, Value parity) const {
    out_.effect(Opcode::MbarWait, {address(mbarriers, index), out_.boolean(true), parity},
                place(mbarriers, first));
  }

  /// The same lane is always elected, so it is the one that started the products.
  void commit(Value mbarriers, Value index, int64_t first) const {
    const Value elected = out_.make(Opcode::Elect, Scalar::I1, {});
    out_.effect(Opcode::Tcgen05Commit, {address(mbarriers, index), elected},
                place(mbarriers, first));
  }

  // ---- Pipes ----

  bool holds_sums() const {
    const Op& creation = *values_.definitions[op_.operands[0].id];
    return scheduled_.type(creation.operands[0]).kind() == Kind::Tmem;
  }

  bool is_freed_by_commits() const {
    return out_.target.tensor_memory && !holds_sums() &&
           contains(scheduled_.body, [&](const Op& op) {
             return op.code == Opcode::PipeCommit && op.operands[0] == op_.operands[0];
           });
  }

  Value mbarriers_of(const Op& on_pipe) const {
    return values_.definitions[on_pipe.operands[0].id]->operands.back();
  }

  void create() const {
    for (const Value part : op_.operands) {
      if (scheduled_.type(part).kind() == Kind::Tmem) continue;
      out_.function().buffers[values_.buffer(part)].is_piped = true;
    }
  }

  /// A stage is free once all have moved on to the next, a lap ago. A commit frees it directly.
  void acquire() const {
    const Value position = op_.operands[1];
    if (is_freed_by_commits()) {
      const Value lap_before = out_.binary(Opcode::Xor, here().phase, 1);
      return wait(mbarriers_of(op_), here().stage, stages_of(position), lap_before);
    }
    const Op* source = values_.definitions[position.id];
    const bool is_ahead = source != nullptr && source->code == Opcode::CursorAhead;
    Cursor releasing = is_ahead ? cursor_of(source->operands[0]) : next(position);
    if (!is_ahead) releasing.phase = out_.binary(Opcode::Xor, releasing.phase, 1);
    wait(mbarriers_of(op_), releasing.stage, stages_of(position), releasing.phase);
  }

  /// The bits of the rank in which those blocks differ that use the stages together, if any do.
  Value ranks_in_step() const {
    if (scheduled_.has_pairs && holds_sums()) return out_.i32(1);
    const Op* sharing = sharing_of(scheduled_, op_.operands[0]);
    return sharing != nullptr ? values_.scalar(sharing->operands[1]) : Value{};
  }

  /// Of the blocks in step, the one that `number` picks. Each is picked equally often.
  Value block_in_step(Value ranks, Value number) const {
    return out_.binary(Opcode::Xor, cluster_rank(out_), out_.binary(Opcode::And, ranks, number));
  }

  void commit_to_pipe() const {
    const Value mbarriers = mbarriers_of(op_);
    const int first = holds_sums() ? 0 : stages_of(op_.operands[1]);
    const Value ranks = ranks_in_step();
    if (!ranks) return commit(mbarriers, here().stage, first);
    const Value at = address(mbarriers, here().stage);
    const auto commit_to = [&](Value blocks) {
      out_.effect(Opcode::Tcgen05Commit, {at, blocks}, place(mbarriers, first));
    };
    out_.when(out_.make(Opcode::Elect, Scalar::I1, {}), [&] {
      if (!scheduled_.joins_programs) return commit_to(blocks_differing_in(out_, ranks));
      for (int number = 0; number < scheduled_.cluster; ++number) {
        const Value rank = block_in_step(ranks, out_.i32(number));
        commit_to(out_.resize(out_.binary(Opcode::Shl, out_.i32(1), rank), Scalar::I16));
      }
    });
  }

  /// The leading block of a pair expects the bytes of both.
  /// Its result is the mbarrier's address, and whether this is the lane that works TMA.
  void expect() const {
    const Value mbarriers = mbarriers_of(op_);
    const Value elected = out_.make(Opcode::Elect, Scalar::I1, {});
    const Value full = address(mbarriers, here().stage);
    const Value expects = out_.binary(Opcode::And, elected, leads_pair(out_));
    const Value bytes = out_.i32(op_.attribute(0) * (scheduled_.has_pairs ? 2 : 1));
    out_.effect(Opcode::MbarExpect, {full, expects, bytes}, place(mbarriers, 0));
    values_.define(op_.result(),
                   {scheduled_.has_pairs ? in_leading_block(out_, full) : full, elected});
  }

  void release() const {
    out_.effect(Opcode::SyncWarp, {});
    const Value mbarriers = mbarriers_of(op_);
    const int first = stages_of(op_.operands[1]);
    const Value ranks = ranks_in_step();
    if (!ranks) return arrive(mbarriers, here().stage, first, scalar(2));
    // A lane arrives in each block; but only a pair's leader refills its sums.
    const Value own = address(mbarriers, here().stage);
    const Value lane = out_.binary(Opcode::And, thread(), out_.block.lanes() - 1);
    const Value at =
        holds_sums() ? in_leading_block(out_, own)
                     : out_.make(Opcode::MapShared, Scalar::I32, {own, block_in_step(ranks, lane)});
    const Value arrives = out_.compare(Predicate::Lt, lane, holds_sums() ? 1 : scheduled_.cluster);
    out_.effect(Opcode::MbarArrive, {at, out_.binary(Opcode::And, arrives, scalar(2))},
                place(mbarriers, first));
  }

  // ---- TMA ----

  /// One instruction's share of a tile.
  struct Piece {
    int64_t offset;  ///< In the tile's `swizzled_layout`.
    Values coordinates;
  };

  std::vector<Piece> pieces(int64_t first_column, int64_t columns, int64_t rows) const {
    const TensorMap& map = scheduled_.tensor_maps[op_.attribute(0)];
    const Values corner = values_.flattened(std::span(op_.operands).last(map.axes.size()));
    std::vector<Piece> all;
    for (int64_t column = 0; column < columns; column += map.axes[0].box) {
      for (int64_t row = 0; row < rows; row += map.axes[1].box) {
        Piece& piece = all.emplace_back(Piece{std::ssize(all) * map.box_bytes(), corner});
        piece.coordinates[0] = out_.binary(Opcode::Add, corner[0], first_column + column);
        piece.coordinates[1] = out_.binary(Opcode::Add, corner[1], row);
      }
    }
    return all;
  }

  std::vector<Piece> pieces(const Type& buffer, int64_t first_column) const {
    const int64_t columns = buffer.dim(buffer.inner_axis());
    return pieces(first_column, columns, buffer.size() / columns);
  }

  void emit(Opcode code, Values operands, const Piece& piece, Attributes attributes) const {
    append(operands, piece.coordinates);
    out_.effect(code, std::move(operands), std::move(attributes));
  }

  /// The bits of the rank in which those blocks differ that want this very tile.
  Value ranks_with_tile(Value pipe) const {
    const Op* sharing = sharing_of(scheduled_, pipe);
    if (sharing == nullptr) return out_.i32(0);
    const Values& buffers = values_.definitions[pipe.id]->operands;
    const auto position = std::ranges::find(buffers, op_.operands[1]) - buffers.begin();
    return values_.scalar(sharing->operands[2 + position]);
  }

  /// Those blocks take turns to fetch it for all.
  void load() const {
    const Values& signal = values_.registers(op_.operands[0]);
    const Op& expectation = *values_.definitions[op_.operands[0].id];
    const int mbarriers = values_.buffer(mbarriers_of(expectation));
    const SharedTile stage = values_.stage_of(op_);
    const auto copy = [&](Value predicate) {
      for (const Piece& piece : pieces(scheduled_.type(op_.operands[1]), 0)) {
        emit(Opcode::TensorLoad, {stage.base, predicate, signal[0]}, piece,
             {stage.buffer, piece.offset, op_.attribute(0), mbarriers, 0});
      }
    };
    const Value ranks = ranks_with_tile(expectation.operands[0]);
    if (out_.constant_of(ranks) == 0) return copy(signal[1]);
    const Cursor cursor = cursor_of(op_.operands[2]);
    const Value lap = out_.binary(Opcode::Mul, cursor.phase, stages_of(op_.operands[2]));
    const Value turn = out_.binary(Opcode::Add, cursor.stage, lap);
    const Value strays = out_.binary(Opcode::Xor, turn, cluster_rank(out_));
    const Value has_turn = out_.compare(Predicate::Eq, out_.binary(Opcode::And, strays, ranks), 0);
    const Value is_common = out_.compare(Predicate::Ne, ranks, 0);
    if (!out_.constant_of(ranks)) {
      out_.when(out_.compare(Predicate::Eq, ranks, 0), [&] { copy(signal[1]); });
    }
    out_.when(out_.binary(Opcode::And, is_common, has_turn),
              [&] { out_.when(signal[1], [&] { copy(blocks_differing_in(out_, ranks)); }); });
  }

  void store() const {
    const Op& source = *view_source(scheduled_, values_.definitions, op_.operands[0]);
    const SharedTile stage = values_.stage_of(source);
    const auto [address, offset] = split_sum(out_, stage.base);
    const Value sends =
        out_.binary(Opcode::And, out_.make(Opcode::Elect, Scalar::I1, {}), scalar(1));
    const Type& buffer = scheduled_.type(*buffer_operand(scheduled_, source));
    for (const Piece& piece : pieces(buffer, op_.attribute(1))) {
      emit(Opcode::TensorStore, {address, sends}, piece,
           {stage.buffer, offset + piece.offset, op_.attribute(0)});
    }
    out_.effect(Opcode::TensorCommit, {});
  }

  void prefetch() const {
    const Value asks =
        out_.binary(Opcode::And, out_.make(Opcode::Elect, Scalar::I1, {}), scalar(0));
    for (const Piece& piece : pieces(0, op_.attribute(1), op_.attribute(2))) {
      emit(Opcode::TensorPrefetch, {asks}, piece, {op_.attribute(0)});
    }
  }

  // ---- Roles ----

  Value warp_number() const {
    const Value warp = out_.binary(Opcode::ShrU, thread(), out_.block.lane_bits);
    return out_.shuffle(ShuffleKind::Index, warp, out_.i32(0));
  }

  /// The producer warps come after the consumers, and end in their branch.
  void specialise(const std::function<void(const Region&)>& lower_region) const {
    const auto set_registers = [&](size_t role) {
      if (op_.attribute(role) != 0) out_.effect(Opcode::SetRegisters, {}, {op_.attribute(role)});
    };
    out_.effect(Opcode::Meet, {}, {out_.function().threads});
    const Value warp = warp_number();
    const int first_producer = out_.block.warps();
    out_.when(out_.compare(Predicate::Ge, warp, first_producer), [&] {
      set_registers(0);
      for (int role = 0; role + 1 < std::ssize(op_.regions); ++role) {
        // The leading block's multiplier works for both of a pair.
        const Value has_role = out_.compare(Predicate::Eq, warp, first_producer + role);
        out_.when(role == 0 ? has_role : out_.binary(Opcode::And, has_role, leads_pair(out_)),
                  [&] { lower_region(op_.regions[role]); });
      }
      out_.effect(Opcode::Exit, {});
    });
    set_registers(1);
    lower_region(op_.regions.back());
  }

  ThreadBuilder& out_;
  ValueTable& values_;
  const Function& scheduled_;
  const Op& op_;
};

}  // namespace

bool lower_asynchronous(ThreadBuilder& out, ValueTable& values, const Op& op,
                        const std::function<void(const Region&)>& lower_region) {
  return AsyncWriter(out, values, op).write(lower_region);
}

}  // namespace despina::gpu
