#pragma once

#include "gpu/plan/model.h"
#include "gpu/schedule/tma_corner.h"
#include "ir/rewriter.h"

namespace despina::gpu {

/// Results of products leave through shared memory anyway. From there TMA takes them with no
/// further work by the threads.
class TmaStorer : public ir::Rewriter {
 public:
  TmaStorer(ir::Function& function, const Context& context);

 protected:
  /// A tile and where it goes, in new values.
  struct Result {
    ir::Value tile;
    TmaCorner corner;
  };

  /// What a store's tile passes through, in `parts` that take its stages in turn.
  struct EpilogueBuffer {
    ir::Value buffer;
    int64_t parts;
    bool needs_global_fence;  ///< The store must follow other accesses to its place.
  };

  void rewrite(const ir::Op& op) override;

  /// Whether the operation is a store that would gain from TMA, given room.
  bool is_candidate(const ir::Op& op) const;
  /// Also tells the user what it found.
  std::optional<TmaTile> tma_tile_of(const ir::Op& store) const;
  /// The bytes of the smallest part that the store's tile can be cut into.
  int64_t panel_bytes(const ir::Op& store) const;
  int64_t tile_bytes(const ir::Op& store) const;

  Result result_of(const ir::Op& store, const TmaTile& tile);
  EpilogueBuffer make_buffer(const ir::Op& store, int64_t parts, int stages);
  void send(const Result& result, const EpilogueBuffer& through, int64_t part);
  /// Sends the tile through a buffer of its own, which is free again afterwards.
  void send_whole(const ir::Op& store, const Result& result);
  /// Waits until at most `pending` stores have not read their buffers, or have not arrived.
  void wait_for(const EpilogueBuffer& through, int pending, bool only_their_reading);

  const Context& context;
  const EpilogueRoom room;

 private:
  int axis_of(const ir::Op& store) const;

  const analysis::AccessAnalysis facts_;
  const analysis::MemoryOrder order_;
  int open_pipelines_ = 0;
};

}  // namespace despina::gpu
