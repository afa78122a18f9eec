// FreeBSD, DragonFly, OpenBSD and NetBSD.

#include <pthread.h>

#include <thread>

#include "../base/require.hh"
#include "posix.hh"

namespace threadpool::detail::os {

std::shared_ptr<const Scheduling> choose_scheduling(const Options& options) {
    refuse_scheduling(options);
    require(!options.background, "background needs Linux, macOS or Windows");
    return nullptr;
}

void apply_scheduling(const Scheduling* /*scheduling*/, std::size_t /*index*/) noexcept {}

// choose_scheduling() has refused the option.
void enter_background_class() noexcept {}

void ThreadSettings::sharpen_timeouts() noexcept {}

std::size_t usable_cpus() noexcept {
    return std::thread::hardware_concurrency();
}

}  // namespace threadpool::detail::os
