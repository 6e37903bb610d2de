// Blackwell's tensor memory: allocating, loading, storing, copying and waiting. The work that one
// lane queues is done at once and in order, and the rules on memory make up for that.

#include "tensor_memory.h"

#include <cstring>
#include <utility>

#include "atomics.h"
#include "matrices.h"

namespace executor {
namespace {

using Meeting = Behaviour::Meeting;
constexpr uint32_t kQuarter = 32;

void check_order(Step& step, const Access& earlier, const Access& access, TensorPlace place) {
  const Warp& warp = step.warp;
  if (earlier.agent == warp.agent(Queue::TensorCore) && access.agent == earlier.agent) return;
  const auto where = [&] {
    return concat("at lane ", place.row, ", column ", place.column, ", after ",
                  step.describe(earlier));
  };
  if (earlier.epoch > warp.knowledge.seen[earlier.agent]) {
    fail("race in tensor memory: with no wait and barrier ", where());
  }
  const bool is_own = earlier.warp == warp.number && earlier.agent != warp.agent(Queue::TensorCore);
  if (is_own || step.launch.waives_tensor_fences || earlier.epoch <= warp.taken_over[earlier.agent])
    return;
  const bool is_handed = earlier.epoch <= warp.knowledge.handed[earlier.agent];
  fail("missing tcgen05.fence::", is_handed ? "after" : "before", "_thread_sync: ", where());
}

void allocate(Step& step, Space space) {
  TensorMemory& memory = step.block.tensor;
  const uint32_t size = step.uniform(1);
  if (size < 32 || !std::has_single_bit(size) || size > memory.last_size || !memory.may_allocate) {
    fail("bad allocation: the block may not take ", size, " columns of tensor memory");
  }
  const auto is_free = [&](uint32_t first) {
    for (const auto& [start, count] : memory.allocations) {
      if (start < first + size && first < start + count) return false;
    }
    return true;
  };
  // From the top, so that text which takes the address to be zero goes wrong.
  uint32_t end = TensorMemory::kColumns;
  while (end != 0 && !is_free(end - size)) end -= size;
  step.is_blocked = end == 0;
  if (step.is_blocked) return;
  const uint32_t first = end - size;
  memory.allocations[first] = memory.last_size = size;
  memory.words.resize(size_t{TensorMemory::kRows} * TensorMemory::kColumns, UINT32_MAX);
  memory.histories.resize(memory.words.size() / TensorMemory::kRowsInCell);
  step.touch(step.shared_place(space, 0, step.first_lane()), sizeof first,
             step.access(Access::Kind::Write, Access::kWholeWarp), &first);
  // The instruction is the whole warp's, so each lane may read the address.
  step.warp.publish_own(step.warp.knowledge.seen);
}

void deallocate(Step& step) {
  TensorMemory& memory = step.block.tensor;
  const auto found = memory.allocations.find(step.uniform(0));
  if (found == memory.allocations.end() || found->second != step.uniform(1)) {
    fail("bad allocation: the block has no such columns of tensor memory");
  }
  constexpr uint32_t kCells = TensorMemory::kRows / TensorMemory::kRowsInCell;
  for (uint32_t cell = found->first * kCells; cell < (found->first + found->second) * kCells;
       ++cell) {
    for (const Access& earlier : std::exchange(memory.histories[cell], {})) {
      if (earlier.epoch <= step.warp.knowledge.seen[earlier.agent]) continue;
      fail("race in tensor memory: it is freed with no wait and barrier after ",
           step.describe(earlier));
    }
  }
  memory.allocations.erase(found);
}

/// `tcgen05.ld` or `tcgen05.st`.
class TensorTransfer {
 public:
  TensorTransfer(Mnemonic& mnemonic, bool loads)
      : loads_(loads),
        shape_(mnemonic.take_any({"32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2"})),
        packs_(mnemonic.take(loads ? "pack::16b" : "unpack::16b")),
        repeats_(mnemonic.take_count('x', 0)) {
    if (shape_.empty() || repeats_ == 0) mnemonic.refuse();
    if (loads && mnemonic.take("red")) {
      reduction_.name = Update::take_name(mnemonic);
      keeps_nan_ = mnemonic.take("NaN");
      is_of_magnitudes_ = mnemonic.take("abs");
      reduction_.type = mnemonic.take_type();
    } else {
      mnemonic.require({"b32"});
    }
  }

  void operator()(Step& step) const {
    const bool is_split = shape_ == "16x32bx2";
    const bool reduces = !reduction_.name.empty();
    const size_t address = reduces ? 2 : loads_ ? 1 : 0;
    const TensorPlace base(step.uniform(address));
    const uint32_t split = is_split ? step.uniform(address + 1) : 0;
    const uint32_t rows = shape_ == "32x32b" ? 32 : 16;
    if (base.row / kQuarter != step.warp.index % 4 || base.row % rows != 0) {
      fail("out of bounds: this warp cannot reach ", rows, " lanes of tensor memory from ",
           base.row);
    }
    const int in_repeat = shape_ == "16x256b" ? 4 : shape_ == "16x128b" ? 2 : 1;
    const Access access =
        loads_ ? step.access(Access::Kind::Read, Access::kWholeWarp, Queue::TensorLoads)
               : step.access(Access::Kind::Write, Access::kWholeWarp, Queue::TensorStores);
    const uint32_t spread = packs_ ? 2 : 1;
    const uint32_t columns = repeats_ * spread *
                             (shape_ == "16x64b" ? 2
                              : in_repeat == 1   ? 1
                                                 : 2 * in_repeat);
    for (uint32_t column = 0; column < columns; ++column) {
      for (uint32_t row = 0; row < rows; row += TensorMemory::kRowsInCell) {
        touch_column(step, step.block, {base.row + row, base.column + column}, 16, access);
      }
      if (split != 0)
        touch_column(step, step.block, {base.row, base.column + split + column}, 16, access);
    }

    uint32_t index = 0;
    for (const Operand& each :
         step.elements(loads_ ? 0 : step.operands.size() - 1, repeats_ * in_repeat)) {
      for (uint32_t lane = 0; lane < kLanes; ++lane) {
        const TensorPlace at = place_of(lane, index);
        const uint32_t column = base.column + at.column * spread + (lane < 16 ? 0 : split);
        move(step, each, lane,
             &step.block.tensor.words[column * TensorMemory::kRows + base.row + at.row]);
      }
      ++index;
    }
    if (reduces) reduce(step);
  }

 private:
  void reduce(Step& step) const {
    const uint64_t kept = is_of_magnitudes_ ? kF32.sign() - 1 : UINT32_MAX;
    for (const int lane : step.lanes()) {
      uint64_t result = step.in(step.elements(0)[0])[lane] & kept;
      bool has_nan = false;
      for (const Operand& each : step.elements(0)) {
        const uint64_t word = step.in(each)[lane] & kept;
        has_nan = has_nan || std::isnan(reduction_.type.value_of(word));
        result = reduction_(result, word);
      }
      step.out(step.elements(1, 1)[0])[lane] =
          has_nan && keeps_nan_ ? reduction_.type.bits_of(NAN) : result;
    }
  }

  TensorPlace place_of(uint32_t lane, uint32_t index) const {
    if (shape_ == "32x32b") return {lane, index};
    if (shape_ == "16x32bx2") return {lane % 16, index};
    if (shape_ == "16x64b") return {lane / 4 + lane % 2 * 8, index * 2 + lane / 2 % 2};
    if (shape_ == "16x128b") return {lane / 4 + index % 2 * 8, index / 2 * 4 + lane % 4};
    return {lane / 4 + index / 2 % 2 * 8, index / 4 * 8 + lane % 4 * 2 + index % 2};
  }

  void move(Step& step, const Operand& each, uint32_t lane, uint32_t* word) const {
    if (loads_) {
      step.out(each)[lane] = packs_ ? (*word & 0xffff) | word[TensorMemory::kRows] << 16 : *word;
      return;
    }
    const uint64_t value = step.in(each)[lane];
    *word = field(value, 0, packs_ ? 16 : 32);
    if (packs_) word[TensorMemory::kRows] = field(value, 16, 16);
  }

  bool loads_;
  std::string_view shape_;
  bool packs_;
  int repeats_;
  Update reduction_;
  bool keeps_nan_ = false;
  bool is_of_magnitudes_ = false;
};

/// `tcgen05.cp`. With a pair, each block copies from its own shared memory.
Behaviour copy(Mnemonic& mnemonic, int blocks) {
  const std::string_view shape = mnemonic.take_any({"128x256b", "128x128b", "64x128b", "32x128b"});
  const std::string_view spread = mnemonic.take_any({"warpx4", "warpx2::02_13", "warpx2::01_23"});
  if (shape.empty() || shape.starts_with("128") != spread.empty()) mnemonic.refuse();
  // Which 32 rows of the source each quarter gets.
  const std::array sources = spread.empty()           ? std::array{0, 1, 2, 3}
                             : spread == "warpx4"     ? std::array{0, 0, 0, 0}
                             : spread.ends_with("13") ? std::array{0, 1, 0, 1}
                                                      : std::array{0, 0, 1, 1};
  const uint32_t columns = shape == "128x256b" ? 8 : 4;
  const auto run = [=](Step& step) {
    const TensorPlace base(step.uniform(0));
    const auto descriptor = Descriptor::of_tcgen05(step.in(1)[step.first_lane()]);
    const Access read = queued_access(step, Access::Kind::Read);
    const Access write = queued_access(step, Access::Kind::Write);
    for (Block* const block : blocks_of_group(step, blocks)) {
      for (uint32_t row = 0; row < TensorMemory::kRows; ++row) {
        const uint32_t line = sources[row / kQuarter] * kQuarter + row % kQuarter;
        for (uint32_t column = 0; column < columns; ++column) {
          const uint8_t* const cell =
              step.touch({block, descriptor.along_k(line, column / 4)}, kCellBytes, read);
          uint32_t* const word =
              touch_column(step, *block, {base.row + row, base.column + column}, 1, write);
          std::memcpy(word, cell + column % 4 * sizeof *word, sizeof *word);
        }
      }
    }
  };
  return {run, 2};
}

Behaviour commit(Mnemonic& mnemonic) {
  mnemonic.require({"mbarrier::arrive::one", "b64"});
  // Without a space the address is generic, but the assembler takes the low half of either kind.
  mnemonic.take("shared::cluster");
  const bool multicasts = mnemonic.take("multicast::cluster");
  const auto run = [=](Step& step) {
    const Access work = queued_access(step, Access::Kind::Read);
    ++step.warp.epoch(Queue::TensorCore);
    const int lane = step.first_lane();
    const SharedPlace place = step.shared_place(Space::Cluster, 0, lane);
    // The work came after all that its lane had seen, and so does whatever waits for it.
    Knowledge over = step.warp.knowledge;
    over.seen.raise(work.agent, work.epoch);
    over.handed.raise(work.agent, work.epoch);
    for (const int rank :
         Each{multicasts ? field(step.in(1)[lane], 0, 16) : 1U << place.block->rank}) {
      Block& block = step.cluster.block_of_rank(rank);
      Mbarrier& barrier = step.mbarrier({&block, place.offset});
      const auto land = [&barrier, over] {
        barrier.gathered.merge(over);
        barrier.arrive(1);
      };
      step.cluster.landings.push_back({&block, &barrier, step.at, work.agent, land});
    }
  };
  return {run, 1};
}

Behaviour wait_for(Queue queue) {
  const auto run = [=](Step& step) {
    step.warp.knowledge.seen.raise(step.warp.agent(queue), step.warp.epoch(queue)++);
  };
  return {run, 0, Meeting::WholeWarp};
}

}  // namespace

uint32_t* touch_column(Step& step, Block& block, TensorPlace place, uint32_t rows, Access access) {
  TensorMemory& memory = block.tensor;
  auto holder = memory.allocations.upper_bound(place.column);
  if (holder == memory.allocations.begin() || place.column >= (--holder)->first + holder->second ||
      place.row + rows > TensorMemory::kRows) {
    fail("out of bounds: lane ", place.row, ", column ", place.column,
         " of tensor memory is not allocated");
  }
  const size_t index = size_t{place.column} * TensorMemory::kRows + place.row;
  History& history = memory.histories[index / TensorMemory::kRowsInCell];
  access.parts = static_cast<uint16_t>(low_bits(static_cast<int>(rows))
                                       << place.row % TensorMemory::kRowsInCell);
  uint16_t written = 0;
  for (const Access& earlier : history) {
    if ((earlier.parts & access.parts) == 0) continue;
    if (earlier.writes()) written |= earlier.parts;
    if (earlier.writes() || access.writes()) check_order(step, earlier, access, place);
  }
  if (!access.writes() && (access.parts & ~written) != 0) {
    fail("read of unwritten tensor memory: at lane ", place.row, ", column ", place.column);
  }
  record(history, access, step.warp.knowledge.seen);
  return &memory.words[index];
}

Access queued_access(Step& step, Access::Kind kind) {
  int& lane = step.warp.tensor_lane;
  if (!std::has_single_bit(step.active) || (lane >= 0 && lane != step.first_lane())) {
    fail("the executor needs a warp's mma, cp and commit to come from one and the same lane");
  }
  lane = step.first_lane();
  return step.access(kind, lane, Queue::TensorCore);
}

std::vector<Block*> blocks_of_group(Step& step, int count) {
  if (count == 1) return {&step.block};
  const uint32_t even = step.block.rank & ~1U;
  return {&step.cluster.block_of_rank(even), &step.cluster.block_of_rank(even + 1)};
}

Decoded decode_tcgen05(Mnemonic& mnemonic) {
  if (mnemonic.name() != "tcgen05") return std::nullopt;
  if (mnemonic.take("fence::before_thread_sync")) {
    return Behaviour{
        [](Step& step) { step.warp.knowledge.handed.merge(step.warp.knowledge.seen); }};
  }
  if (mnemonic.take("fence::after_thread_sync")) {
    return Behaviour{[](Step& step) { step.warp.taken_over = step.warp.knowledge.handed; }};
  }
  const int blocks = mnemonic.take_any({"cta_group::1", "cta_group::2"}) == "cta_group::2" ? 2 : 1;
  if (mnemonic.take("mma")) return decode_tcgen05_mma(mnemonic, blocks);
  if (mnemonic.take("cp")) return copy(mnemonic, blocks);
  if (mnemonic.take("commit")) return commit(mnemonic);
  mnemonic.require({"sync", "aligned"});
  if (mnemonic.take("ld")) return Behaviour{TensorTransfer(mnemonic, true), 2, Meeting::WholeWarp};
  if (mnemonic.take("st")) return Behaviour{TensorTransfer(mnemonic, false), 2, Meeting::WholeWarp};
  if (mnemonic.take("wait::ld")) return wait_for(Queue::TensorLoads);
  if (mnemonic.take("wait::st")) return wait_for(Queue::TensorStores);
  if (mnemonic.take("relinquish_alloc_permit")) {
    return Behaviour{[](Step& step) { step.block.tensor.may_allocate = false; }, 0,
                     Meeting::WholeWarp};
  }
  mnemonic.require({"b32"});
  if (mnemonic.take("dealloc")) return Behaviour{deallocate, 2, Meeting::WholeWarp};
  mnemonic.require({"alloc"});
  return Behaviour{[space = mnemonic.take_space()](Step& step) { allocate(step, space); }, 2,
                   Meeting::WholeWarp};
}

}  // namespace executor
