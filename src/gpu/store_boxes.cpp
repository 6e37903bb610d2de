// Results of dots leave through shared memory anyway. From there the copy engine takes them with
// no further work by the threads.

#include <algorithm>

#include "gpu/fetch_plan.h"
#include "gpu/ring.h"
#include "opt/rewriter.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// For mbarriers and the like.
constexpr int64_t kOtherBytes = 1024;

int64_t bytes_of(Type type) {
  return type.size() * byte_width(type.scalar());
}

class BoxStorer final : public opt::Rewriter {
 public:
  BoxStorer(Function& function, Staging& staging, const Target& target, Block block,
            Remarks* remarks)
      : Rewriter(function), remarks_(remarks), staging_(staging), block_(block), facts_(function) {
    // A tile goes where a finished pipeline's rings were, but those of rounds never finish.
    const bool has_rounds =
        std::ranges::any_of(function.body.ops, [&](const Op& op) { return is_rounds(op); });
    room_ = has_rounds ? target.shared_limit - kOtherBytes : 0;
    for (const StagedBuffer& buffer : staging) {
      if (!buffer.is_pipelined) continue;
      const int64_t bytes = buffer.slots * buffer.slot_bytes();
      room_ = has_rounds ? room_ - bytes : std::max(room_, 2 * bytes);
    }
    walk(function.body, [&](const Op& op) { survey(op); });
  }

 private:
  void survey(const Op& op) {
    publishes_ |= op.code == Opcode::Atomic || op.code == Opcode::AtomicCas ||
                  (op.code == Opcode::InlineAsm && has_effects(op));
    if (op.code == Opcode::Load || op.code == Opcode::Store || op.code == Opcode::StageAsync) {
      const uint64_t origins = facts_[op.operands[0]].origins;
      accessed_again_ |= origins & accessed_;
      accessed_ |= origins;
    }
  }

  /// The engine's writes are ordered with no other access, so none may depend on them.
  bool is_private(const Op& store) const {
    return !publishes_ && (facts_[store.operands[0]].origins & accessed_again_) == 0;
  }

  bool is_worthwhile(const Op& store) const {
    constexpr int64_t kFewestBytes = 8192;
    const Value value = store.operands[2];
    const int64_t bytes = bytes_of(function.type(value));
    const auto is_loop = [](const Op& op) { return op.code == Opcode::For; };
    return bytes >= kFewestBytes && (bytes <= room_ || can_halve(store)) && open_pipelines_ == 0 &&
           derives_from(definitions, value, is_loop);
  }

  /// Each half must hold whole pieces of the box, which are as wide as the swizzle's rows.
  bool can_halve(const Op& store) const {
    const Type type = function.type(store.operands[2]);
    const int axis = access_shape(function, facts_, store).axis;
    return is_in_rounds_ && bytes_of(type) <= 2 * room_ &&
           swizzled_row_bytes(type, axis) < type.dim(axis) * byte_width(type.scalar());
  }

  static bool is_pipelined(const Op& op) {
    const auto waits = [](const Op& inner) {
      return inner.code == Opcode::MbarWait || inner.code == Opcode::CommitCopies;
    };
    return op.code == Opcode::For && std::ranges::any_of(op.regions[0].ops, waits);
  }

  void rewrite(const Op& op) override {
    if (op.code == Opcode::Store && is_private(op) && is_worthwhile(op)) {
      const BoxSearch search = find_box(function, definitions, facts_, op);
      if (remarks_ != nullptr) {
        remarks_->push_back(
            {op.location, search.box ? "store: by TMA"
                                     : "store: not by TMA, as " + std::string(search.refusal)});
      }
      if (search.box) return store(op, *search.box);
    }
    if (is_rounds(op)) return rewrite_rounds(op);
    const int opened = is_pipelined(op) ? 1 : 0;
    open_pipelines_ += opened;
    copy(op);
    open_pipelines_ -= opened;
  }

  bool is_rounds(const Op& op) const {
    return function.fetching_threads != 0 && op.code == Opcode::For && !is_pipelined(op) &&
           !loops_of_dots(op.regions[0]).empty();
  }

  /// Each store runs on into the next round, and so keeps its buffer for good.
  void rewrite_rounds(const Op& loop) {
    const size_t first_buffer = staging_.size();
    is_in_rounds_ = true;
    copy(loop);
    is_in_rounds_ = false;
    for (size_t buffer = first_buffer; buffer < staging_.size(); ++buffer) {
      wait_for(static_cast<int64_t>(buffer), true);
    }
  }

  void wait_for(int64_t buffer, bool only_its_reading) {
    out.effect(Opcode::TensorWait, {}, {0, only_its_reading ? 1 : 0, buffer});
  }

  /// The tile's lower and upper half along the axis.
  Values halves(Value tile, int axis) {
    const Type type = out.type(tile);
    const Scalar scalar = type.scalar();
    std::vector<int64_t> shape;
    int64_t outer = 1;
    for (int i = 0; i < type.rank(); ++i) {
      shape.push_back(type.dim(i) / (i == axis ? 2 : 1));
      if (i < axis) outer *= type.dim(i);
    }
    const int64_t inner = type.size() / outer / 2;
    tile = out.make(Opcode::Reshape, Type(scalar, {outer, 2, inner}), {tile});
    tile = out.make(Opcode::Permute, Type(scalar, {outer, inner, 2}), {tile}, {0, 2, 1});
    const Type half(scalar, {outer, inner});
    Values both = out.add({.code = Opcode::Split, .operands = {tile}}, std::array{half, half});
    for (Value& each : both) each = out.make(Opcode::Reshape, Type(scalar, shape), {each});
    return both;
  }

  void store(const Op& op, const Box& box) {
    const int axis = access_shape(function, facts_, op).axis;
    const Value tile = renamed(op.operands[2]);
    const Values parts = bytes_of(out.type(tile)) > room_ ? halves(tile, axis) : Values{tile};
    const auto buffer = static_cast<int64_t>(staging_.size());
    staging_.push_back({.type = out.type(parts[0]),
                        .inner_axis = axis,
                        .location = op.location,
                        .needs_fence = true});
    const int64_t bytes = bytes_of(staging_.back().type);
    if (is_in_rounds_) room_ -= bytes;
    // In a loop the next store might overlap this one, and must come after all of it.
    for (int64_t part = 0; part < std::ssize(parts); ++part) {
      if (is_in_rounds_) wait_for(buffer, part != 0);
      out.effect(Opcode::Stage, {parts[part], out.i32(0)}, {buffer});
      out.when(first_warp(out, block_), [&] { send(box, buffer, part * bytes, bytes); });
    }
    if (!is_in_rounds_) wait_for(buffer, out.depth() == 0);
  }

  /// The buffer holds so many bytes of the box's tile, from `start` on.
  void send(const Box& box, int64_t buffer, int64_t start, int64_t bytes) {
    const PlacedBox placed = place_box(out, box, [&](Value old) { return renamed(old); });
    const Value sends =
        out.binary(Opcode::And, out.make(Opcode::Elect, Scalar::I1, {}), placed.is_open);
    for (const BoxPiece& piece : placed.pieces) {
      if (piece.offset < start || piece.offset >= start + bytes) continue;
      Values operands = {out.make(Opcode::SharedBase, Scalar::I32, {}, {buffer}), sends};
      operands.insert(operands.end(), piece.coordinates.begin(), piece.coordinates.end());
      out.effect(Opcode::TensorStore, operands, {buffer, piece.offset - start, placed.map});
    }
    out.effect(Opcode::TensorCommit, {});
  }

  Remarks* const remarks_;
  Staging& staging_;
  const Block block_;
  const opt::AccessAnalysis facts_;
  int64_t room_ = 0;  ///< The most shared memory that a store may take.
  bool is_in_rounds_ = false;
  uint64_t accessed_ = 0;
  uint64_t accessed_again_ = 0;
  bool publishes_ = false;
  int open_pipelines_ = 0;
};

}  // namespace

void store_boxes(Function& function, Staging& staging, const Target& target, Block block,
                 Remarks* remarks) {
  BoxStorer(function, staging, target, block, remarks).run();
}

}  // namespace despina::gpu
