// cp.async and TMA. A load reads global memory both when it starts and when it must be over, and
// spoils the bytes that differ. A store reaches global memory only when it must.

#include <cstring>
#include <memory>

#include "atomics.h"
#include "step.h"
#include "tensor_map.h"

namespace executor {
namespace {

using Cell = std::array<uint8_t, kCellBytes>;

void spoil_what_changed(uint8_t* copy, const uint8_t* source, size_t size) {
  if (size != 0 && std::memcmp(copy, source, size) != 0) std::memset(copy, 0xff, size);
}

/// The operand after the size is a number of bytes to read, or a predicate that makes it none.
uint32_t bytes_to_read(Step& step, uint32_t size, bool has_policy, int lane) {
  if (step.operands.size() < (has_policy ? 5 : 4)) return size;
  const uint64_t given = step.in(3)[lane];
  if (step.operands[3].is_predicate) return (given & 1) != 0 ? 0 : size;
  if (static_cast<uint32_t>(given) > size) fail("bad copy: it reads more than it writes");
  return static_cast<uint32_t>(given);
}

Behaviour thread_copy(Mnemonic& mnemonic) {
  const bool has_policy = mnemonic.has("L2::cache_hint");
  const bool takes_only_cells = mnemonic.has("cg");
  mnemonic.ignore_cache_hints();
  if (mnemonic.take_space() != Space::Shared) mnemonic.refuse();
  mnemonic.require({"global"});
  const auto run = [=](Step& step) {
    const uint32_t size = step.uniform(2);
    if (size != 16 && (takes_only_cells || (size != 4 && size != 8)))
      fail("bad copy: of ", size, " bytes");
    step.warp.epoch(Queue::Copies) = step.warp.copies.next_epoch();
    for (const int lane : step.lanes()) {
      const uint32_t read = bytes_to_read(step, size, has_policy, lane);
      const uint64_t address = step.address(1, lane);
      if (read != 0 && address % size != 0) fail("misaligned access: a copy of ", size, " bytes");
      const uint8_t* const source = read == 0 ? nullptr : step.launch.global.reach(address, read);
      Cell bytes{};
      if (read != 0) std::memcpy(bytes.data(), source, read);
      uint8_t* const copy =
          step.touch(step.shared_place(Space::Shared, 0, lane), size,
                     step.access(Access::Kind::Write, lane, Queue::Copies), bytes.data());
      step.warp.copies.add(lane, [=] { spoil_what_changed(copy, source, read); });
    }
  };
  return {run, 3};
}

/// `cp.async.mbarrier.arrive`: each lane arrives once its earlier copies are over.
Behaviour arrival_of_copies(Mnemonic& mnemonic) {
  mnemonic.require({"arrive", "b64"});
  const bool is_counted = mnemonic.take("noinc");
  const Space space = mnemonic.take_space();
  const auto run = [=](Step& step) {
    Warp& warp = step.warp;
    for (const int lane : step.lanes()) {
      const SharedPlace place = step.shared_place(space, 0, lane);
      Mbarrier& barrier = step.mbarrier(place);
      if (!is_counted) ++barrier.pending;
      const auto land = [&warp, &barrier, lane, epoch = warp.copies.last_epoch()] {
        warp.copies.land_through(LaneMask{1} << lane, epoch);
        barrier.gathered.seen.raise(warp.agent(Queue::Copies), epoch);
        barrier.arrive(1);
      };
      step.cluster.landings.push_back(
          {place.block, &barrier, step.at, warp.agent(Queue::Copies), land});
    }
  };
  return {run, 1};
}

/// A copy by TMA, with or without a tensor map.
class BulkCopy {
 public:
  BulkCopy(Mnemonic& mnemonic, bool reduces) {
    if (mnemonic.take("tensor")) {
      const std::string_view rank = mnemonic.take_any({"1d", "2d", "3d", "4d", "5d"});
      if (rank.empty()) mnemonic.refuse();
      rank_ = rank[0] - '0';
      takes_four_rows_ =
          mnemonic.take_any({"tile", "tile::gather4", "tile::scatter4"}).ends_with('4');
    }
    to_ = mnemonic.take_space();
    from_ = mnemonic.take_space();
    is_im2col_ = mnemonic.take("im2col");
    mnemonic.require({to_ == Space::Global ? "bulk_group" : "mbarrier::complete_tx::bytes"});
    multicasts_ = mnemonic.take("multicast::cluster");
    may_signal_peer_ = mnemonic.take_any({"cta_group::1", "cta_group::2"}) == "cta_group::2";
    mnemonic.take("L2::cache_hint");
    if (!reduces) return;
    if (to_ != Space::Global) mnemonic.refuse();
    update_.name = Update::take_name(mnemonic);
    mnemonic.take("noftz");
    if (rank_ == 0) update_.type = mnemonic.take_type();
  }

  void operator()(Step& step) const {
    for (const int lane : step.lanes()) {
      if (to_ == Space::Global) {
        store(step, lane);
      } else if (from_ == Space::Global) {
        load(step, lane);
      } else {
        copy_between_blocks(step, lane);
      }
    }
  }

 private:
  struct Plan {
    std::vector<Piece> pieces;
    Type element;
    bool fills_with_nan = false;
  };

  Plan plan_rows(Step& step, size_t operand, uint32_t shared, int lane) const {
    const uint64_t global = step.address(operand, lane);
    const auto size = static_cast<uint32_t>(step.in(2)[lane]);
    if ((global | size) % kCellBytes != 0)
      fail("misaligned access: a bulk copy moves 16 bytes at a time");
    Plan plan{{}, update_.type};
    for (uint32_t byte = 0; byte < size; byte += kCellBytes) {
      plan.pieces.push_back({global + byte, shared + byte, kCellBytes, kCellBytes});
    }
    return plan;
  }

  Plan plan_of(Step& step, size_t operand, uint32_t shared, int lane) const {
    if (rank_ == 0) return plan_rows(step, operand, shared, lane);
    const uint64_t address = step.address(operand, lane);
    if (address % 64 != 0) fail("misaligned access: a tensor map lies at a multiple of 64");
    if (shared % 128 != 0) fail("misaligned access: a box lies at a multiple of 128");
    TensorMap map;
    std::memcpy(&map, step.launch.global.reach(address, sizeof map), sizeof map);
    map.check();
    // An H100 touches the base even for a box that lies wholly outside the tensor.
    step.launch.global.reach(map.base, 1);
    std::vector<int32_t> corner;
    for (const Operand& each : step.operands[operand].items.at(1).items) {
      corner.push_back(static_cast<int32_t>(step.in(each)[lane]));
    }
    if (map.last_axis + 1U != rank_ || corner.size() != (takes_four_rows_ ? 5 : rank_)) {
      fail("bad tensor copy: its rank is not the map's");
    }
    if (is_im2col_ != (map.is_im2col != 0)) fail("bad tensor copy: its mode is not the map's");
    Plan plan{{}, map.element(), map.fills_with_nan != 0};
    if (is_im2col_) {
      std::vector<int32_t> offsets;
      for (const Operand& each : step.operands[3].items) {
        offsets.push_back(static_cast<uint16_t>(step.in(each)[lane]));
      }
      add_pixels(plan.pieces, map, corner, offsets, shared);
      return plan;
    }
    if (!takes_four_rows_) add_box(plan.pieces, map, corner, shared);
    for (size_t row = 1; takes_four_rows_ && row < corner.size(); ++row) {
      if (map.box[1] != 1) fail("bad tensor copy: the box of a gather or scatter is one row");
      add_box(plan.pieces, map, std::array{corner[0], corner[row]}, shared);
    }
    return plan;
  }

  static uint8_t* reach(Step& step, const Piece& piece) {
    if (piece.inside == 0) return nullptr;
    GlobalMemory& global = step.launch.global;
    uint8_t* const bytes = global.reach(piece.global, piece.inside);
    const int64_t writer =
        global.writer_since(bytes, piece.inside, step.warp.knowledge.fenced_changes);
    if (writer >= 0) {
      fail("missing proxy fence: in global memory, after ", step.launch.module.describe(writer));
    }
    return bytes;
  }

  static Cell fetch(const Piece& piece, const Plan& plan) {
    const Type& element = plan.element;
    Cell cell{};
    // All ones are a NaN of every type.
    cell.fill(plan.fills_with_nan ? 0xff : 0);
    if (piece.inside != 0)
      std::memcpy(cell.data(), reinterpret_cast<void*>(piece.global), piece.inside);
    if (element.format != kTf32) return cell;
    auto words = std::bit_cast<std::array<float, 4>>(cell);
    for (float& word : words) word = static_cast<float>(element.value_of(element.bits_of(word)));
    return std::bit_cast<Cell>(words);
  }

  void load_into(Step& step, Block& block, SharedPlace signal,
                 const std::shared_ptr<Plan>& plan) const {
    const auto land = [&block, plan] {
      for (const Piece& piece : plan->pieces) {
        spoil_what_changed(&block.shared[piece.shared], fetch(piece, *plan).data(), piece.inside);
      }
    };
    const auto bytes = static_cast<uint32_t>(plan->pieces.size()) * plan->pieces.at(0).bytes;
    const Access write = step.report_to(signal, bytes, land);
    for (const Piece& piece : plan->pieces) {
      reach(step, piece);
      uint8_t* const copy = step.touch({&block, piece.shared}, kCellBytes, write);
      std::memcpy(copy, fetch(piece, *plan).data(), piece.bytes);
    }
  }

  void load(Step& step, int lane) const {
    const size_t signal_operand = rank_ == 0 ? 3 : 2;
    const SharedPlace target = step.shared_place(to_, 0, lane);
    const SharedPlace signal = step.shared_place(Space::Cluster, signal_operand, lane);
    const auto plan = std::make_shared<Plan>(plan_of(step, 1, target.offset, lane));
    if (!multicasts_) {
      const uint32_t apart = signal.block->rank ^ target.block->rank;
      if (apart > (may_signal_peer_ ? 1 : 0))
        fail("bad mbarrier: it is not in the block that is written");
      return load_into(step, *target.block, signal, plan);
    }
    for (const int rank :
         Each{field(step.in(signal_operand + (is_im2col_ ? 2 : 1))[lane], 0, 16)}) {
      const uint32_t told = may_signal_peer_ ? (rank & ~1) | (signal.block->rank & 1) : rank;
      load_into(step, step.cluster.block_of_rank(rank),
                {&step.cluster.block_of_rank(told), signal.offset}, plan);
    }
  }

  void copy_between_blocks(Step& step, int lane) const {
    const auto size = static_cast<uint32_t>(step.in(2)[lane]);
    const Access write = step.report_to(step.shared_place(Space::Cluster, 3, lane), size, [] {});
    Access read = write;
    read.kind = Access::Kind::Read;
    const uint8_t* const bytes = step.touch(step.shared_place(from_, 1, lane), size, read);
    std::memcpy(step.touch(step.shared_place(to_, 0, lane), size, write), bytes, size);
  }

  static void land_cell(GlobalMemory& global, const Update& update, uint8_t* place, Cell cell) {
    const auto width = static_cast<uint32_t>(update.type.bytes());
    for (uint32_t at = 0; !update.name.empty() && at < kCellBytes; at += width) {
      uint64_t old = 0;
      uint64_t given = 0;
      std::memcpy(&old, place + at, width);
      std::memcpy(&given, &cell[at], width);
      const uint64_t result = update(old, given);
      std::memcpy(&cell[at], &result, width);
    }
    global.write_async(place, cell.data(), kCellBytes);
  }

  void store(Step& step, int lane) const {
    const SharedPlace source = step.shared_place(from_, 1, lane);
    const Plan plan = plan_of(step, 0, source.offset, lane);
    const Update update{update_.name, plan.element};
    step.warp.epoch(Queue::BulkStores) = step.warp.bulk_stores.next_epoch();
    const Access read = step.access(Access::Kind::Read, lane, Queue::BulkStores);
    std::vector<std::pair<uint8_t*, Cell>> cells;
    for (const Piece& piece : plan.pieces) {
      if (piece.inside == 0) continue;
      if (piece.inside != kCellBytes)
        fail("bad tensor copy: hardware would write the last 16 bytes of a row whole");
      Cell& cell = cells.emplace_back(reach(step, piece), Cell{}).second;
      std::memcpy(cell.data(), step.touch({source.block, piece.shared}, kCellBytes, read),
                  kCellBytes);
    }
    step.warp.bulk_stores.add(lane,
                              [&global = step.launch.global, update, cells = std::move(cells)] {
                                for (const auto& [place, cell] : cells)
                                  land_cell(global, update, place, cell);
                              });
  }

  uint32_t rank_ = 0;  ///< Zero without a map.
  bool takes_four_rows_ = false;
  bool is_im2col_ = false;
  bool multicasts_ = false;
  bool may_signal_peer_ = false;
  Space to_;
  Space from_;
  Update update_;
};

Behaviour bulk(Mnemonic& mnemonic, bool reduces) {
  if (mnemonic.take("commit_group")) {
    return {[](Step& step) { step.warp.bulk_stores.commit(step.active); }};
  }
  if (mnemonic.take("wait_group")) {
    const auto run = [only_reading = mnemonic.take("read")](Step& step) {
      Warp& warp = step.warp;
      warp.bulk_stores.wait(step.active, step.uniform(0), only_reading);
      warp.knowledge.seen.raise(warp.agent(Queue::BulkStores), warp.bulk_stores.over());
    };
    return {run, 1};
  }
  if (!mnemonic.take("prefetch")) return {BulkCopy(mnemonic, reduces), 2};
  mnemonic.require({"L2", "global"});
  if (mnemonic.take("tensor")) mnemonic.take_any({"1d", "2d", "3d", "4d", "5d"});
  mnemonic.take("tile");
  mnemonic.ignore_cache_hints();
  return no_effect();
}

void wait_for_all_copies(Step& step) {
  step.warp.copies.commit(step.active);
  step.warp.copies.wait(step.active, 0);
}

}  // namespace

Decoded decode_copy(Mnemonic& mnemonic) {
  if (mnemonic.name() != "cp") return std::nullopt;
  const bool reduces = mnemonic.take("reduce");
  mnemonic.require({"async"});
  if (mnemonic.take("bulk")) return bulk(mnemonic, reduces);
  if (reduces) mnemonic.refuse();
  if (mnemonic.take("mbarrier")) return arrival_of_copies(mnemonic);
  if (mnemonic.take("wait_all")) return Behaviour{wait_for_all_copies};
  if (mnemonic.take("commit_group")) {
    return Behaviour{[](Step& step) { step.warp.copies.commit(step.active); }};
  }
  if (mnemonic.take("wait_group")) {
    return Behaviour{[](Step& step) { step.warp.copies.wait(step.active, step.uniform(0)); }, 1};
  }
  return thread_copy(mnemonic);
}

}  // namespace executor
