// The calls that -fsanitize=thread puts before each access, and those that the build renames.
#include <cstring>
#include <utility>

#include "memory.hh"

using namespace machine;

namespace {

template <typename T>
T atomic_load(const T* address) {
    take_turn();
    load(address);
    return *address;
}

// Nobody sees a release store before the stores that it publishes.
template <typename T>
void atomic_store(T* address, T value, int order) {
    if (order == __ATOMIC_SEQ_CST) {
        locked(address);
    } else {
        if (order != __ATOMIC_RELAXED) drain_stores();
        take_turn();
        store(address);
    }
    *address = value;
}

template <typename T>
bool compare_exchange(T* address, T* expected, T value) {
    locked(address);
    if (std::exchange(*expected, *address) != *address) return false;
    *address = value;
    return true;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the compiler's names
extern "C" {

void* machine_malloc(std::size_t size) {
    spend(cost().allocation);
    return std::malloc(size);
}
void* machine_new(std::size_t size) {
    return machine_malloc(size);
}
void* machine_memmove(void* to, const void* from, std::size_t size) {
    each_line(load, from, size);
    each_line(store, to, size);
    return std::memmove(to, from, size);
}

void __tsan_init() {}
void __tsan_vptr_update(void** address, void* /*value*/) {
    store(address);
}
void __tsan_read_range(void* address, std::size_t size) {
    each_line(load, address, size);
}
void __tsan_write_range(void* address, std::size_t size) {
    each_line(store, address, size);
}
void __tsan_atomic_signal_fence(int /*order*/) {}
void __tsan_atomic_thread_fence(int order) {
    if (order != __ATOMIC_SEQ_CST) return;
    drain_stores();
    spend(cost().locked);
}

#define PLAIN(bytes)                          \
    void __tsan_read##bytes(void* address) {  \
        load(address);                        \
    }                                         \
    void __tsan_write##bytes(void* address) { \
        store(address);                       \
    }

#define UPDATE(bits, T, name, result)                           \
    T __tsan_atomic##bits##_##name(T* address, T value, int) {  \
        locked(address);                                        \
        return std::exchange(*address, static_cast<T>(result)); \
    }

#define COMPARE(bits, T, name)                                                      \
    bool __tsan_atomic##bits##_##name(T* address, T* expected, T value, int, int) { \
        return compare_exchange(address, expected, value);                          \
    }

#define ATOMIC(bits, T)                                                \
    T __tsan_atomic##bits##_load(T* address, int) {                    \
        return atomic_load(address);                                   \
    }                                                                  \
    void __tsan_atomic##bits##_store(T* address, T value, int order) { \
        atomic_store(address, value, order);                           \
    }                                                                  \
    UPDATE(bits, T, exchange, value)                                   \
    UPDATE(bits, T, fetch_add, *address + value)                       \
    UPDATE(bits, T, fetch_sub, *address - value)                       \
    UPDATE(bits, T, fetch_or, *address | value)                        \
    UPDATE(bits, T, fetch_and, *address& value)                        \
    UPDATE(bits, T, fetch_xor, *address ^ value)                       \
    COMPARE(bits, T, compare_exchange_strong)                          \
    COMPARE(bits, T, compare_exchange_weak)

PLAIN(1)
PLAIN(2)
PLAIN(4)
PLAIN(8)
PLAIN(16)
ATOMIC(8, std::uint8_t)
ATOMIC(16, std::uint16_t)
ATOMIC(32, std::uint32_t)
ATOMIC(64, std::uint64_t)
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
