#include "gpu/distribute/authored.h"

#include <algorithm>
#include <bit>
#include <string>

#include "despina/error.h"
#include "gpu/distribute/clusters.h"
#include "gpu/distribute/multiply.h"
#include "gpu/distribute/tcgen05.h"
#include "gpu/distribute/wave_copies.h"
#include "ir/authored.h"
#include "ir/cluster.h"

namespace despina::gpu {

using namespace ir;

namespace {

std::string describe_conflicts(int ways) {
  if (ways == 1) return "no bank conflicts";
  return std::to_string(ways) + "-way bank conflicts; another swizzle or padding may avoid them";
}

/// The rows of A and the columns of B that the warps of a wgmma read follow from their sums.
void follow_sums(const MmaShape& shape, const Layout& sums, Layout& operand, bool is_left) {
  for (size_t t = 0; t < sums.thread.size(); ++t) {
    const auto [batch, row, column] = shape.position_of(mask_of(sums.thread[t]));
    const uint32_t index = is_left ? shape.a_index(0, row, 0) : shape.b_index(0, 0, column);
    operand.thread[t] = index == 0 ? kNoBit : static_cast<int8_t>(log2_of(index));
  }
}

/// How many of an i32's lowest bits are surely clear, as far as a short search shows.
int clear_bits(const Folder& out, Value value, int depth = 10) {
  if (const auto constant = out.constant_of(value)) {
    return std::countr_zero(static_cast<uint32_t>(*constant));
  }
  const Op* op = out.definition(value);
  if (op == nullptr || depth == 0) return 0;
  const auto of = [&](size_t i) { return clear_bits(out, op->operands[i], depth - 1); };
  const auto distance = [&] { return out.constant_of(op->operands[1]); };
  switch (op->code) {
    case Opcode::Add:
    case Opcode::Or:
    case Opcode::Xor: return std::min(of(0), of(1));
    case Opcode::And: return std::max(of(0), of(1));
    case Opcode::Mul: return of(0) + of(1);
    case Opcode::Shl: return of(0) + static_cast<int>(distance().value_or(0) & 31);
    case Opcode::ShrS:
    case Opcode::ShrU: return std::max(of(0) - static_cast<int>(distance().value_or(31) & 31), 0);
    default: return 0;
  }
}

/// How many of these offsets, from the first, one aligned load can serve.
size_t vector_at(const Folder& out, std::span<const Value> offsets, int64_t element_bytes) {
  const auto [rest, first] = split_sum(out, offsets[0]);
  size_t count = 1;
  for (; count < offsets.size(); ++count) {
    const Sum next = split_sum(out, offsets[count]);
    const int64_t step = static_cast<int64_t>(count) * element_bytes;
    if (step >= kVectorBytes || next.rest != rest || next.constant != first + step) break;
  }
  if (count == 1) return 1;
  const int aligned = std::min({clear_bits(out, rest), std::countr_zero<uint64_t>(first), 8});
  return std::clamp<size_t>((1 << aligned) / element_bytes, 1, std::bit_floor(count));
}

}  // namespace

AuthoredWriter::AuthoredWriter(ThreadBuilder& out, ValueTable& values, const Context& context)
    : out_(out), values_(values), scheduled_(values.scheduled), context_(context) {
  walk(scheduled_.body,
       [&](const Op& op) { scatters_ |= op.code == Opcode::BoxStore && rows_of(scheduled_, op); });
}

bool AuthoredWriter::write(const Op& op) {
  switch (op.code) {
    case Opcode::SharedLoad:
    case Opcode::SharedStore: report_conflicts(op); return false;
    case Opcode::Window:
    case Opcode::Keep: break;
    case Opcode::Relabel: values_.define(op.result(), values_.registers(op.operands[0])); break;
    case Opcode::WordsAddress:
      values_.define(op.result(), {out_.buffer_base(values_.buffer(op.operands[0]))});
      break;
    case Opcode::BoxDescribe: describe(op); break;
    case Opcode::WordsGather: gather(op); break;
    case Opcode::WordsScatter: scatter(op); break;
    case Opcode::Signal: signal(op); break;
    case Opcode::BoxLoad:
    case Opcode::BoxStore:
      rows_of(scheduled_, op) ? copy_rows(op) : copy_boxes(op);
      if (scatters_ && op.code == Opcode::BoxStore) out_.effect(Opcode::TensorCommit, {});
      break;
    case Opcode::BoxWait:
      out_.effect(Opcode::TensorWait, {}, op.attributes);
      // Other threads may go on to read what was written.
      if (!op.attribute<bool>(1)) out_.effect(Opcode::Barrier, {});
      break;
    case Opcode::Multiply: values_.define(op.result(), multiply(op)); break;
    case Opcode::TmemMultiply:
      report_product(op);
      by_leader(out_.binary(Opcode::And, scalar(op, kTmemRuns), leads_pair(out_)),
                [&](Value elected) { start_authored_product(out_, values_, op, elected); });
      break;
    case Opcode::TmemCopy:
      by_leader(leads_pair(out_),
                [&](Value elected) { start_copy_to_tensor_memory(out_, values_, op, elected); });
      break;
    case Opcode::Paired: values_.define(op.result(), compute_in_pairs(op)); break;
    case Opcode::Cancel: cancel(op); break;
    default: return false;
  }
  return true;
}

bool AuthoredWriter::write_copy(const Op& copy, TileAccess& access) const {
  constexpr size_t kNarrowestCopy = 4;
  if (values_.definitions[copy.operands[2].id]->code != Opcode::Window) return false;
  const SharedTile tile = values_.stage_of(copy);
  access.vector = adjacent_part(tile, access.layout, access.vector);
  const size_t bytes = access.vector.size() * byte_width(tile.element);
  if (bytes >= kNarrowestCopy) {
    // A barrier follows the wait, so of the threads that hold an element, one may copy for all.
    const Value is_owner = out_.is_owner(access.layout);
    const auto write = [&] { copy_to_shared(out_, access, tile); };
    out_.constant_of(is_owner) ? write() : out_.when(is_owner, write);
    return true;
  }
  throw CompileError(
      "an asynchronous copy moves 4, 8 or 16 bytes at a time, but here only " +
          std::to_string(bytes) +
          " are known to be neighbours in a thread, in global and in shared memory, and aligned "
          "and masked as one; give each thread a longer run, or use load and store",
      scheduled_.frames(copy.location));
}

void AuthoredWriter::copy_on_amd(const Op& copy, const TileAccess& access, bool skips) const {
  const SharedTile tile = values_.stage_of(copy);
  if (copy_by_waves(out_, values_, access, tile, skips)) return;
  context_.remark(copy.location,
                  "copy: through registers, since a wave's lanes do not fill consecutive bytes "
                  "with 4 or 16 each that are known to be neighbours, aligned and masked as one");
  copy_through_registers(out_, access, tile, skips);
}

Value AuthoredWriter::address(const Op& op, Value words, Value offset) const {
  if (is_remote(op)) return remote_address(out_, values_.buffer(words), offset);
  return out_.binary(Opcode::Add, out_.buffer_base(values_.buffer(words)), offset);
}

Value AuthoredWriter::is_sent(Value predicate) const {
  return out_.scalar(predicate) == Scalar::I1 ? predicate
                                              : out_.compare(Predicate::Ne, predicate, 0);
}

void AuthoredWriter::as_sent(Value elected, Value predicate,
                             const std::function<void(Value)>& emit) const {
  if (out_.scalar(predicate) == Scalar::I1) return emit(elected);
  out_.when(elected, [&] { emit(predicate); });
}

Value AuthoredWriter::in_first_warp(Value condition) const {
  std::array<uint32_t, kMaxThreadBits> terms{};
  for (int t = out_.block.lane_bits; t < out_.block.thread_bits; ++t) terms[t] = mask_of(t);
  const Value is_first = out_.compare(Predicate::Eq, out_.warp_sum(terms), 0);
  return out_.binary(Opcode::And, is_first, condition);
}

void AuthoredWriter::by_leader(Value condition, const std::function<void(Value)>& emit) const {
  when_elected(in_first_warp(condition), emit);
}

void AuthoredWriter::when_elected(Value leads, const std::function<void(Value)>& emit) const {
  const auto elect = [&] { emit(out_.make(Opcode::Elect, Scalar::I1, {})); };
  if (out_.constant_of(leads).value_or(0) != 0) return elect();
  out_.when(leads, elect);
}

SharedTile AuthoredWriter::tile_for_hardware(Value view) const {
  SharedTile tile = values_.matrix_of(view).tile;
  tile.base = out_.binary(Opcode::Add, tile.base, tile.slice);
  return tile;
}

void AuthoredWriter::report_conflicts(const Op& op) const {
  if (context_.remarks == nullptr) return;
  const bool loads = op.code == Opcode::SharedLoad;
  const Op& place = loads ? *values_.definitions[op.operands[0].id] : op;
  const bool is_windowed = loads ? window_of(values_.definitions, op.operands[0]) != nullptr
                                 : values_.definitions[op.operands[1].id]->code == Opcode::Window;
  if (!is_windowed) return;
  const Value tile = loads ? op.result() : op.operands[0];
  const int ways = bank_conflicts(values_.stage_of(place), scheduled_.layout(tile),
                                  loads ? out_.target.load_matrix : out_.target.store_matrix);
  context_.remark(op.location, std::string(loads ? "shared load" : "shared store") + " of " +
                                   scheduled_.type(tile).as(Kind::Plain).text() + ": " +
                                   describe_conflicts(ways));
}

void AuthoredWriter::gather(const Op& op) const {
  const Value words = op.operands[1];
  const Scalar element = scheduled_.scalar(op.result());
  const Values offsets = values_.registers(op.operands[0]);
  Values elements;
  while (elements.size() < offsets.size()) {
    const std::span<const Value> left = std::span(offsets).subspan(elements.size());
    const size_t count = vector_at(out_, left, byte_width(element));
    Op load{.code = Opcode::LoadShared,
            .operands = {address(op, words, left[0])},
            .attributes = {values_.buffer(words), 0}};
    const Values loaded = out_.add(std::move(load), ThreadBuilder::word_types(element, count));
    append(elements, out_.from_words(loaded, element));
  }
  values_.define(op.result(), std::move(elements));
}

void AuthoredWriter::scatter(const Op& op) const {
  const Value words = op.operands[3];
  const Bundle tiles = values_.bundle(std::span(op.operands).first(3));
  const Layout layout = scheduled_.layout(op.result());
  Values old;
  for (size_t r = 0; r < tiles[0].size(); ++r) {
    const Value is_live = out_.binary(Opcode::And, tiles[1][r], out_.is_owner(layout));
    const Values operands = {address(op, words, tiles[0][r]), is_live, tiles[2][r]};
    if (op.attribute<AtomicKind>(0) == AtomicKind::Store) {
      out_.effect(Opcode::StoreShared, operands, {values_.buffer(words), 0});
    } else {
      old.push_back(out_.make(Opcode::AtomicShared, out_.type(tiles[2][r]), operands,
                              {values_.buffer(words), 0, op.attribute(0)}));
    }
  }
  values_.define(op.result(), out_.scratch.empty() ? old : share_from_owner(out_, old, layout));
}

void AuthoredWriter::signal(const Op& op) const {
  const Value at = address(op, op.operands[0], scalar(op, 1));
  const int64_t count = op.attribute(1);
  const auto emit = [&](Opcode code, Value predicate, const Values& more, const Attributes& notes) {
    Op fresh{.code = code,
             .operands = {at, predicate},
             .attributes = {values_.buffer(op.operands[0]), 0}};
    append(fresh.operands, more);
    append(fresh.attributes, notes);
    out_.add(std::move(fresh), {});
  };
  const auto lead = [&](Opcode code, const Values& more, const Attributes& notes) {
    // One instruction is not worth a branch.
    const Value elected = out_.make(Opcode::Elect, Scalar::I1, {});
    emit(code, out_.binary(Opcode::And, in_first_warp(scalar(op, 2)), elected), more, notes);
  };
  switch (op.attribute<SignalKind>(0)) {
    case SignalKind::Init: return lead(Opcode::MbarInit, {}, {count});
    case SignalKind::Invalidate: return lead(Opcode::MbarInvalidate, {}, {});
    case SignalKind::Arrive:
      return lead(Opcode::MbarArrive, {}, count == 1 ? Attributes{} : Attributes{count});
    case SignalKind::Expect: return lead(Opcode::MbarExpect, {out_.i32(count)}, {});
    case SignalKind::Bring: return lead(Opcode::MbarBring, {out_.i32(count)}, {});
    case SignalKind::Commit:
      if (out_.scalar(scalar(op, 2)) == Scalar::I1) return lead(Opcode::Tcgen05Commit, {}, {});
      return by_leader(is_sent(scalar(op, 2)), [&](Value elected) {
        as_sent(elected, scalar(op, 2), [&](Value to) { emit(Opcode::Tcgen05Commit, to, {}, {}); });
      });
    case SignalKind::Wait: return emit(Opcode::MbarWait, scalar(op, 2), {scalar(op, 3)}, {});
    case SignalKind::Track:
      return emit(Opcode::MbarTrack, scalar(op, 2), {}, count == 0 ? Attributes{} : Attributes{1});
  }
}

void AuthoredWriter::describe(const Op& op) const {
  const int buffer = values_.buffer(op.operands[1]);
  by_leader(scalar(op, 0), [&](Value elected) {
    Values operands = {out_.buffer_base(buffer), elected};
    append(operands, values_.flattened(std::span(op.operands).subspan(2)));
    out_.effect(Opcode::TensorDescribe, operands, {buffer, 0, op.attribute(0)});
  });
}

Op AuthoredWriter::box_copy(const Op& op, Value base, uint32_t offset, Value elected) const {
  const bool loads = op.code == Opcode::BoxLoad;
  Op box{.code = loads ? Opcode::TensorLoad : Opcode::TensorStore,
         .operands = {base, elected},
         .attributes = {values_.matrix_of(op.operands[2]).tile.buffer, offset, op.attribute(0)}};
  if (loads) {
    box.operands.push_back(address(op, op.operands[3], scalar(op, 4)));
    append(box.attributes, {values_.buffer(op.operands[3]), 0});
  } else if (op.attribute<AtomicKind>(1) != AtomicKind::Store) {
    box.attributes.push_back(op.attribute(1));
  }
  return box;
}

void AuthoredWriter::copy_rows(const Op& op) const {
  const TensorMap& map = scheduled_.tensor_maps[op.attribute(0)];
  const Type& block = scheduled_.type(op.operands[2]);
  const SharedTile tile = tile_for_hardware(op.operands[2]);
  const Layout layout = scheduled_.layout(rows_of(scheduled_, op));
  const Values rows = values_.registers(rows_of(scheduled_, op));
  // A copy is given the start of a row as it would be without the swizzle.
  const auto start_of = [&](uint32_t row, uint32_t column) {
    const uint32_t offset = tile.layout.offset_of((row << block.axis_shift(0)) + column);
    return offset & ~static_cast<uint32_t>(std::max(map.swizzle_bytes, 1) - 1);
  };
  std::array<uint32_t, kMaxThreadBits> starts{};
  std::array<uint32_t, kMaxThreadBits> repeats{};
  for (int t = out_.block.lane_bits; t < out_.block.thread_bits; ++t) {
    starts[t] = start_of(mask_of(layout.thread[t]), 0);
    repeats[t] = layout.thread[t] == kNoBit ? mask_of(t) : 0;
  }
  const Value base = out_.binary(Opcode::Add, tile.base, out_.warp_sum(starts));
  const Value is_first = out_.compare(Predicate::Eq, out_.warp_sum(repeats), 0);
  const auto copy_all = [&](Value predicate) {
    for (size_t r = 0; r < rows.size(); r += kRowsInCopy) {
      for (int column = 0; column < block.dim(1); column += map.axes[0].box) {
        Op box = box_copy(op, base, start_of(deposit(r, layout.registers), column), predicate);
        box.operands.push_back(
            out_.binary(Opcode::Add, values_.scalar(op.operands.back()), column));
        for (int i = 0; i < kRowsInCopy; ++i) box.operands.push_back(rows[r + i]);
        out_.add(std::move(box), {});
      }
    }
  };
  when_elected(out_.binary(Opcode::And, is_first, is_sent(scalar(op, 1))),
               [&](Value elected) { as_sent(elected, scalar(op, 1), copy_all); });
}

void AuthoredWriter::copy_boxes(const Op& op) const {
  const TensorMap& map = scheduled_.tensor_maps[op.attribute(0)];
  const Type& block = scheduled_.type(op.operands[2]);
  const SharedTile tile = tile_for_hardware(op.operands[2]);
  // Both innermost first.
  Values corner =
      values_.flattened(std::span(op.operands).last(map.axes.size() + map.offset_count()));
  std::ranges::reverse(corner);
  const Values offsets(corner.begin() + std::ssize(map.axes), corner.end());
  const int last = block.rank() - 1;
  uint32_t box_bits = 0;  // The flat bits that tell the boxes apart.
  for (int axis = 0; axis <= last; ++axis) {
    const auto within = static_cast<uint32_t>(map.axes[last - axis].box - 1);
    box_bits |= block.axis_mask(axis) & ~(within << block.axis_shift(axis));
  }
  const auto copy = [&](Value elected, uint32_t start) {
    Op box = box_copy(op, tile.base, tile.layout.offset_of(start), elected);
    append(box.operands, offsets);
    for (int axis = 0; axis < std::ssize(map.axes); ++axis) {
      const uint32_t step = axis <= last ? extract(start, block.axis_mask(last - axis)) : 0;
      box.operands.push_back(out_.binary(Opcode::Add, corner[axis], step));
    }
    out_.add(std::move(box), {});
  };
  const auto copy_all = [&](Value predicate) {
    for (uint32_t i = 0; i < 1U << std::popcount(box_bits); ++i)
      copy(predicate, deposit(i, box_bits));
  };
  by_leader(is_sent(scalar(op, 1)), [&](Value elected) {
    as_sent(elected, scalar(op, 1), copy_all);
    if (op.code == Opcode::BoxStore && !scatters_) out_.effect(Opcode::TensorCommit, {});
  });
}

void AuthoredWriter::cancel(const Op& op) const {
  const SharedTile answer = tile_for_hardware(op.operands[0]);
  const Value mbarrier = address(op, op.operands[1], scalar(op, 2));
  // The first block asks for all of its cluster.
  const Value rank = scheduled_.cluster > 1 ? cluster_rank(out_) : out_.i32(0);
  by_leader(out_.compare(Predicate::Eq, rank, 0), [&](Value elected) {
    out_.effect(Opcode::CancelTry, {answer.base, elected, mbarrier},
                {answer.buffer, 0, values_.buffer(op.operands[1])});
  });
}

Values AuthoredWriter::compute_in_pairs(const Op& op) const {
  constexpr std::array kAlone = {Opcode::FAdd, Opcode::FSub, Opcode::FMul, Opcode::Fma};
  const Bundle tiles = values_.bundle(op.operands);
  if (tiles[0].size() == 1) {
    return {out_.make(kAlone.at(op.attribute(0)), Scalar::F32, values_.flattened(op.operands))};
  }
  Values results;
  for (size_t r = 0; r < tiles[0].size(); r += 2) {
    Values pairs;
    for (const Values& tile : tiles) {
      pairs.push_back(out_.make(Opcode::Pack, Scalar::I64, {tile[r], tile[r + 1]}));
    }
    const Value both = out_.make(Opcode::OnPairs, Scalar::I64, std::move(pairs),
                                 {op.attribute(0), attribute(Scalar::F32)});
    append(results, out_.from_words({&both, 1}, Scalar::F32));
  }
  return results;
}

void AuthoredWriter::report_product(const Op& op) const {
  if (context_.remarks == nullptr) return;
  const Type& a = scheduled_.type(op.operands[kTmemA]);
  context_.remark(op.location,
                  "tcgen05 on " + a.as(Kind::Plain).text() + " and " +
                      scheduled_.type(op.operands[kTmemB]).as(Kind::Plain).text() +
                      ", in instructions of " + std::to_string(op.attribute(kTmemRows)) + "x" +
                      std::to_string(op.attribute(kTmemInstructionColumns)) +
                      (a.kind() == Kind::Tmem ? ", left operand from tensor memory" : ""));
}

Values AuthoredWriter::multiply(const Op& op) const {
  const auto [a, b, c] = std::array{op.operands[0], op.operands[1], op.operands[2]};
  Product product{MmaShape(scheduled_, op),
                  {scheduled_.layout(a), scheduled_.layout(b), scheduled_.layout(c)},
                  values_.registers(a),
                  values_.registers(b),
                  values_.registers(c)};
  product.adds = scalar(op, 3);
  product.most_columns = op.attribute<uint32_t>(kMultiplyMostColumns);
  const auto instruction = op.attribute<Instruction>(kMultiplyInstruction);
  if (instruction == Instruction::Fma) return multiply_in_registers(out_, product);
  if (instruction == Instruction::MmaSync) return multiply_by_warps(out_, product);
  if (instruction == Instruction::MatrixCore || instruction == Instruction::Wmma3) {
    return multiply_as_authored(out_, values_, op, std::move(product));
  }
  const auto matrix = [&](Value view, size_t first) {
    return SharedMatrix{tile_for_hardware(view), op.attribute<int>(first), 0,
                        op.attribute<int>(first + 1), op.attribute<int>(first + 2)};
  };
  std::optional<SharedMatrix> left;
  if (product.a.empty()) {
    left = matrix(a, kMultiplyA);
    follow_sums(product.shape, product.layouts.c, product.layouts.a, true);
  }
  follow_sums(product.shape, product.layouts.c, product.layouts.b, false);
  return multiply_by_groups(out_, product, left, matrix(b, kMultiplyB),
                            op.attribute(kMultiplyCoarseLimit));
}

}  // namespace despina::gpu
