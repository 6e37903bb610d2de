#pragma once

#include "analysis/memory_order.h"
#include "gpu/plan/tma_tile.h"
#include "ir/rewriter.h"

namespace despina::gpu {

/// Results of dots leave through shared memory anyway. From there the copy engine takes them with
/// no further work by the threads.
class BoxStorer : public ir::Rewriter {
 public:
  BoxStorer(ir::Function& function, Staging& staging, const Target& target, Block block,
            Remarks* remarks);

 protected:
  /// A tile and where it goes, in new values.
  struct Parcel {
    ir::Value tile;
    PlacedBox box;
  };

  /// A buffer that a store's tile passes through, in `parts` that take its slots in turn.
  struct Outlet {
    int64_t buffer;
    int64_t parts;
    bool needs_global_fence;  ///< The store must follow other accesses to its place.
  };

  void rewrite(const ir::Op& op) override;

  static bool is_pipelined(const ir::Op& op);
  /// Whether the operation is a store that would gain from the copy engine, given room.
  bool is_candidate(const ir::Op& op) const;
  /// Also tells the user what it found.
  std::optional<TmaTile> box_of(const ir::Op& store) const;
  /// The bytes of the smallest part that the store's tile can be cut into.
  int64_t panel_bytes(const ir::Op& store) const;
  int64_t tile_bytes(const ir::Op& store) const;

  Parcel parcel_of(const ir::Op& store, const TmaTile& box);
  Outlet make_outlet(const ir::Op& store, int64_t parts, int slots);
  void send(const Parcel& parcel, const TmaTile& box, Outlet outlet, int64_t part);
  /// Sends the tile through a buffer of its own, which is free again afterwards.
  void send_whole(const ir::Op& store, const Parcel& parcel, const TmaTile& box);
  /// Waits until at most `pending` sendings have not read their buffers, or have not arrived.
  void wait_for(Outlet outlet, int pending, bool only_their_reading);

  Staging& staging;
  const Block block;

 private:
  int axis_of(const ir::Op& store) const;

  Remarks* const remarks_;
  const analysis::AccessAnalysis facts_;
  const analysis::MemoryOrder order_;
  int64_t room_ = 0;  ///< A tile goes where a finished pipeline's rings were.
  int open_pipelines_ = 0;
};

}  // namespace despina::gpu
