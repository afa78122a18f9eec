#pragma once

#include <cstddef>
#include <cstdint>

namespace threadpool::detail {

// An atomic word that only thread.cc operates on, so that the model checker sees it.
class SharedWord {
public:
    explicit SharedWord(std::uintptr_t value = 0) noexcept;
    SharedWord(const SharedWord&) = delete;
    SharedWord& operator=(const SharedWord&) = delete;
    ~SharedWord();

    auto* operator->() const noexcept;

private:
    alignas(std::uint64_t) mutable std::byte storage_[sizeof(std::uint64_t)];
};

}  // namespace threadpool::detail
