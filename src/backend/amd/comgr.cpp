#include "backend/amd/comgr.h"

#include <dlfcn.h>

#include <array>
#include <memory>

#include "despina/error.h"
#include "target/amd.h"

namespace despina::backend::amd {
namespace {

// As in amd_comgr.h, where a handle is a struct of one 64-bit word.

using Handle = void*;
using Status = int;
enum DataKind : uint8_t { kSource = 1, kLog = 5, kExecutable = 8 };

/// The enumerators that version 3 numbered anew.
struct Numbers {
  int llvm_language;
  int source_to_executable;
};
constexpr Numbers kVersion2 = {5, 0x11};
constexpr Numbers kVersion3 = {4, 0xE};

// (name without "amd_comgr_", parameters...)
#define DESPINA_COMGR_FUNCTIONS(X)                             \
  X(get_version, size_t*, size_t*)                             \
  X(get_isa_count, size_t*)                                    \
  X(get_isa_name, size_t, const char**)                        \
  X(create_data, int, Handle*)                                 \
  X(release_data, Handle)                                      \
  X(set_data, Handle, size_t, const char*)                     \
  X(set_data_name, Handle, const char*)                        \
  X(get_data, Handle, size_t*, char*)                          \
  X(create_data_set, Handle*)                                  \
  X(destroy_data_set, Handle)                                  \
  X(data_set_add, Handle, Handle)                              \
  X(action_data_get_data, Handle, int, size_t, Handle*)        \
  X(create_action_info, Handle*)                               \
  X(destroy_action_info, Handle)                               \
  X(action_info_set_isa_name, Handle, const char*)             \
  X(action_info_set_language, Handle, int)                     \
  X(action_info_set_logging, Handle, bool)                     \
  X(action_info_set_option_list, Handle, const char**, size_t) \
  X(do_action, int, Handle, Handle, Handle)

using Owned = std::unique_ptr<void, Status (*)(Handle)>;

class Comgr {
 public:
  Comgr(const std::string& path, std::string_view processor)
      : path_(path), isa_("amdgcn-amd-amdhsa--" + std::string(processor)) {
    void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw ToolError("cannot load " + path + ": " + dlerror());
#define DESPINA_BIND(name, ...)                                                \
  name = reinterpret_cast<decltype(name)>(dlsym(library, "amd_comgr_" #name)); \
  if (name == nullptr) throw ToolError(path + " was built without amd_comgr_" #name);
    DESPINA_COMGR_FUNCTIONS(DESPINA_BIND)
#undef DESPINA_BIND
    link_device_library_ = reinterpret_cast<decltype(link_device_library_)>(
        dlsym(library, "amd_comgr_action_info_set_device_lib_linking"));
    size_t major = 0;
    size_t minor = 0;
    get_version(&major, &minor);
    numbers_ = major < 3 ? kVersion2 : kVersion3;
    if (!knows_isa()) {
      throw ToolError(path + " (comgr " + std::to_string(major) + "." + std::to_string(minor) +
                      ") does not know " + std::string(processor) + ", which needs ROCm " +
                      std::string(amd_processor(processor).oldest_rocm) + " or later");
    }
  }

  std::string compile(std::string_view text, LlvmOutput output) const {
    Handle settings = nullptr;
    check(create_action_info(&settings));
    const Owned owner(settings, destroy_action_info);
    check(action_info_set_isa_name(settings, isa_.c_str()));
    check(action_info_set_language(settings, numbers_.llvm_language));
    check(action_info_set_logging(settings, true));
    if (link_device_library_ != nullptr) check(link_device_library_(settings, true));
    // The flags go to clang. Of the actions that add the device library, only the one that goes all
    // the way does so for LLVM IR, and for a listing it is stopped early.
    std::array flags = {"-O3", "-mcode-object-version=4",
                        output == LlvmOutput::Listing ? "-S" : "-Wl,--no-undefined"};
    check(action_info_set_option_list(settings, flags.data(), flags.size()));

    const Owned results = new_set();
    const Owned sources = set_of(kSource, "kernel.ll", text);
    if (do_action(numbers_.source_to_executable, settings, sources.get(), results.get()) != 0) {
      throw ToolError(path_ + " could not compile the kernel:\n" + first_of(results, kLog));
    }
    return first_of(results, kExecutable);
  }

 private:
  void check(Status status) const {
    if (status != 0) throw ToolError(path_ + " failed with status " + std::to_string(status));
  }

  bool knows_isa() const {
    size_t count = 0;
    check(get_isa_count(&count));
    for (size_t index = 0; index < count; ++index) {
      const char* name = nullptr;
      check(get_isa_name(index, &name));
      if (name == isa_) return true;
    }
    return false;
  }

  Owned new_set() const {
    Handle set = nullptr;
    check(create_data_set(&set));
    return {set, destroy_data_set};
  }

  Owned set_of(DataKind kind, const char* name, std::string_view bytes) const {
    Handle data = nullptr;
    check(create_data(kind, &data));
    const Owned owner(data, release_data);
    check(set_data(data, bytes.size(), bytes.data()));
    check(set_data_name(data, name));
    Owned set = new_set();
    check(data_set_add(set.get(), data));
    return set;
  }

  std::string first_of(const Owned& set, DataKind kind) const {
    Handle data = nullptr;
    check(action_data_get_data(set.get(), kind, 0, &data));
    const Owned owner(data, release_data);
    size_t size = 0;
    check(get_data(data, &size, nullptr));
    std::string bytes(size, '\0');
    check(get_data(data, &size, bytes.data()));
    return bytes;
  }

  std::string path_;
  std::string isa_;
  Numbers numbers_{};
  Status (*link_device_library_)(Handle, bool) = nullptr;  ///< Before 2.9 it is always linked.
#define DESPINA_DECLARE(name, ...) Status (*name)(__VA_ARGS__) = nullptr;
  DESPINA_COMGR_FUNCTIONS(DESPINA_DECLARE)
#undef DESPINA_DECLARE
};

}  // namespace

std::string compile_with_comgr(const std::string& library, std::string_view text,
                               std::string_view processor, LlvmOutput output) {
  return Comgr(library, processor).compile(text, output);
}

}  // namespace despina::backend::amd
