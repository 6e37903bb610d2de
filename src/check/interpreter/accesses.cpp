#include "check/interpreter/accesses.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <limits>
#include <set>
#include <utility>

#include "ir/vectorised.h"

namespace despina::check::interpreter {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

constexpr size_t kForeign = std::numeric_limits<size_t>::max();
constexpr uint64_t kPageBytes = 4096;

bool is_access(const Op& op) {
  return op.code == Opcode::Load || op.code == Opcode::Store || op.code == Opcode::Atomic ||
         op.code == Opcode::AtomicCas;
}

/// Follows pointers from the parameters through the function.
class Origins {
 public:
  explicit Origins(const ir::Function& function)
      : function_(function), origins_(function.types.size()) {
    const ir::Values& parameters = function.body.arguments;
    for (size_t index = 0; index < parameters.size(); ++index) {
      if (is_pointer(parameters[index])) origins_[parameters[index].id] = {index};
    }
    while (std::exchange(changed_, false))
      ir::walk(function.body, [&](const Op& op) { visit(op); });
  }

  const std::set<size_t>& of(Value pointer) const { return origins_[pointer.id]; }

 private:
  bool is_pointer(Value value) const { return function_.scalar(value) == ir::Scalar::Ptr; }

  void add(Value to, size_t origin) {
    if (is_pointer(to) && origins_[to.id].insert(origin).second) changed_ = true;
  }

  void flow(Value from, Value to) {
    if (from == to) return;
    for (const size_t origin : origins_[from.id]) add(to, origin);
  }

  /// Pairs the lists off from their ends, since a loop's bounds and index come first.
  void flow(const ir::Values& from, const ir::Values& to) {
    for (size_t back = 1; back <= std::min(from.size(), to.size()); ++back) {
      flow(from[from.size() - back], to[to.size() - back]);
    }
  }

  void visit(const Op& op) {
    if (op.code == Opcode::For || op.code == Opcode::While) {
      flow(op.operands, op.results);
      flow(op.regions.back().yielded(), op.results);
      for (const ir::Region& region : op.regions) flow(op.results, region.arguments);
    } else if (op.code == Opcode::If) {
      for (const ir::Region& region : op.regions) flow(region.yielded(), op.results);
    } else {
      const bool derives = !is_access(op) && op.regions.empty() &&
                           std::ranges::any_of(op.operands, [&](Value v) { return is_pointer(v); });
      for (const Value result : op.results) {
        if (derives) {
          for (const Value operand : op.operands) flow(operand, result);
        } else {
          add(result, kForeign);
        }
      }
    }
  }

  const ir::Function& function_;
  std::vector<std::set<size_t>> origins_;
  bool changed_ = true;
};

DESPINA_VECTORISED bool all_within(ConstElements pointers, ConstElements mask, uint64_t first,
                                   uint64_t last) {
  uint64_t strays = 0;
  for (size_t start = 0; start < pointers.size(); start += mask.size()) {
    for (size_t lane = 0; lane < mask.size(); ++lane) {
      strays |= mask[lane] & static_cast<uint64_t>(pointers[start + lane] - first > last - first);
    }
  }
  return strays == 0;
}

bool holds(Storage storage, uint64_t address, size_t bytes) {
  return address >= storage.begin && address < storage.end && storage.end - address >= bytes;
}

int64_t floor_divide(uint64_t distance, size_t bytes) {
  return static_cast<int64_t>(distance) >> std::countr_zero(bytes);
}

}  // namespace

Sites find_sites(const ir::Function& function) {
  const Origins origins(function);
  const std::vector<int> uses = ir::use_counts(function);
  Sites sites;
  ir::walk(function.body, [&](const Op& op) {
    if (!is_access(op)) return;
    Site& site = sites[&op];
    site.op = &op;
    site.bytes = static_cast<size_t>(ir::byte_width(function.scalar(op.operands[2])));
    const std::set<size_t>& all = origins.of(op.operands[0]);
    site.origins.assign(all.begin(), all.lower_bound(kForeign));
    site.foreign = all.empty() || all.contains(kForeign);
    if (op.code == Opcode::Load) {
      site.listens = op.attribute<bool>(2) || op.attribute<ir::CacheHint>(0) == ir::CacheHint::Cv;
    } else {
      site.listens = site.is_atomic() && uses[op.result().id] != 0;
    }
  });
  ir::walk(function.body, [&](const Op& loop) {
    if (loop.code != Opcode::While) return;
    for (const ir::Region& region : loop.regions) {
      ir::walk(region, [&](const Op& op) {
        if (is_access(op)) sites[&op].in_while = true;
      });
    }
  });
  return sites;
}

ConstElements Bounds::check(ProgramNumber program, const Site& site, ConstElements pointers,
                            ConstElements mask) {
  for (const size_t origin : site.origins) {
    const Storage own = storage(origin);
    if (own.end - own.begin < site.bytes) continue;
    if (all_within(pointers, mask, own.begin, own.end - site.bytes)) return mask;
  }

  narrowed_mask_.resize(pointers.size());
  for (size_t lane = 0; lane < pointers.size(); ++lane) {
    const uint64_t address = pointers[lane];
    const bool strays = at(mask, lane) != 0 && !allows(site, address);
    narrowed_mask_[lane] = strays ? 0 : at(mask, lane);
    if (!strays || !faults_.is_new("out of bounds", *site.op)) continue;
    const ir::Type& type = function_.type(site.op->operands[0]);
    faults_.report("out of bounds", *site.op,
                   faults_.lane(program, type, lane) + (site.writes() ? " writes " : " reads ") +
                       element(site, address) + ", " + extent(site, address));
  }
  return narrowed_mask_;
}

Storage Bounds::storage(size_t parameter) const {
  return launch_.storage.empty() ? Storage{} : launch_.storage[parameter];
}

bool Bounds::allows(const Site& site, uint64_t address) {
  bool unknown = site.foreign;
  for (const size_t origin : site.origins) {
    if (holds(storage(origin), address, site.bytes)) return true;
    unknown = unknown || storage(origin).begin == 0;
  }
  return unknown && is_mapped(address) && is_mapped(address + site.bytes - 1);
}

/// Lets the system read the byte into a pipe: where we would crash, it fails.
bool Bounds::is_mapped(uint64_t address) {
  if (mapped_pages_.contains(address / kPageBytes)) return true;
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) throw Error("the interpreter cannot open a pipe to test an address");
  // NOLINTNEXTLINE(*-int-to-ptr)
  const bool mapped = write(ends[1], reinterpret_cast<const void*>(address), 1) == 1;
  close(ends[0]);
  close(ends[1]);
  if (mapped) mapped_pages_.insert(address / kPageBytes);
  return mapped;
}

size_t Bounds::nearest_origin(const Site& site, uint64_t address) const {
  const auto distance = [&](size_t origin) -> uint64_t {
    const Storage own = storage(origin);
    return address < own.begin ? own.begin - address : address - std::min(address, own.end);
  };
  return *std::ranges::min_element(site.origins, {}, distance);
}

std::string Bounds::element(const Site& site, uint64_t address) const {
  if (site.origins.empty()) {
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "address %#llx",
                  static_cast<unsigned long long>(address));
    return text.data();
  }
  const size_t origin = nearest_origin(site, address);
  return "element " +
         std::to_string(floor_divide(address - launch_.arguments[origin], site.bytes)) + " of '" +
         function_.parameters[origin].name + "'";
}

std::string Bounds::extent(const Site& site, uint64_t address) const {
  const size_t origin = site.origins.empty() ? kForeign : nearest_origin(site, address);
  if (origin == kForeign || storage(origin).begin == 0) return "which is not in host memory";
  const int64_t first =
      -floor_divide(launch_.arguments[origin] - storage(origin).begin, site.bytes);
  const int64_t end = floor_divide(storage(origin).end - launch_.arguments[origin], site.bytes);
  if (first >= end) return "which has no elements";
  return "whose storage holds elements " + std::to_string(first) + " to " + std::to_string(end - 1);
}

}  // namespace despina::check::interpreter
