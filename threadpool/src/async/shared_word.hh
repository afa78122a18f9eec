#pragma once

#include <cstdint>
#include <new>

#include "../../detail/async/future_state.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

inline auto* SharedWord::operator->() const noexcept {
    static_assert(sizeof(Atomic<std::uintptr_t>) <= sizeof(storage_));
    return std::launder(reinterpret_cast<Atomic<std::uintptr_t>*>(storage_));
}

template <typename T>
std::uintptr_t as_word(T* pointer) noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

template <typename T>
T* as_pointer(std::uintptr_t word) noexcept {
    return reinterpret_cast<T*>(word);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace threadpool::detail
