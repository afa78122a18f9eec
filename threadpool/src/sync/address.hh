// A pointer as a number, for a word that holds more than pointers.
#pragma once

#include <cstdint>

namespace threadpool::detail {

template <typename T>
std::uintptr_t as_word(T* pointer) noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

template <typename T>
T* as_pointer(std::uintptr_t word) noexcept {
    return reinterpret_cast<T*>(word);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace threadpool::detail
