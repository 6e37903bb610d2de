#include <algorithm>
#include <bit>

#include "cpu/lower/collective.h"
#include "cpu/lower/sweep.h"

namespace despina::cpu {
namespace {

using ir::Op;
using ir::Value;

/// The bytes between neighbours along `count` bits of the flat index, if they are evenly spaced.
std::optional<int64_t> stride_of(const Tile& tile, int first, int count) {
  if (count == 0) return 0;
  const auto place = std::ranges::find(tile.order, first) - tile.order.begin();
  for (int bit = 1; bit < count; ++bit) {
    if (place + bit >= std::ssize(tile.order) || tile.order[place + bit] != first + bit) {
      return std::nullopt;
    }
  }
  return int64_t{byte_width(tile.type.scalar())} << place;
}

/// A tile as batches of matrices whose columns come in panels. All strides are in bytes.
struct Matrix {
  Tile tile;
  int64_t batch;
  int64_t row;
  int64_t panel;
  int64_t column;

  static std::optional<Matrix> of(const Tile& tile, int panel_bits) {
    if (!tile) return std::nullopt;
    const ir::Type& type = tile.type;
    const int columns = type.axis_bits(type.rank() - 1);
    const int rows = type.axis_bits(type.rank() - 2);
    const auto batch = stride_of(tile, columns + rows, type.index_bits() - columns - rows);
    const auto row = stride_of(tile, columns, rows);
    const auto panel = stride_of(tile, panel_bits, columns - panel_bits);
    const auto column = stride_of(tile, 0, panel_bits);
    if (!batch || !row || !panel || !column) return std::nullopt;
    return Matrix{tile, *batch, *row, *panel, *column};
  }

  static Matrix of_fitting(const Tile& tile, int panel_bits) {
    const std::optional<Matrix> matrix = of(tile, panel_bits);
    if (!matrix) internal_error("an operand of a dot is not laid out as it was asked to be");
    return *matrix;
  }

  bool has_dense_rows() const { return column <= byte_width(tile.type.scalar()); }
};

/// A matrix product. Its inner loop keeps a block of the result in registers; each round takes one
/// row of a panel of B, and one element for each row of the block from A.
class Product {
 public:
  Product(Lowering& lowering, const Op& op)
      : k_(lowering), w_(lowering.writer), op_(op), type_(lowering.type(op.result())) {
    const int rank = type_.rank();
    rows_ = type_.dim(rank - 2);
    columns_ = type_.dim(rank - 1);
    depth_ = k_.type(op.operands[0]).dim(rank - 1);
    kind_ = kind_of(type_.scalar());
    element_bytes_ = byte_width(type_.scalar());

    const Target& target = k_.target;
    lanes_ = static_cast<int>(std::min<int64_t>(columns_, target.vector_bytes / element_bytes_));
    vectors_ = static_cast<int>(std::min<int64_t>(columns_ / lanes_, target.vector_registers / 8));
    panel_bits_ = std::countr_zero(static_cast<unsigned>(lanes_ * vectors_));
    // Three quarters of the registers accumulate; the others hold the operands.
    block_rows_ = std::min<int64_t>({rows_, target.vector_registers * 3 / 4 / vectors_, 8});
  }

  void write() {
    a_ = left_operand();
    b_ = right_operand();
    prepare_accumulator();
    const int64_t work = type_.size() * depth_ / lanes_;
    k_.manifest.work += work;
    streams_ = k_.prefetcher.claim(k_, work);
    k_.scratch.begin_phase();
    w_.counted(type_.size() / rows_ / columns_, [&](const Operand& batch) {
      w_.counted(columns_ >> panel_bits_, [&](const Operand& panel) { write_panel(batch, panel); });
    });
    k_.tiles[op_.result().id] = result_.tile;
  }

 private:
  Matrix left_operand() {
    const Tile tile = tile_of(k_, op_.operands[0]);
    const int whole_row = std::countr_zero(static_cast<uint64_t>(depth_));
    if (const std::optional<Matrix> matrix = Matrix::of(tile, whole_row)) return *matrix;
    const Tile copy = k_.scratch.allocate(tile.type);
    k_.scratch.copy(tile, copy);
    return Matrix::of_fitting(copy, whole_row);
  }

  Matrix right_operand() {
    const Value value = op_.operands[1];
    const std::optional<Matrix> ready = Matrix::of(find_tile(k_, value), panel_bits_);
    if (ready && ready->has_dense_rows()) return *ready;
    // Packed: each panel's rows follow each other.
    const ir::Type& type = k_.type(value);
    Order order = row_major(type);
    const auto rows = order.begin() + type.axis_bits(type.rank() - 1);
    std::rotate(order.begin() + panel_bits_, rows, rows + type.axis_bits(type.rank() - 2));
    return Matrix::of_fitting(tile_of(k_, value, order), panel_bits_);
  }

  void prepare_accumulator() {
    const Value value = op_.operands[2];
    result_ = Matrix::of_fitting(k_.scratch.allocate(type_), panel_bits_);
    const Op* definition = k_.definitions[value.id];
    if (definition != nullptr && definition->code == ir::Opcode::Constant) {
      start_ = w_.splat(Writer::from_bits(kind_, definition->attribute<uint64_t>(0)), lanes_);
      return;
    }
    addend_ = find_tile(k_, value);
    if (addend_ && addend_.order == result_.tile.order) return;
    write_tile(k_, value, result_.tile);
    addend_ = result_.tile;
  }

  Operand moved(const Operand& pointer, const Operand& count, int64_t stride) {
    return w_.offset(pointer, w_.binary("mul", count, stride));
  }

  Operand moved(const Operand& pointer, int64_t bytes) {
    return w_.offset(pointer, Writer::integer(Kind::I64, bytes));
  }

  void write_panel(const Operand& batch, const Operand& panel) {
    const auto panel_of = [&](const Operand& base, const Matrix& matrix) {
      return moved(moved(base, batch, matrix.batch), panel, matrix.panel);
    };
    const Operand a = moved(k_.scratch.base(a_.tile), batch, a_.batch);
    const Operand b = panel_of(k_.scratch.base(b_.tile), b_);
    const Operand d = panel_of(k_.scratch.base(result_.tile, "blocks"), result_);
    const Operand c = addend_ ? panel_of(k_.scratch.base(addend_, "blocks"), result_) : d;
    const auto block = [&](const Operand& row, int64_t height) {
      write_block(moved(a, row, a_.row), b, moved(c, row, result_.row), moved(d, row, result_.row),
                  height);
    };
    const int64_t blocks = rows_ / block_rows_;
    w_.counted(blocks, [&](const Operand& i) {
      const Operand number = w_.binary("add", w_.binary("mul", panel, blocks), i);
      Prefetcher::fetch(w_, streams_, number, blocks * (columns_ >> panel_bits_));
      block(w_.binary("mul", i, block_rows_), block_rows_);
    });
    const int64_t rest = rows_ % block_rows_;
    if (rest != 0) block(Writer::integer(Kind::I64, rows_ - rest), rest);
  }

  void write_block(const Operand& a, const Operand& b, const Operand& c, const Operand& d,
                   int64_t height) {
    const int vector_bytes = lanes_ * element_bytes_;
    const auto place = [&](size_t i) {
      return static_cast<int64_t>(i / vectors_ * result_.row + i % vectors_ * vector_bytes);
    };
    Operands sums(height * vectors_, start_);
    for (size_t i = 0; addend_ && i < sums.size(); ++i) {
      sums[i] = w_.load(kind_, lanes_, moved(c, place(i)), vector_bytes);
    }
    sums = w_.counted(depth_, sums, [&](const Operand& round, Operands next) {
      const Operand column = moved(a, round, a_.column);
      const Operand row = moved(b, round, b_.row);
      Operands factors;
      for (int64_t j = 0; j < vectors_; ++j) {
        factors.push_back(w_.load(kind_, lanes_, moved(row, j * vector_bytes), vector_bytes));
      }
      for (int64_t i = 0; i < height; ++i) {
        const Operand factor = w_.load(kind_, 1, moved(column, i * a_.row), element_bytes_);
        for (int j = 0; j < vectors_; ++j) {
          Operand& sum = next[i * vectors_ + j];
          sum = k_.arithmetic.multiply_add(factor, factors[j], sum);
        }
      }
      return next;
    });
    for (size_t i = 0; i < sums.size(); ++i) w_.store(sums[i], moved(d, place(i)), vector_bytes);
  }

  Lowering& k_;
  Writer& w_;
  const Op& op_;
  ir::Type type_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  Kind kind_;
  int element_bytes_;

  int lanes_;
  int vectors_;  ///< Across one panel.
  int panel_bits_;
  int64_t block_rows_;

  Matrix a_{};
  Matrix b_{};
  Matrix result_{};
  Tile addend_;  ///< Laid out as the result is. Without one, sums begin at `start_`.
  Operand start_;
  Prefetcher::Streams streams_;
};

}  // namespace

void lower_dot(Lowering& k, const Op& op) {
  Product(k, op).write();
}

}  // namespace despina::cpu
