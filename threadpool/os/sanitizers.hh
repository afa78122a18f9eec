// Tells the sanitizers what they cannot see for themselves. Without them, all of it is nothing.
#pragma once

#include <cstddef>

#ifdef __has_feature
#define THREADPOOL_DETAIL_HAS_FEATURE(feature) __has_feature(feature)
#else
#define THREADPOOL_DETAIL_HAS_FEATURE(feature) 0
#endif

#if defined(__GNUC__) && \
    (defined(__SANITIZE_ADDRESS__) || THREADPOOL_DETAIL_HAS_FEATURE(address_sanitizer))
#define THREADPOOL_DETAIL_ASAN
#include <sanitizer/asan_interface.h>
#endif

#if defined(__SANITIZE_THREAD__) || THREADPOOL_DETAIL_HAS_FEATURE(thread_sanitizer)
#define THREADPOOL_DETAIL_TSAN
#include <sanitizer/tsan_interface.h>
extern "C" {
void AnnotateIgnoreWritesBegin(const char* file, int line);
void AnnotateIgnoreWritesEnd(const char* file, int line);
}
#endif

namespace threadpool::detail::sanitizer {

#ifdef THREADPOOL_DETAIL_ASAN
inline void poison(void* start, std::size_t size) noexcept {
    __asan_poison_memory_region(start, size);
}
inline void unpoison(void* start, std::size_t size) noexcept {
    __asan_unpoison_memory_region(start, size);
}

// As far as the next byte that is poisoned, if that comes within `most`.
inline void poison_object(void* start, std::size_t most) noexcept {
    std::size_t size = 0;
    while (size < most && __asan_address_is_poisoned(static_cast<char*>(start) + size) == 0)
        size += 8;
    poison(start, size);
}

template <typename T>
__attribute__((no_sanitize_address)) T read_poisoned(const T* place) noexcept {
    return *place;
}
template <typename T>
__attribute__((no_sanitize_address)) void write_poisoned(T* place, T value) noexcept {
    *place = value;
}
#else
inline void poison(void* /*start*/, std::size_t /*size*/) noexcept {}
inline void unpoison(void* /*start*/, std::size_t /*size*/) noexcept {}
inline void poison_object(void* /*start*/, std::size_t /*most*/) noexcept {}

template <typename T>
T read_poisoned(const T* place) noexcept {
    return *place;
}
template <typename T>
void write_poisoned(T* place, T value) noexcept {
    *place = value;
}
#endif

// Round a call into code that synchronises with fences, which ThreadSanitizer does not follow. It
// ignores that code's accesses, and is told that a push comes before the pop that follows it.
class [[maybe_unused]] FencedCall {
public:
    FencedCall(const FencedCall&) = delete;
    FencedCall& operator=(const FencedCall&) = delete;

#ifdef THREADPOOL_DETAIL_TSAN
    FencedCall() noexcept {
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    }
    ~FencedCall() {
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    }

    static void before_push(void* pointer) noexcept {
        __tsan_release(pointer);
    }
    static void after_pop(void* pointer) noexcept {
        __tsan_acquire(pointer);
    }
#else
    FencedCall() noexcept = default;

    static void before_push(void* /*pointer*/) noexcept {}
    static void after_pop(void* /*pointer*/) noexcept {}
#endif
};

}  // namespace threadpool::detail::sanitizer
