#pragma once

#include <cstdint>
#include <new>

#include "../base/utility.hh"
#include "../sync/primitives.hh"
#include "shared_word.hh"

namespace threadpool::detail {

inline auto* SharedWord::operator->() const noexcept {
    static_assert(sizeof(Atomic<std::uintptr_t>) <= sizeof(storage_));
    return std::launder(reinterpret_cast<Atomic<std::uintptr_t>*>(storage_));
}

// A word that is not 0, and that no other running thread gets.
inline std::uintptr_t this_thread_word() noexcept {
    struct Identity {
        char unused = 0;
    };
    return as_word(&per_thread<Identity>());
}

}  // namespace threadpool::detail
