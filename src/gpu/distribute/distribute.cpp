#include "gpu/distribute/distribute.h"

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

#include "gpu/distribute/authored.h"
#include "gpu/distribute/clusters.h"
#include "gpu/distribute/collisions.h"
#include "gpu/distribute/combine.h"
#include "gpu/distribute/elementwise.h"
#include "gpu/distribute/extract.h"
#include "gpu/distribute/footprints.h"
#include "gpu/distribute/global_memory.h"
#include "gpu/distribute/pipes.h"
#include "gpu/distribute/tcgen05.h"
#include "gpu/distribute/uncommon.h"
#include "gpu/distribute/workers.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Whether a combiner is one operation whose operands can change places.
bool is_symmetric(const Region& combiner) {
  const Op& only = combiner.ops.front();
  return combiner.ops.size() == 2 && has(only.code, Commutative) &&
         combiner.arguments.size() == 2 &&
         std::ranges::is_permutation(only.operands, combiner.arguments);
}

class Distributor {
 public:
  Distributor(const Function& scheduled, ThreadBuilder& out, const Context& context)
      : scheduled_(scheduled),
        facts_(scheduled),
        uses_(use_counts(scheduled)),
        out_(out),
        values_(scheduled, out),
        elements_(out, values_, facts_),
        footprints_(out, values_, facts_),
        authored_(out, values_, context),
        workers_(out, values_) {}

  void run() {
    values_.define_flattened(scheduled_.body.arguments, out_.function().body.arguments);
    walk(scheduled_.body, [&](const Op& op) {
      if (op.code == Opcode::Alloc) values_.declare(op);
    });
    await_start_of_pair(out_, scheduled_);
    workers_.start([&](const Region& region) { lower_all(region); });
    lower_all(scheduled_.body);
    workers_.dismiss();
    out_.finish();
  }

 private:
  using Operands = std::span<const Value>;

  Layout layout_of(Value value) const { return scheduled_.layout(value); }
  const Values& registers(Value value) const { return values_.registers(value); }
  /// That in which the operation works, if all its tiles have one.
  Layout layout_of(const Op& op) const {
    if (!op.operands.empty()) return layout_of(op.operands[0]);
    return op.results.empty() ? Layout{} : layout_of(op.results[0]);
  }

  void lower_all(const Region& region) {
    for (const Op& op : region.ops) {
      out_.set_location(op.location);
      if (has(op.code, Elementwise) || is_view(op.code) || op.code == Opcode::Iota) {
        lower_elements(op);
      } else {
        footprints_.around(op, [&] { lower_with_scratch(op); });
      }
    }
  }

  void lower_elements(const Op& op) {
    // A view of shared memory is traced where it is read.
    if (scheduled_.type(op.result()).kind() == Kind::View) return;
    for (const Value result : op.results) values_.define(result, elements_.evaluate(op, result));
  }

  void lower_with_scratch(const Op& op) {
    const Operands own = own_operands(scheduled_, op);
    std::deque<int> scratch;
    for (const Value each : Operands(op.operands).subspan(own.size())) {
      scratch.push_back(values_.buffer(each));
    }
    // An operation in a combiner comes between two uses of its owner's.
    std::swap(out_.scratch, scratch);
    lower(op, own);
    ensure(out_.scratch.empty(), "an operation has more scratch than it uses");
    out_.scratch = std::move(scratch);
  }

  void lower(const Op& op, Operands in) {
    if (authored_.write(op) || workers_.write(op)) return;
    if (is_access(op.code)) return lower_access(op, in);
    switch (op.code) {
      case Opcode::For:
      case Opcode::While:
      case Opcode::If: return lower_control(op);
      case Opcode::Convert:
        return values_.define(
            op.result(), convert(out_, registers(in[0]), layout_of(in[0]), layout_of(op.result())));
      case Opcode::SharedStore: return lower_shared_store(op);
      case Opcode::SharedLoad:
        return values_.define(
            op.result(), load_shared(out_, values_.matrix_of(in[0]).tile, layout_of(op.result())));
      case Opcode::SyncShared: return out_.effect(Opcode::Barrier, {});
      case Opcode::CopyWait:
        out_.effect(Opcode::CpWait, {}, values_.with_buffers(op));
        return footprints_.mark_copies_again();
      case Opcode::Mma:
      case Opcode::MmaAsync: return values_.define(op.result(), multiply(op));
      case Opcode::MmaBegin: return values_.define(op.result(), registers(in[0]));
      case Opcode::MmaWait: return lower_mma_wait(op);
      case Opcode::Reduce:
      case Opcode::Scan: return lower_combination(op, in);
      case Opcode::Alloc:
      case Opcode::Stage:
      case Opcode::Assume:
      case Opcode::Yield: return;
      default: return lower_uncommon(op, in);
    }
  }

  void lower_uncommon(const Op& op, Operands in) {
    switch (op.code) {
      case Opcode::Gather:
        return values_.define(
            op.result(), gather(out_, registers(in[0]), scheduled_.type(in[0]), layout_of(in[0]),
                                registers(in[1]), scheduled_.type(op.result()),
                                layout_of(op.result()), op.attribute<int>(0)));
      case Opcode::Extract: {
        const uint32_t axis_bits = scheduled_.type(in[0]).axis_mask(op.attribute<int>(0));
        return values_.define(op.result(), elements_at(out_, registers(in[0]), layout_of(op),
                                                       axis_bits, registers(in[1])[0]));
      }
      case Opcode::Histogram:
        return values_.define(op.result(),
                              histogram(out_, registers(in[0]), registers(in[1]), layout_of(op),
                                        scheduled_.type(op.result()), layout_of(op.result())));
      case Opcode::InlineAsm: return lower_assembly(op);
      case Opcode::Print:
      case Opcode::PrintAs:
        return print(out_, op, values_.bundle(in),
                     in.empty() ? Type() : printed_type(scheduled_, op, 0), layout_of(op));
      case Opcode::Assert: return lower_assert(op);
      case Opcode::Clock: {
        // Threads that read different times could part ways.
        const Value own = out_.make(Opcode::Clock, Scalar::I64, {});
        return values_.define(op.result(), share_from_owner(out_, {own}, Layout{}));
      }
      default:
        if (lower_cluster_op(out_, values_, op)) return;
        if (lower_tensor_memory(out_, values_, op)) return;
        if (lower_asynchronous(out_, values_, op, [&](const Region& inner) { lower_all(inner); }))
          return;
        pass_on({.code = op.code, .attributes = op.attributes, .text = op.text}, op);
    }
  }

  /// Adds an operation that takes and gives all the registers of the scheduled one.
  void pass_on(Op fresh, const Op& op) {
    fresh.operands = values_.flattened(op.operands);
    out_.set_location(op.location);
    values_.define_flattened(op.results,
                             out_.add(std::move(fresh), values_.flattened_types(op.results)));
  }

  void lower_control(const Op& op) {
    using RegionKind = ThreadBuilder::RegionKind;
    Op control{.code = op.code, .attributes = op.attributes};
    for (const Region& region : op.regions) {
      const RegionKind kind = op.code == Opcode::If ? RegionKind::Branch : RegionKind::Loop;
      values_.define_flattened(region.arguments,
                               out_.open_region(kind, values_.flattened_types(region.arguments)));
      lower_all(region);
      control.regions.push_back(out_.close_region(values_.flattened(region.yielded())));
    }
    pass_on(std::move(control), op);
  }

  void lower_access(const Op& op, Operands in) {
    const auto notes = std::span(op.attributes).last(kAccessAttributeCount);
    const auto masking = static_cast<Masking>(notes[kAccessMasking]);
    const int first_bit = scheduled_.type(in[0]).axis_shift(static_cast<int>(notes[kAccessAxis]));
    const Op plain{
        .code = op.code,
        .attributes = {op.attributes.begin(), op.attributes.end() - kAccessAttributeCount}};
    const Group vector{bits_of(static_cast<uint32_t>(notes[kAccessVector] - 1) << first_bit)};
    TileAccess access{
        plain, layout_of(op), vector, registers(in[0]), registers(in[1]), masking == Masking::Tail};
    const bool is_by_waves = op.code == Opcode::CopyAsync && out_.target.amd.copies_by_waves;
    if (masking == Masking::Stray && !is_by_waves) null_masked_pointers(out_, access);
    const bool is_used = !op.results.empty() && uses_[op.result().id] != 0;
    footprints_.mark(op, is_used);
    if (is_by_waves) return authored_.copy_on_amd(op, access, masking == Masking::Skip);
    switch (op.code) {
      case Opcode::CopyAsync:
        if (authored_.write_copy(op, access)) return;
        return copy_to_shared(out_, access, values_.stage_of(op));
      case Opcode::Store: return store_global(out_, access, registers(in[2]));
      case Opcode::Load:
        return values_.define(op.result(), load_global(out_, access, registers(in[2])));
      default: {
        std::vector<Values> operands = values_.bundle(in.subspan(2));
        if (op.code == Opcode::Atomic && !is_used && is_scattered(in[0]))
          merge_collisions(out_, access, operands[0]);
        values_.define(op.result(), apply_atomics(out_, access, operands, is_used));
      }
    }
  }

  bool is_scattered(Value pointers) const {
    return std::ranges::all_of(facts_[pointers].axes, [](const analysis::AxisFacts& along) {
      return along.contiguity == 1;
    });
  }

  void lower_shared_store(const Op& op) {
    const Value tile = op.operands[0];
    const Type& buffer = scheduled_.type(op.operands[1]);
    const uint32_t along = scheduled_.type(tile).axis_mask(buffer.inner_axis());
    const auto within = static_cast<uint32_t>(buffer.dim(buffer.inner_axis()) - 1);
    const uint32_t part_bits = along & ~deposit(within, along);
    const SharedTile stage = values_.stage_of(op);
    if (part_bits == 0) {
      store_shared(out_, stage, layout_of(tile), registers(tile));
    } else {
      store_part(out_, stage, layout_of(tile), registers(tile), part_bits,
                 op.attribute<uint32_t>(kStorePart));
    }
    if (op.attribute<bool>(kStoreIsFenced)) out_.effect(Opcode::FenceShared, {});
  }

  Values multiply(const Op& op) {
    const auto [a, b, c] = std::array{op.operands[0], op.operands[1], op.operands[2]};
    Product product{MmaShape(scheduled_, op), mma_layouts(scheduled_, op), registers(a),
                    registers(b), registers(c)};
    if (has_scales(op)) {
      product.scales = {registers(op.operands[kMmaOperands]), registers(op.operands.back())};
      product.groups = static_cast<uint32_t>(scheduled_.type(op.operands.back()).dim(1));
      product.formats = {op.attribute(kMmaFormatA), op.attribute(kMmaFormatB)};
    }
    const auto suits = [&](Value operand, const Layout& wanted) {
      return registers(operand).empty() || layout_of(operand) == wanted;
    };
    ensure(
        suits(a, product.layouts.a) && suits(b, product.layouts.b) && suits(c, product.layouts.c),
        "an operand's layout does not suit its instruction");
    switch (instruction_of(op)) {
      case Instruction::MmaSync: return multiply_by_warps(out_, product);
      case Instruction::MatrixCore:
      case Instruction::Wmma3:
        return multiply_by_waves(out_, product, wave_instruction(scheduled_, op, out_.target));
      case Instruction::Fma: {
        const SharedTile left = values_.matrix_of(a).tile;
        return multiply_by_threads(out_, product, left, values_.matrix_of(b).tile);
      }
      case Instruction::Tcgen05: internal_error("tcgen05's sums are not in tensor memory");
      case Instruction::Wgmma: break;
    }
    const int64_t coarse_limit = op.attribute(kMmaCoarseLimit);
    ensure(op.code == Opcode::MmaAsync || coarse_limit != 0, "a wgmma has no wait");
    const auto left = product.a.empty() ? std::optional(values_.matrix_of(a)) : std::nullopt;
    return multiply_by_groups(out_, product, left, values_.matrix_of(b), coarse_limit);
  }

  /// Buffers have no registers. A warp that has seen a commit arrive needs no barrier to reuse
  /// them.
  void lower_mma_wait(const Op& op) {
    if (out_.target.tensor_memory) return;
    pass_on({.code = Opcode::WgmmaWait, .attributes = values_.with_buffers(op)}, op);
  }

  void lower_combination(const Op& op, Operands in) {
    const Region& region = op.regions[0];
    const auto apply = [&](Values both, const Values& right) {
      append(both, right);
      values_.define_flattened(region.arguments, both);
      lower_all(region);
      out_.set_location(op.location);
      return values_.flattened(region.yielded());
    };
    const Combiner combiner{apply, is_symmetric(region), indexes_ && sums_products(op)};
    const Bundle tiles = values_.bundle(in);
    const uint32_t axis_bits = scheduled_.type(in[0]).axis_mask(op.attribute<int>(0));
    values_.define(op.results, op.code == Opcode::Scan
                                   ? scan(out_, combiner, tiles, layout_of(op), axis_bits,
                                          op.attribute<bool>(1))
                                   : reduce(out_, combiner, tiles, layout_of(op), axis_bits));
  }

  bool sums_products(const Op& op) const {
    const Op* terms = values_.definitions[op.operands[0].id];
    return is_symmetric(op.regions[0]) && op.regions[0].ops[0].code == Opcode::FAdd &&
           terms != nullptr && terms->code == Opcode::FMul;
  }

  void lower_assembly(const Op& op) {
    std::vector<Scalar> results;
    for (const Value result : op.results) results.push_back(scheduled_.scalar(result));
    values_.define(op.results,
                   inline_assembly(out_, op, values_.bundle(op.operands), results, layout_of(op)));
  }

  void lower_assert(const Op& op) {
    Value holds = out_.boolean(true);
    for (const Value each : registers(op.operands[0]))
      holds = out_.binary(Opcode::And, holds, each);
    out_.add({.code = Opcode::Assert, .operands = {holds}, .text = op.text}, {});
  }

  const Function& scheduled_;
  const analysis::AccessAnalysis facts_;
  const std::vector<int> uses_;
  /// Then threads hold long runs along an axis; see layout/indexed.h.
  const bool indexes_ = contains(scheduled_.body, Opcode::Extract);
  ThreadBuilder& out_;
  ValueTable values_;
  ElementWriter elements_;
  FootprintMarker footprints_;
  AuthoredWriter authored_;
  WorkerWriter workers_;
};

}  // namespace

void distribute(Function& function, const Context& context) {
  Function threads{.name = function.name,
                   .names = function.names,
                   .positions = function.positions,
                   .raster_width = function.raster_width,
                   .cluster = function.cluster,
                   .joins_programs = function.joins_programs,
                   .has_pairs = function.has_pairs,
                   .threads = function.block.threads() + function.producer_threads,
                   .tensor_maps = function.tensor_maps,
                   .anchor = function.anchor,
                   .is_persistent = function.is_persistent,
                   .is_split = function.is_split,
                   .producer_threads = function.producer_threads,
                   .registers = function.registers};
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    threads.add_parameter(function.parameters[i], function.scalar(function.body.arguments[i]));
  }
  ThreadBuilder out(threads, function, context.target);
  Distributor(function, out, context).run();
  function = std::move(threads);
}

}  // namespace despina::gpu
