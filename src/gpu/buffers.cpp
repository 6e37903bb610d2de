#include "gpu/buffers.h"
#include "ir/authored.h"

#include <algorithm>
#include <bit>

namespace despina::gpu {

using namespace ir;

Value allocate(Folder& out, const Type& type, Location location) {
  const Location resumed = out.location();
  out.set_location(location);
  const Value allocated = out.make(Opcode::Alloc, type, {});
  out.set_location(resumed);
  return allocated;
}

int alignment_of(const Type& allocated) {
  if (allocated.kind() == Kind::Mbarriers) return kMbarrierBytes;
  if (allocated.kind() == Kind::Words) {
    constexpr int kWidestSwizzle = 1024;
    return std::min(kWordsBytes << std::countr_zero(unsigned(allocated.count())), kWidestSwizzle);
  }
  if (allocated.kind() != Kind::Shared) return kVectorBytes;
  constexpr int kTmaAlignment = 128;
  if (!is_swizzled(allocated, allocated.inner_axis())) return kTmaAlignment;
  // Hardware swizzles by address, in a pattern that repeats every eight rows.
  return 8 * swizzled_row_bytes(allocated, allocated.inner_axis());
}

int64_t stage_bytes(const Type& buffer) {
  if (buffer.count() == 1) return buffer.bytes();
  return std::max<int64_t>(buffer.bytes(), alignment_of(buffer));
}

int64_t bytes_of(const Type& allocated) {
  switch (allocated.kind()) {
    case Kind::Shared: return allocated.count() * stage_bytes(allocated);
    case Kind::Mbarriers: return int64_t{allocated.count()} * kMbarrierBytes;
    case Kind::Tmem: return 0;
    case Kind::Words: return int64_t{allocated.count()} * kWordsBytes;
    default: return allocated.bytes();
  }
}

int64_t shared_bytes(const Function& scheduled) {
  int64_t end = 0;
  walk(scheduled.body, [&](const Op& op) {
    if (op.code != Opcode::Alloc) return;
    end = std::max(end, op.attribute(0) + bytes_of(scheduled.type(op.result())));
  });
  return end;
}

Values::const_iterator buffer_operand(const Function& function, const Op& op) {
  return std::ranges::find(op.operands, Kind::Shared,
                           [&](Value value) { return function.type(value).kind(); });
}

const Op* view_source(const Function& function, const Definitions& definitions, Value value) {
  const Op* source = definitions[matrix_source(function, definitions, value).value.id];
  if (source == nullptr || function.type(source->result()).kind() == Kind::View) return source;
  if (source->code != Opcode::SharedLoad) return nullptr;
  return view_source(function, definitions, source->operands[0]);
}

}  // namespace despina::gpu
