// For ThreadSanitizer builds. libstdc++ counts an exception's owners with atomics that the
// sanitizer does not see, so it would take the last owner's delete for a race. Here each release
// has a lock.
#include <mutex>

namespace {
std::recursive_mutex releases;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" {
void __real___cxa_end_catch();
void __wrap___cxa_end_catch() {
    const std::lock_guard lock(releases);
    __real___cxa_end_catch();
}

// std::exception_ptr's.
void __real__ZNSt15__exception_ptr13exception_ptr10_M_releaseEv(void* self);
void __wrap__ZNSt15__exception_ptr13exception_ptr10_M_releaseEv(void* self) {
    const std::lock_guard lock(releases);
    __real__ZNSt15__exception_ptr13exception_ptr10_M_releaseEv(self);
}
}
// NOLINTEND(bugprone-reserved-identifier)
