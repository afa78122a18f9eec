// Runs libjxl on a pool: from outside it, and then from more of its tasks than it has workers. Each
// file must be the one that a single thread writes.
#include "libjxl.hh"

#include <cstdio>

int main() {
    constexpr std::uint32_t side = 300;
    ThreadPool<> pool("W{}", 2);
    const std::vector<std::uint8_t> expected = encode_pattern(side, nullptr, nullptr);
    const auto encode = [&] { return encode_pattern(side, run_jxl_on_pool, &pool) == expected; };

    bool is_right = !expected.empty() && encode() && pool.stats().submitted != 0;
    std::vector<std::future<bool>> nested(4);
    for (std::future<bool>& result : nested) result = pool.async(encode);
    for (std::future<bool>& result : nested) is_right = result.get() && is_right;
    std::puts(is_right ? "libjxl ran on the pool" : "libjxl went wrong");
    return is_right ? 0 : 1;
}
