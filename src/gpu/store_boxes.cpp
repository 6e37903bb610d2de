// Results of dots leave through shared memory anyway. From there the copy engine takes them with
// no further work by the threads.

#include <algorithm>

#include "gpu/boxes.h"
#include "gpu/ring.h"
#include "opt/rewriter.h"

namespace despina::gpu {

using namespace ir;

namespace {

class BoxStorer final : public opt::Rewriter {
 public:
  BoxStorer(Function& function, Staging& staging, Block block, Remarks* remarks)
      : Rewriter(function), remarks_(remarks), staging_(staging), block_(block), facts_(function) {
    for (const StagedBuffer& buffer : staging) {
      if (buffer.is_pipelined)
        largest_ring_ = std::max(largest_ring_, buffer.slots * buffer.slot_bytes());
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

  /// The tile should fit where a finished pipeline's rings were.
  bool is_worthwhile(const Op& store) const {
    constexpr int64_t kFewestBytes = 8192;
    const Value value = store.operands[2];
    const int64_t bytes = function.type(value).size() * byte_width(function.scalar(value));
    const auto is_loop = [](const Op& op) { return op.code == Opcode::For; };
    return bytes >= kFewestBytes && bytes <= 2 * largest_ring_ && open_pipelines_ == 0 &&
           derives_from(definitions, value, is_loop);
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
    const int opened = is_pipelined(op) ? 1 : 0;
    open_pipelines_ += opened;
    copy(op);
    open_pipelines_ -= opened;
  }

  void store(const Op& op, const Box& box) {
    const auto buffer = static_cast<int64_t>(staging_.size());
    staging_.push_back({.type = function.type(op.operands[2]),
                        .inner_axis = access_shape(function, facts_, op).axis,
                        .location = op.location,
                        .needs_fence = true});
    out.effect(Opcode::Stage, {renamed(op.operands[2]), out.i32(0)}, {buffer});
    out.when(first_warp(out, block_), [&] {
      const PlacedBox placed = place_box(out, box, [&](Value old) { return renamed(old); });
      const Value sends =
          out.binary(Opcode::And, out.make(Opcode::Elect, Scalar::I1, {}), placed.is_open);
      for (const BoxPiece& piece : placed.pieces) {
        Values operands = {out.make(Opcode::SharedBase, Scalar::I32, {}, {buffer}), sends};
        operands.insert(operands.end(), piece.coordinates.begin(), piece.coordinates.end());
        out.effect(Opcode::TensorStore, operands, {buffer, piece.offset, placed.map});
      }
      out.effect(Opcode::TensorCommit, {});
      // In a loop the next store might overlap this one, and must come after it.
      out.effect(Opcode::TensorWait, {}, {0, out.depth() == 1 ? 1 : 0});
    });
  }

  Remarks* const remarks_;
  Staging& staging_;
  const Block block_;
  const opt::AccessAnalysis facts_;
  int64_t largest_ring_ = 0;
  uint64_t accessed_ = 0;
  uint64_t accessed_again_ = 0;
  bool publishes_ = false;
  int open_pipelines_ = 0;
};

}  // namespace

void store_boxes(Function& function, Staging& staging, Block block, Remarks* remarks) {
  BoxStorer(function, staging, block, remarks).run();
}

}  // namespace despina::gpu
