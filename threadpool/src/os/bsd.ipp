// FreeBSD, DragonFly, OpenBSD and NetBSD.

#include <pthread.h>
#ifndef __NetBSD__
#include <pthread_np.h>
#endif

#include <thread>

#include "posix.hh"
#include "require.hh"

namespace threadpool::detail::os {

std::shared_ptr<const Scheduling> choose_scheduling(const Options& options) {
    refuse_scheduling(options);
    return nullptr;
}

void apply_scheduling(const Scheduling* /*scheduling*/, std::size_t /*index*/) noexcept {}

void ThreadSettings::sharpen_timeouts() noexcept {}

void set_system_name(const std::string& name) noexcept {
#ifdef __NetBSD__
    pthread_setname_np(pthread_self(), "%s", const_cast<char*>(name.c_str()));
#else
    pthread_set_name_np(pthread_self(), name.c_str());
#endif
}

std::size_t usable_cpus() noexcept {
    return std::thread::hardware_concurrency();
}

}  // namespace threadpool::detail::os
