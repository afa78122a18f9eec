#include "injector.hh"

#include <malloc.h>
#include <pthread.h>

#include <cerrno>
#include <cstdlib>
#include <new>

Resource memory;
Resource thread_starts;

namespace {

std::atomic<std::int64_t> bytes{0};
std::atomic<std::int64_t> yields{0};

thread_local std::atomic<bool> is_inside{false};

struct InsideAllocator {
    InsideAllocator() { is_inside = true; }
    InsideAllocator(const InsideAllocator&) = delete;
    InsideAllocator& operator=(const InsideAllocator&) = delete;
    ~InsideAllocator() { is_inside = false; }
};

std::int64_t size_of(void* block) {
    return static_cast<std::int64_t>(malloc_usable_size(block));
}

void* tracked(void* block) {
    bytes += size_of(block);
    return block;
}

void* or_throw(void* block) {
    if (!block) throw std::bad_alloc();
    return block;
}

}  // namespace

std::int64_t allocated_bytes() {
    return bytes;
}

bool is_in_allocator() {
    return is_inside;
}

std::int64_t yields_so_far() {
    return yields;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names
extern "C" {

void* __real_malloc(std::size_t size);
void __real_free(void* block);
int __real_pthread_create(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
int __real_sched_yield();

int __wrap_sched_yield() {
    yields.fetch_add(1, std::memory_order_relaxed);
    return __real_sched_yield();
}

void* __wrap_malloc(std::size_t size) {
    const InsideAllocator inside;
    return memory.grant() ? tracked(__real_malloc(size)) : nullptr;
}

void __wrap_free(void* block) {
    const InsideAllocator inside;
    bytes -= size_of(block);
    __real_free(block);
}

int __wrap_pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                          void* (*routine)(void*), void* argument) {
    return thread_starts.grant() ? __real_pthread_create(thread, attributes, routine, argument)
                                 : EAGAIN;
}
}
// NOLINTEND(bugprone-reserved-identifier)

void* operator new(std::size_t size) {
    return or_throw(__wrap_malloc(size));
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
    return __wrap_malloc(size);
}
void* operator new(std::size_t size, std::align_val_t alignment) {
    const InsideAllocator inside;
    const auto boundary = static_cast<std::size_t>(alignment);
    return or_throw(memory.grant() ? tracked(memalign(boundary, size)) : nullptr);
}
void operator delete(void* block) noexcept {
    __wrap_free(block);
}
void operator delete(void* block, std::size_t /*size*/) noexcept {
    __wrap_free(block);
}
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept {
    __wrap_free(block);
}
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
    __wrap_free(block);
}

// A sanitizer has its own of these, which do not call the ones above.
void* operator new[](std::size_t size) {
    return operator new(size);
}
void* operator new[](std::size_t size, const std::nothrow_t& tag) noexcept {
    return operator new(size, tag);
}
void operator delete[](void* block) noexcept {
    __wrap_free(block);
}
void operator delete[](void* block, std::size_t /*size*/) noexcept {
    __wrap_free(block);
}
