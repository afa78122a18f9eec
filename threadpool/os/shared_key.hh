// A key for thread-specific data, which is given back to the system when nobody uses it.
#pragma once

#include <atomic>
#include <cstdint>
#include <system_error>

namespace threadpool::detail::os {

// A thread-specific key that exists only while it has users. A process has few, and a library that
// is unloaded must leave none behind. It takes no lock, so a fork() cannot catch it locked.
class SharedKey {
public:
    using Key = std::uint32_t;

    constexpr SharedKey(std::error_code (*create)(Key&) noexcept,
                        void (*destroy)(Key) noexcept) noexcept
        : create_(create), destroy_(destroy) {}

    std::error_code acquire() noexcept {
        for (std::uint64_t seen = state_.load();;) {
            if (seen >= one_user) {
                if (state_.compare_exchange_weak(seen, seen + one_user)) return {};
                continue;
            }
            Key made = 0;
            if (const std::error_code error = create_(made)) return error;
            if (state_.compare_exchange_strong(seen, one_user + made)) return {};
            destroy_(made);
        }
    }

    // These two are for a user.
    Key get() const noexcept { return static_cast<Key>(state_.load()); }
    void release() noexcept {
        const std::uint64_t before = state_.fetch_sub(one_user);
        if (before < 2 * one_user) destroy_(static_cast<Key>(before));
    }

    bool is_in_use() const noexcept { return state_.load() >= one_user; }

private:
    static constexpr std::uint64_t one_user = std::uint64_t{1} << 32U;

    std::error_code (*create_)(Key&) noexcept;
    void (*destroy_)(Key) noexcept;
    std::atomic<std::uint64_t> state_{0};  // The users, and the key.
};

}  // namespace threadpool::detail::os
