#pragma once

#include <cstdint>
#include <new>

#include "../../detail/async/future_state.hh"
#include "../sync/address.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

inline auto* SharedWord::operator->() const noexcept {
    static_assert(sizeof(Atomic<std::uintptr_t>) <= sizeof(storage_));
    return std::launder(reinterpret_cast<Atomic<std::uintptr_t>*>(storage_));
}

}  // namespace threadpool::detail
