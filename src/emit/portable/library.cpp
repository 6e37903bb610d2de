#include "emit/portable/library.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "ir/evaluate.h"

namespace despina::emit {
namespace {

using ir::Folder;
using ir::Opcode;
using ir::Predicate;
using ir::Scalar;
using ir::Value;
using ir::Values;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) != 0;
}

Value number(Folder& out, Scalar scalar, double value) {
  return out.constant(scalar, static_cast<int64_t>(ir::float_bits(value, scalar)));
}

Value convert(Folder& out, Value x, Scalar to, ir::Rounding rounding = ir::Rounding::NearestEven) {
  return out.make(Opcode::FConvert, to, {x}, {ir::attribute(rounding)});
}

/// Such as "float2int" with the mode "rz".
Value conversion(Folder& out, std::string_view name, std::string_view mode, Value x, Scalar to) {
  if (ir::is_integer(to)) {
    const Opcode rounds = mode == "rn"   ? Opcode::Rint
                          : mode == "rd" ? Opcode::Floor
                          : mode == "ru" ? Opcode::Ceil
                                         : Opcode::FTrunc;
    const bool is_unsigned = name.find("2u") != std::string_view::npos;
    return out.cast(is_unsigned ? Opcode::FToU : Opcode::FToS, out.make(rounds, out.type(x), {x}),
                    to);
  }
  if (name == "double2float" && mode == "rz") return convert(out, x, to, ir::Rounding::TowardZero);
  if (mode != "rn") return {};
  if (name == "double2float") return convert(out, x, to);
  return out.cast(name.starts_with('u') ? Opcode::UToF : Opcode::SToF, x, to);
}

/// Such as "add". As an fma, a sum or a product cannot fuse with its neighbours.
Value rounded_to_nearest(Folder& out, std::string_view name, const Values& in, Scalar scalar) {
  const Value a = in.front();
  const Value b = in.back();
  if (name == "add") return out.make(Opcode::Fma, scalar, {b, number(out, scalar, 1), a});
  if (name == "sub") return out.make(Opcode::Fma, scalar, {b, number(out, scalar, -1), a});
  if (name == "mul") return out.make(Opcode::Fma, scalar, {a, b, number(out, scalar, -0.0)});
  if (name == "rcp") return out.binary(Opcode::FDivExact, number(out, scalar, 1), a);
  if (name != "rsqrt") return {};
  const Value root = out.make(Opcode::SqrtExact, Scalar::F64, {convert(out, a, Scalar::F64)});
  return convert(out, out.binary(Opcode::FDivExact, number(out, Scalar::F64, 1), root), scalar);
}

Value signed_high_product(Folder& out, Value a, Value b) {
  const int top = ir::bit_width(out.scalar(a)) - 1;
  const auto if_negative = [&](Value x, Value y) {
    return out.binary(Opcode::And, out.binary(Opcode::ShrS, x, top), y);
  };
  const Value excess = out.binary(Opcode::Add, if_negative(a, b), if_negative(b, a));
  return out.binary(Opcode::Sub, out.binary(Opcode::MulHiU, a, b), excess);
}

Value joined(Folder& out, Value high, Value low) {
  return out.binary(Opcode::Or,
                    out.binary(Opcode::Shl, out.cast(Opcode::ZExt, high, Scalar::I64), 32),
                    out.cast(Opcode::ZExt, low, Scalar::I64));
}

Value permuted_bytes(Folder& out, const Values& in) {
  const Value bytes = joined(out, in[1], in[0]);
  Value result = out.i32(0);
  for (int index = 0; index < 4; ++index) {
    const Value chosen = out.binary(Opcode::And, out.binary(Opcode::ShrU, in[2], 4 * index), 7);
    const Value shift = out.resize(out.binary(Opcode::Shl, chosen, 3), Scalar::I64);
    const Value word = out.resize(out.binary(Opcode::ShrU, bytes, shift), Scalar::I32);
    const Value byte = out.binary(Opcode::And, word, 0xFF);
    result = out.binary(Opcode::Or, result, out.binary(Opcode::Shl, byte, 8 * index));
  }
  return result;
}

Value on_integers(Folder& out, std::string_view name, const Values& in) {
  if (name == "byte_perm") return permuted_bytes(out, in);
  const bool is_unsigned = name.starts_with('u');
  if (is_unsigned) name.remove_prefix(1);
  const Opcode shift_right = is_unsigned ? Opcode::ShrU : Opcode::ShrS;
  const Value a = in[0];
  const Value b = in[1];
  if (name == "mulhi" || name == "mul64hi") {
    return is_unsigned ? out.binary(Opcode::MulHiU, a, b) : signed_high_product(out, a, b);
  }
  if (name == "mul24") {
    const auto low = [&](Value x) {
      return out.binary(shift_right, out.binary(Opcode::Shl, x, 8), 8);
    };
    return out.binary(Opcode::Mul, low(a), low(b));
  }
  if (name == "sad") {
    const Value larger = out.binary(is_unsigned ? Opcode::MaxU : Opcode::MaxS, a, b);
    const Value smaller = out.binary(is_unsigned ? Opcode::MinU : Opcode::MinS, a, b);
    return out.binary(Opcode::Add, out.binary(Opcode::Sub, larger, smaller), in[2]);
  }
  if (name != "hadd" && name != "rhadd") return {};
  const Value half = out.binary(shift_right, out.binary(Opcode::Xor, a, b), 1);
  return name == "hadd" ? out.binary(Opcode::Add, out.binary(Opcode::And, a, b), half)
                        : out.binary(Opcode::Sub, out.binary(Opcode::Or, a, b), half);
}

Value bits_from(Folder& out, Value x, int first) {
  const Scalar word = ir::integer_of_width(ir::bit_width(out.scalar(x)));
  return out.resize(out.binary(Opcode::ShrU, out.cast(Opcode::Bitcast, x, word), first),
                    Scalar::I32);
}

Value on_one_float(Folder& out, std::string_view name, Value x, Scalar result) {
  const Scalar scalar = out.scalar(x);
  if (name == "double2loint") return bits_from(out, x, 0);
  if (name == "double2hiint") return bits_from(out, x, 32);
  if (name.starts_with("signbit")) return bits_from(out, x, ir::bit_width(scalar) - 1);
  if (name.starts_with("llrint")) return conversion(out, name, "rn", x, result);
  if (name.starts_with("llround")) {
    ir::Op call{.code = Opcode::LibCall, .operands = {x}, .text = std::string(name.substr(2))};
    return out.cast(Opcode::FToS, out.add(std::move(call), std::array{out.type(x)})[0], result);
  }
  if (name != "saturatef") return {};
  const Value zero = number(out, scalar, 0);
  const Value is_positive =
      out.make(Opcode::FCmp, Scalar::I1, {x, zero}, {ir::attribute(Predicate::Gt)});
  return out.select(is_positive, out.binary(Opcode::FMin, x, number(out, scalar, 1)), zero);
}

}  // namespace

Value spell_out_library_call(Folder& out, std::string_view name, const Values& in, Scalar result) {
  const Value x = in.front();
  if (name.find("_as_") != std::string_view::npos) return out.cast(Opcode::Bitcast, x, result);
  if (name == "hiloint2double") return out.cast(Opcode::Bitcast, joined(out, x, in[1]), result);
  if (name == "fast_fdividef") return out.binary(Opcode::FDiv, x, in[1]);

  const size_t last_part = name.rfind('_');
  if (last_part != std::string_view::npos &&
      is_one_of(name.substr(last_part), {"_rn", "_rz", "_rd", "_ru"})) {
    const std::string_view base = name.substr(0, last_part);
    const std::string_view mode = name.substr(last_part + 1);
    if (base.find('2') != std::string_view::npos) return conversion(out, base, mode, x, result);
    return mode == "rn" ? rounded_to_nearest(out, base.substr(1), in, result) : Value{};
  }
  if (ir::is_integer(out.scalar(x))) return in.size() > 1 ? on_integers(out, name, in) : Value{};
  return on_one_float(out, name, x, result);
}

}  // namespace despina::emit
