// Reports to the RaceDetector: the calls that -fsanitize=thread adds, free(), and real locks.
#include <malloc.h>
#include <pthread.h>

#include <utility>

#include "races.hh"

namespace {

using model::RaceDetector;
using Kind = RaceDetector::Kind;

model::ThreadClock clock_if_detecting() {
    return model::detects_races ? model::current_clock() : model::ThreadClock{};
}

// False outside a run.
[[gnu::always_inline]] inline bool report(const void* address, std::size_t size, Kind kind,
                                          const void* code) {
    const model::ThreadClock clock = clock_if_detecting();
    if (!clock.seen) return false;
    RaceDetector::instance().access(clock, reinterpret_cast<std::uintptr_t>(address), size, kind,
                                    code);
    return true;
}

void acquire(const void* object, int order = __ATOMIC_ACQUIRE) {
    const model::ThreadClock clock = clock_if_detecting();
    if (!clock.seen || order == __ATOMIC_RELAXED || order == __ATOMIC_RELEASE) return;
    RaceDetector::instance().acquire(clock, object);
}

void release(const void* object, int order = __ATOMIC_RELEASE) {
    const model::ThreadClock clock = clock_if_detecting();
    if (clock.seen && order >= __ATOMIC_RELEASE) RaceDetector::instance().release(clock, object);
}

// To the detector every atomic access is a read, so it races only with plain writes and free().
template <typename T>
T* synchronise(T* object, int as_load, int as_store, const void* code) {
    acquire(object, as_load);
    report(object, sizeof(T), Kind::read, code);
    release(object, as_store);
    return object;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the compiler's names
#define CALLER __builtin_return_address(0)

extern "C" {

void __libc_free(void* block);
int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
int __real_pthread_mutex_unlock(pthread_mutex_t* mutex);

void free(void* ptr) noexcept {
    if (!ptr || !report(ptr, malloc_usable_size(ptr), Kind::free, CALLER)) return __libc_free(ptr);
    RaceDetector::instance().free_after_run(ptr);
}

int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
    acquire(mutex);
    return __real_pthread_mutex_lock(mutex);
}
int __wrap_pthread_mutex_unlock(pthread_mutex_t* mutex) {
    release(mutex);
    return __real_pthread_mutex_unlock(mutex);
}

void __tsan_init() {}
void __tsan_func_entry(void* /*caller*/) {}
void __tsan_func_exit() {}
void __tsan_atomic_thread_fence(int /*order*/) {}
void __tsan_vptr_read(void** address) {
    report(address, sizeof(void*), Kind::read, CALLER);
}
void __tsan_vptr_update(void** address, void* value) {
    report(address, sizeof(void*), *address == value ? Kind::read : Kind::write, CALLER);
}
void __tsan_read_range(void* address, std::size_t size) {
    report(address, size, Kind::read, CALLER);
}
void __tsan_write_range(void* address, std::size_t size) {
    report(address, size, Kind::write, CALLER);
}

#define ACCESS(name, bytes, kind)                   \
    void __tsan_##name##bytes(void* address) {      \
        report(address, bytes, Kind::kind, CALLER); \
    }

#define ACCESSES(bytes)                 \
    ACCESS(read, bytes, read)           \
    ACCESS(write, bytes, write)         \
    ACCESS(unaligned_read, bytes, read) \
    ACCESS(unaligned_write, bytes, write)

#define MODIFY(bits, T, name, builtin)                                                      \
    T __tsan_atomic##bits##_##name(T* object, T value, int order) {                         \
        return builtin(synchronise(object, order, order, CALLER), value, __ATOMIC_SEQ_CST); \
    }

#define COMPARE_EXCHANGE(bits, T, name)                                                         \
    bool __tsan_atomic##bits##_##name(T* object, T* expected, T value, int order, int) {        \
        return __atomic_compare_exchange_n(synchronise(object, order, order, CALLER), expected, \
                                           value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);   \
    }

#define ATOMICS(bits, T)                                                                           \
    T __tsan_atomic##bits##_load(T* object, int order) {                                           \
        return __atomic_load_n(synchronise(object, order, 0, CALLER), __ATOMIC_SEQ_CST);           \
    }                                                                                              \
    void __tsan_atomic##bits##_store(T* object, T value, int order) {                              \
        __atomic_store_n(synchronise(object, 0, order, CALLER), value, __ATOMIC_SEQ_CST);          \
    }                                                                                              \
    T __tsan_atomic##bits##_compare_exchange_val(T* object, T expected, T value, int order, int) { \
        return __sync_val_compare_and_swap(synchronise(object, order, order, CALLER), expected,    \
                                           value);                                                 \
    }                                                                                              \
    MODIFY(bits, T, exchange, __atomic_exchange_n)                                                 \
    MODIFY(bits, T, fetch_add, __atomic_fetch_add)                                                 \
    MODIFY(bits, T, fetch_sub, __atomic_fetch_sub)                                                 \
    MODIFY(bits, T, fetch_or, __atomic_fetch_or)                                                   \
    COMPARE_EXCHANGE(bits, T, compare_exchange_strong)                                             \
    COMPARE_EXCHANGE(bits, T, compare_exchange_weak)

ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)
ATOMICS(8, std::uint8_t)
ATOMICS(32, std::uint32_t)
ATOMICS(64, std::uint64_t)
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
