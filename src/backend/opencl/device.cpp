#include "backend/opencl/device.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "despina/error.h"
#include "support/environment.h"

namespace despina::backend::opencl {
namespace {

enum Property : uint16_t {
  kPlatformName = 0x0902,
  kType = 0x1000,
  kMostThreads = 0x1004,
  kAddressBits = 0x100d,
  kSingleConfig = 0x101b,
  kLocalBytes = 0x1023,
  kName = 0x102b,
  kExtensions = 0x1030,
  kSharedVirtualMemory = 0x1053,
  kLanguages = 0x105b,
  kSubgroupSizes = 0x4108,
};

constexpr uint64_t kGpu = 4;
constexpr uint64_t kAnyType = 0xffffffff;
constexpr uint64_t kCorrectlyRounded = 1 << 7;
constexpr size_t kMostListed = 32;

/// Asks a device, or a platform. Empty if it has no such property.
template <typename Container>
Container list_of(decltype(Api::device_info) ask, Handle id, Property which) {
  size_t size = 0;
  if (ask(id, which, 0, nullptr, &size) != 0) return {};
  Container items(size / sizeof(typename Container::value_type), 0);
  return ask(id, which, size, items.data(), nullptr) == 0 ? items : Container{};
}

std::string text_of(const Api& api, Handle id, Property which) {
  const auto ask = which < kType ? api.platform_info : api.device_info;
  const auto text = list_of<std::string>(ask, id, which);
  return text.substr(0, text.find('\0'));
}

uint64_t number_of(const Api& api, Handle id, Property which) {
  uint64_t number = 0;
  api.device_info(id, which, sizeof number, &number, nullptr);
  return number;
}

bool has_extension(const Api& api, Handle id, const std::string& name) {
  return (" " + text_of(api, id, kExtensions) + " ").find(" " + name + " ") != std::string::npos;
}

/// What the device lacks, or nothing.
std::string lack_of(const Api& api, Handle id) {
  if (text_of(api, id, kLanguages).find("SPIR-V_1.3") == std::string::npos) return "SPIR-V 1.3";
  if (number_of(api, id, kAddressBits) != 64) return "64-bit addresses";
  if (number_of(api, id, kSharedVirtualMemory) == 0) return "shared virtual memory";
  if (!has_extension(api, id, "cl_khr_subgroup_shuffle")) return "cl_khr_subgroup_shuffle";
  const auto sizes = list_of<std::vector<size_t>>(api.device_info, id, kSubgroupSizes);
  return std::ranges::count(sizes, 32) == 0 ? "sub-groups of 32" : "";
}

Api load_api() {
  const std::string named = support::environment("DESPINA_OPENCL");
  if (named == "none") throw ToolError("DESPINA_OPENCL is \"none\"");
  const std::string path = named.empty() ? "libOpenCL.so.1" : named;
  void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) {
    throw ToolError(
        std::string(dlerror()) +  // NOLINT(concurrency-mt-unsafe)
        ". Install an OpenCL loader and driver, or set DESPINA_OPENCL to a libOpenCL.so.1.");
  }
  const auto resolve = [&](const char* symbol) {
    void* const address = dlsym(library, symbol);
    if (address == nullptr) throw ToolError(path + " lacks " + symbol + ", which OpenCL 2.1 has");
    return address;
  };
  Api api;
#define DESPINA_RESOLVE(result, name, symbol, parameters) \
  api.name = reinterpret_cast<decltype(api.name)>(resolve(#symbol));
  DESPINA_OPENCL_FUNCTIONS(DESPINA_RESOLVE)
#undef DESPINA_RESOLVE
  return api;
}

Listing listing_of(const Api& api) {
  Listing listing;
  Dl_info loader{};
  if (dladdr(reinterpret_cast<void*>(api.platforms), &loader) != 0) {
    listing.loader = loader.dli_fname;
  }
  std::array<Handle, kMostListed> platforms{};
  api.platforms(kMostListed, platforms.data(), nullptr);
  for (Handle platform : platforms) {
    if (platform == nullptr) break;
    const std::string name = text_of(api, platform, kPlatformName);
    listing.platforms.push_back(name);
    std::array<Handle, kMostListed> ids{};
    api.devices(platform, kAnyType, kMostListed, ids.data(), nullptr);
    for (Handle id : ids) {
      if (id == nullptr) break;
      const bool is_gpu = (number_of(api, id, kType) & kGpu) != 0;
      listing.devices.push_back({id, text_of(api, id, kName), name, is_gpu, lack_of(api, id)});
    }
  }
  std::ranges::stable_partition(listing.devices, &ListedDevice::is_gpu);
  return listing;
}

Handle choose_device(const Api& api) {
  const std::vector<ListedDevice> devices = listing_of(api).devices;
  if (devices.empty()) throw ToolError("OpenCL lists no device; install a driver for one");
  const std::string wanted = support::environment("DESPINA_OPENCL_DEVICE");
  std::string losers;
  for (size_t index = 0; index < devices.size(); ++index) {
    const ListedDevice& each = devices[index];
    if (!wanted.empty() && wanted != std::to_string(index)) continue;
    if (each.lack.empty()) return each.id;
    losers.append("\n  ").append(each.name).append(" lacks ").append(each.lack);
  }
  if (!losers.empty()) throw ToolError("no OpenCL device is fit:" + losers);
  throw ToolError("DESPINA_OPENCL_DEVICE is \"" + wanted + "\", but the devices are 0 to " +
                  std::to_string(devices.size() - 1));
}

Device open_device() {
  // PoCL 7.1's default way of running a work-group gave wrong values for a valid kernel that mixes
  // shuffles and barriers. It has no option for this but the variable.
  setenv("POCL_WORK_GROUP_METHOD", "cbs", 0);  // NOLINT(concurrency-mt-unsafe)
  const Api api = load_api();
  Handle id = choose_device(api);
  Device device{
      .api = api,
      .id = id,
      .name = text_of(api, id, kName),
      .local_bytes = static_cast<int>(number_of(api, id, kLocalBytes)),
      .most_threads = static_cast<int>(number_of(api, id, kMostThreads)),
      .has_f64 = has_extension(api, id, "cl_khr_fp64"),
      .divides_exactly = (number_of(api, id, kSingleConfig) & kCorrectlyRounded) != 0,
  };
  Status status = 0;
  device.context = api.create_context(nullptr, 1, &id, nullptr, nullptr, &status);
  check(status, "open " + device.name);
  device.queue = api.create_queue(device.context, id, nullptr, &status);
  check(status, "make a queue on " + device.name);
  return device;
}

struct Outcome {
  Device device;
  std::string problem;
};

const Outcome& outcome() {
  static const Outcome opened = [] {
    try {
      return Outcome{open_device()};
    } catch (const ToolError& error) {
      return Outcome{.problem = error.what()};
    }
  }();
  return opened;
}

}  // namespace

Listing list_devices() {
  return listing_of(load_api());
}

const std::string& unavailable_reason() {
  return outcome().problem;
}

const Device& device() {
  if (!unavailable_reason().empty())
    throw ToolError("OpenCL cannot be used: " + unavailable_reason());
  return outcome().device;
}

void check(Status status, std::string_view action) {
  if (status == 0) return;
  throw ToolError("OpenCL could not " + std::string(action) + ": error " + std::to_string(status));
}

}  // namespace despina::backend::opencl
