#include "emit/portable/expand.h"

#include <algorithm>
#include <array>
#include <functional>

#include "emit/portable/library.h"
#include "emit/portable/soft_floats.h"
#include "ir/library.h"
#include "ir/rewriter.h"

namespace despina::emit {
namespace {

using ir::AtomicKind;
using ir::Op;
using ir::Opcode;
using ir::Predicate;
using ir::Scalar;
using ir::Value;
using ir::Values;

Scalar integer_like(Scalar scalar) {
  return ir::integer_of_width(ir::bit_width(scalar));
}

bool reads_signed(const Op& op) {
  switch (op.code) {
    case Opcode::DivS:
    case Opcode::RemS:
    case Opcode::ShrS:
    case Opcode::MinS:
    case Opcode::MaxS: return true;
    case Opcode::Cmp: return op.attribute<Predicate>(0) < Predicate::LtU;
    default: return false;
  }
}

class Expander : public ir::Rewriter {
 public:
  Expander(ir::Function& function, const Hardware& hardware)
      : Rewriter(function), hardware_(hardware) {}

 protected:
  void rewrite(const Op& op) override {
    const Values results = op.regions.empty() ? expand(op, renamed(op.operands)) : Values{};
    if (!results.empty() && !op.results.empty()) bind(op.results, results);
    if (results.empty()) copy(op);
  }

 private:
  /// Gives nothing for an operation that may stay.
  Values expand(const Op& op, const Values& in) {
    const Scalar result = op.results.empty() ? Scalar::I1 : function.scalar(op.result());
    switch (op.code) {
      case Opcode::Pack: return {pack(in, result)};
      case Opcode::Unpack: return unpack(in[0], result);
      case Opcode::WidenPair:
        if (widens_by_bits(op.attribute<Scalar>(0), Scalar::F16)) {
          return {widened_to_f16(out, unpack(in[0], op.attribute<Scalar>(0)))};
        }
        return {pack(halves_of_result(op, in), result)};
      case Opcode::ConvertPair:
        if (rounds_to(op.attribute<Scalar>(0))) return {};
        return {pack(halves_of_result(op, in), result)};
      case Opcode::OnPairs:
        if (is_native(op.attribute<Scalar>(1))) return {};
        return {pack(halves_of_result(op, in), result)};
      case Opcode::Elect: {
        const Value thread = out.make(Opcode::ThreadId, Scalar::I32, {});
        return {
            out.compare(Predicate::Eq, out.binary(Opcode::And, thread, hardware_.lanes - 1), 0)};
      }
      case Opcode::Atomic: return atomic(op, in);
      case Opcode::AtomicCas: return compare_and_swap(op, in);
      case Opcode::AddGlobal: return add_each(op, in);
      default: break;
    }
    const Value expanded =
        ir::has(op.code, ir::Elementwise) ? elementwise(op, in, result) : Value{};
    return expanded ? Values{expanded} : Values{};
  }

  Value elementwise(const Op& op, const Values& in, Scalar result) {
    if (in.empty() || op.code == Opcode::Select || op.code == Opcode::Bitcast) return {};
    if (op.code == Opcode::LibCall) return library_call(op, in, result);
    const Scalar operand = out.scalar(in[0]);
    if (is_narrow_float(operand) || is_narrow_float(result)) {
      return on_narrow_floats(op.code, result, in, op.attributes);
    }
    constexpr std::array kept = {Opcode::And, Opcode::Or, Opcode::Xor, Opcode::SExt, Opcode::ZExt};
    if (operand != Scalar::I1 || std::ranges::count(kept, op.code) != 0) return {};

    Values words;
    for (const Value bit : in) {
      words.push_back(out.cast(reads_signed(op) ? Opcode::SExt : Opcode::ZExt, bit, Scalar::I32));
    }
    if (op.code == Opcode::Cmp) return out.make(op.code, Scalar::I1, words, op.attributes);
    return out.resize(out.make(op.code, Scalar::I32, words, op.attributes), Scalar::I1);
  }

  Value library_call(const Op& op, const Values& in, Scalar result) {
    try {
      // This refuses an unknown name, or the wrong number of operands.
      const ir::LibraryCall known(function, op);
    } catch (CompileError& error) {
      error.frames = function.frames(op.location);
      throw;
    }
    return spell_out_library_call(out, op.text, in, result);
  }

  // ---- Narrow floats ----

  bool is_native(Scalar scalar) const { return hardware_.has_f16 && scalar == Scalar::F16; }

  bool rounds_to(Scalar scalar) const {
    return is_native(scalar) || std::ranges::count(hardware_.converts, scalar) != 0;
  }

  /// Whether an 8-bit float is best moved into the fields of an f16 first.
  bool widens_by_bits(Scalar from, Scalar to) const {
    if (!hardware_.has_f16 || (from != Scalar::F8E4 && from != Scalar::F8E5)) return false;
    return !rounds_to(from) || (from == Scalar::F8E5 && to == Scalar::F16);
  }

  Value converted(Value value, Scalar to, ir::Rounding rounding = ir::Rounding::NearestEven) {
    const Scalar from = out.scalar(value);
    if (from == to) return value;
    if (widens_by_bits(from, to)) {
      return converted(widened_to_f16(out, {value}), to, rounding);
    }
    const bool is_nearest = rounding == ir::Rounding::NearestEven;
    const bool has_instruction = to == Scalar::F32
                                     ? rounds_to(from) && from != Scalar::BF16
                                     : from == Scalar::F32 && rounds_to(to) && is_nearest;
    if (has_instruction || (from == Scalar::F32 && to == Scalar::F64)) {
      return out.make(Opcode::FConvert, to, {value}, {ir::attribute(ir::Rounding::NearestEven)});
    }
    if (!is_narrow_float(from)) return narrowed(out, value, to, rounding);
    if (to == Scalar::F32) return widened(out, value);
    return converted(converted(value, Scalar::F32), to, rounding);
  }

  Value on_narrow_floats(Opcode code, Scalar result, Values in,
                         const ir::Attributes& attributes = {}) {
    if (code == Opcode::FConvert)
      return converted(in[0], result, static_cast<ir::Rounding>(attributes[0]));
    if (code == Opcode::SToF || code == Opcode::UToF)
      return converted(f32_from_integer(out, code, in[0], result), result);
    if (is_native(out.scalar(in[0])) && code != Opcode::FToS && code != Opcode::FToU)
      return out.make(code, result, in, attributes);
    if (code == Opcode::FAbs || code == Opcode::FNeg) {
      const int64_t sign = int64_t{1} << (ir::bit_width(result) - 1);
      const Value bits = out.cast(Opcode::Bitcast, in[0], integer_like(result));
      const Value changed = code == Opcode::FAbs ? out.binary(Opcode::And, bits, sign - 1)
                                                 : out.binary(Opcode::Xor, bits, sign);
      return out.cast(Opcode::Bitcast, changed, result);
    }
    for (Value& operand : in) operand = converted(operand, Scalar::F32);
    if (!is_narrow_float(result)) return out.make(code, result, in, attributes);
    // f32 has more than twice their bits, so rounding a sum or a product twice does no harm.
    const Value wide = code == Opcode::Fma ? fma_rounded_to_odd(out, in[0], in[1], in[2])
                                           : out.make(code, Scalar::F32, in);
    return result == Scalar::BF16 ? converted(wide, result) : narrowed(out, wide, result);
  }

  Values halves_of_result(const Op& op, const Values& in) {
    constexpr std::array kinds = {Opcode::FAdd, Opcode::FSub, Opcode::FMul,
                                  Opcode::Fma,  Opcode::FMin, Opcode::FMax};
    const auto scalar = op.attribute<Scalar>(op.attributes.size() - 1);
    Values halves;
    for (size_t half = 0; half < 2; ++half) {
      if (op.code == Opcode::ConvertPair) {
        halves.push_back(converted(in[half], scalar));
        continue;
      }
      Values operands;
      for (const Value pair : in) operands.push_back(unpack(pair, scalar)[half]);
      halves.push_back(op.code == Opcode::WidenPair
                           ? converted(operands[0], Scalar::F16)
                           : on_narrow_floats(kinds.at(op.attribute(0)), scalar, operands));
    }
    return halves;
  }

  // ---- Packing ----

  Value zero_extended(Value part, Scalar whole) {
    return out.cast(Opcode::ZExt, out.cast(Opcode::Bitcast, part, integer_like(out.scalar(part))),
                    whole);
  }

  Value low_part(Value whole, Scalar part) {
    return out.cast(Opcode::Bitcast, out.resize(whole, integer_like(part)), part);
  }

  Value pack(const Values& parts, Scalar whole) {
    if (hardware_.has_f16) return out.make(Opcode::Pack, whole, parts);
    Value packed = out.constant(whole, 0);
    int shift = 0;
    for (const Value part : parts) {
      packed = out.binary(Opcode::Or, packed,
                          out.binary(Opcode::Shl, zero_extended(part, whole), shift));
      shift += ir::bit_width(out.scalar(part));
    }
    return packed;
  }

  Values unpack(Value whole, Scalar part) {
    if (hardware_.has_f16) {
      const int count = ir::bit_width(out.scalar(whole)) / ir::bit_width(part);
      return out.add({.code = Opcode::Unpack, .operands = {whole}},
                     std::vector<ir::Type>(count, part));
    }
    Values parts;
    for (int shift = 0; shift < ir::bit_width(out.scalar(whole)); shift += ir::bit_width(part)) {
      parts.push_back(low_part(out.binary(Opcode::ShrU, whole, shift), part));
    }
    return parts;
  }

  // ---- Atomics ----

  struct Cell {
    Value pointer;
    Value predicate;
    Scalar scalar;
  };

  /// Replaces the cell's value by swapping the word that holds it, until no other thread has come
  /// between. Gives the old value.
  Value update_by_swapping(const Op& op, Cell cell, const std::function<Value(Value)>& update) {
    const Scalar word = ir::bit_width(cell.scalar) == 64 ? Scalar::I64 : Scalar::I32;
    Value shift = out.constant(word, 0);
    if (ir::bit_width(cell.scalar) < 32) {
      const Value address = out.cast(Opcode::Bitcast, cell.pointer, Scalar::I64);
      const Value within = out.binary(Opcode::And, out.resize(address, Scalar::I32), 3);
      shift = out.binary(Opcode::Mul, within, 8);
      cell.pointer = out.make(Opcode::AddPtr, Scalar::Ptr, {cell.pointer, within}, {-1});
    }
    const auto value_in = [&](Value bits) {
      return low_part(out.binary(Opcode::ShrU, bits, shift), cell.scalar);
    };

    const std::array<ir::Type, 2> carried = {word, Scalar::I1};
    Op loop{.code = Opcode::While, .operands = {out.constant(word, 0), cell.predicate}};
    const Value must_try = out.open_region(ir::Folder::RegionKind::Loop, carried)[1];
    loop.regions.push_back(out.close_region({must_try}));

    const Value guess = out.open_region(ir::Folder::RegionKind::Loop, carried)[0];
    const Value old = value_in(guess);
    const Value flips =
        out.binary(Opcode::Xor, zero_extended(old, word), zero_extended(update(old), word));
    const Value next = out.binary(Opcode::Xor, guess, out.binary(Opcode::Shl, flips, shift));
    const Value found =
        out.make(Opcode::AtomicCas, word, {cell.pointer, out.boolean(true), guess, next},
                 ir::Attributes(op.attributes.end() - 2, op.attributes.end()));
    loop.regions.push_back(out.close_region({found, out.compare(Predicate::Ne, found, guess)}));
    return value_in(out.add(std::move(loop), carried)[0]);
  }

  Value add_float(const Op& op, Value pointer, Value predicate, Value amount) {
    const Scalar scalar = out.scalar(amount);
    const int64_t scope = op.attributes.back();
    if (hardware_.adds_floats && !is_narrow_float(scalar) &&
        scope != ir::attribute(ir::Scope::System)) {
      const int64_t ordering = op.attribute(op.attributes.size() - 2);
      return out.make(Opcode::Atomic, scalar, {pointer, predicate, amount},
                      {ir::attribute(AtomicKind::FAdd), ordering, scope});
    }
    return update_by_swapping(op, {pointer, predicate, scalar}, [&](Value old) {
      if (is_narrow_float(scalar)) return on_narrow_floats(Opcode::FAdd, scalar, {old, amount});
      return out.binary(Opcode::FAdd, old, amount);
    });
  }

  /// The same operation on the operands' bits.
  Values on_integers(const Op& op, Values in) {
    const Scalar scalar = out.scalar(in[2]);
    if (ir::is_integer(scalar)) return {};
    for (Value& value : std::span(in).subspan(2))
      value = out.cast(Opcode::Bitcast, value, integer_like(scalar));
    return {out.cast(Opcode::Bitcast, out.make(op.code, integer_like(scalar), in, op.attributes),
                     scalar)};
  }

  Values atomic(const Op& op, const Values& in) {
    if (op.attribute<AtomicKind>(0) != AtomicKind::FAdd) return on_integers(op, in);
    return {add_float(op, in[0], in[1], in[2])};
  }

  Values compare_and_swap(const Op& op, const Values& in) {
    const Scalar scalar = out.scalar(in[2]);
    if (ir::bit_width(scalar) >= 32) return on_integers(op, in);
    const Value expected = zero_extended(in[2], Scalar::I32);
    return {update_by_swapping(op, {in[0], in[1], scalar}, [&](Value old) {
      return out.select(out.compare(Predicate::Eq, zero_extended(old, Scalar::I32), expected),
                        in[3], old);
    })};
  }

  Values add_each(const Op& op, const Values& in) {
    Values olds;
    int64_t offset = op.attribute(0);
    for (const Value amount : std::span(in).subspan(2)) {
      const Value pointer =
          out.make(Opcode::AddPtr, Scalar::Ptr, {in[0], out.constant(Scalar::I64, offset)}, {1});
      olds.push_back(add_float(op, pointer, in[1], amount));
      offset += ir::byte_width(out.scalar(amount));
    }
    return olds;
  }

  const Hardware& hardware_;
};

}  // namespace

void expand_to_portable(ir::Function& threads, const Hardware& hardware) {
  Expander(threads, hardware).run();
}

}  // namespace despina::emit
