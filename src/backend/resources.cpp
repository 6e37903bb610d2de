#include "backend/resources.h"

#include <algorithm>
#include <vector>

namespace despina::backend {

std::string describe_shared_memory(const ir::Function& threads) {
  constexpr size_t kMostShown = 6;
  std::vector<ir::SharedBuffer> buffers = threads.buffers;
  std::ranges::stable_sort(buffers, std::greater(), &ir::SharedBuffer::bytes);
  buffers.resize(std::min(buffers.size(), kMostShown));
  std::string text;
  for (const ir::SharedBuffer& buffer : buffers) {
    text += "  " + std::to_string(buffer.bytes) + " bytes for " + buffer.purpose;
    const std::vector<SourceFrame> frames = threads.frames(buffer.location);
    if (!frames.empty()) text += ", at " + frames[0].file + ":" + std::to_string(frames[0].line);
    text += "\n";
  }
  return text;
}

void require_shared_memory(int bytes, int limit, const std::string& uses) {
  if (bytes <= limit) return;
  throw OutOfResources("shared memory", bytes, limit,
                       "Its largest uses are:\n" + uses + "Use smaller tiles or fewer num_stages.");
}

}  // namespace despina::backend
