#include "compile/xla.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "backend/staging.h"
#include "compile/devices.h"
#include "despina/error.h"

namespace despina::compile::xla {
namespace {

// The start of each structure of XLA's c_api.h that is used. Within a major version of that
// interface, fields are only ever added at the end.

struct Extension {
  size_t size;
  int type;
  Extension* next;
};

struct Header {
  size_t size = 0;
  Extension* extension = nullptr;
};

struct Version : Header {
  int major;
  int minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct MetadataExtension : Extension {
  static constexpr int kType = 1;
  Metadata* metadata;
};

struct ErrorArguments : Header {
  const char* message;
  int code;
};

struct StreamArguments : Header {
  void* context;
  backend::Stream stream;
};

struct Api : Header {
  Version version;
  const void* internal;
  void* (*create_error)(ErrorArguments*);
  std::array<void*, 3> unused;
  void* (*get_stream)(StreamArguments*);
};

struct XlaBuffer : Header {
  int type;
  void* data;
};

struct Buffers : Header {
  int64_t count;
  int* types;
  XlaBuffer** items;
};

struct ScalarAttribute {
  int type;
  const int64_t* value;
};

struct Attributes : Header {
  int64_t count;
  int* types;
  void* names;
  ScalarAttribute** items;
};

struct Frame : Header {
  const Api* api;
  void* context;
  int stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
};

constexpr int kInternalError = 13;

struct Registry {
  std::mutex lock;
  std::map<int64_t, std::shared_ptr<const Call>> calls;
};

/// Never destroyed, since XLA's threads may outlive the program's statics.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

std::shared_ptr<const Call> call_in(const Frame& frame) {
  ensure(frame.attributes.count == 1, "a call from XLA has one attribute");
  const std::lock_guard guard(registry().lock);
  const auto found = registry().calls.find(*frame.attributes.items[0]->value);
  if (found != registry().calls.end()) return found->second;
  throw Error("this program holds a kernel that was not lowered in this process");
}

void* data_of(const Frame& frame, const Buffer& buffer) {
  const auto operands = static_cast<size_t>(frame.operands.count);
  if (buffer.index < operands) return frame.operands.items[buffer.index]->data;
  return frame.results.items[buffer.index - operands]->data;
}

void run(const Call& call, const Frame& frame, backend::Stream stream) {
  std::vector<uint64_t> words = call.words;
  std::vector<Storage> storage(words.size());
  std::vector<backend::StagedArgument> staged;
  int device = call.on_gpu ? gpu_driver().current_device() : backend::kHost;
  for (const Buffer& buffer : call.buffers) {
    if (buffer.bytes == 0) continue;
    void* data = data_of(frame, buffer);
    const auto address = reinterpret_cast<uintptr_t>(data);
    if (address % 16 != 0) throw Error("XLA gave a kernel a buffer that is not 16-byte aligned");
    if (call.on_gpu && staged.empty()) device = gpu_driver().owner_of(address).value_or(device);
    words[buffer.word] = address;
    storage[buffer.word] = {address, address + buffer.bytes};
    staged.push_back({buffer.word, buffer.index >= static_cast<size_t>(frame.operands.count)});
    if (buffer.zeroed && call.on_gpu) gpu_at(device).zero_on(stream, address, buffer.bytes);
    if (buffer.zeroed && !call.on_gpu) std::memset(data, 0, buffer.bytes);
  }
  if (std::ranges::min(call.grid) == 0) return;
  const backend::Launch launch{{call.grid, words, storage}, device, stream};
  if (call.kernel->runs_on_gpu() == call.on_gpu) {
    call.kernel->launch(launch);
  } else {
    backend::launch_on_copies(*call.kernel, launch,
                              gpu_at(call.on_gpu ? device : gpu_driver().current_device()), staged);
  }
}

std::string with_place(const SourceError& error) {
  if (error.frames.empty()) return error.what();
  return error.frames[0].file + ":" + std::to_string(error.frames[0].line) + ": " + error.what();
}

void* handle(Frame* frame) {
  if (frame->extension != nullptr && frame->extension->type == MetadataExtension::kType) {
    Metadata& metadata = *static_cast<MetadataExtension*>(frame->extension)->metadata;
    metadata.version = {{sizeof(Version)}, 0, frame->api->version.minor};
    metadata.traits = 0;
    return nullptr;
  }
  std::string message;
  try {
    const std::shared_ptr<const Call> call = call_in(*frame);
    StreamArguments stream{{sizeof stream}, frame->context, nullptr};
    if (void* error = call->on_gpu ? frame->api->get_stream(&stream) : nullptr) return error;
    run(*call, *frame, stream.stream);
    return nullptr;
  } catch (const SourceError& error) {
    message = with_place(error);
  } catch (const std::exception& error) {
    message = error.what();
  }
  ErrorArguments error{{sizeof error}, message.c_str(), kInternalError};
  return frame->api->create_error(&error);
}

}  // namespace

void register_call(int64_t id, Call call) {
  const std::lock_guard guard(registry().lock);
  registry().calls.try_emplace(id, std::make_shared<Call>(std::move(call)));
}

void* handler() {
  return reinterpret_cast<void*>(handle);
}

}  // namespace despina::compile::xla
