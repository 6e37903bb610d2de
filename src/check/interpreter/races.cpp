#include "check/interpreter/races.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace despina::check::interpreter {
namespace {

using ir::Ordering;

Ordering ordering_of(const ir::Op& atomic) {
  return atomic.attribute<Ordering>(atomic.code == ir::Opcode::Atomic ? 1 : 0);
}

bool may_overlap(const HostLaunch& launch, size_t first, size_t second) {
  if (launch.storage.empty()) return true;
  const Storage a = launch.storage[first];
  const Storage b = launch.storage[second];
  return a.begin == 0 || b.begin == 0 || (a.begin < b.end && b.begin < a.end);
}

std::string_view verb_of(const Site& site) {
  if (site.is_atomic()) return "updates";
  return site.writes() ? "writes" : "reads";
}

}  // namespace

bool Races::Plane::turn_to(uint64_t cell) {
  if (cell / kPageCells != open_number_) {
    open_number_ = cell / kPageCells;
    const auto page = pages_.find(open_number_);
    open_ = page == pages_.end() ? nullptr : page->second.data();
  }
  return open_ != nullptr;
}

uint32_t& Races::Plane::operator[](uint64_t cell) {
  if (!turn_to(cell)) open_ = pages_.try_emplace(open_number_, kPageCells).first->second.data();
  return open_[cell % kPageCells];
}

Races::Races(const ir::Function& function, const HostLaunch& launch, const Sites& sites,
             const Bounds& bounds, Faults& faults)
    : function_(function), bounds_(bounds), faults_(faults) {
  std::unordered_set<size_t> written;
  bool foreign_writes = false;
  for (const auto& [op, site] : sites) {
    anyone_listens_ = anyone_listens_ || site.listens;
    if (!site.writes()) continue;
    written.insert(site.origins.begin(), site.origins.end());
    foreign_writes = foreign_writes || site.foreign;
  }
  const auto is_written = [&](size_t origin) {
    return std::ranges::any_of(written,
                               [&](size_t other) { return may_overlap(launch, origin, other); });
  };
  for (const auto& [op, site] : sites) {
    if (site.writes() || site.foreign || foreign_writes ||
        std::ranges::any_of(site.origins, is_written)) {
      cell_shift_ = std::min(cell_shift_, std::countr_zero(site.bytes));
    } else {
      undisturbed_.insert(&site);
    }
  }
}

History Races::start(ProgramNumber program) {
  return {.program = program, .current = add_epoch(program, 0, 0)};
}

Epoch Races::add_epoch(ProgramNumber program, Epoch first, Epoch second) {
  if (epochs_.size() == UINT32_MAX) throw Error("this launch is too long to check for races");
  epochs_.push_back({program, {first, second}});
  return static_cast<Epoch>(epochs_.size() - 1);
}

Races::AccessId Races::record(const History& history, const Site& site) {
  AccessId& latest = latest_access_[&site];
  if (accesses_[latest].epoch != history.current) {
    if (accesses_.size() == UINT32_MAX) throw Error("this launch is too long to check for races");
    latest = static_cast<AccessId>(accesses_.size());
    accesses_.push_back({history.current, &site});
  }
  return latest;
}

void Races::acquire(History& history, Epoch epoch) {
  if (epoch == 0 || !history.found.emplace(epoch, epoch).second) return;
  history.unexplored.push(epoch);
  history.current = add_epoch(history.program, history.current, epoch);
}

/// Whoever acquires the cell next comes after this program, and after all who released it before.
void Races::release(const History& history, uint64_t cell) {
  Epoch& released = releases_[cell];
  if (!released_ || last_release_[0] != released) {
    last_release_ = {released, add_epoch(history.program, history.current, released)};
  }
  released = last_release_[1];
  released_ = true;
}

void Races::finish_atomic(History& history) {
  if (released_) history.current = add_epoch(history.program, history.current, 0);
  released_ = false;
}

bool Races::comes_after(History& history, Epoch epoch) {
  if (epochs_[epoch].program == history.program || history.found.contains(epoch)) return true;
  while (!history.unexplored.empty() && history.unexplored.top() > epoch) {
    const Epoch latest = history.unexplored.top();
    const Epoch root = history.found[latest];
    history.unexplored.pop();
    for (const Epoch earlier : epochs_[latest].after) {
      if (earlier != 0 && history.found.emplace(earlier, root).second) {
        history.unexplored.push(earlier);
      }
    }
    if (history.found.contains(epoch)) {
      epochs_[root].after[2] = epoch;
      return true;
    }
  }
  return false;
}

void Races::require_order(const Touch& touch, AccessId earlier) {
  if (earlier == 0) return;
  const Access& other = accesses_[earlier];
  if (touch.site.is_atomic() && other.site->is_atomic()) return;
  const ir::Op& op = *touch.site.op;
  if (comes_after(touch.history, other.epoch) || !faults_.is_new("race", op)) return;
  faults_.report("race", op,
                 faults_.lane(touch.history.program, function_.type(op.operands[0]), touch.lane) +
                     " " + std::string(verb_of(touch.site)) + " " +
                     bounds_.element(touch.site, touch.address) + ", which " +
                     faults_.program(epochs_[other.epoch].program) + " " +
                     std::string(verb_of(*other.site)) + " with " +
                     faults_.operation(*other.site->op) + ", and nothing orders the two");
}

/// Kernels also signal with a plain store that another program polls, so that counts as a release.
void Races::listen(History& history, uint64_t cell) {
  acquire(history, releases_.get(cell));
  const Access& writer = accesses_[writers_.get(cell)];
  if (writer.site != nullptr && !writer.site->is_atomic()) acquire(history, writer.epoch);
}

void Races::load(History& history, const Site& site, ConstElements pointers, ConstElements mask) {
  if (undisturbed_.contains(&site)) return;
  const AccessId access = record(history, site);
  for (size_t lane = 0; lane < pointers.size(); ++lane) {
    if (at(mask, lane) == 0) continue;
    const uint64_t first = pointers[lane] >> cell_shift_;
    if (site.listens) {
      listen(history, first);
      continue;
    }
    for (uint64_t cell = first; cell < first + (site.bytes >> cell_shift_); ++cell) {
      if (const AccessId writer = writers_.get(cell); writer != 0) {
        const Touch touch{history, site, lane, pointers[lane]};
        require_order(touch, writer);
        require_order(touch, earlier_writers_.get(cell));
      }
      const AccessId before = std::exchange(readers_[cell], access);
      if (before != 0 && program_of(before) != history.program) {
        other_readers_[cell] = before;
      }
    }
  }
}

/// Atomics need no order among themselves, so the latest does not stand for those before it. Of
/// what it hides, a plain store is kept, since any other program's atomic may race with that.
void Races::overwrite(const Touch& touch, uint64_t cell, AccessId before) {
  const AccessId earlier = earlier_writers_.get(cell);
  require_order(touch, before);
  require_order(touch, earlier);
  if (!touch.site.is_atomic()) {
    if (earlier != 0) earlier_writers_[cell] = 0;
    return;
  }
  const auto is_plain = [&](AccessId id) { return id != 0 && !accesses_[id].site->is_atomic(); };
  if (is_plain(before) || (!is_plain(earlier) && program_of(before) != touch.history.program)) {
    earlier_writers_[cell] = before;
  }
}

void Races::write(const Touch& touch, AccessId access, bool changes) {
  const uint64_t first = touch.address >> cell_shift_;
  for (uint64_t cell = first; cell < first + (touch.site.bytes >> cell_shift_); ++cell) {
    const AccessId before = std::exchange(writers_[cell], access);
    // In whatever order programs store one value, the outcome is the same.
    if (!changes) continue;
    if (before != 0) overwrite(touch, cell, before);
    if (const AccessId reader = readers_.get(cell); reader != 0) {
      require_order(touch, reader);
      require_order(touch, other_readers_.get(cell));
    }
  }
}

void Races::store(History& history, const Site& site, ConstElements pointers, ConstElements mask,
                  ConstElements values) {
  const AccessId access = record(history, site);
  for (size_t lane = 0; lane < pointers.size(); ++lane) {
    if (at(mask, lane) == 0) continue;
    const uint64_t address = pointers[lane];
    write({history, site, lane, address}, access,
          read_memory(address, site.bytes) != at(values, lane));
  }
}

void Races::atomic(History& history, const Site& site, size_t lane, uint64_t address,
                   bool changes) {
  const uint64_t cell = address >> cell_shift_;
  const Ordering ordering = ordering_of(*site.op);
  if (site.listens && (ordering == Ordering::Acquire || ordering == Ordering::AcquireRelease)) {
    if (site.in_while) {
      listen(history, cell);
    } else {
      acquire(history, releases_.get(cell));
    }
  }
  // Nobody can tell that it has happened unless it changes the cell.
  if (!changes) return;
  write({history, site, lane, address}, record(history, site), true);
  if (anyone_listens_ && (ordering == Ordering::Release || ordering == Ordering::AcquireRelease)) {
    release(history, cell);
  }
}

}  // namespace despina::check::interpreter
