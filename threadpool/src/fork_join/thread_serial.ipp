#include <atomic>
#include <cstdint>

#include "../../per_thread.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

std::uint64_t thread_serial() noexcept {
    struct Serial {
        std::uint64_t value = 0;
    };
    static std::atomic<std::uint64_t> last{0};
    std::uint64_t& own = per_thread<Serial>().value;
    if (own == 0) own = last.fetch_add(1, std::memory_order_relaxed) + 1;
    return own;
}

}  // namespace threadpool::detail
