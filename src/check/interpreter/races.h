#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <queue>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "check/interpreter/accesses.h"

// Finds accesses by two programs to one element, one of them a write, that nothing orders.
//
// A program's run is cut into epochs at its releases and acquires. Epochs form a graph whose edges
// say "comes after", and each element remembers who last wrote and read it. The graph is searched
// only when two programs do meet at an element, so kernels that never share pay nothing for it.

namespace despina::check::interpreter {

/// An index into the graph; zero is none, and later epochs have higher numbers.
using Epoch = uint32_t;

/// What one program is known to come after.
struct History {
  ProgramNumber program = 0;
  Epoch current = 0;
  /// The search for earlier epochs, which is continued only as far back as a question needs.
  /// With each is the acquired epoch from which it was reached.
  std::unordered_map<Epoch, Epoch> found;
  std::priority_queue<Epoch> unexplored;
};

class Races {
 public:
  Races(const ir::Function& function, const HostLaunch& launch, const Sites& sites,
        const Bounds& bounds, Faults& faults);

  History start(ProgramNumber program);

  /// Each of these is called before memory changes.
  void load(History& history, const Site& site, ConstElements pointers, ConstElements mask);
  void store(History& history, const Site& site, ConstElements pointers, ConstElements mask,
             ConstElements values);
  void atomic(History& history, const Site& site, size_t lane, uint64_t address, bool changes);
  /// Called after all lanes of an atomic.
  void finish_atomic(History& history);

 private:
  /// An index into `accesses_`; zero is none.
  using AccessId = uint32_t;

  struct Access {
    Epoch epoch = 0;
    const Site* site = nullptr;
  };

  struct Node {
    ProgramNumber program = 0;
    /// The third is a short cut that a search has left, since the next program often asks the same.
    std::array<Epoch, 3> after{};
  };

  /// One number for each cell of memory, in pages that exist once they are written.
  class Plane {
   public:
    static constexpr uint64_t kPageCells = 1024;

    uint32_t get(uint64_t cell) { return turn_to(cell) ? open_[cell % kPageCells] : 0; }
    uint32_t& operator[](uint64_t cell);

   private:
    bool turn_to(uint64_t cell);

    std::unordered_map<uint64_t, std::vector<uint32_t>> pages_;
    uint64_t open_number_ = UINT64_MAX;
    uint32_t* open_ = nullptr;
  };

  /// One lane of the access that is being checked.
  struct Touch {
    History& history;
    const Site& site;
    size_t lane;
    uint64_t address;
  };

  ProgramNumber program_of(AccessId id) const { return epochs_[accesses_[id].epoch].program; }
  Epoch add_epoch(ProgramNumber program, Epoch first, Epoch second);
  AccessId record(const History& history, const Site& site);
  void acquire(History& history, Epoch epoch);
  void release(const History& history, uint64_t cell);
  bool comes_after(History& history, Epoch epoch);
  void require_order(const Touch& touch, AccessId earlier);
  void listen(History& history, uint64_t cell);
  void overwrite(const Touch& touch, uint64_t cell, AccessId before);
  void write(const Touch& touch, AccessId access, bool changes);

  const ir::Function& function_;
  const Bounds& bounds_;
  Faults& faults_;
  /// The loads that no write can meet, which need no record.
  std::unordered_set<const Site*> undisturbed_;
  /// A cell is as large as the smallest element that is written or may be.
  int cell_shift_ = 3;
  bool anyone_listens_ = false;

  std::vector<Node> epochs_{1};
  std::vector<Access> accesses_{1};
  std::unordered_map<const Site*, AccessId> latest_access_;
  Plane writers_;
  /// A write that atomics have since replaced in `writers_`.
  Plane earlier_writers_;
  Plane readers_;
  /// The last reader that was another program than the one in `readers_`.
  Plane other_readers_;
  Plane releases_;

  /// The epoch that the last lane found in its cell, and the one it left, for the next to reuse.
  std::array<Epoch, 2> last_release_{};
  bool released_ = false;
};

}  // namespace despina::check::interpreter
