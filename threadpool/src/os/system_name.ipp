// Gives the calling thread the name that the system shows, on every system but Windows.
//
// The macros of config.h say which call to use. Where they name none, the system's usual call is
// used, so that a missing or foreign config.h costs no names.

#include <pthread.h>

#include <string>

#include "os.hh"

// A macro that is defined as 0 counts as missing.
#if defined(HAVE_PTHREAD_SETNAME_NP) && (HAVE_PTHREAD_SETNAME_NP + 0)
#elif defined(HAVE_PTHREAD_SET_NAME_NP) && (HAVE_PTHREAD_SET_NAME_NP + 0)
#define THREADPOOL_DETAIL_USE_SET_NAME_NP
#elif defined(__FreeBSD__) || defined(__DragonFly__) || defined(__OpenBSD__)
#define THREADPOOL_DETAIL_USE_SET_NAME_NP
#endif

#if (defined(HAVE_PTHREAD_NP_H) || defined(THREADPOOL_DETAIL_USE_SET_NAME_NP) || \
     defined(__FreeBSD__)) &&                                                    \
    __has_include(<pthread_np.h>)
#include <pthread_np.h>
#endif

namespace threadpool::detail::os {

void set_system_name(const std::string& name) noexcept {
#if defined(THREADPOOL_DETAIL_USE_SET_NAME_NP)
    pthread_set_name_np(pthread_self(), name.c_str());
#elif defined(__APPLE__)
    pthread_setname_np(name.c_str());
#elif defined(__NetBSD__)
    pthread_setname_np(pthread_self(), "%s", const_cast<char*>(name.c_str()));
#else
    pthread_setname_np(pthread_self(), name.c_str());
#endif
}

}  // namespace threadpool::detail::os
