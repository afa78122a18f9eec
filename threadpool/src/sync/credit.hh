#pragma once

#include <algorithm>
#include <cstdint>

namespace threadpool::detail {

// Whether a way of waiting has been finding work, about one time in four or more. While it has not,
// it is still tried now and then.
class Credit {
public:
    bool should_try() noexcept { return value_ > 0 || ++skipped_ % probe_period == 0; }

    void report(bool paid) noexcept { value_ = std::clamp(value_ + (paid ? 3 : -1), 0, most); }

private:
    static constexpr int most = 12;
    static constexpr std::uint32_t probe_period = 128;

    int value_ = 3;
    std::uint32_t skipped_ = 0;
};

}  // namespace threadpool::detail
