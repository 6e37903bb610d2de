#include <algorithm>
#include <vector>

#include "ir/scheduled/rules.h"

namespace despina::ir {
namespace {

using enum Opcode;

/// One letter for each operand and result; "*" after a letter allows any number of them.
///
///   t tile in registers   p pending sums   s either   o t or v   n i32   b i1
///   B buffer   v view   m mbarriers   P pipe   c cursor   g c or n   a B, m, w or scratch
///   w words   r pointer   k b, or an i16 with a bit for each block
///   T tensor memory   u T or v   U T or B   W T or w
struct KindRow {
  Opcode code;
  std::string_view operands;
  std::string_view results;
};

constexpr KindRow kKindRows[] = {
    {TmemWindow, "Tn", "T"},
    {TmemMultiply, "uvTbbT*", ""},
    {TmemCopy, "vT", ""},
    {Cancel, "vwn", ""},
    {Convert, "t", "t"},
    {Alloc, "", "a"},
    {Stage, "Bg", "v"},
    {SharedStore, "tBg", "v"},
    {SharedLoad, "v", "t"},
    {CopyAsync, "ttBg", "v"},
    {CopyWait, "B*", ""},
    {TmaLoad, "mBcn*", ""},
    {TmaStore, "vbn*", ""},
    {TmaWait, "B", ""},
    {TmaPrefetch, "bn*", ""},
    {Mma, "oott*", "t"},
    {MmaAsync, "ovst*", "p"},
    {MmaBegin, "t", "p"},
    {MmaWait, "p*U*", "t*"},
    {TmemAlloc, "", "T"},
    {TmemStore, "tTg", ""},
    {TmemLoad, "Tg", "tt*"},
    {TmemMma, "uvTgbnT*", ""},
    {TmemCommit, "mn", ""},
    {TmemReserve, "a", ""},
    {TmemOpen, "a", ""},
    {TmemFree, "a", ""},
    {MbarrierInit, "m", ""},
    {MbarrierArrive, "mnb", ""},
    {MbarrierWait, "mnn", ""},
    {MbarrierInvalidate, "m", ""},
    {PipeCreate, "UU*m*", "P"},
    {PipeAcquire, "Pc", ""},
    {PipeExpect, "Pc", "m"},
    {PipeWait, "Pc", ""},
    {PipeRelease, "Pcb", ""},
    {PipeCommit, "Pc", ""},
    {CursorAt, "n", "c"},
    {CursorNext, "c", "c"},
    {CursorAhead, "c", "c"},
    {WarpId, "", "n"},
    {FirstWarp, "nb", ""},
    {Pin, "t", "t"},
    {Window, "w", "B"},
    {Keep, "W", ""},
    {WordsGather, "tw", "t"},
    {WordsScatter, "tttw", "t"},
    {Signal, "wnkn", ""},
    {BoxLoad, "rkvwnt*n*", ""},
    {BoxStore, "rbvt*n*", ""},
    {Multiply, "ootbt*", "t"},
    {WordsAddress, "w", "n"},
    {ClusterBarrier, "w*", ""},
    {ClusterPin, "t", "t"},
    {PipeShare, "Pnn*", ""},
};

bool is_of_class(char letter, const Type& type) {
  const Kind kind = type.kind();
  switch (letter) {
    case 't': return kind == Kind::Plain && type.is_tile();
    case 'p': return kind == Kind::Pending;
    case 's': return type.is_in_registers();
    case 'o': return is_of_class('t', type) || kind == Kind::View;
    case 'n': return type == Scalar::I32;
    case 'b': return type == Scalar::I1;
    case 'k': return type == Scalar::I1 || type == Scalar::I16;
    case 'B': return kind == Kind::Shared;
    case 'T': return kind == Kind::Tmem;
    case 'u': return kind == Kind::Tmem || kind == Kind::View;
    case 'U': return kind == Kind::Tmem || kind == Kind::Shared;
    case 'v': return kind == Kind::View;
    case 'm': return kind == Kind::Mbarriers;
    case 'P': return kind == Kind::Pipe;
    case 'c': return kind == Kind::Cursor;
    case 'g': return kind == Kind::Cursor || type == Scalar::I32;
    case 'w': return kind == Kind::Words;
    case 'W': return kind == Kind::Words || kind == Kind::Tmem;
    case 'r': return type == Scalar::Ptr;
    default: return kind == Kind::Shared || (kind >= Kind::Scratch && kind <= Kind::Words);
  }
}

bool are_of_classes(std::string_view letters, std::span<const Type> types) {
  while (!letters.empty()) {
    const bool repeats = letters.substr(1, 1) == "*";
    const auto takes = [&] { return !types.empty() && is_of_class(letters[0], types[0]); };
    if (!repeats && !takes()) return false;
    while (takes()) {
      types = types.subspan(1);
      if (!repeats) break;
    }
    letters.remove_prefix(repeats ? 2 : 1);
  }
  return types.empty();
}

bool may_take_scratch(Opcode code) {
  constexpr Opcode kTakers[] = {Convert, Reduce, Extract, Scan,      Gather,      Histogram,
                                Clock,   Load,   Atomic,  AtomicCas, WordsScatter};
  return std::ranges::count(kTakers, code) != 0;
}

bool hold_one_tile(const Type& a, const Type& b) {
  return a.as(Kind::Plain) == b.as(Kind::Plain);
}

class KindRules {
 public:
  KindRules(const Function& function, const Op& op) : function_(function), op_(op) {
    for (const Value value : own_operands(function, op)) in_.push_back(function.type(value));
    for (const Value value : op.results) out_.push_back(function.type(value));
  }

  std::string_view violation() const {
    if (in_.size() != op_.operands.size() && !may_take_scratch(op_.code))
      return "it takes no scratch";
    const auto* row = std::ranges::find(kKindRows, op_.code, &KindRow::code);
    if (op_.code == InlineAsm && !has_sound_pack())
      return "the pack names bits that its tiles lack";
    if (op_.code == Fork || op_.code == BoxDescribe) return {};
    if (row == std::end(kKindRows)) return of_ordinary();
    if (!are_of_classes(row->operands, in_)) return "the operands have the wrong types";
    if (!are_of_classes(row->results, out_)) return "the results have the wrong types";
    if (!stages_agree()) return "the numbers of stages differ";
    if (!tiles_agree()) return "the tiles differ";
    return of_attributes();
  }

 private:
  std::string_view of_ordinary() const {
    const bool moves_view = (op_.code == Permute || op_.code == Reshape) &&
                            in_[0].kind() == Kind::View && out_[0].kind() == Kind::View;
    const auto suits = [&](const Type& type) {
      const bool can_be_carried = type.kind() == Kind::Pending || type.kind() == Kind::Cursor;
      return type.kind() == Kind::Plain || (can_be_carried && has(op_.code, Control));
    };
    const bool are_ordinary = std::ranges::all_of(in_, suits) && std::ranges::all_of(out_, suits);
    return moves_view || are_ordinary ? "" : "it works on scalars and on tiles in registers";
  }

  /// After its own two attributes come a count, so many flat bits, and perhaps a layout's threads.
  bool has_sound_pack() const {
    const auto notes = std::span(op_.attributes).subspan(2);
    if (notes.empty()) return true;
    const int64_t threads = std::ssize(notes) - 1 - std::clamp<int64_t>(notes[0], 0, kMaxFlatBits);
    if (in_.empty() || notes[0] < 0 || (threads != 0 && threads != kMaxThreadBits)) return false;
    const auto exists = [&](int64_t bit) { return bit >= 0 && bit < in_[0].index_bits(); };
    const auto pack = notes.subspan(1, notes.size() - 1 - threads);
    return std::ssize(pack) == notes[0] && std::ranges::all_of(pack, exists) &&
           std::ranges::all_of(notes.last(threads),
                               [&](int64_t bit) { return bit == kNoBit || exists(bit); });
  }

  bool stages_agree() const {
    if (op_.code == CopyWait || op_.code == MmaWait || op_.code == TmemMma) return true;
    if (op_.code == Window || op_.code == TmemWindow) return true;
    int stages = 0;
    const auto agrees = [&](const Type& type) {
      if (type.count() == 0 || type.kind() == Kind::Mbarriers) return true;
      if (stages == 0) stages = type.count();
      return stages == type.count();
    };
    return std::ranges::all_of(in_, agrees) && std::ranges::all_of(out_, agrees);
  }

  bool tiles_agree() const {
    switch (op_.code) {
      case Convert:
      case Stage:
      case SharedLoad:
      case TmemLoad:
      case MmaBegin: return hold_one_tile(in_[0], out_[0]);
      case TmemStore: return hold_one_tile(in_[0], in_[1]);
      case SharedStore: return hold_one_tile(in_[1], out_[0]) && holds_part(in_[1], in_[0]);
      case CopyAsync:
        return hold_one_tile(in_[2], out_[0]) && hold_one_tile(in_[0], out_[0].with(Scalar::Ptr)) &&
               hold_one_tile(in_[1], out_[0].with(Scalar::I1));
      case MmaWait: {
        const auto pending = std::ranges::count(in_, Kind::Pending, &Type::kind);
        return std::ranges::equal(std::span(in_).first(pending), out_, hold_one_tile);
      }
      default: return true;
    }
  }

  bool holds_part(const Type& buffer, const Type& tile) const {
    const int axis = buffer.inner_axis();
    const int64_t part = op_.attribute(kStorePart);
    return tile.rank() == buffer.rank() && tile.without_axis(axis) == buffer.without_axis(axis) &&
           part >= 0 && part < tile.dim(axis) / buffer.dim(axis);
  }

  std::string_view of_attributes() const {
    constexpr uint64_t kFurthest = uint64_t{1} << 48;
    switch (op_.code) {
      case Alloc:
      case TmemAlloc:
        if (op_.attributes.size() > 1) return "wrong number of attributes";
        return op_.attributes.empty() || op_.attribute<uint64_t>(0) < kFurthest ? ""
                                                                                : "no such offset";
      case TmaLoad: return of_corner(3);
      case TmaStore: return of_corner(2);
      case TmaPrefetch: return of_corner(1);
      case Mma:
      case MmaAsync: return of_product();
      case MbarrierInit: return of_mbarriers(op_.attribute(1));
      case TmemCommit:
      case MbarrierArrive:
      case MbarrierWait: return of_mbarriers(1);
      case PipeCreate: {
        const auto lists = std::ranges::count(in_, Kind::Mbarriers, &Type::kind);
        const bool has_enough = lists == 1 && in_.back().count() >= 2 * out_[0].count();
        return lists == 0 || has_enough ? "" : "each stage needs two mbarriers";
      }
      default: return {};
    }
  }

  std::string_view of_corner(size_t first) const {
    const auto map = op_.attribute<size_t>(0);
    if (map >= function_.tensor_maps.size()) return "no such tensor map";
    const bool is_whole = function_.tensor_maps[map].axes.size() == in_.size() - first;
    return is_whole ? "" : "each axis needs a coordinate";
  }

  std::string_view of_mbarriers(int64_t count) const {
    const int64_t first = op_.attribute(0);
    return first >= 0 && count > 0 && count <= in_[0].count() - first ? "" : "no such mbarrier";
  }

  std::string_view of_product() const {
    const auto instruction = op_.attribute<Instruction>(kMmaInstruction);
    const bool runs_on = instruction == Instruction::Wgmma || instruction == Instruction::Tcgen05;
    if (op_.code == MmaAsync && !runs_on) return "only wgmma and tcgen05 run on";
    const int64_t limit = op_.attribute(kMmaCoarseLimit);
    if (limit != 0 && (limit < 0 || limit > in_[0].dim(in_[0].rank() - 1))) {
      return "the coarse limit is not a part of K";
    }
    const bool reads_shared = runs_on || instruction == Instruction::Fma;
    const bool takes_view = in_[0].kind() == Kind::View || in_[1].kind() == Kind::View;
    return reads_shared || !takes_view ? "" : "this instruction takes its operands in registers";
  }

  const Function& function_;
  const Op& op_;
  std::vector<Type> in_;
  std::vector<Type> out_;
};

}  // namespace

std::string_view kind_violation(const Function& function, const Op& op) {
  return KindRules(function, op).violation();
}

}  // namespace despina::ir
