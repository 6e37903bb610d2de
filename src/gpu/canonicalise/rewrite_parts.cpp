#include <algorithm>
#include <utility>

#include "gpu/canonicalise/partition.h"
#include "ir/folder.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

class PartWriter {
 public:
  PartWriter(Function& function, const Partition& partition)
      : function_(function), partition_(partition), out_(function) {}

  void write_for_programs() {
    doubles_grid_ = true;
    const Value number = out_.make(Opcode::ProgramId, Scalar::I32, {}, {0});
    write_part(out_.binary(Opcode::And, number, 1));
    out_.finish();
  }

  void write_loop() {
    const Values bounds = {out_.i32(0), out_.i32(parts_), out_.i32(1)};
    out_.loop(bounds, {0, 1, 1}, [&](const Values& index) {
      write_part(index[0]);
      return Values{};
    });
    out_.finish();
  }

 private:
  static constexpr uint32_t kWhole = Partition::kWhole;

  /// An old value and one of its cuts.
  using Part = std::pair<Value, uint32_t>;
  /// Which of an operation's results, and one of its cuts.
  using Slot = std::pair<size_t, uint32_t>;

  void write_part(Value part) {
    part_ = part;
    for (const Value parameter : function_.body.arguments) made_[{parameter, kWhole}] = parameter;
    rewrite(function_.body);
  }

  std::vector<Slot> slots_of(const Op& op) const {
    std::vector<Slot> slots;
    for (size_t i = 0; i < op.results.size(); ++i) {
      const auto cuts = partition_.cuts.find(op.results[i]);
      if (cuts == partition_.cuts.end()) continue;
      for (const uint32_t cut : cuts->second) slots.emplace_back(i, cut);
    }
    return slots;
  }

  Values gather(std::span<const Value> old, const std::vector<Slot>& slots) const {
    Values values;
    for (const auto& [i, cut] : slots) values.push_back(made_.at({old[i], cut}));
    return values;
  }

  void scatter(std::span<const Value> old, const std::vector<Slot>& slots,
               std::span<const Value> values) {
    for (size_t k = 0; k < slots.size(); ++k)
      made_[{old[slots[k].first], slots[k].second}] = values[k];
  }

  Type type_of(Value old, uint32_t cut) const {
    const Type type = function_.type(old);
    if (cut == kWhole) return type;
    std::vector<int64_t> shape = type.shape();
    for (int axis = 0; axis < type.rank(); ++axis) {
      if ((type.axis_mask(axis) & cut) != 0) shape[axis] /= parts_;
    }
    return {type.scalar(), shape};
  }

  void rewrite(const Region& region) {
    for (const Op& op : std::span(region.ops).first(region.ops.size() - 1)) {
      out_.set_location(op.location);
      if (op.code == Opcode::For) {
        rewrite_loop(op);
      } else if (op.code == Opcode::If) {
        rewrite_branch(op);
      } else if (op.results.empty()) {
        emit(op, op.code == Opcode::Store ? partition_.stored_cut : kWhole);
      } else {
        for (const auto& [i, cut] : slots_of(op)) {
          if (!made_.contains({op.results[i], cut})) emit(op, cut);
        }
      }
    }
  }

  void rewrite_loop(const Op& loop) {
    const Region& body = loop.regions[0];
    const std::vector<Slot> slots = slots_of(loop);
    Values operands = gather(loop.operands, {{0, kWhole}, {1, kWhole}, {2, kWhole}});
    std::ranges::copy(gather(std::span(loop.operands).subspan(kLoopBounds), slots),
                      std::back_inserter(operands));
    const Values results = out_.loop(operands, loop.attributes, [&](const Values& arguments) {
      made_[{body.arguments[0], kWhole}] = arguments[0];
      scatter(std::span(body.arguments).subspan(1), slots, std::span(arguments).subspan(1));
      rewrite(body);
      return gather(body.yielded(), slots);
    });
    scatter(loop.results, slots, results);
  }

  void rewrite_branch(const Op& old) {
    const std::vector<Slot> slots = slots_of(old);
    Op branch{.code = Opcode::If, .operands = {made_.at({old.operands[0], kWhole})}};
    for (const Region& region : old.regions) {
      out_.open_region(Folder::RegionKind::Branch);
      rewrite(region);
      branch.regions.push_back(out_.close_region(gather(region.yielded(), slots)));
    }
    const std::vector<Type> types = out_.types_of(branch.regions[0].yielded());
    out_.set_location(old.location);
    scatter(old.results, slots, out_.add(std::move(branch), types));
  }

  void emit(const Op& op, uint32_t cut) {
    Op fresh{.code = op.code, .attributes = op.attributes, .text = op.text};
    for (size_t i = 0; i < op.operands.size(); ++i) {
      fresh.operands.push_back(made_.at({op.operands[i], cut_of_operand(function_, op, i, cut)}));
    }
    std::vector<Type> types;
    for (const Value result : op.results) types.push_back(type_of(result, cut));
    if (op.code == Opcode::Hint && cut != kWhole) weaken(fresh, function_.type(op.result()), cut);
    const Values results = out_.add(std::move(fresh), types);
    for (size_t i = 0; i < results.size(); ++i)
      made_[{op.results[i], cut}] = placed(op, cut, results[i]);
  }

  /// A later part starts within a run that the hint speaks of.
  void weaken(Op& hint, Type tile, uint32_t cut) const {
    for (int axis = 0; axis < tile.rank(); ++axis) {
      int64_t& figure = hint.attributes[axis + 1];
      if ((tile.axis_mask(axis) & cut) != 0) figure = std::min(figure, tile.dim(axis) / parts_);
    }
  }

  /// Corrects what depends on the part, or on the length of the grid.
  Value placed(const Op& op, uint32_t cut, Value value) {
    const bool counts_programs = op.code == Opcode::ProgramId || op.code == Opcode::NumPrograms;
    if (doubles_grid_ && counts_programs && op.attribute(0) == 0)
      return out_.binary(Opcode::ShrU, value, 1);
    if (op.code != Opcode::Iota || cut == kWhole) return value;
    const Type type = out_.type(value);
    const Value start = out_.make(Opcode::Mul, Scalar::I32, {part_, out_.i32(type.size())},
                                  {attribute(Arithmetic::Bounded)});
    return out_.make(Opcode::Add, type, {out_.broadcast(start, type), value},
                     {attribute(Arithmetic::Bounded)});
  }

  Function& function_;
  const Partition& partition_;
  Folder out_;
  const int parts_ = 1 << std::popcount(partition_.stored_cut);
  bool doubles_grid_ = false;
  Value part_;
  std::map<Part, Value> made_;
};

}  // namespace

void split_among_programs(Function& function, const Partition& partition) {
  PartWriter(function, partition).write_for_programs();
  opt::remove_dead_code(function);
  function.is_split = true;
}

void loop_over_parts(Function& function, const Partition& partition) {
  PartWriter(function, partition).write_loop();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
