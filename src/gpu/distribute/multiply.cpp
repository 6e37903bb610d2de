#include "gpu/distribute/multiply.h"

#include <algorithm>

#include "gpu/distribute/descriptors.h"
#include "gpu/plan/model.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Packs the operands of a tensor core into the words that it takes.
class Fragments {
 public:
  Fragments(ThreadBuilder& out, const Product& product, Scalar element)
      : out_(out),
        product_(product),
        is_double_(element == Scalar::F64),
        in_word_(is_double_ ? 1 : 4 / byte_width(element)) {}

  uint32_t depth() const { return in_word_ * 8; }

  Values of_a(uint32_t batch, uint32_t row, uint32_t k) const {
    Values words;
    for (const uint32_t half : {0U, second_half()}) {
      for (const uint32_t lower : {0U, 8U}) {
        words.push_back(word(product_.a, product_.layouts.a, [&](uint32_t i) {
          return product_.shape.a_index(batch, row + lower, k + half + i);
        }));
      }
    }
    return words;
  }

  Values of_b(uint32_t batch, uint32_t k, uint32_t column) const {
    Values words;
    for (const uint32_t half : {0U, second_half()}) {
      words.push_back(word(product_.b, product_.layouts.b, [&](uint32_t i) {
        return product_.shape.b_index(batch, k + half + i, column);
      }));
    }
    return words;
  }

  /// The registers of the result that an instruction of `columns` columns at `start` takes.
  std::vector<uint32_t> accumulators(uint32_t start, uint32_t columns) const {
    const auto [batch, row, column] = product_.shape.position_of(start);
    std::vector<uint32_t> registers;
    for (uint32_t block = 0; block < columns; block += 8) {
      for (uint32_t i = 0; i < 4; ++i) {
        const uint32_t index =
            product_.shape.c_index(batch, row + i / 2 * 8, column + block + i % 2);
        registers.push_back(product_.layouts.c.register_of(index));
      }
    }
    return registers;
  }

  std::vector<uint32_t> starts(uint32_t columns) const {
    const uint32_t covered = product_.shape.c_index(0, 8, columns - 1);
    return Group{bits_of(covered & product_.layouts.c.registers)}.starts(product_.layouts.c);
  }

 private:
  /// Any order along K gives the same sum if both operands have it, so halves may be interleaved.
  uint32_t second_half() const {
    return in_word_ == 1 && (product_.layouts.a.registers & 1) != 0 ? 1 : depth() / 2;
  }

  template <typename IndexOf>
  Value word(const Values& tile, const Layout& layout, IndexOf index_of) const {
    if (is_double_) return tile[layout.register_of(index_of(0))];
    Values parts;
    for (uint32_t i = 0; i < in_word_; ++i) parts.push_back(tile[layout.register_of(index_of(i))]);
    return out_.cast(Opcode::Bitcast, out_.to_words(parts)[0], Scalar::I32);
  }

  ThreadBuilder& out_;
  const Product& product_;
  const bool is_double_;
  const uint32_t in_word_;
};

Values pick(const Values& tile, const std::vector<uint32_t>& registers) {
  Values picked;
  for (const uint32_t r : registers) picked.push_back(tile[r]);
  return picked;
}

void put(Values& tile, const std::vector<uint32_t>& registers, const Values& values) {
  for (size_t i = 0; i < registers.size(); ++i) tile[registers[i]] = values[i];
}

class GroupProduct {
 public:
  GroupProduct(ThreadBuilder& out, const Product& product, const std::optional<SharedMatrix>& a,
               const SharedMatrix& b)
      : out_(out),
        product_(product),
        fragments_(out, product, b.tile.element),
        b_(out, b, product.layouts.b, product.shape.b_index(0, 1, 0)) {
    const uint32_t split =
        product.layouts.c.selected_by(out.block.lane_bits) & (product.shape.n - 1);
    columns_ = std::min({1U << std::countr_zero(split | product.shape.n), product.most_columns,
                         widest_wgmma(out.function(), out.target.tuning())});
    if (a) a_.emplace(out, *a, product.layouts.a, 1);
    attributes_ = {a ? a->tile.buffer : -1,
                   b.tile.buffer,
                   attribute(a ? a->tile.element : out.scalar(product.a[0])),
                   attribute(b.tile.element),
                   columns_,
                   a_ && a_->is_transposed() ? 1 : 0,
                   b_.is_transposed() ? 1 : 0};
  }

  /// Starts adding the products from `first` to `end` along K to `sums`.
  Values start(Values sums, uint32_t first, uint32_t end) {
    const std::vector<uint32_t> starts = fragments_.starts(columns_);
    std::vector<Values> left;
    for (const uint32_t start : starts) {
      for (uint32_t k = first; k < end; k += fragments_.depth())
        left.push_back(left_operand(start, k));
    }
    const bool from_zero =
        std::ranges::all_of(sums, [&](Value sum) { return out_.constant_of(sum) == 0; });
    // Every register that the tensor cores will read must be written before the fence.
    const Values live = from_zero ? Values{} : sums;
    const Values fenced =
        out_.add({.code = Opcode::WgmmaFence, .operands = live}, out_.types_of(live));
    if (!from_zero) sums = fenced;

    auto next_left = left.begin();
    for (const uint32_t start : starts) {
      const std::vector<uint32_t> registers = fragments_.accumulators(start, columns_);
      const uint32_t column = product_.shape.position_of(start).column;
      Values running = pick(sums, registers);
      for (uint32_t k = first; k < end; k += fragments_.depth()) {
        Op mma{.code = Opcode::Wgmma, .operands = *next_left++, .attributes = attributes_};
        mma.operands.push_back(b_.at(product_.shape.b_index(0, k, column)));
        const bool is_chosen = product_.adds && !from_zero && k == first;
        mma.operands.push_back(is_chosen ? product_.adds : out_.boolean(!from_zero || k != first));
        append(mma.operands, running);
        running = out_.add(std::move(mma), out_.types_of(running));
      }
      put(sums, registers, running);
    }
    out_.effect(Opcode::WgmmaCommit, {});
    return sums;
  }

 private:
  Values left_operand(uint32_t start, uint32_t k) {
    const uint32_t row = product_.shape.position_of(start).row;
    if (a_) return {a_->at(product_.shape.a_index(0, row, k))};
    // ptxas 13.0 hoists its copy of an operand that a loop does not change, and then lets another
    // wgmma's operand overwrite it. So every word must seem to change.
    Values words = fragments_.of_a(0, row, k);
    for (Value& word : words) {
      if (out_.invariant_depth({&word, 1}) < out_.depth())
        word = out_.binary(Opcode::Xor, word, unknown_zero());
    }
    return words;
  }

  /// A zero that the assembler can neither see through nor hoist.
  Value unknown_zero() {
    if (!unknown_zero_) {
      const Value thread = out_.make(Opcode::ThreadId, Scalar::I32, {});
      const Value other = out_.shuffle(ShuffleKind::Index, thread, out_.i32(0));
      unknown_zero_ = out_.binary(Opcode::And, other, 1);
    }
    return unknown_zero_;
  }

  ThreadBuilder& out_;
  const Product& product_;
  const Fragments fragments_;
  std::optional<Descriptors> a_;
  const Descriptors b_;
  uint32_t columns_;
  Attributes attributes_;
  Value unknown_zero_;
};

/// Adds the first `depth` products along K.
Values add_products(ThreadBuilder& out, const Product& product, uint32_t depth) {
  const MmaShape& shape = product.shape;
  const MmaLayouts& layouts = product.layouts;
  Values sums = product.c;
  const Scalar scalar = out.scalar(sums[0]);
  const auto widened = [&](Values tile) {
    for (Value& value : tile) {
      if (out.scalar(value) == scalar) continue;
      value = is_float(scalar) ? out.make(Opcode::FConvert, scalar, {value}, {0})
                               : out.resize(value, scalar);
    }
    return tile;
  };
  const Values a = widened(product.a);
  const Values b = widened(product.b);
  for (uint32_t k = 0; k < depth; ++k) {
    for (uint32_t r = 0; r < sums.size(); ++r) {
      const auto [batch, row, column] = shape.position_of(layouts.c.index_of(r));
      const Value x = a[layouts.a.register_of(shape.a_index(batch, row, k))];
      const Value y = b[layouts.b.register_of(shape.b_index(batch, k, column))];
      sums[r] = is_float(scalar) ? out.make(Opcode::Fma, scalar, {x, y, sums[r]})
                                 : out.binary(Opcode::Add, out.binary(Opcode::Mul, x, y), sums[r]);
    }
  }
  return sums;
}

/// Makes an MmaSync apply the scales of its rows and columns, from byte `k` of K on.
void add_scales(ThreadBuilder& out, const Product& product, MmaShape::Position at, uint32_t k,
                Op& mma) {
  constexpr uint32_t kInWord = 4;
  const uint32_t groups = product.groups;
  const uint32_t first = k * groups / product.shape.k;
  mma.code = Opcode::MmaScaled;
  mma.attributes = product.formats;
  append(mma.attributes, {attribute(out.scalar(product.scales[0][0])), first % kInWord});
  for (size_t side = 0; side < 2; ++side) {
    const Layout& layout = product.layouts.scales.at(side);
    const uint32_t line = (side == 0 ? at.row : at.column) * groups;
    Values bytes;
    for (uint32_t i = 0; i < kInWord; ++i) {
      const uint32_t group = (first / kInWord * kInWord + i) % groups;
      bytes.push_back(product.scales.at(side)[layout.register_of(line + group)]);
    }
    mma.operands.push_back(out.to_words(bytes)[0]);
    const auto selects = [&](int lane_bit) {
      return (line & mask_of(layout.thread[lane_bit])) != 0 ? 1 : 0;
    };
    mma.attributes.push_back(side == 0 ? selects(1) : selects(0) + 2 * selects(1));
  }
}

/// How much of K one iteration of multiply-adds covers.
uint32_t depth_of_body(const Tuning& tuning, const Product& product) {
  const size_t wanted =
      std::max<size_t>(tuning.fma_products / product.c.size(), tuning.least_fma_depth);
  return static_cast<uint32_t>(std::min<size_t>(wanted, product.shape.k));
}

}  // namespace

Values multiply_by_threads(ThreadBuilder& out, const Product& product, const SharedTile& a,
                           const SharedTile& b) {
  const MmaShape& shape = product.shape;
  const uint32_t depth = depth_of_body(out.target.tuning(), product);
  if (depth == shape.k) {
    Product whole = product;
    whole.a = load_shared(out, a, product.layouts.a);
    whole.b = load_shared(out, b, product.layouts.b);
    return add_products(out, whole, depth);
  }
  const std::vector<Type> sums = out.types_of(product.c);
  Op loop{.code = Opcode::For,
          .operands = {out.i32(0), out.i32(shape.k / depth), out.i32(1)},
          .attributes = {0, 1, 0}};
  append(loop.operands, product.c);
  std::vector<Type> carried = sums;
  carried.insert(carried.begin(), Scalar::I32);

  const Values arguments = out.open_region(ThreadBuilder::RegionKind::Loop, carried);
  Product part{.shape = shape, .layouts = product.layouts};
  const auto read = [&](const SharedTile& tile, Layout& layout, uint32_t chosen) {
    layout = layout.without(chosen);
    return load_shared(out, slice_of(out, tile, chosen, arguments[0]), layout);
  };
  part.a = read(a, part.layouts.a, shape.a_index(0, 0, shape.k - depth));
  part.b = read(b, part.layouts.b, shape.b_index(0, shape.k - depth, 0));
  part.c.assign(arguments.begin() + 1, arguments.end());
  loop.regions.push_back(out.close_region(add_products(out, part, depth)));
  return out.add(std::move(loop), sums);
}

Values multiply_in_registers(ThreadBuilder& out, const Product& product) {
  return add_products(out, product, product.shape.k);
}

Values multiply_by_warps(ThreadBuilder& out, const Product& product) {
  constexpr uint32_t kColumns = 8;
  const Attributes scalars = {attribute(out.scalar(product.a[0])),
                              attribute(out.scalar(product.b[0]))};
  const Fragments fragments(out, product, out.scalar(product.a[0]));
  const std::vector<uint32_t> starts = fragments.starts(kColumns);
  Values sums = product.c;
  const std::vector<Type> types(4, out.type(sums[0]));
  for (uint32_t k = 0; k < product.shape.k; k += fragments.depth()) {
    for (const uint32_t start : starts) {
      const auto [batch, row, column] = product.shape.position_of(start);
      const std::vector<uint32_t> registers = fragments.accumulators(start, kColumns);
      Op mma{.code = Opcode::MmaSync,
             .operands = fragments.of_a(batch, row, k),
             .attributes = scalars};
      append(mma.operands, fragments.of_b(batch, k, column));
      append(mma.operands, pick(sums, registers));
      if (product.groups != 0) add_scales(out, product, {batch, row, column}, k, mma);
      put(sums, registers, out.add(std::move(mma), types));
    }
  }
  return sums;
}

Values multiply_by_groups(ThreadBuilder& out, const Product& product,
                          const std::optional<SharedMatrix>& a, const SharedMatrix& b,
                          int64_t coarse_limit) {
  GroupProduct group(out, product, a, b);
  const uint32_t depth = product.shape.k;
  if (coarse_limit == 0) return group.start(product.c, 0, depth);

  Values sums = product.c;
  const Values zeros(sums.size(), out.constant(out.type(sums[0]), 0));
  const uint32_t piece = std::bit_floor(static_cast<uint32_t>(coarse_limit));
  for (uint32_t k = 0; k < depth; k += piece) {
    const Values running = group.start(zeros, k, k + piece);
    const Values partial = out.add(
        {.code = Opcode::WgmmaWait, .operands = running, .attributes = {0}}, out.types_of(running));
    for (size_t r = 0; r < sums.size(); ++r)
      sums[r] = out.binary(Opcode::FAdd, sums[r], partial[r]);
  }
  return sums;
}

}  // namespace despina::gpu
