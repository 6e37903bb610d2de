#include "gpu/global_memory.h"

#include <map>

#include "gpu/convert.h"

namespace despina::gpu {

using namespace ir;

namespace {

Address split_offset(const ThreadBuilder& out, Value pointer) {
  constexpr int64_t kFurthest = int64_t{1} << 26;
  const Op* sum = out.match(pointer, Opcode::AddPtr);
  const auto steps = sum != nullptr ? out.constant_of(sum->operands[1]) : std::nullopt;
  if (!steps || *steps > kFurthest || *steps < -kFurthest || sum->attribute(0) > kVectorBytes) {
    return {pointer};
  }
  return {sum->operands[0], *steps * sum->attribute(0)};
}

/// The first operands and attribute of the instruction that starts at a flat index.
Op addressed(ThreadBuilder& out, Opcode code, const TileAccess& access, uint32_t start,
             Value gate) {
  const uint32_t r = access.layout.register_of(start);
  const Address address = split_offset(out, access.pointers[r]);
  return {.code = code,
          .operands = {address.value, out.binary(Opcode::And, access.masks[r], gate)},
          .attributes = {address.offset}};
}

template <typename T>
void append(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

class AtomicWriter {
 public:
  AtomicWriter(ThreadBuilder& out, const TileAccess& access, const std::vector<Values>& operands)
      : out_(out),
        access_(access),
        operands_(operands),
        element_(out.scalar(operands[0][0])),
        is_owner_(out.is_owner(access.layout)),
        attributes_(access.op.attributes) {}

  Values write(bool wants_old) {
    // One fence on each side orders them all, at far less cost than each ordering itself.
    const Ordering ordering = ordering_of(access_.op);
    const bool is_fenced = access_.layout.register_count() > 1;
    const int64_t scope = attributes_.back();
    if (is_fenced) attributes_.end()[-2] = attribute(Ordering::Relaxed);
    if (is_fenced && releases(ordering)) {
      out_.effect(Opcode::Fence, {}, {attribute(Ordering::AcquireRelease), scope});
    }
    Values old = adds_vectors() ? write_vectors(wants_old) : write_elements();
    if (is_fenced && wants_old && acquires(ordering)) {
      out_.effect(Opcode::Fence, {}, {attribute(Ordering::AcquireRelease), scope});
    }
    return wants_old ? share_from_owner(out_, old, access_.layout) : old;
  }

 private:
  bool adds_vectors() const {
    return access_.op.code == Opcode::Atomic && access_.vector.size() > 1 &&
           access_.op.attribute<AtomicKind>(0) == AtomicKind::FAdd && element_ != Scalar::F64;
  }

  Values write_elements() {
    Values old;
    for (size_t r = 0; r < access_.pointers.size(); ++r) {
      Values operands = {access_.pointers[r],
                         out_.binary(Opcode::And, access_.masks[r], is_owner_)};
      for (const Values& tile : operands_) operands.push_back(tile[r]);
      old.push_back(out_.make(access_.op.code, element_, std::move(operands), attributes_));
    }
    return old;
  }

  Values write_vectors(bool wants_old) {
    const auto& [op, layout, vector, pointers, masks] = access_;
    Values old(wants_old ? pointers.size() : 0);
    for (const uint32_t start : vector.starts(layout)) {
      Op add = addressed(out_, Opcode::AddGlobal, access_, start, is_owner_);
      append(add.operands, vector.gather(layout, operands_[0], start));
      append(add.attributes, {attributes_[1], attributes_[2]});
      const Values found =
          out_.add(std::move(add), std::vector<Type>(wants_old ? vector.size() : 0, element_));
      if (wants_old) vector.scatter(layout, old, start, found);
    }
    return old;
  }

  ThreadBuilder& out_;
  const TileAccess& access_;
  const std::vector<Values>& operands_;
  const Scalar element_;
  const Value is_owner_;
  Attributes attributes_;
};

}  // namespace

Group vector_registers(Type tile, const AccessShape& shape, const Layout& layout) {
  Group group;
  if (!tile.is_tile()) return group;
  const int first = tile.axis_shift(shape.axis);
  const int length = std::min(log2_of(shape.vector), std::countr_one(layout.registers >> first));
  for (int i = 0; i < length; ++i) group.bits.push_back(first + i);
  return group;
}

Values load_global(ThreadBuilder& out, const TileAccess& access, const Values& others) {
  const Scalar element = out.scalar(others[0]);
  const bool is_volatile = has_effects(access.op);
  const Value gate = is_volatile ? out.is_owner(access.layout) : out.boolean(true);
  const std::vector<Type> types = ThreadBuilder::word_types(element, access.vector.size());
  Values loaded(others.size());
  std::map<std::pair<Values, int64_t>, Values> done;
  for (const uint32_t start : access.vector.starts(access.layout)) {
    Op load = addressed(out, Opcode::LoadGlobal, access, start, gate);
    append(load.operands, out.to_words(access.vector.gather(access.layout, others, start)));
    // Elements of one thread may well have one address.
    Values& elements = done[{load.operands, load.attributes[0]}];
    if (elements.empty()) {
      append(load.attributes, access.op.attributes);
      elements = out.from_words(out.add(std::move(load), types), element);
    }
    access.vector.scatter(access.layout, loaded, start, elements);
  }
  // Threads that read a changing value themselves could disagree, and then part ways.
  return is_volatile ? share_from_owner(out, loaded, access.layout) : loaded;
}

void store_global(ThreadBuilder& out, const TileAccess& access, const Values& values) {
  const Value is_owner = out.is_owner(access.layout);
  for (const uint32_t start : access.vector.starts(access.layout)) {
    Op store = addressed(out, Opcode::StoreGlobal, access, start, is_owner);
    append(store.operands, out.to_words(access.vector.gather(access.layout, values, start)));
    append(store.attributes, access.op.attributes);
    out.add(std::move(store), {});
  }
}

void copy_to_shared(ThreadBuilder& out, const TileAccess& access, const SharedTile& destination) {
  const SharedAddresses addresses(out, destination, access.layout.thread);
  const auto bytes = static_cast<int64_t>(access.vector.size()) * byte_width(destination.element);
  for (const uint32_t start : access.vector.starts(access.layout)) {
    const uint32_t r = access.layout.register_of(start);
    const Address to = addresses.at(start);
    const Address from = split_offset(out, access.pointers[r]);
    out.effect(Opcode::CopyAsync, {to.value, from.value, access.masks[r]},
               {destination.buffer, to.offset, from.offset, bytes});
  }
}

Values apply_atomics(ThreadBuilder& out, const TileAccess& access,
                     const std::vector<Values>& operands, bool wants_old) {
  return AtomicWriter(out, access, operands).write(wants_old);
}

Ordering ordering_of(const Op& atomic) {
  return atomic.attribute<Ordering>(atomic.attributes.size() - 2);
}

bool acquires(Ordering ordering) {
  return ordering == Ordering::Acquire || ordering == Ordering::AcquireRelease;
}

bool releases(Ordering ordering) {
  return ordering == Ordering::Release || ordering == Ordering::AcquireRelease;
}

}  // namespace despina::gpu
