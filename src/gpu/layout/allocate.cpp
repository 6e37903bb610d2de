#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "gpu/finalise/finalise.h"

namespace despina::gpu {

using namespace ir;

std::vector<SharedUse> shared_uses(const Op& op) {
  using Kind = SharedUse::Kind;
  std::vector<SharedUse> uses;
  const auto add = [&](Kind kind, size_t first, size_t end) {
    for (size_t i = first; i < end; ++i) {
      if (op.attribute(i) >= 0) uses.push_back({op.attribute<int>(i), kind});
    }
  };
  switch (op.code) {
    case Opcode::LoadShared:
    case Opcode::LoadMatrix:
    case Opcode::TensorStore: add(Kind::Read, 0, 1); break;
    case Opcode::StoreShared:
    case Opcode::StoreMatrix:
    case Opcode::CpAsync:
    case Opcode::TensorLoad:
    case Opcode::MbarInit:
    case Opcode::MbarInvalidate: add(Kind::Write, 0, 1); break;
    case Opcode::AddShared: add(Kind::Add, 0, 1); break;
    case Opcode::Wgmma: add(Kind::Read, kMmaBufferA, kMmaBufferB + 1); break;
    case Opcode::WgmmaWait: add(Kind::Read, 1, op.attributes.size()); break;
    case Opcode::TensorWait: add(Kind::Read, 2, op.attributes.size()); break;
    case Opcode::CpWait: add(Kind::Write, 1, op.attributes.size()); break;
    default: break;
  }
  return uses;
}

namespace {

/// Positions in the order of the function's text.
struct Lifetime {
  int first = std::numeric_limits<int>::max();
  int last = -1;

  bool overlaps(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};

class Liveness {
 public:
  explicit Liveness(const Function& function) : ranges_(function.buffers.size()) {
    visit(function.body);
    // What one iteration leaves in a buffer for after the loop must outlast the later iterations.
    for (const Lifetime& loop : loops_) {
      for (Lifetime& range : ranges_) {
        if (range.overlaps(loop) && range.last > loop.last) {
          range.first = std::min(range.first, loop.first);
        }
      }
    }
  }

  std::vector<Lifetime> ranges() && { return std::move(ranges_); }

 private:
  void touch(int buffer) {
    ranges_[buffer] = {std::min(ranges_[buffer].first, position_), position_};
  }

  void visit(const Region& region) {
    for (const Op& op : region.ops) {
      const int start = ++position_;
      for (const SharedUse& use : shared_uses(op)) touch(use.buffer);
      // Fetchers stand early in the text, but write until the last wait, even if nothing reads.
      if (op.code == Opcode::TensorLoad) filled_[op.attribute<int>(3)].insert(op.attribute<int>(0));
      if (op.code == Opcode::MbarWait) {
        for (const int buffer : filled_[op.attribute<int>(0)]) touch(buffer);
      }
      for (const Region& inner : op.regions) visit(inner);
      if (op.code != Opcode::For && op.code != Opcode::While) continue;
      loops_.push_back({start, position_});
      // What a loop finds in a buffer must last for all of its iterations.
      for (Lifetime& range : ranges_) {
        if (range.first < start && range.last > start) range.last = position_;
      }
    }
  }

  std::vector<Lifetime> ranges_;
  std::vector<Lifetime> loops_;
  /// For each buffer of mbarriers, those of the boxes that report to them.
  std::map<int, std::set<int>> filled_;
  int position_ = 0;
};

/// First fit, in the order of first use, so that only the buffers that are live need looking at.
void pack(std::vector<SharedBuffer>& buffers, const std::vector<Lifetime>& ranges) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  constexpr int kLarge = 1024;
  const auto key = [&](size_t i) { return std::pair(buffers[i].bytes <= kLarge, ranges[i].first); };
  std::ranges::stable_sort(order, {}, key);

  std::vector<size_t> placed;
  for (const size_t i : order) {
    SharedBuffer& buffer = buffers[i];
    buffer.offset = 0;
    if (buffer.bytes <= kLarge) {
      std::erase_if(placed, [&](size_t other) { return ranges[other].last < ranges[i].first; });
    }
    for (const size_t other : placed) {
      const SharedBuffer& taken = buffers[other];
      if (!ranges[i].overlaps(ranges[other]) || taken.offset >= buffer.offset + buffer.bytes)
        continue;
      const int end = std::max(buffer.offset, taken.offset + taken.bytes);
      buffer.offset = (end + buffer.alignment - 1) / buffer.alignment * buffer.alignment;
    }
    const auto offset_of = [&](size_t other) { return buffers[other].offset; };
    placed.insert(std::ranges::upper_bound(placed, buffer.offset, {}, offset_of), i);
  }
}

}  // namespace

void allocate_shared_memory(Function& function, int limit) {
  constexpr int kSmall = 512;
  constexpr int kSpareBytes = 2048;
  const std::vector<Lifetime> ranges = Liveness(function).ranges();
  std::vector<Lifetime> lasting = ranges;
  int spent = 0;
  for (size_t i = 0; i < ranges.size(); ++i) {
    SharedBuffer& buffer = function.buffers[i];
    if (ranges[i].last < 0) buffer.bytes = 0;
    if (buffer.bytes == 0 || buffer.bytes > kSmall || spent + buffer.bytes > kSpareBytes) continue;
    spent += buffer.bytes;
    lasting[i].last = std::numeric_limits<int>::max();
  }
  pack(function.buffers, lasting);
  if (function.shared_bytes() > limit) pack(function.buffers, ranges);
}

}  // namespace despina::gpu
