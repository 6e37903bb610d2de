#include "ir/type_rules.h"

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "despina/ir/builder.h"
#include "ir/authored.h"
#include "ir/wave_mma.h"

namespace despina::ir {
namespace {

using Types = std::vector<Type>;
using TypeSpan = std::span<const Type>;

// ---- Operations that a signature describes ----

/// One letter for each operand and result. A capital stands for one type wherever it appears, and
/// its small letter for any type of that class; "*" after a letter allows any number of them.
///
///   a any    w not i1   i integer   j integer, not i1   k integer or pointer   o i32 or i64
///   e float  f float of 16 bits or more   d f32 or f64   s f32   b i1   n i32   p pointer
///   m i1, or an i16 with a bit for each block
///
/// All have one shape, which in Thread IR is none.
struct Signature {
  std::string_view operands;
  std::string_view results;
};

bool is_in_class(char letter, Scalar scalar) {
  switch (letter | ' ') {
    case 'w': return scalar != Scalar::I1;
    case 'i': return is_integer(scalar);
    case 'j': return is_integer(scalar) && scalar != Scalar::I1;
    case 'k': return is_integer(scalar) || scalar == Scalar::Ptr;
    case 'o': return scalar == Scalar::I32 || scalar == Scalar::I64;
    case 'e': return is_float(scalar);
    case 'f': return is_float(scalar) && bit_width(scalar) >= 16;
    case 'd': return scalar == Scalar::F32 || scalar == Scalar::F64;
    case 's': return scalar == Scalar::F32;
    case 'b': return scalar == Scalar::I1;
    case 'm': return scalar == Scalar::I1 || scalar == Scalar::I16;
    case 'n': return scalar == Scalar::I32;
    case 'p': return scalar == Scalar::Ptr;
    default: return true;
  }
}

struct SignatureRow {
  Opcode first;  ///< The row covers the operations from this one to `last`, in ops.def's order.
  Opcode last;
  Signature signature;
};

using enum Opcode;

constexpr SignatureRow kSignatures[] = {
    {Constant, Constant, {"", "a"}},
    {Add, MaxU, {"II", "I"}},
    {Abs, Abs, {"I", "I"}},
    {FAdd, FMul, {"FF", "F"}},
    {Fma, Fma, {"FFF", "F"}},
    {FMin, FMaxNan, {"FF", "F"}},
    {FAbs, FNeg, {"E", "E"}},
    {FDiv, FDivExact, {"DD", "D"}},
    {Sqrt, Rint, {"D", "D"}},
    {Rsqrt, Exp2, {"s", "s"}},
    {Cmp, Cmp, {"KK", "b"}},
    {FCmp, FCmp, {"FF", "b"}},
    {Select, Select, {"bAA", "A"}},
    {SExt, Trunc, {"i", "i"}},
    {FConvert, FConvert, {"e", "e"}},
    {FToS, FToU, {"f", "j"}},
    {SToF, UToF, {"j", "f"}},
    {Bitcast, Bitcast, {"a", "a"}},
    {AddPtr, AddPtr, {"po", "p"}},
    {BufferPtr, BufferPtr, {"pn", "p"}},
    {InBuffer, InBuffer, {"n", "b"}},
    {LibCall, LibCall, {"w*", "w"}},
    {InlineAsm, InlineAsm, {"a*", "a*"}},
    {ProgramId, NumPrograms, {"", "n"}},
    {Clock, Clock, {"", "o"}},
    {Iota, Iota, {"", "n"}},
    {Hint, Hint, {"A", "A"}},
    {Position, Position, {"o", "n"}},
    {Load, Load, {"pbW", "W"}},
    {Store, Store, {"pbw", ""}},
    {Atomic, Atomic, {"pbW", "W"}},
    {AtomicCas, AtomicCas, {"pbWW", "W"}},
    {Assert, Assume, {"b", ""}},
    {Print, Print, {"a*", ""}},
    {ClusterRank, ClusterSize, {"", "n"}},
    {ClusterPin, ClusterPin, {"A", "A"}},
    {MapShared, MapShared, {"nn", "n"}},
    {ThreadId, ThreadId, {"", "n"}},
    {Pack, Pack, {"W*", "j"}},
    {Unpack, Unpack, {"j", "W*"}},
    {ConvertPair, ConvertPair, {"ss", "j"}},
    {WidenPair, WidenPair, {"j", "n"}},
    {WidenToBf16, WidenToBf16, {"n", "n"}},
    {OnPairs, OnPairs, {"III*", "I"}},
    {Paired, Paired, {"sss*", "s"}},
    {CancelTry, CancelTry, {"nbn", ""}},
    {CancelQuery, CancelQuery, {"oo", "n"}},
    {AddGlobal, AddGlobal, {"pbF*", "F*"}},
    {Elect, Elect, {"", "b"}},
    {MbarInit, MbarArrive, {"nb", ""}},
    {MbarExpect, MbarBring, {"nbn", ""}},
    {MbarTrack, MbarTrack, {"nb", ""}},
    {MbarWait, MbarWait, {"nbn", ""}},
    {TensorLoad, TensorLoad, {"nmn*", ""}},
    {TensorStore, TensorStore, {"nbn*", ""}},
    {LoadGlobal, LoadGlobal, {"pbW*", "W*"}},
    {PrefetchGlobal, PrefetchGlobal, {"pb", ""}},
    {StoreGlobal, StoreGlobal, {"pbW*", ""}},
    {SharedBase, SharedBase, {"", "n"}},
    {LoadShared, LoadShared, {"n", "W*"}},
    {StoreShared, StoreShared, {"nbW*", ""}},
    {AddShared, AddShared, {"nbn", ""}},
    {AtomicShared, AtomicShared, {"nbW", "W"}},
    {Pin, Pin, {"A", "A"}},
    {Shuffle, Shuffle, {"Wn", "W"}},
    {Printf, Printf, {"ba*", ""}},
    {CpAsync, CpAsync, {"npi", ""}},
    {LoadMatrix, LoadMatrix, {"n", "n*"}},
    {StoreMatrix, StoreMatrix, {"nn*", ""}},
    {LoadTransposed, LoadTransposed, {"n", "nn"}},
    {MmaSync, MmaSync, {"wwwwwwWWWW", "WWWW"}},
    {MmaScaled, MmaScaled, {"nnnnnnssssnn", "ssss"}},
    {Tcgen05Alloc, Tcgen05Free, {"n", ""}},
    {Tcgen05Load, Tcgen05Load, {"n", "nn*"}},
    {Tcgen05Store, Tcgen05Store, {"nnn*", ""}},
    {Tcgen05Mma, Tcgen05Mma, {"bnoobn*", ""}},
    {Tcgen05Copy, Tcgen05Copy, {"bno", ""}},
    {Tcgen05Commit, Tcgen05Commit, {"nm", ""}},
};

const Signature* signature_of(Opcode code) {
  for (const SignatureRow& row : kSignatures) {
    if (code >= row.first && code <= row.last) return &row.signature;
  }
  return nullptr;
}

/// `capital` is the type that the signature's capital has stood for so far.
bool matches(std::string_view letters, TypeSpan types, const Type*& capital) {
  for (const Type& type : types) {
    if (letters.empty() || !is_in_class(letters[0], type.scalar())) return false;
    if (letters[0] < 'a') {
      if (capital != nullptr && *capital != type) return false;
      capital = &type;
    }
    if (letters.substr(1) != "*") letters.remove_prefix(1);
  }
  return letters.empty() || letters.substr(1) == "*";
}

// ---- What signatures cannot say ----

bool is_one_of(int64_t value, std::initializer_list<int64_t> allowed) {
  return std::ranges::find(allowed, value) != allowed.end();
}

bool equal(TypeSpan a, TypeSpan b) {
  return std::ranges::equal(a, b);
}

/// Keeps the first reason. A later rule may rely on an earlier one only through `require`'s result.
class Rules {
 public:
  Rules(const Function& function, const Op& op)
      : function_(function),
        op_(op),
        in_(types_of(own_operands(function, op))),
        out_(types_of(op.results)) {}

  std::string_view violation() {
    if (const Signature* signature = signature_of(op_.code)) check_signature(*signature);
    if (reason_.empty()) check_elements();
    if (reason_.empty()) check_tiles();
    if (reason_.empty()) check_threads();
    return reason_;
  }

 private:
  bool require(bool holds, std::string_view reason) {
    if (!holds && reason_.empty()) reason_ = reason;
    return holds;
  }

  /// Layouts have rules of their own.
  Types types_of(std::span<const Value> values) const {
    Types types;
    types.reserve(values.size());
    for (const Value value : values) types.push_back(function_.type(value).with_layout(0));
    return types;
  }

  bool is_axis(int64_t axis, const Type& type) {
    return require(axis >= 0 && axis < type.rank(), "the axis is out of range");
  }

  void check_signature(const Signature& signature) {
    const Type* capital = nullptr;
    require(matches(signature.operands, in_, capital), "the operands have the wrong types");
    require(matches(signature.results, out_, capital), "the results have the wrong types");
    if (in_.empty() && out_.empty()) return;
    const Type first = in_.empty() ? out_[0] : in_[0];
    const auto same_shape = [&](const Type& type) { return type.same_shape(first); };
    require(std::ranges::all_of(in_, same_shape) && std::ranges::all_of(out_, same_shape),
            "the shapes differ");
  }

  void check_elements() {
    const int from = in_.empty() ? 0 : bit_width(in_[0].scalar());
    const int to = out_.empty() ? 0 : bit_width(out_[0].scalar());
    switch (op_.code) {
      case Constant: {
        const auto bits = op_.attribute<uint64_t>(0);
        require(bits == truncated(bits, out_[0].scalar()), "the bits are not zero-extended");
        break;
      }
      case Add:
      case Sub:
      case Mul: require(op_.attributes.size() <= 1, "it has at most one attribute"); break;
      case FAbs:
      case FNeg: require(!is_fnuz(out_[0].scalar()), "this type has no -0"); break;
      case SExt:
      case ZExt: require(from < to, "it must widen"); break;
      case Trunc: require(from > to, "it must narrow"); break;
      case Bitcast: require(from == to, "the widths differ"); break;
      case LibCall:
        require(!op_.text.empty() && !in_.empty(), "it needs a name and operands");
        break;
      case InlineAsm:
        if (require(op_.attributes.size() >= 2, "the pack and the purity must be given")) {
          require(op_.attribute(0) > 0, "a pack must have elements");
        }
        break;
      case ProgramId:
      case NumPrograms:
        require(is_one_of(op_.attribute(0), {0, 1, 2}) && !out_[0].is_tile(), "no such axis");
        break;
      case Atomic: check_atomic(out_[0].scalar()); break;
      case AtomicCas: require(to >= 16, "the elements are too narrow"); break;
      case Print: require(op_.attributes.size() == in_.size(), "each value needs a format"); break;
      default: break;
    }
  }

  void check_atomic(Scalar scalar) {
    const auto kind = op_.attribute<AtomicKind>(0);
    if (kind == AtomicKind::Exchange) {
      require(bit_width(scalar) >= 32, "the elements are too narrow");
    } else if (kind == AtomicKind::Store) {
      require(is_in_class('k', scalar), "it stores integers and pointers");
    } else {
      require(is_in_class(kind == AtomicKind::FAdd ? 'f' : 'o', scalar),
              "wrong type for this kind");
    }
  }

  void check_tiles() {
    switch (op_.code) {
      case Iota: require(out_[0].rank() == 1, "it has one axis"); break;
      case Broadcast: check_broadcast(in_[0], out_[0]); break;
      case Reshape:
        require(in_[0].scalar() == out_[0].scalar() && in_[0].size() == out_[0].size(),
                "the elements differ");
        break;
      case Permute: check_permute(in_[0], out_[0]); break;
      case Join: check_pair(in_, out_[0]); break;
      case Split: check_pair(out_, in_[0]); break;
      case Slice: check_slice(in_[0], out_[0]); break;
      case Concat: check_concat(out_[0]); break;
      case Position:
        require(!in_[0].is_tile() && op_.attribute(0) > 0 && op_.attribute(0) <= INT32_MAX,
                "it takes a scalar, and the length of an axis");
        break;
      case Extract:
        if (!is_axis(op_.attribute(0), in_[0])) break;
        require(in_[1] == Scalar::I32 && out_[0] == in_[0].without_axis(op_.attribute<int>(0)),
                "it takes a scalar i32, and drops the axis");
        break;
      case PrintAs: check_print_as(in_[0]); break;
      case Gather: check_gather(in_[0], in_[1]); break;
      case Histogram:
        require(in_[0].rank() == 1 && in_[0].scalar() == Scalar::I32 &&
                    in_[1] == in_[0].with(Scalar::I1) && out_[0].rank() == 1 &&
                    out_[0].scalar() == Scalar::I32,
                "it takes i32[n] and i1[n], and gives i32[bins]");
        break;
      case Hint: check_hint(); break;
      case Reduce:
      case Scan: check_combination(); break;
      case Dot: check_dot(in_[0], in_[1], in_[2], out_[0]); break;
      case Multiply: check_authored_product(); break;
      case Mma:
      case MmaAsync: check_scheduled_product(); break;
      case TmemMma: check_tmem_product(); break;
      case Paired:
        require(in_.size() == (op_.attribute<PairKind>(0) == PairKind::Fma ? 3U : 2U),
                "wrong number of operands");
        break;
      case CancelQuery:
        require(in_[0] == Scalar::I64 && in_[1] == Scalar::I64 && op_.attribute<uint64_t>(0) <= 3,
                "it takes two i64, and an axis up to 3");
        break;
      case Specialise:
        require(is_one_of(std::ssize(op_.regions), {2, 3}), "wrong number of regions");
        [[fallthrough]];
      case FirstWarp:
        for (size_t index = 0; index < op_.regions.size(); ++index) check_region(index, {}, {});
        break;
      case For: check_for(); break;
      case While:
        require(in_ == out_, "the results differ from the initial values");
        check_region(0, in_, Types{Scalar::I1});
        check_region(1, in_, in_);
        break;
      case If:
        require(in_[0] == Scalar::I1, "the condition is no scalar i1");
        check_region(0, {}, out_);
        check_region(1, {}, out_);
        break;
      default: break;
    }
  }

  void check_region(size_t index, TypeSpan arguments, TypeSpan yielded) {
    const Region& region = op_.regions[index];
    require(equal(types_of(region.arguments), arguments), "a region takes the wrong types");
    require(equal(types_of(region.yielded()), yielded), "a region yields the wrong types");
  }

  void check_broadcast(const Type& from, const Type& to) {
    require(from.scalar() == to.scalar(), "the elements differ");
    if (!require(!from.is_tile() || from.rank() == to.rank(), "the ranks differ")) return;
    for (int axis = 0; axis < from.rank(); ++axis) {
      require(from.dim(axis) == 1 || from.dim(axis) == to.dim(axis), "only axes of size 1 grow");
    }
  }

  void check_permute(const Type& from, const Type& to) {
    require(from.scalar() == to.scalar(), "the elements differ");
    if (!require(from.rank() == to.rank() && std::ssize(op_.attributes) == from.rank(),
                 "the ranks differ")) {
      return;
    }
    for (int axis = 0; axis < to.rank(); ++axis) {
      const int64_t source = op_.attribute(axis);
      if (!is_axis(source, from)) return;
      require(std::ranges::count(op_.attributes, source) == 1, "an axis is repeated");
      require(to.dim(axis) == from.dim(static_cast<int>(source)), "the shape is not so permuted");
    }
  }

  void check_pair(TypeSpan halves, const Type& joined) {
    const int last = joined.rank() - 1;
    require(joined.is_tile() && joined.dim(last) == 2 && halves[0] == joined.without_axis(last) &&
                halves[1] == halves[0],
            "the joined tile is the halves with a last axis of size 2");
  }

  /// Whether the two tiles are alike but for the length of the operation's axis.
  bool differ_along_axis(const Type& a, const Type& b) {
    if (!is_axis(op_.attribute(0), a) || !require(a.rank() == b.rank(), "the ranks differ"))
      return false;
    const int axis = op_.attribute<int>(0);
    return require(a.without_axis(axis) == b.without_axis(axis), "the other axes differ");
  }

  void check_slice(const Type& from, const Type& to) {
    if (!differ_along_axis(from, to)) return;
    const int64_t length = from.dim(op_.attribute<int>(0));
    const int64_t start = op_.attribute(1);
    const int64_t step = op_.attribute(2);
    const bool starts_well = start >= 0 && start < length;
    if (!require(starts_well && step != 0 && step >= -length && step <= length, "no such slice"))
      return;
    const int64_t last = start + step * (to.dim(op_.attribute<int>(0)) - 1);
    require(last >= 0 && last < length, "no such slice");
  }

  void check_concat(const Type& whole) {
    int64_t length = 0;
    for (const Type& part : in_) {
      if (!differ_along_axis(part, whole)) return;
      length += part.dim(op_.attribute<int>(0));
    }
    require(!in_.empty() && length == whole.dim(op_.attribute<int>(0)),
            "the parts do not fill the result");
  }

  void check_print_as(const Type& flat) {
    if (!require(op_.attributes.size() > 1 && flat.rank() == 1 && flat.is_power_of_two(),
                 "it takes a power of two of elements, and a shape"))
      return;
    int64_t room = flat.size();
    for (const int64_t dim : std::span(op_.attributes).subspan(1)) room = dim > 0 ? room / dim : 0;
    require(room > 0, "the tile has too few elements for that shape");
  }

  void check_gather(const Type& source, const Type& indices) {
    if (!require(source.rank() == indices.rank(), "the ranks differ")) return;
    if (!is_axis(op_.attribute(0), source)) return;
    const int axis = op_.attribute<int>(0);
    require(is_integer(indices.scalar()), "the indices are no integers");
    require(source.without_axis(axis).same_shape(indices.without_axis(axis)),
            "the other axes differ");
    require(out_[0] == indices.with(source.scalar()), "the result has the wrong type");
  }

  void check_hint() {
    require(std::ssize(op_.attributes) == 1 + std::max(in_[0].rank(), 1),
            "each axis needs a figure");
    for (size_t index = 1; index < op_.attributes.size(); ++index) {
      require(op_.attribute(index) > 0 && std::has_single_bit(op_.attribute<uint64_t>(index)),
              "a figure is no power of two");
    }
  }

  void check_combination() {
    if (!require(!in_.empty() && in_.size() == out_.size(), "each tile needs a result")) return;
    if (!is_axis(op_.attribute(0), in_[0])) return;
    Types elements;
    for (size_t index = 0; index < in_.size(); ++index) {
      const Type& tile = in_[index];
      if (!require(tile.same_shape(in_[0]), "the shapes differ")) return;
      require(out_[index] == (op_.code == Scan ? tile : tile.without_axis(op_.attribute<int>(0))),
              "a result has the wrong type");
      elements.emplace_back(tile.scalar());
    }
    Types both_sides = elements;
    both_sides.insert(both_sides.end(), elements.begin(), elements.end());
    check_region(0, both_sides, elements);
  }

  void check_dot(const Type& a, const Type& b, const Type& c, const Type& result) {
    const int rank = c.rank();
    if (!require(is_one_of(rank, {2, 3}) && a.rank() == rank && b.rank() == rank,
                 "the ranks are all 2 or all 3")) {
      return;
    }
    const int row = rank - 2;
    const int column = rank - 1;
    require(
        a.dim(row) == c.dim(row) && b.dim(column) == c.dim(column) && a.dim(column) == b.dim(row),
        "M, N or K differs");
    require(rank == 2 || (a.dim(0) == c.dim(0) && b.dim(0) == c.dim(0)), "the batches differ");
    require(result == c, "the result has not the type of c");
    const char kind = is_integer(c.scalar()) ? 'j' : 'e';
    require(is_in_class(kind, a.scalar()) && is_in_class(kind, b.scalar()) &&
                (is_in_class('o', c.scalar()) || is_in_class('f', c.scalar())),
            "these element types cannot be multiplied");
    require(a.scalar() == b.scalar() || (bit_width(a.scalar()) == 8 && bit_width(b.scalar()) == 8),
            "only 8-bit floats may mix");
  }

  /// Scaled factors may differ in their formats, and so in their bytes of K.
  void check_authored_product() {
    if (in_.size() == kMultiplyOperands) return check_dot(in_[0], in_[1], in_[2], out_[0]);
    if (!require(in_.size() == kMultiplyOperands + 2, "wrong number of operands")) return;
    const auto decoded = [&](size_t side) {
      std::vector<int64_t> shape = in_[side].shape();
      const bool holds_pairs =
          op_.attribute<Microformat>(kMultiplyFormats + side) == Microformat::E2M1;
      if (holds_pairs && shape.size() > 1) shape[shape.size() - 1 - side] *= 2;
      return Type(Scalar::F8E4, shape);
    };
    check_dot(decoded(0), decoded(1), in_[2], out_[0]);
    for (size_t side = 0; side < 2; ++side) {
      const Type& scales = in_[kMultiplyOperands + side];
      require(in_[side].scalar() == Scalar::I8 && scales.scalar() == Scalar::I8 &&
                  scales.size() * 32 == decoded(side).size(),
              "each 32 elements of a factor's bytes take one byte of scale");
    }
  }

  void check_scheduled_product() {
    const bool is_scaled = in_.size() == kMmaOperands + 2;
    if (!require(is_scaled || in_.size() == kMmaOperands, "wrong number of operands")) return;
    const size_t attributes = is_scaled ? kMmaFormatB + 1 : kMmaAttributeCount;
    if (!require(op_.attributes.size() == attributes, "wrong number of attributes")) return;
    check_product(in_[2], out_[0], TypeSpan(in_).subspan(kMmaOperands));
  }

  void check_tmem_product() {
    if (!require(is_one_of(std::ssize(in_), {kTmemScalesA, kTmemScalesB + 1}),
                 "wrong number of operands")) {
      return;
    }
    // Each block of a pair has half of b.
    if (function_.has_pairs && in_[kTmemB].rank() == 2) {
      in_[kTmemB] = in_[kTmemB].with_dim(1, 2 * in_[kTmemB].dim(1));
    }
    check_product(in_[kTmemSums], in_[kTmemSums], TypeSpan(in_).subspan(kTmemScalesA));
  }

  /// With scales, the last two attributes are the formats.
  void check_product(const Type& c, const Type& result, TypeSpan scales) {
    const auto factor = [&](size_t side) {
      return scales.empty() ? in_[side] : in_[side].with(Scalar::F8E4);
    };
    check_dot(factor(0), factor(1), c.as(Kind::Plain), result.as(Kind::Plain));
    if (scales.empty() || !require(c.rank() == 2, "block scales take no batches")) return;
    const auto formats = std::span(op_.attributes).last(2);
    const auto packed = std::ranges::count(formats, attribute(Microformat::E2M1));
    require(packed != 1 && std::ranges::count(formats, attribute(Microformat::None)) == 0,
            "no instruction takes these formats");
    const bool is_nvfp4 = packed == 2 && scales[0].scalar() == Scalar::F8E4;
    const int64_t groups = in_[0].dim(1) / (is_nvfp4 ? 8 : packed == 2 ? 16 : 32);
    for (int side = 0; side < 2; ++side) {
      const Type& own = scales[side];
      require(bit_width(in_[side].scalar()) == 8 && own.rank() == 2 && own.dim(0) == c.dim(side) &&
                  own.dim(1) == groups && own.scalar() == (is_nvfp4 ? Scalar::F8E4 : Scalar::I8),
              "the scales do not suit their operand");
    }
  }

  void check_for() {
    const bool has_role = function_.level() != Level::Tile && op_.attributes.size() > kLoopRole;
    require(op_.attributes.size() == (has_role ? kLoopIsExact : kLoopUnroll) + 1U,
            "wrong number of attributes");
    if (!require(in_.size() >= 3, "it needs three bounds")) return;
    require(!in_[0].is_tile() && is_in_class('j', in_[0].scalar()) && in_[1] == in_[0] &&
                in_[2] == in_[0],
            "the bounds are scalars of one integer type");
    require(equal(TypeSpan(in_).subspan(3), out_), "the results differ from the initial values");
    check_region(0, TypeSpan(in_).subspan(2), out_);
  }

  void check_threads() {
    switch (op_.code) {
      case Pack: check_parts(in_, out_[0]); break;
      case Unpack: check_parts(out_, in_[0]); break;
      case ConvertPair: {
        const auto part = op_.attribute<Scalar>(0);
        require(is_float(part) && bit_width(part) <= 16, "it converts to 8 or 16 bits");
        check_parts(Types{part, part}, out_[0]);
        break;
      }
      case WidenPair:
        require(in_[0] == Scalar::I16 && is_float(op_.attribute<Scalar>(0)) &&
                    bit_width(op_.attribute<Scalar>(0)) == 8,
                "it takes two 8-bit floats");
        break;
      case WidenToBf16: {
        const auto format = op_.attribute<Microformat>(0);
        const uint64_t pairs = format == Microformat::E2M1 ? 4 : 2;
        require(format != Microformat::None && op_.attribute<uint64_t>(1) < pairs,
                "it takes a pair that its word has");
        break;
      }
      case OnPairs:
        require(in_.size() == (op_.attribute<PairKind>(0) == PairKind::Fma ? 3U : 2U) &&
                    is_float(op_.attribute<Scalar>(1)) && bit_width(in_[0].scalar()) >= 32 &&
                    2 * bit_width(op_.attribute<Scalar>(1)) == bit_width(in_[0].scalar()),
                "it takes two words of two floats, or three for fma");
        break;
      case AddGlobal: check_vector_atomic(TypeSpan(in_).subspan(2)); break;
      case TensorLoad:
        check_buffer(3);
        check_tensor_map(2, in_.size() - 3);
        break;
      case TensorDescribe:
        require(in_.size() > 3 && in_[0] == Scalar::I32 && in_[1] == Scalar::I1,
                "it takes an address and a predicate first");
        if (!reason_.empty()) return;
        check_buffer(0);
        require(describes_map(function_, op_, 2), "it does not describe such a map");
        break;
      case TensorStore:
        if (!has_attributes(3, 4)) return;
        check_tensor_map(2, in_.size() - 2);
        break;
      case MbarArrive:
      case MbarTrack:
        if (!has_attributes(2, 3)) return;
        break;
      case AtomicShared: check_buffer(0); break;
      case TensorPrefetch: check_tensor_map(0, in_.size() - 1); break;
      case LoadGlobal:
        require(in_.size() == out_.size() + 2, "each word needs its other");
        check_vector(out_);
        break;
      case StoreGlobal: check_vector(TypeSpan(in_).subspan(2)); break;
      case LoadShared: check_vector(out_); break;
      case StoreShared: check_vector(TypeSpan(in_).subspan(2)); break;
      case Shuffle: require(bit_width(in_[0].scalar()) == 32, "it moves 32 bits"); break;
      case CpAsync:
        require(is_one_of(op_.attribute(3), {4, 8, 16}), "no such size");
        require(in_[2] == Scalar::I1 || in_[2] == Scalar::I32, "an extent is an i1 or an i32");
        break;
      case LoadMatrix: check_vector(out_); break;
      case StoreMatrix: check_vector(TypeSpan(in_).subspan(1)); break;
      case LoadTransposed:
        check_buffer(0);
        require(is_one_of(op_.attribute(2), {1, 2}), "no such size");
        break;
      case MmaSync: check_mma(); break;
      case WaveMma: check_wave_mma(); break;
      case Wgmma: check_wgmma(); break;
      case Tcgen05Alloc:
      case Tcgen05Commit: check_buffer(0); break;
      case Tcgen05Copy:
        check_buffer(0);
        require(in_[2] == Scalar::I64 && is_one_of(op_.attribute(1), {32, 128}) &&
                    (op_.attribute(2) == 16 || (op_.attribute(2) == 32 && op_.attribute(1) == 128)),
                "no such shape");
        break;
      case CancelTry:
        check_buffer(0);
        check_buffer(2);
        break;
      case Tcgen05Load:
        check_tmem_words(out_.size() - (op_.attribute(kWordsReduction) != 0 ? 1 : 0));
        break;
      case Tcgen05Store: check_tmem_words(in_.size() - 1); break;
      case Tcgen05Mma: check_tcgen05(); break;
      case WgmmaFence: require(in_ == out_, "it passes its operands on"); break;
      case WgmmaWait: require(in_ == out_, "it passes its operands on"); [[fallthrough]];
      case CpWait: check_wait(1); break;
      case TensorWait: check_wait(2); break;
      default: break;
    }
    constexpr Opcode kShared[] = {SharedBase, LoadShared, StoreShared, AddShared,
                                  CpAsync,    LoadMatrix, StoreMatrix};
    const bool is_asynchronous = op_.code >= MbarInit && op_.code <= TensorStore;
    if (is_asynchronous || std::ranges::count(kShared, op_.code) != 0) check_buffer(0);
  }

  bool has_attributes(int64_t fewest, int64_t most) {
    return require(is_one_of(std::ssize(op_.attributes), {fewest, most}),
                   "wrong number of attributes");
  }

  void check_wait(size_t own) {
    require(op_.attributes.size() >= own, "wrong number of attributes");
    for (size_t position = own; position < op_.attributes.size(); ++position)
      check_buffer(position);
  }

  void check_vector_atomic(TypeSpan values) {
    require(is_one_of(std::ssize(values), {2, 4, 8}) && values[0] != Scalar::F64 &&
                std::ssize(values) * byte_width(values[0].scalar()) <= 16,
            "it adds 2, 4 or 8 floats of at most 16 bytes");
    require(out_.empty() || out_.size() == values.size(), "it gives all old values or none");
  }

  void check_tensor_map(size_t position, size_t coordinates) {
    const auto map = op_.attribute<size_t>(position);
    if (!require(map < function_.tensor_maps.size(), "no such tensor map")) return;
    const TensorMap& used = function_.tensor_maps[map];
    require(used.axes.size() + used.offset_count() == coordinates || copies_rows(function_, op_),
            "each axis needs a coordinate");
    require(used.format != TensorMap::Format::PaddedFp4 || op_.code == TensorLoad,
            "padded e2m1 are for loads");
    require(!used.is_im2col || op_.code == TensorLoad, "im2col is for loads");
  }

  void check_buffer(size_t position) {
    require(op_.attribute<size_t>(position) < function_.buffers.size(), "no such buffer");
  }

  void check_parts(TypeSpan parts, const Type& whole) {
    require(is_one_of(std::ssize(parts), {2, 4}) &&
                std::ssize(parts) * bit_width(parts[0].scalar()) == bit_width(whole.scalar()),
            "two or four parts must fill the integer");
  }

  void check_vector(TypeSpan words) {
    require(is_one_of(std::ssize(words), {1, 2, 4}) &&
                std::ssize(words) * byte_width(words[0].scalar()) <= 16,
            "a vector is 1, 2 or 4 words of at most 16 bytes");
  }

  void check_mma() {
    const bool is_double = out_[0] == Scalar::F64;
    require(is_double || bit_width(out_[0].scalar()) == 32, "it sums in 32 bits, or in f64");
    for (size_t index = 0; index < in_.size() - out_.size(); ++index) {
      require(in_[index] == (is_double ? Scalar::F64 : Scalar::I32),
              "its factors are i32 words, or f64 if its sums are");
    }
  }

  void check_tmem_words(size_t count) {
    require(std::has_single_bit(count) && count <= 128, "it moves a power of two of words");
  }

  void check_tcgen05() {
    const bool a_is_shared = op_.attribute(2) != -1;
    if (a_is_shared) check_buffer(2);
    check_buffer(3);
    const bool is_scaled = op_.attribute<TmemKind>(0) >= TmemKind::MxF8;
    require(in_.size() == (is_scaled ? 7U : 5U) && in_[3] == Scalar::I64 &&
                in_[2] == (a_is_shared ? Scalar::I64 : Scalar::I32),
            "the operands have the wrong types");
  }

  void check_wave_mma() {
    if (!require(is_one_of(std::ssize(out_), {4, 8, 16}), "it gives 4, 8 or 16 values")) return;
    const auto a = op_.attribute<Scalar>(0);
    const auto b = op_.attribute<Scalar>(1);
    const int64_t run = op_.attribute(2);
    const bool has_scales = !in_.empty() && in_.back() == Scalar::I8;
    const bool are_bytes = bit_width(a) == 8 && bit_width(b) == 8;
    require(
        has_scales ? are_bytes && run == 32 : a == b || (are_bytes && is_float(a) && is_float(b)),
        "these element types cannot be multiplied");
    if (!require(is_one_of(run, {1, 4, 8, 16, 32}) && run * bit_width(a) >= 32, "wrong run"))
      return;
    const int bits =
        WaveProduct::factor_bits(a, has_scales) + WaveProduct::factor_bits(b, has_scales);
    const Types sums(out_.size(),
                     is_float(a) || has_scales ? std::max(a, Scalar::F32) : Scalar::I32);
    Types expected(run * bits / 32, Scalar::I32);
    expected.insert(expected.end(), sums.begin(), sums.end());
    expected.insert(expected.end(), has_scales ? 2 : 0, Scalar::I8);
    require(in_ == expected && out_ == sums, "the operands have the wrong types");
  }

  void check_wgmma() {
    const bool a_in_registers = op_.attribute(kMmaBufferA) == -1;
    if (!a_in_registers) check_buffer(kMmaBufferA);
    check_buffer(kMmaBufferB);
    const int64_t n = op_.attribute(kMmaN);
    if (!require(n >= 8 && n <= 256 && n % 8 == 0 && std::ssize(out_) == n / 2, "wrong n")) return;
    Types expected = a_in_registers ? Types(4, Scalar::I32) : Types{Scalar::I64};
    expected.insert(expected.end(), {Scalar::I64, Scalar::I1});
    expected.insert(expected.end(), out_.size(), out_[0]);
    require(in_ == expected && std::ranges::count(out_, out_[0]) == n / 2 &&
                bit_width(out_[0].scalar()) == 32,
            "the operands have the wrong types");
  }

  const Function& function_;
  const Op& op_;
  Types in_;
  Types out_;
  std::string_view reason_;
};

}  // namespace

std::string_view type_violation(const Function& function, const Op& op) {
  return Rules(function, op).violation();
}

}  // namespace despina::ir
