#include "backend/nvidia/map_anchor.h"

#include <map>
#include <mutex>
#include <numeric>
#include <vector>

#include "backend/gpu.h"
#include "backend/nvidia/kernel.h"
#include "support/cache.h"

namespace despina::backend::nvidia {
namespace {

constexpr int kTrialWords = 1024;
constexpr int kAnchorWord = kTrialWords / 2;
constexpr int kTrialRows = 8;
constexpr int kTrialColumns = 4;
constexpr int kTrialRowWords = 16;

/// One thread loads two TMA tiles, and stores each elsewhere. It gives up if they never arrive.
constexpr std::string_view kTrialPtx = R"(.version 8.0
.target sm_90
.address_size 64
.visible .entry despina_try_maps(.param .b64 anchor, .param .b64 from, .param .b64 first_row,
    .param .b64 to, .param .b64 next, .param .align 64 .b8 map[128]) {
  .shared .align 128 .b8 boxes[256];
  .shared .align 8 .b64 full;
  .reg .pred done, again;
  .reg .b32 zero, outside, row, fine, coarse, tries;
  .reg .b64 address;
  mov.b64 address, map;
  cvta.param.u64 address, address;
  mov.b32 zero, 0;
  mov.b32 outside, -1;
  mov.b32 tries, 0;
  mbarrier.init.shared.b64 [full], 1;
  fence.proxy.async;
  mbarrier.arrive.expect_tx.shared.b64 _, [full], 256;
  ld.param.b32 row, [first_row];
  ld.param.v2.b32 {fine, coarse}, [from];
  cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes
      [boxes], [address, {zero, row, fine, coarse}], [full];
  cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes
      [boxes + 128], [address, {zero, zero, fine, outside}], [full];
wait:
  mbarrier.test_wait.parity.shared.b64 done, [full], 0;
  add.u32 tries, tries, 1;
  setp.lt.and.u32 again, tries, 10000000, !done;
  @again bra wait;
  @!done ret;
  ld.param.v2.b32 {fine, coarse}, [to];
  cp.async.bulk.tensor.4d.global.shared::cta.bulk_group
      [address, {zero, zero, fine, coarse}], [boxes];
  ld.param.v2.b32 {fine, coarse}, [next];
  cp.async.bulk.tensor.4d.global.shared::cta.bulk_group
      [address, {zero, zero, fine, coarse}], [boxes + 128];
  cp.async.bulk.commit_group;
  cp.async.bulk.wait_group 0;
  ret;
}
)";

Code trial_code() {
  ir::TensorMap map{.element_bytes = 4, .base = ir::LaunchValue::parameter(0)};
  map.axes = {{kTrialColumns, 4, kTrialColumns}, {kTrialRows, kTrialRowWords * 4, kTrialRows}};
  map.span_address_space();
  return {.ptx = std::string(kTrialPtx),
          .entry = "despina_try_maps",
          .architecture = "sm_90",
          .threads = 1,
          .parameter_types = std::vector(5, ir::Scalar::I64),
          .tensor_maps = {map}};
}

/// The last two coordinates of a word, low one first.
uint64_t trial_place(int word) {
  const auto distance = static_cast<uint64_t>(int64_t{word - kAnchorWord} * 4);
  constexpr int kCoarseShift = ir::TensorMap::kCoarseShift;
  const uint64_t fine = distance % (uint64_t{1} << kCoarseShift) >> ir::TensorMap::kFineShift;
  return fine | distance >> kCoarseShift << 32;
}

/// Work on it is ordered with no other, and breaks no capture of a graph.
class PrivateStream {
 public:
  PrivateStream() {
    constexpr unsigned kNonBlocking = 1;
    driver().check(driver().cuda().create_stream(&handle, kNonBlocking), "make a stream");
  }
  PrivateStream(const PrivateStream&) = delete;
  PrivateStream& operator=(const PrivateStream&) = delete;
  ~PrivateStream() { driver().cuda().destroy_stream(handle); }

  Stream handle = nullptr;
};

bool passes_trial(Address memory, int device) {
  const MapTrial trial = map_trial();
  std::vector<uint32_t> words(trial.expected.size());
  std::iota(words.begin(), words.end(), 1);
  const size_t bytes = std::span(words).size_bytes();
  std::vector<uint64_t> arguments = trial.arguments;
  arguments[0] += memory;
  const Gpu gpu{driver(), device};
  const PrivateStream stream;
  const auto host = reinterpret_cast<Address>(words.data());
  const CudaKernel kernel(trial.code);
  gpu.copy_on(stream.handle, memory, host, bytes);
  try {
    kernel.launch({{.arguments = arguments}, device, stream.handle});
  } catch (const NeedsPlainKernel&) {
    return false;
  }
  gpu.copy_on(stream.handle, host, memory, bytes);
  driver().check(driver().cuda().await_stream(stream.handle), "try out a tensor map");
  return words == trial.expected;
}

bool maps_work(Address memory, int device) {
  support::Hasher key = support::cache::key_for_this_build("tensor map trial");
  key.add(driver().version()).add(driver().device_name(device));
  const auto verdict = [&] { return passes_trial(memory, device) ? "passed" : "failed"; };
  return support::cache::load_or_make(key.finish(), verdict) == "passed";
}

/// It differs for each allocation that a process ever makes, and is zero for none.
uint64_t allocation_number(Address address) {
  uint64_t number = 0;
  driver().cuda().pointer_attribute(&number, PointerAttribute::BufferId, address);
  return number;
}

}  // namespace

/// The first tile lies below the anchor and has its last rows cut off. The second is wholly
/// outside.
MapTrial map_trial() {
  constexpr int kFrom = 12;
  constexpr int kCutRows = 3;
  constexpr int kTo = kAnchorWord + 4;
  constexpr int kNext = kTo + kTrialRows * kTrialRowWords;
  std::vector<uint32_t> expected(kTrialWords);
  std::iota(expected.begin(), expected.end(), 1);
  for (int row = 0; row < kTrialRows; ++row) {
    for (int column = 0; column < kTrialColumns; ++column) {
      const int at = row * kTrialRowWords + column;
      expected.at(kTo + at) = row < kTrialRows - kCutRows ? expected.at(kFrom + at) : 0;
      expected.at(kNext + at) = 0;
    }
  }
  return {trial_code(),
          {kAnchorWord * sizeof(uint32_t), trial_place(kFrom - kCutRows * kTrialRowWords), kCutRows,
           trial_place(kTo), trial_place(kNext)},
          expected};
}

Address map_anchor(Context context, int device) {
  struct Anchor {
    Address memory = 0;  ///< Never freed, since graphs may use it for good.
    uint64_t allocation = 0;
    bool works = false;
  };
  static std::mutex mutex;
  static auto& anchors = *new std::map<Context, Anchor>;
  const std::scoped_lock lock(mutex);
  Anchor& known = anchors[context];
  // A context that was reset keeps its handle, but not its memory.
  if (known.memory == 0 || allocation_number(known.memory) != known.allocation) {
    const RelaxedCapture relaxed(driver());
    Address memory = 0;
    driver().check(driver().calls().allocate(&memory, kTrialWords * sizeof(uint32_t)),
                   "allocate on the GPU");
    known = {memory, allocation_number(memory), maps_work(memory, device)};
  }
  return known.works ? known.memory + kAnchorWord * sizeof(uint32_t) : 0;
}

}  // namespace despina::backend::nvidia
