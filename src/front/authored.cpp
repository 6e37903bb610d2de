#include "front/authored.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "despina/error.h"
#include "ir/authored.h"

namespace despina::front {
namespace {

using ir::LaunchValue;
using ir::Opcode;

/// Writes values as expressions that a launch evaluates, in 64 bits as addresses are.
class LaunchReader {
 public:
  explicit LaunchReader(Program& program) : program_(program), builder_(program.builder()) {}

  std::optional<LaunchValue> read(ir::Value value) {
    // Each step adds at most three to an expression, and a stride is still to be scaled.
    if (++steps_ > LaunchValue::kMaxSteps / 4) return std::nullopt;
    value = program_.replacement_of(value);
    const ir::Values& parameters = builder_.function().body.arguments;
    if (const auto found = std::ranges::find(parameters, value); found != parameters.end()) {
      return LaunchValue::parameter(found - parameters.begin());
    }
    const ir::Op* op = builder_.definition(value);
    if (op == nullptr) return std::nullopt;
    switch (op->code) {
      case Opcode::Constant:
        return ir::sign_extended(op->attribute<uint64_t>(0), builder_.type(value).scalar());
      case Opcode::SExt:
      case Opcode::Trunc:
      case Opcode::Hint:
      case Opcode::Bitcast: return read_cast(*op);
      case Opcode::Add: return combine(LaunchValue::Kind::Add, *op);
      case Opcode::Sub: return combine(LaunchValue::Kind::Sub, *op);
      case Opcode::Mul: return combine(LaunchValue::Kind::Mul, *op);
      case Opcode::MinS: return combine(LaunchValue::Kind::Min, *op);
      case Opcode::MaxS: return combine(LaunchValue::Kind::Max, *op);
      case Opcode::AddPtr: return combine(LaunchValue::Kind::Add, *op, op->attribute(0));
      default: return std::nullopt;
    }
  }

 private:
  std::optional<LaunchValue> read_cast(const ir::Op& op) {
    const bool keeps_value = !ir::is_float(builder_.type(op.operands[0]).scalar()) &&
                             ir::bit_width(builder_.type(op.result()).scalar()) >= 32;
    return keeps_value ? read(op.operands[0]) : std::nullopt;
  }

  std::optional<LaunchValue> combine(LaunchValue::Kind kind, const ir::Op& op, int64_t scale = 1) {
    const std::optional<LaunchValue> left = read(op.operands[0]);
    const std::optional<LaunchValue> right = read(op.operands[1]);
    if (!left || !right) return std::nullopt;
    return LaunchValue::combine(
        kind, *left,
        scale == 1 ? *right : LaunchValue::combine(LaunchValue::Kind::Mul, *right, scale));
  }

  Program& program_;
  ir::Builder& builder_;
  size_t steps_ = 0;
};

Opcode opcode_called(std::string_view mnemonic) {
  for (int code = 0; code < ir::kOpcodeCount; ++code) {
    if (ir::info(static_cast<Opcode>(code)).mnemonic == mnemonic) return static_cast<Opcode>(code);
  }
  internal_error("no operation has this name");
}

void set_im2col(ir::TensorMap& map, std::span<const int64_t> figures) {
  map.is_im2col = !figures.empty();
  for (size_t i = 0; i < figures.size(); i += 3) {
    ir::TensorMap::Axis& axis = map.axes.at(i / 3);
    axis.step = static_cast<int>(figures[i]);
    axis.lower = static_cast<int>(figures[i + 1]);
    axis.upper = static_cast<int>(figures[i + 2]);
  }
}

void take_allocations(ir::Region& region, std::vector<ir::Op>& taken) {
  const auto allocates = [](const ir::Op& op) {
    return op.code == Opcode::Alloc || op.code == Opcode::TmemAlloc;
  };
  for (ir::Op& op : region.ops) {
    if (allocates(op)) taken.push_back(op);
    for (ir::Region& inner : op.regions) take_allocations(inner, taken);
  }
  std::erase_if(region.ops, allocates);
}

}  // namespace

void set_cluster(Program& program, int64_t blocks, bool has_pairs) {
  program.builder().function().cluster = static_cast<int>(blocks);
  program.builder().function().has_pairs = has_pairs;
}

void set_warps(Program& program, int64_t warps, int64_t lanes) {
  constexpr int kMostThreads = 1024;
  if (warps * lanes > kMostThreads) {
    throw OutOfResources("threads", warps * lanes, kMostThreads, "Use fewer warps.");
  }
  program.builder().function().block = {ir::log2_of(lanes), ir::log2_of(warps * lanes)};
}

Tensor allocate_words(Program& program, int64_t count, std::string_view purpose) {
  ir::Builder& builder = program.builder();
  const ir::Type type = ir::Type::counted(ir::Kind::Words, static_cast<int>(count));
  const ir::Value words =
      builder.add({.code = Opcode::Alloc, .text = std::string(purpose)}, {&type, 1}).front();
  // They live from here, so that a loop which first fills them may leave them for its next turn.
  builder.effect(Opcode::Keep, {words});
  return {words};
}

Tensors view_of_words(Program& program, Tensor words, Tensor offset, DType dtype,
                      const Shape& shape, int64_t inner_axis, const Shape& attributes) {
  ir::Builder& builder = program.builder();
  const ir::Type tile(dtype.scalar(), shape);
  const ir::Value window = builder.make(
      Opcode::Window, tile.shared(1, static_cast<int>(inner_axis)), {words.value}, attributes);
  const ir::Value view =
      builder.make(Opcode::Stage, tile.as(ir::Kind::View), {window, offset.value});
  return {{view, dtype}, {window, dtype}};
}

Tensor allocate_columns(Program& program, int64_t count) {
  constexpr int64_t kLanes = 128;
  ir::Builder& builder = program.builder();
  const ir::Type type = ir::Type(ir::Scalar::I32, {kLanes}).tmem(static_cast<int>(count));
  const ir::Value columns = builder.make(Opcode::TmemAlloc, type, {});
  builder.effect(Opcode::Keep, {columns});
  return {columns};
}

Tensor window_on_columns(Program& program, Tensor columns, Tensor offset, DType dtype,
                         const Shape& shape, const Shape& offsets) {
  const ir::Type type = ir::Type(dtype.scalar(), shape).tmem(1);
  return {program.builder().make(Opcode::TmemWindow, type, {columns.value, offset.value}, offsets),
          dtype};
}

int64_t add_tensor_map(Program& program, Tensor base, const Tensors& extents,
                       const Tensors& strides, const Shape& box, const Shape& traits) {
  ir::TensorMap map{.element_bytes = ir::byte_width(base.dtype.pointee().scalar()),
                    .swizzle_bytes = static_cast<int>(traits.at(0)),
                    .format = static_cast<ir::TensorMap::Format>(traits.at(1)),
                    .pads_with_nan = traits.at(2) != 0};
  const auto read = [&](Tensor tensor, size_t field) {
    const std::optional<LaunchValue> value = LaunchReader(program).read(tensor.value);
    if (!value) map.varying |= 1U << field;
    return value.value_or(0);
  };
  map.base = read(base, 0);
  const size_t rank = extents.size();
  for (size_t axis = 0; axis < rank; ++axis) {
    const LaunchValue elements = axis == 0 ? 1 : read(strides.at(axis - 1), rank + axis);
    map.axes.push_back({read(extents[axis], 1 + axis),
                        LaunchValue::combine(LaunchValue::Kind::Mul, elements, map.element_bytes),
                        static_cast<int>(box.at(axis))});
  }
  map.is_described = map.varying != 0 || traits.at(3) == 0;
  set_im2col(map, std::span(traits).subspan(4));
  if (!map.is_well_formed()) throw CompileError("TMA has no blocks of this shape and layout");
  std::vector<ir::TensorMap>& maps = program.builder().function().tensor_maps;
  const int64_t number =
      (map.is_described ? maps.end() : std::ranges::find(maps, map)) - maps.begin();
  if (number == std::ssize(maps)) maps.push_back(std::move(map));
  return number;
}

bool is_described_map(Program& program, int64_t number) {
  return program.builder().function().tensor_maps.at(number).is_described;
}

Tensors add_scheduled(Program& program, std::string_view mnemonic, const Tensors& operands,
                      const Shape& attributes, const Tensors& like) {
  const size_t space = mnemonic.find(' ');
  ir::Op op{.code = opcode_called(mnemonic.substr(0, space)),
            .operands = values_of(operands),
            .attributes = attributes};
  if (space != std::string_view::npos) op.text = mnemonic.substr(space + 1);
  return typed_like(program.builder().add(std::move(op), types_of(program, like)), like);
}

Tensors wait_for_products(Program& program, const Tensors& sums, int64_t running) {
  ir::Builder& builder = program.builder();
  ir::Op wait{.code = Opcode::MmaWait, .attributes = {running}};
  for (const Tensor& each : sums) {
    const ir::Type pending = program.type(each).as(ir::Kind::Pending);
    wait.operands.push_back(builder.make(Opcode::MmaBegin, pending, {each.value}));
  }
  return typed_like(builder.add(std::move(wait), types_of(program, sums)), sums);
}

void place_assembly(Program& program, const Shape& attributes) {
  ir::Op& assembly = program.builder().last();
  ensure(assembly.code == Opcode::InlineAsm, "the last operation is no assembly");
  assembly.attributes.insert(assembly.attributes.end(), attributes.begin(), attributes.end());
}

void fork_workers(Program& program, const std::vector<RegionId>& roles, const Shape& attributes) {
  ir::Op fork{.code = Opcode::Fork, .attributes = attributes};
  for (const RegionId role : roles) fork.regions.push_back(program.take(role, {}));
  program.builder().add(std::move(fork), {});
}

void finish_authored(ir::Function& function) {
  std::vector<ir::Op> allocations;
  take_allocations(function.body, allocations);
  function.body.ops.insert(function.body.ops.begin(), allocations.begin(), allocations.end());
}

}  // namespace despina::front
