#include "gpu/distribute/distribute.h"

#include <algorithm>
#include <set>
#include <string>

#include "gpu/distribute/combine.h"
#include "gpu/distribute/convert.h"
#include "gpu/distribute/global_memory.h"
#include "gpu/distribute/opaque_accesses.h"
#include "gpu/distribute/tile_table.h"
#include "gpu/distribute/uncommon.h"
#include "gpu/plan/describe.h"
#include "gpu/plan/producer_plan.h"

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
  Distributor(const Function& tiles, const Staging& staging, ThreadBuilder& out, Remarks* remarks)
      : remarks_(remarks),
        tiles_(tiles),
        staging_(staging),
        facts_(tiles),
        uses_(use_counts(tiles)),
        order_(tiles),
        opaque_(opaque_accesses(tiles, order_)),
        motion_(tiles, facts_),
        assignment_(assign_layouts(tiles, staging, facts_, out.block)),
        out_(out),
        table_(out, tiles, staging, facts_, assignment_) {}

  std::vector<GlobalFootprint> run() && {
    for (const StagedBuffer& buffer : staging_) declare(buffer);
    const Values& parameters = out_.function().body.arguments;
    for (size_t i = 0; i < parameters.size(); ++i)
      table_.define(tiles_.body.arguments[i], parameters[i]);
    lower_all(tiles_.body);
    out_.finish();
    return std::move(footprints_);
  }

 private:
  void declare(const StagedBuffer& buffer) {
    const std::string tile = "a tile of " + buffer.type.text();
    out_.set_location(buffer.location);
    out_.new_buffer(buffer.slots == 1 ? tile : std::to_string(buffer.slots) + " stages of " + tile,
                    buffer.slots * buffer.slot_bytes(), buffer.alignment());
  }

  Layout layout_of(Value value) const { return assignment_.of_value[value.id]; }
  Layout layout_of(const Op& op) const {
    const auto found = assignment_.of_op.find(&op);
    if (found != assignment_.of_op.end()) return found->second;
    return op.results.empty() ? Layout{} : layout_of(op.results[0]);
  }

  Bundle bundle(std::span<const Value> values, const Layout& layout) {
    Bundle tiles;
    for (const Value value : values) tiles.push_back(table_.get(value, layout));
    return tiles;
  }

  void define(const Values& values, const Layout& layout, Bundle tiles) {
    for (size_t i = 0; i < values.size(); ++i)
      table_.define(values[i], layout, std::move(tiles[i]));
  }

  void lower_all(const Region& region) {
    for (const Op& op : region.ops) {
      out_.set_location(op.location);
      const bool is_deferred = !op.results.empty() && assignment_.on_demand[op.results[0].id];
      if (op.code == Opcode::Yield || is_deferred) continue;
      const bool is_fenced_in = opaque_.fenced_in.contains(&op);
      const int divergent = opaque_.divergent.contains(&op) ? 1 : 0;
      if (is_fenced_in) mark_opaque(op);
      divergent_depth_ += divergent;
      lower(op);
      divergent_depth_ -= divergent;
      if (is_fenced_in && !op.regions.empty()) mark_opaque(op);
    }
  }

  /// Assembly acts in every thread. What claims to be pure needs no barrier from itself.
  void mark_opaque(const Op& op) {
    GlobalFootprint footprint{.accesses = order_.of(op), .has_many_readers = true};
    if (!has_effects(op)) footprint.accesses.writes = 0;
    mark(footprint);
  }

  void lower(const Op& op) {
    if (has(op.code, Elementwise) || is_view(op.code)) {
      for (const Value result : op.results) {
        table_.define(result, layout_of(result), table_.evaluate(op, result, layout_of(result)));
      }
      return;
    }
    switch (op.code) {
      case Opcode::For:
      case Opcode::While:
      case Opcode::If: return lower_control(op);
      case Opcode::Load:
      case Opcode::Store:
      case Opcode::Atomic:
      case Opcode::AtomicCas:
      case Opcode::StageAsync: return lower_access(op);
      case Opcode::Stage:
      case Opcode::StagePart: return lower_stage(op);
      case Opcode::Dot: return lower_dot(op);
      case Opcode::WgmmaWait: return lower_dot_wait(op);
      case Opcode::CpWait: return lower_copy_wait(op);
      case Opcode::Reduce:
      case Opcode::Scan: return lower_combination(op);
      case Opcode::Gather: return lower_gather(op);
      case Opcode::Histogram: return lower_histogram(op);
      case Opcode::InlineAsm: return lower_assembly(op);
      case Opcode::Print: return lower_print(op);
      case Opcode::Assert: return lower_assert(op);
      case Opcode::Clock: return lower_clock(op);
      case Opcode::Assume: return;
      case Opcode::SyncStaging: return out_.effect(Opcode::Barrier, {});
      default: return lower_scalar(op);
    }
  }

  void lower_scalar(const Op& op) {
    Op copy{.code = op.code, .attributes = op.attributes, .text = op.text};
    for (const Value operand : op.operands) copy.operands.push_back(table_.scalar(operand));
    std::vector<Type> types;
    for (const Value result : op.results) types.push_back(tiles_.type(result));
    const Values results = out_.add(std::move(copy), types);
    for (size_t i = 0; i < results.size(); ++i) table_.define(op.results[i], results[i]);
  }

  /// Threads that read different times could part ways.
  void lower_clock(const Op& op) {
    const Value own = out_.make(Opcode::Clock, Scalar::I64, {});
    table_.define(op.result(), share_from_owner(out_, {own}, Layout{})[0]);
  }

  // Operations that pass tiles on take and give all their registers in one list.

  using Layouts = std::vector<Layout>;

  Values flattened(const Values& values, const Layouts& layouts) {
    Values flat;
    for (size_t i = 0; i < values.size(); ++i) {
      const Values& registers = table_.get(values[i], layouts[i]);
      flat.insert(flat.end(), registers.begin(), registers.end());
    }
    return flat;
  }

  std::vector<Type> flattened_types(const Values& values, const Layouts& layouts) const {
    std::vector<Type> types;
    for (size_t i = 0; i < values.size(); ++i) {
      types.insert(types.end(), layouts[i].register_count(), tiles_.scalar(values[i]));
    }
    return types;
  }

  void define_flattened(const Values& values, const Layouts& layouts, const Values& flat) {
    auto next = flat.begin();
    for (size_t i = 0; i < values.size(); ++i) {
      const auto first = std::exchange(next, next + layouts[i].register_count());
      table_.define(values[i], layouts[i], {first, next});
    }
  }

  void lower_control(const Op& op) {
    // In each list the carried values come last, after scalars such as bounds or a condition.
    const auto layouts_for = [&](const Values& values) {
      Layouts layouts(values.size());
      for (size_t i = 1; i <= std::min(values.size(), op.results.size()); ++i) {
        if (tiles_.type(values.end()[-static_cast<ptrdiff_t>(i)]).is_tile()) {
          layouts[values.size() - i] = layout_of(op.results[op.results.size() - i]);
        }
      }
      return layouts;
    };
    using Kind = ThreadBuilder::RegionKind;
    Op control{.code = op.code,
               .operands = flattened(op.operands, layouts_for(op.operands)),
               .attributes = op.attributes};
    for (const Region& region : op.regions) {
      const Layouts layouts = layouts_for(region.arguments);
      const Values arguments = out_.open_region(op.code == Opcode::If ? Kind::Branch : Kind::Loop,
                                                flattened_types(region.arguments, layouts));
      define_flattened(region.arguments, layouts, arguments);
      lower_all(region);
      control.regions.push_back(
          out_.close_region(flattened(region.yielded(), layouts_for(region.yielded()))));
      table_.leave_region();
    }
    out_.set_location(op.location);
    const Layouts layouts = layouts_for(op.results);
    define_flattened(op.results, layouts,
                     out_.add(std::move(control), flattened_types(op.results, layouts)));
  }

  void lower_access(const Op& op) {
    const Layout layout = layout_of(op);
    const bool has_tail = assignment_.ragged.contains(&op);
    const AccessShape shape =
        has_tail ? assignment_.ragged.at(&op) : access_shape(tiles_, staging_, facts_, op);
    TileAccess access{op, layout, vector_registers(tiles_.type(op.operands[0]), shape, layout),
                      table_.get(op.operands[0], layout), table_.get(op.operands[1], layout)};
    access.has_tail = has_tail && access.vector.size() > 1;
    if (remarks_ != nullptr && tiles_.type(op.operands[0]).is_tile()) {
      const Type tile = op.code == Opcode::StageAsync ? staging_[op.attribute(0)].type
                                                      : tiles_.type(op.operands[2]);
      const auto moved = static_cast<int64_t>(access.vector.size());
      const bool splits_ends = access.has_tail && op.code != Opcode::StageAsync;
      remark(op, describe_access(op, tile, shape, facts_, moved) +
                     (splits_ends ? "; ragged ends singly" : ""));
    }
    if (op.code == Opcode::StageAsync) {
      if (shape.may_mask_misaligned) null_masked_pointers(out_, access);
      copying_buffers_.insert(op.attribute<int>(0));
      copying_footprints_.push_back(mark(op, layout));
      return copy_to_shared(out_, access, table_.slot_of(op.attribute<int>(0), op.operands[2]));
    }
    const Bundle values = bundle(std::span(op.operands).subspan(2), layout);
    mark(op, layout);
    if (op.code == Opcode::Store) return store_global(out_, access, values[0]);
    table_.define(op.result(), layout,
                  op.code == Opcode::Load ? load_global(out_, access, values[0])
                                          : apply_atomics(out_, access, values, is_used(op)));
  }

  /// A pipeline's prologue repeats its loop's copies.
  void remark(const Op& op, std::string text) {
    Remark fresh{op.location, std::move(text)};
    if (std::ranges::count(*remarks_, fresh) == 0) remarks_->push_back(std::move(fresh));
  }

  bool is_used(const Op& op) const { return uses_[op.result().id] != 0; }

  int64_t mark(const Op& access, const Layout& layout) {
    const Value pointer = access.operands[0];
    GlobalFootprint footprint{.accesses = order_.of(access),
                              .pointer = motion_.is_one_run(pointer) ? pointer : Value{},
                              .layout = layout,
                              .keeps_owners = motion_.moves_by_whole_tiles(pointer)};
    if (access.code == Opcode::Atomic && !is_used(access)) {
      const auto kind = access.attribute<AtomicKind>(0);
      footprint.commuting_class = kind < AtomicKind::Exchange ? static_cast<int>(kind) + 1 : 0;
      // Sums of floats show their order, which only the runs of one atomic give up.
      if (kind == AtomicKind::FAdd) {
        footprint.commuting_class = -1 - static_cast<int>(footprints_.size());
      }
    } else if (footprint.accesses.writes == 0 &&
               !(access.code == Opcode::Load && has_effects(access))) {
      footprint.has_many_readers = out_.copy_bits(layout) != 0;
      // Each thread that polls sees the change for itself.
      footprint.accesses.acquires = false;
    }
    return mark(footprint);
  }

  int64_t mark(const GlobalFootprint& footprint) {
    footprints_.push_back(footprint);
    const int64_t number = std::ssize(footprints_) - 1;
    if (divergent_depth_ == 0) out_.effect(Opcode::GlobalAccess, {}, {number});
    return number;
  }

  void lower_stage(const Op& op) {
    const int buffer = op.attribute<int>(0);
    const Layout layout = layout_of(op);
    const SharedTile slot = table_.slot_of(buffer, op.operands[1]);
    const Values& registers = table_.get(op.operands[0], layout);
    if (op.code == Opcode::Stage) {
      store_shared(out_, slot, layout, registers);
    } else {
      const int axis = staging_[buffer].inner_axis;
      const uint32_t along = tiles_.type(op.operands[0]).axis_mask(axis);
      const auto within = static_cast<uint32_t>(staging_[buffer].type.dim(axis) - 1);
      store_part(out_, slot, layout, registers, along & ~deposit(within, along),
                 op.attribute<uint32_t>(1));
    }
    if (staging_[buffer].needs_fence) out_.effect(Opcode::FenceShared, {});
  }

  /// A wait's own attribute, and then the buffers whose use it may end.
  static Attributes wait_attributes(int64_t allowed, std::set<int>& buffers) {
    Attributes attributes = {allowed};
    attributes.insert(attributes.end(), buffers.begin(), buffers.end());
    if (allowed == 0) buffers.clear();
    return attributes;
  }

  void lower_copy_wait(const Op& op) {
    out_.effect(Opcode::CpWait, {}, wait_attributes(op.attribute(0), copying_buffers_));
    for (const int64_t number : std::exchange(copying_footprints_, {})) {
      out_.effect(Opcode::GlobalAccess, {}, {number});
    }
  }

  void lower_dot(const Op& op) {
    if (remarks_ != nullptr) remark(op, describe_dot(tiles_, op));
    Product product{DotShape(tiles_, op), dot_layouts(tiles_, op, out_.block)};
    const auto engine = op.attribute<Instruction>(kDotEngine);
    product.c = table_.get(op.operands[2], product.layouts.c);
    if (engine == Instruction::Fma) return lower_thread_dot(op, product);
    if (engine != Instruction::Wgmma || op.attribute<bool>(kDotKeepsA)) {
      product.a = table_.get(op.operands[0], product.layouts.a);
    }
    if (engine == Instruction::Wgmma) return lower_group_dot(op, product);
    product.b = table_.get(op.operands[1], product.layouts.b);
    table_.define(op.result(), product.layouts.c, multiply_in_registers(op, product));
  }

  Values multiply_in_registers(const Op& op, const Product& product) {
    if (op.attribute<Instruction>(kDotEngine) == Instruction::MmaSync)
      return multiply_by_warps(out_, product);
    return multiply_by_waves(out_, product, wave_size(tiles_, op, out_.block));
  }

  void lower_thread_dot(const Op& op, const Product& product) {
    const SharedTile a = table_.matrix_of(op.operands[0]).tile;
    const SharedTile b = table_.matrix_of(op.operands[1]).tile;
    table_.define(op.result(), product.layouts.c, multiply_by_threads(out_, product, a, b));
  }

  void lower_group_dot(const Op& op, const Product& product) {
    const auto a =
        product.a.empty() ? std::optional(table_.matrix_of(op.operands[0])) : std::nullopt;
    const SharedMatrix b = table_.matrix_of(op.operands[1]);
    multiplying_buffers_.insert({(a ? *a : b).tile.buffer, b.tile.buffer});
    table_.define(op.result(), product.layouts.c,
                  multiply_by_groups(out_, product, a, b, op.attribute(kDotCoarseLimit)));
  }

  void lower_dot_wait(const Op& op) {
    Layouts layouts;
    for (const Value operand : op.operands) layouts.push_back(table_.home_of(operand));
    Op wait{.code = op.code,
            .operands = flattened(op.operands, layouts),
            .attributes = wait_attributes(op.attribute(0), multiplying_buffers_)};
    define_flattened(op.results, layouts,
                     out_.add(std::move(wait), flattened_types(op.results, layouts)));
  }

  void lower_combination(const Op& op) {
    const Region& region = op.regions[0];
    const auto apply = [&](const Values& left, const Values& right) {
      for (size_t i = 0; i < left.size(); ++i) {
        table_.define(region.arguments[i], left[i]);
        table_.define(region.arguments[left.size() + i], right[i]);
      }
      lower_all(region);
      out_.set_location(op.location);
      return flattened(region.yielded(), Layouts(left.size()));
    };
    const Combiner combiner{apply, is_symmetric(region)};
    const Layout layout = layout_of(op);
    const Bundle tiles = bundle(op.operands, layout);
    const uint32_t axis_bits = tiles_.type(op.operands[0]).axis_mask(op.attribute<int>(0));
    if (op.code == Opcode::Scan) {
      return define(op.results, layout,
                    scan(out_, combiner, tiles, layout, axis_bits, op.attribute<bool>(1)));
    }
    const Layout reduced = reduced_layout(out_.block, layout, axis_bits);
    define(op.results, reduced.mapped(operand_bits(tiles_, op).inverse()),
           reduce(out_, combiner, tiles, layout, axis_bits));
  }

  void lower_gather(const Op& op) {
    const Value source = op.operands[0];
    const Layout from = table_.home_of(source);
    const Layout layout = layout_of(op);
    const Values& indices = table_.get(op.operands[1], layout);
    table_.define(op.result(), layout,
                  gather(out_, table_.get(source, from), tiles_.type(source), from, indices,
                         tiles_.type(op.result()), layout, op.attribute<int>(0)));
  }

  void lower_histogram(const Op& op) {
    const Layout layout = layout_of(op);
    const Bundle in = bundle(op.operands, layout);
    const Value bins = op.result();
    table_.define(bins, layout_of(bins),
                  histogram(out_, in[0], in[1], layout, tiles_.type(bins), layout_of(bins)));
  }

  void lower_assembly(const Op& op) {
    const Layout layout = layout_of(op);
    std::vector<Scalar> results;
    for (const Value result : op.results) results.push_back(tiles_.scalar(result));
    define(op.results, layout,
           inline_assembly(out_, op, bundle(op.operands, layout), results, layout));
  }

  void lower_print(const Op& op) {
    const Layout layout = layout_of(op);
    const Type type = op.operands.empty() ? Type() : tiles_.type(op.operands[0]);
    print(out_, op, bundle(op.operands, layout), type, layout);
  }

  void lower_assert(const Op& op) {
    Value holds = out_.boolean(true);
    for (const Value each : table_.get(op.operands[0], layout_of(op))) {
      holds = out_.binary(Opcode::And, holds, each);
    }
    out_.add({.code = Opcode::Assert, .operands = {holds}, .text = op.text}, {});
  }

  Remarks* const remarks_;
  const Function& tiles_;
  const Staging& staging_;
  const analysis::AccessAnalysis facts_;
  const std::vector<int> uses_;
  const analysis::MemoryOrder order_;
  const OpaqueAccesses opaque_;
  const TileMotion motion_;
  const Assignment assignment_;
  ThreadBuilder& out_;
  TileTable table_;
  std::vector<GlobalFootprint> footprints_;
  int divergent_depth_ = 0;
  // What asynchronous operations may still be using, in the order of the text.
  std::set<int> multiplying_buffers_;
  std::set<int> copying_buffers_;
  std::vector<int64_t> copying_footprints_;
};

}  // namespace

Distributed distribute(const Function& tiles, const Staging& staging, const Target& target,
                       Block block, Remarks* remarks) {
  Distributed result;
  Function& threads = result.threads;
  threads.name = tiles.name;
  threads.names = tiles.names;
  threads.positions = tiles.positions;
  threads.tensor_maps = tiles.tensor_maps;
  threads.anchor = tiles.anchor;
  threads.is_persistent = tiles.is_persistent;
  threads.registers = tiles.registers;
  threads.producer_threads = tiles.producer_threads;
  threads.threads = block.threads() + tiles.producer_threads;
  for (size_t i = 0; i < tiles.parameters.size(); ++i) {
    threads.add_parameter(tiles.parameters[i], tiles.scalar(tiles.body.arguments[i]));
  }
  ThreadBuilder out(threads, target, block);
  if (rounds_of(tiles) != nullptr) out.exchange_bytes = kPartBytes;
  result.footprints = Distributor(tiles, staging, out, remarks).run();
  return result;
}

}  // namespace despina::gpu
