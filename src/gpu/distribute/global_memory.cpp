#include "gpu/distribute/global_memory.h"

#include <map>

#include "analysis/memory_order.h"
#include "gpu/distribute/convert.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// An instruction adds a constant of 32 bits.
Address split_offset(const ThreadBuilder& out, Value pointer) {
  constexpr int64_t kFurthest = int64_t{1} << 30;
  const auto [rest, bytes] = split_sum(out, pointer);
  return bytes > kFurthest || bytes < -kFurthest ? Address{pointer} : Address{rest, bytes};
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
    const bool is_fenced = access_.layout.register_count() > 1;
    Ordering ordering = analysis::ordering_of(access_.op);
    // A scalar that is looked at may be a flag, whatever order was asked for.
    if (wants_old && !is_fenced && access_.layout.selected_by() == 0) {
      ordering = analysis::releases(ordering) ? Ordering::AcquireRelease : Ordering::Acquire;
      attributes_.end()[-2] = attribute(ordering);
    }
    const int64_t scope = attributes_.back();
    if (is_fenced) attributes_.end()[-2] = attribute(Ordering::Relaxed);
    if (is_fenced && analysis::releases(ordering)) {
      out_.effect(Opcode::Fence, {}, {attribute(Ordering::AcquireRelease), scope});
    }
    Values old = adds_vectors() ? write_vectors(wants_old) : write_elements();
    if (is_fenced && wants_old && analysis::acquires(ordering)) {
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
    const Layout& layout = access_.layout;
    const Group& vector = access_.vector;
    Values old(wants_old ? access_.pointers.size() : 0);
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

/// An access with a tail as two: of the vectors that are whole, and of the elements of those that
/// are cut.
class TailWriter {
 public:
  TailWriter(ThreadBuilder& out, const TileAccess& access)
      : out_(out),
        layout_(access.layout),
        vector_(access.vector),
        starts_(vector_.starts(layout_)),
        access_(access),
        whole_{access.op, layout_, vector_, access.pointers, access.masks},
        has_cuts_(out.boolean(false)) {
    for (const uint32_t start : starts_) {
      const Values masks = vector_.gather(layout_, access.masks, start);
      vector_.scatter(layout_, whole_.masks, start, Values(masks.size(), masks.back()));
      has_cuts_ = out.binary(Opcode::Or, has_cuts_, is_cut(masks));
    }
  }

  /// The cut vectors come first and become the others of the whole ones, so that the branch need
  /// not wait for any wide load.
  Values load(const Values& others) {
    Op branch{.code = Opcode::If, .operands = {has_cuts_}};
    out_.open_region(ThreadBuilder::RegionKind::Branch);
    branch.regions.push_back(out_.close_region(packed(load_global(out_, singly(), others))));
    out_.open_region(ThreadBuilder::RegionKind::Branch);
    branch.regions.push_back(out_.close_region(packed(others)));
    const std::vector<Type> types = out_.types_of(branch.regions[0].yielded());
    const Values words = out_.add(std::move(branch), types);
    return load_global(out_, whole_, unpacked(words, out_.scalar(others[0])));
  }

  /// The branch takes the words apart again, so that they alone need computing before it.
  void store(const Values& values) {
    const Values words = packed(values);
    store_global(out_, whole_, values);
    out_.when(has_cuts_,
              [&] { store_global(out_, singly(), unpacked(words, out_.scalar(values[0]))); });
  }

 private:
  Value is_cut(const Values& masks) {
    return out_.binary(Opcode::Xor, masks.front(), masks.back());
  }

  TileAccess singly() {
    TileAccess elements{access_.op, layout_, {}, access_.pointers, access_.masks};
    for (const uint32_t start : starts_) {
      Values masks = vector_.gather(layout_, access_.masks, start);
      const Value wanted = is_cut(masks);
      for (Value& mask : masks) mask = out_.binary(Opcode::And, mask, wanted);
      masks.back() = out_.boolean(false);
      vector_.scatter(layout_, elements.masks, start, masks);
    }
    return elements;
  }

  Values packed(const Values& elements) {
    Values words;
    for (const uint32_t start : starts_) {
      append(words, out_.to_words(vector_.gather(layout_, elements, start)));
    }
    return words;
  }

  Values unpacked(std::span<const Value> words, Scalar element) {
    const size_t count = words.size() / starts_.size();
    Values elements(access_.masks.size());
    for (size_t i = 0; i < starts_.size(); ++i) {
      vector_.scatter(layout_, elements, starts_[i],
                      out_.from_words(words.subspan(i * count, count), element));
    }
    return elements;
  }

  ThreadBuilder& out_;
  const Layout& layout_;
  const Group& vector_;
  const std::vector<uint32_t> starts_;
  const TileAccess& access_;
  TileAccess whole_;
  Value has_cuts_;
};

/// The operand that all of these conjunctions have in common, if there is one.
Value common_factor(const ThreadBuilder& out, const Values& masks) {
  const Op* first = out.match(masks[0], Opcode::And);
  if (first == nullptr) return {};
  for (const Value factor : first->operands) {
    const auto has_factor = [&](Value mask) {
      const Op* both = out.match(mask, Opcode::And);
      return both != nullptr && std::ranges::count(both->operands, factor) != 0;
    };
    if (std::ranges::all_of(masks, has_factor)) return factor;
  }
  return {};
}

/// The bytes of a vector that its masks keep. With the tests of its row set apart, the vectors of
/// one column share the rest.
Value bytes_kept(ThreadBuilder& out, Values masks, int element_bytes) {
  if (const Value factor = common_factor(out, masks)) {
    for (Value& mask : masks) {
      const Values& pair = out.definition(mask)->operands;
      mask = pair[pair[0] == factor ? 1 : 0];
    }
    return out.select(factor, bytes_kept(out, std::move(masks), element_bytes), out.i32(0));
  }
  Value bytes = out.i32(0);
  for (size_t i = 0; i < masks.size(); ++i) {
    bytes = out.select(masks[i], out.i32(static_cast<int64_t>(i + 1) * element_bytes), bytes);
  }
  return bytes;
}

}  // namespace

Values load_global(ThreadBuilder& out, const TileAccess& access, const Values& others) {
  if (access.has_tail) return TailWriter(out, access).load(others);
  const Scalar element = out.scalar(others[0]);
  const bool is_volatile = has_effects(access.op);
  const Value gate = is_volatile ? out.is_owner(access.layout) : out.boolean(true);
  const std::vector<Type> types = ThreadBuilder::word_types(element, access.vector.size());
  Values loaded(others.size());
  std::map<std::pair<Values, int64_t>, Values> done;
  const std::vector<uint32_t> starts = access.vector.starts(access.layout);
  // A load that acquires by itself costs less than a fence, but holds up the next.
  const bool acquires = is_volatile && starts.size() == 1 && out.target.capability != 0;
  for (const uint32_t start : starts) {
    Op load = addressed(out, Opcode::LoadGlobal, access, start, gate);
    const Values fallback = access.vector.gather(access.layout, others, start);
    if (out.constant_of(load.operands[1]) == 0) {
      access.vector.scatter(access.layout, loaded, start, fallback);
      continue;
    }
    append(load.operands, out.to_words(fallback));
    // Elements of one thread may well have one address.
    Values& elements = done[{load.operands, load.attributes[0]}];
    if (elements.empty()) {
      append(load.attributes, access.op.attributes);
      if (acquires) load.attributes.back() = attribute(Volatility::Acquiring);
      elements = out.from_words(out.add(std::move(load), types), element);
    }
    access.vector.scatter(access.layout, loaded, start, elements);
  }
  if (is_volatile && !acquires) {
    out.effect(Opcode::Fence, {}, {attribute(Ordering::Acquire), attribute(Scope::System)});
  }
  // Threads that read a changing value themselves could disagree, and then part ways.
  return is_volatile ? share_from_owner(out, loaded, access.layout) : loaded;
}

void store_global(ThreadBuilder& out, const TileAccess& access, const Values& values) {
  if (access.has_tail) return TailWriter(out, access).store(values);
  const Value is_owner = out.is_owner(access.layout);
  for (const uint32_t start : access.vector.starts(access.layout)) {
    Op store = addressed(out, Opcode::StoreGlobal, access, start, is_owner);
    if (out.constant_of(store.operands[1]) == 0) continue;
    append(store.operands, out.to_words(access.vector.gather(access.layout, values, start)));
    append(store.attributes, access.op.attributes);
    out.add(std::move(store), {});
  }
}

void null_masked_pointers(ThreadBuilder& out, TileAccess& access) {
  const Value null = out.constant(Scalar::Ptr, 0);
  for (size_t r = 0; r < access.pointers.size(); ++r)
    access.pointers[r] = out.select(access.masks[r], access.pointers[r], null);
}

void copy_to_shared(ThreadBuilder& out, const TileAccess& access, const SharedTile& destination) {
  const SharedAddresses addresses(out, destination, access.layout.thread);
  const int element_bytes = byte_width(destination.element);
  const auto bytes = static_cast<int64_t>(access.vector.size()) * element_bytes;
  for (const uint32_t start : access.vector.starts(access.layout)) {
    const uint32_t r = access.layout.register_of(start);
    const Address to = addresses.at(start);
    const Address from = split_offset(out, access.pointers[r]);
    Value extent = access.masks[r];
    if (access.has_tail) {
      const Values masks = access.vector.gather(access.layout, access.masks, start);
      extent = bytes_kept(out, masks, element_bytes);
    }
    out.effect(Opcode::CpAsync, {to.value, from.value, extent},
               {destination.buffer, to.offset, from.offset, bytes});
  }
}

Values apply_atomics(ThreadBuilder& out, const TileAccess& access,
                     const std::vector<Values>& operands, bool wants_old) {
  return AtomicWriter(out, access, operands).write(wants_old);
}

}  // namespace despina::gpu
