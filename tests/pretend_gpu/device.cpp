// What torch's C++ side asks of a device type before any operator runs, and page-locked memory.

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <cstdint>
#include <map>
#include <mutex>

namespace {

std::mutex lock;
std::map<uintptr_t, uintptr_t> pinned_ranges;  // From first byte to end.

}  // namespace

extern "C" void pin(uintptr_t start, size_t size) {
  std::lock_guard held(lock);
  pinned_ranges[start] = start + size;
}

extern "C" bool unpin(uintptr_t start) {
  std::lock_guard held(lock);
  return pinned_ranges.erase(start);
}

extern "C" bool is_pinned(uintptr_t address) {
  std::lock_guard held(lock);
  auto range = pinned_ranges.upper_bound(address);
  return range != pinned_ranges.begin() && address < (--range)->second;
}

namespace {

const c10::Device only_gpu(c10::kCUDA, 0);

struct PinnedAllocator : c10::Allocator {
  static void release(void* data) {
    unpin(reinterpret_cast<uintptr_t>(data));
    c10::free_cpu(data);
  }
  c10::DataPtr allocate(size_t size) override {
    void* data = c10::alloc_cpu(size);
    pin(reinterpret_cast<uintptr_t>(data), size);
    return {data, data, release, c10::Device(c10::kCPU)};
  }
  void copy_data(void* target, const void* source, size_t size) const override {
    default_copy_data(target, source, size);
  }
};

struct PretendHooks : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return false; }
  bool isPinnedPtr(const void* data) const override {
    return is_pinned(reinterpret_cast<uintptr_t>(data));
  }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static PinnedAllocator allocator;
    return &allocator;
  }
};

// Streams and events live on the Python side, so autograd's own have nothing to do.
struct OneDevice : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return only_gpu; }
  c10::Device exchangeDevice(c10::Device) const override { return only_gpu; }
  c10::Stream getDefaultStream(c10::Device) const override {
    return c10::Stream(c10::Stream::DEFAULT, only_gpu);
  }
  c10::Stream getStream(c10::Device device) const noexcept override {
    return getDefaultStream(device);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void block(void*, const c10::Stream&) const override {}
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
};

}  // namespace

extern "C" void add_device() {
  c10::impl::registerDeviceGuard(c10::kCUDA, new OneDevice);
  // Importing torch has already chosen its hooks for a build without CUDA: replace them in place.
  static_assert(sizeof(PretendHooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) PretendHooks;
}
