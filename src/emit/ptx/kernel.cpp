#include "emit/ptx/kernel.h"

#include <algorithm>
#include <limits>

#include "emit/ptx/negations.h"

namespace despina::emit::nvptx {
namespace {

using ir::Opcode;

/// Finds each operation that is one instruction with its only user, in the same region: a product
/// with a sum, or a constant mask with the constant bits that are then set.
class FusionFinder {
 public:
  FusionFinder(const ir::Function& function, const std::vector<int>& use_counts, bool fp_fusion)
      : function_(function),
        use_counts_(use_counts),
        fp_fusion_(fp_fusion),
        definitions_(ir::definitions(function)),
        fused_(use_counts.size()) {
    visit(function.body);
  }

  std::vector<const ir::Op*> take() { return std::move(fused_); }

 private:
  bool takes_constant_word(const ir::Op& op) const {
    const ir::Op* const right = definitions_[op.operands[1].id];
    return right != nullptr && right->code == Opcode::Constant &&
           function_.scalar(op.result()) == ir::Scalar::I32;
  }

  bool fuses(const ir::Op& inner, const ir::Op& user) const {
    if (inner.code == Opcode::FMul) {
      return fp_fusion_ && (user.code == Opcode::FAdd || user.code == Opcode::FSub);
    }
    return inner.code == Opcode::And && user.code == Opcode::Or && takes_constant_word(inner) &&
           takes_constant_word(user);
  }

  void visit(const ir::Region& region) {
    const ir::Op* const first = region.ops.data();
    for (const ir::Op& op : region.ops) {
      for (const ir::Region& inner : op.regions) visit(inner);
      for (const ir::Value operand : op.operands) {
        const ir::Op* const inner = definitions_[operand.id];
        if (std::less{}(inner, first) || std::less{}(&op, inner)) continue;
        if (use_counts_[operand.id] != 1 || !fuses(*inner, op)) continue;
        fused_[operand.id] = inner;
        break;
      }
    }
  }

  const ir::Function& function_;
  const std::vector<int>& use_counts_;
  const bool fp_fusion_;
  const std::vector<const ir::Op*> definitions_;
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
      fused_(FusionFinder(function, use_counts_, options.fp_fusion).take()),
      registers(function, fused_),
      files(function.names.size()),
      definitions_(ir::definitions(function)),
      negations_(possible_negations(function)) {
  if (target.patience_ms != 0) {
    deadline = registers.fresh(Width::B64);
    preamble.add("mov.u64 #,%globaltimer;\nadd.s64 #,#,#;\n", deadline, deadline, deadline,
                 int64_t{target.patience_ms} * 1'000'000);
  }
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

Operand Kernel::eviction_policy(const std::string& priority) {
  const auto [entry, is_new] = policies_.try_emplace(priority);
  if (is_new) {
    entry->second = registers.fresh(Width::B64);
    preamble.add("createpolicy.fractional.L2::#.b64 #,1.0;\n", priority, entry->second);
  }
  return entry->second;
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
