#pragma once

#include <future>
#include <memory>
#include <utility>

// For pools that have no futures of their own. Their tasks must be copyable or const.
template <typename Pool, typename Task>
auto post_packaged(Pool& pool, Task task) {
    auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto future = packaged->get_future();
    pool.post([packaged = std::move(packaged)] { (*packaged)(); });
    return future;
}
