// macOS. It has no affinity, and no nice value for a thread.

#include <dlfcn.h>
#include <pthread.h>
#include <sys/resource.h>

#include <cstdint>
#include <thread>

#include "../base/require.hh"
#include "posix.hh"

namespace threadpool::detail::os {

std::shared_ptr<const Scheduling> choose_scheduling(const Options& options) {
    refuse_scheduling(options);
    return nullptr;
}

void apply_scheduling(const Scheduling* /*scheduling*/, std::size_t /*index*/) noexcept {}

void enter_background_class() noexcept {
    setpriority(PRIO_DARWIN_THREAD, 0, PRIO_DARWIN_BG);
}

void ThreadSettings::sharpen_timeouts() noexcept {}

// An image that has thread_locals is never unloaded.
void at_unload(void (* /*release*/)() noexcept) noexcept {}

// They are on the heap.
std::size_t thread_local_bytes() noexcept {
    return 0;
}

std::size_t usable_cpus() noexcept {
    return std::thread::hardware_concurrency();
}

// An offset from the image's start, for `atos -offset`.
CodePlace locate_in_module(const void* address) {
    const auto wanted = reinterpret_cast<std::uintptr_t>(address);
    Dl_info info{};
    if (dladdr(address, &info) == 0) return {"", wanted, ""};
    return {info.dli_fname, wanted - reinterpret_cast<std::uintptr_t>(info.dli_fbase), ""};
}

}  // namespace threadpool::detail::os
