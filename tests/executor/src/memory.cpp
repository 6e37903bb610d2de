// Loads, stores and atomics.

#include <cstring>

#include "atomics.h"
#include "step.h"

namespace executor {
namespace {

constexpr int kMostElements = 8;
using Bytes = std::array<uint8_t, 32>;

/// What an instruction moves for each lane.
struct Transfer {
  explicit Transfer(Mnemonic& mnemonic)
      : is_strong(
            !mnemonic.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel"}).empty()),
        space(mnemonic.take_space()),
        count(mnemonic.take_count('v', 1)),
        type(mnemonic.take_type()),
        size(count * type.bytes()) {
    if (count > kMostElements || size == 0 || size > sizeof(Bytes)) mnemonic.refuse();
    mnemonic.take("weak");
    mnemonic.ignore_scope();
    mnemonic.ignore_cache_hints();
  }

  uint64_t element(const uint8_t* bytes, int index) const {
    uint64_t word = 0;
    std::memcpy(&word, bytes + index * type.bytes(), type.bytes());
    return type.count == 1 ? type.extend(word) : word;
  }

  void set_element(Bytes& bytes, int index, uint64_t word) const {
    std::memcpy(&bytes[index * type.bytes()], &word, type.bytes());
  }

  Bytes gather(Step& step, size_t operand, int lane) const {
    Bytes bytes{};
    const std::span<const Operand> sources = step.elements(operand, count);
    for (int i = 0; i < count; ++i) set_element(bytes, i, step.in(sources[i])[lane]);
    return bytes;
  }

  void scatter(Step& step, const uint8_t* bytes, int lane) const {
    const std::span<const Operand> targets = step.elements(0, count);
    for (int i = 0; i < count; ++i) step.out(targets[i])[lane] = element(bytes, i);
  }

  bool is_strong;
  Space space;
  int count;
  Type type;
  uint32_t size;
};

struct Reached {
  uint8_t* bytes;
  bool is_global;
};

Reached reach(Step& step, const Transfer& transfer, size_t operand, int lane, Access::Kind kind,
              const void* written = nullptr) {
  uint64_t address = step.address(operand, lane);
  const uint32_t size = transfer.size;
  const Space space = Step::resolve(transfer.space, address);
  if (space == Space::Shared || space == Space::Cluster) {
    return {step.touch(step.shared_place(space, address), size, step.access(kind, lane), written),
            false};
  }
  if (address % size != 0)
    fail("misaligned access: ", size, " bytes at ", address % size, " past a multiple");
  if (space == Space::Local) return {step.local(address, size, lane), false};
  return {step.launch.global.reach(address, size), true};
}

void overwrite(Step& step, Reached place, const Bytes& bytes, uint32_t size) {
  if (place.is_global) return step.launch.global.write(place.bytes, bytes.data(), size, step.at);
  std::memcpy(place.bytes, bytes.data(), size);
}

Behaviour load(const Transfer& transfer) {
  const auto run = [=](Step& step) {
    if (transfer.is_strong && !step.may_poll()) return;
    for (const int lane : step.lanes()) {
      transfer.scatter(step, reach(step, transfer, 1, lane, Access::Kind::Read).bytes, lane);
    }
  };
  return {run, 2};
}

Behaviour store(const Transfer& transfer) {
  const auto run = [=](Step& step) {
    for (const int lane : step.lanes()) {
      const Bytes bytes = transfer.gather(step, 1, lane);
      const Reached place = reach(step, transfer, 0, lane, Access::Kind::Write, bytes.data());
      overwrite(step, place, bytes, transfer.size);
    }
  };
  return {run, 2};
}

Behaviour atomic(Mnemonic& mnemonic) {
  const bool has_result = mnemonic.name() == "atom";
  const std::string_view name = Update::take_name(mnemonic);
  const bool keeps_subnormals = mnemonic.take("noftz");
  const Transfer transfer(mnemonic);
  const size_t address = has_result ? 1 : 0;
  const auto run = [=](Step& step) {
    if (has_result && !step.may_poll()) return;
    for (const int lane : step.lanes()) {
      const Reached place = reach(step, transfer, address, lane, Access::Kind::Atomic);
      const bool flushes = place.is_global && transfer.type.format == kF32 && !keeps_subnormals;
      const Update update{name, transfer.type, flushes};
      const uint64_t replacement = name == "cas" ? step.in(address + 2)[lane] : 0;
      Bytes bytes = transfer.gather(step, address + 1, lane);
      for (int i = 0; i < transfer.count; ++i) {
        const uint64_t old = transfer.element(place.bytes, i);
        transfer.set_element(bytes, i, update(old, transfer.element(bytes.data(), i), replacement));
      }
      if (has_result) transfer.scatter(step, place.bytes, lane);
      overwrite(step, place, bytes, transfer.size);
    }
  };
  return {run, address + 2};
}

/// `st.async`, which reports to an mbarrier in the block that it writes to.
Behaviour reporting_store(const Transfer& transfer) {
  const auto run = [=](Step& step) {
    for (const int lane : step.lanes()) {
      const SharedPlace place = step.shared_place(transfer.space, 0, lane);
      const SharedPlace signal = step.shared_place(transfer.space, 2, lane);
      if (place.block != signal.block) fail("bad mbarrier: it is not in the block that is written");
      Access access = step.report_to(signal, transfer.size, [] {});
      access.is_async_proxy = false;
      step.touch(place, transfer.size, access, transfer.gather(step, 1, lane).data());
    }
  };
  return {run, 3};
}

}  // namespace

Decoded decode_memory(Mnemonic& mnemonic) {
  const std::string_view name = mnemonic.name();
  if (name == "ld" || name == "ldu") return load(Transfer(mnemonic));
  if (name == "st" && mnemonic.take("async")) {
    mnemonic.require({"mbarrier::complete_tx::bytes"});
    return reporting_store(Transfer(mnemonic));
  }
  if (name == "st") return store(Transfer(mnemonic));
  if (name == "atom" || name == "red") return atomic(mnemonic);
  if (name == "prefetch") {
    mnemonic.take_space();
    mnemonic.take_any({"L1", "L2", "tensormap"});
  } else if (name == "createpolicy") {
    mnemonic.require({"fractional", "b64"});
  } else {
    return std::nullopt;
  }
  mnemonic.ignore_cache_hints();
  return no_effect();
}

}  // namespace executor
