#include "emit/ptx/kernel.h"

#include <algorithm>
#include <limits>

#include "emit/ptx/negations.h"

namespace despina::emit::nvptx {
namespace {

using ir::Opcode;

/// Finds each product whose one use is a sum in the same region.
class ProductFinder {
 public:
  ProductFinder(const ir::Function& function, const std::vector<int>& use_counts)
      : use_counts_(use_counts), candidates_(use_counts.size()), fused_(use_counts.size()) {
    visit(function.body);
  }

  std::vector<const ir::Op*> take() { return std::move(fused_); }

 private:
  void visit(const ir::Region& region) {
    const ir::Op* const first = region.ops.data();
    for (const ir::Op& op : region.ops) {
      for (const ir::Region& inner : op.regions) visit(inner);
      if (op.code == Opcode::FMul && use_counts_[op.result().id] == 1) {
        candidates_[op.result().id] = &op;
      }
      if (op.code != Opcode::FAdd && op.code != Opcode::FSub) continue;
      for (const ir::Value operand : op.operands) {
        const ir::Op* const product = candidates_[operand.id];
        if (std::less{}(product, first) || std::less{}(&op, product)) continue;
        fused_[operand.id] = product;
        break;
      }
    }
  }

  const std::vector<int>& use_counts_;
  std::vector<const ir::Op*> candidates_;
  std::vector<const ir::Op*> fused_;
};

using TypeNames = std::array<std::string_view, kWidthCount>;

}  // namespace

std::string_view signed_type(ir::Scalar scalar) {
  static constexpr TypeNames names = {"s16", "s16", "s32", "s64"};
  return names[static_cast<size_t>(width_of(scalar))];
}

std::string_view unsigned_type(ir::Scalar scalar) {
  static constexpr TypeNames names = {"u16", "u16", "u32", "u64"};
  return names[static_cast<size_t>(width_of(scalar))];
}

std::string_view float_type(ir::Scalar scalar) {
  if (scalar == ir::Scalar::F8E4) return "e4m3";
  if (scalar == ir::Scalar::F8E5) return "e5m2";
  return ir::name_of(scalar);
}

Kernel::Kernel(const ir::Function& function, const Target& target, const Options& options)
    : function(function),
      options(options),
      dialect(target),
      use_counts_(ir::use_counts(function)),
      fused_products_(options.fp_fusion ? ProductFinder(function, use_counts_).take()
                                        : std::vector<const ir::Op*>(use_counts_.size())),
      registers(function, fused_products_),
      files(function.names.size()),
      definitions_(ir::definitions(function)),
      negations_(possible_negations(function)) {
  for (const ir::Op* op : definitions_) {
    if (op == nullptr) continue;
    has_group_mma |= op->code == Opcode::Wgmma;
    if (op->code != Opcode::MulHiU || scalar(op->result()) != ir::Scalar::I32) continue;
    high_products_.insert(std::minmax(op->operands[0], op->operands[1]));
  }
}

const ir::Op* Kernel::match(ir::Value value, Opcode code) const {
  const ir::Op* const op = definitions_[value.id];
  return op != nullptr && op->code == code ? op : nullptr;
}

bool Kernel::is_half_of_product(const ir::Op& op) const {
  if (op.code != Opcode::Mul && op.code != Opcode::MulHiU) return false;
  return high_products_.contains(std::minmax(op.operands[0], op.operands[1]));
}

Operands Kernel::in(std::span<const ir::Value> values) const {
  Operands operands;
  operands.reserve(values.size());
  for (const ir::Value value : values) operands.push_back(in(value));
  return operands;
}

Operand Kernel::in_register(Operand operand) {
  if (operand.is_register()) return operand;
  const Operand copy = registers.fresh(operand.width);
  move(copy, operand);
  return copy;
}

Operands Kernel::in_registers(std::span<const ir::Value> values) {
  Operands operands = in(values);
  for (Operand& operand : operands) operand = in_register(operand);
  return operands;
}

Address Kernel::address(ir::Value base, int64_t offset) {
  using Limits = std::numeric_limits<int32_t>;
  if (offset >= Limits::min() && offset <= Limits::max()) return {in_register(base), offset};
  return {compute(Width::B64, "add.s64", in(base), offset)};
}

Operands Kernel::outs(const ir::Op& op) {
  Operands operands;
  operands.reserve(op.results.size());
  for (const ir::Value result : op.results) operands.push_back(registers.define(result));
  return operands;
}

Operand Kernel::compute_from(Width width, std::string_view mnemonic,
                             std::span<const Piece> operands) {
  const Operand result = registers.fresh(width);
  body.add("# #", mnemonic, result);
  for (const Piece& operand : operands) body.add(",#", operand);
  body.append(std::string_view(";\n"));
  return result;
}

Operand Kernel::hidden_false() {
  const Operand bytes = compute(Width::B32, "mov.u32", "%dynamic_smem_size");
  return compute(Width::Predicate, "setp.eq.s32", bytes, -1);
}

Operand Kernel::undecidable(Operand condition) {
  return compute(Width::Predicate, "xor.pred", condition, hidden_false());
}

void Kernel::move(Operand to, Operand from) {
  if (to != from) line("mov.# #,#", name_of(to.width), to, from);
}

void Kernel::locate(ir::Location location) {
  if (!options.line_info || location == ir::Location::Unknown) return;
  const ir::SourcePosition& at = function.positions[static_cast<size_t>(location)];
  if (at.line == located_.line && at.file == located_.file) return;
  located_ = at;
  files[at.file] = true;
  body.add(".loc # # #\n", at.file + 1, at.line, at.column + 1);
}

Operand Kernel::string_address(const std::string& text) {
  const auto [entry, is_new] = strings_.try_emplace(text, strings_.size());
  if (is_new) {
    declarations.add(".global .b8 $text#[#]={", entry->second, text.size() + 1);
    for (const char byte : text) declarations.add("#,", static_cast<uint8_t>(byte));
    declarations.add("0};\n");
  }
  const Operand address = registers.fresh(Width::B64);
  line("cvta.global.u64 #,$text#", address, entry->second);
  return address;
}

}  // namespace despina::emit::nvptx
