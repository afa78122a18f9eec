// What tests of futures share.
#pragma once

#include <vector>

#include "support.hh"
#include "threadpool/future.hh"

// Whether the future is ready now, and has an `Error`.
template <typename Error, typename T>
bool has_failed_with(threadpool::Future<T>& future) {
    return future.ready() && !message_of<Error>([&future] { future.get(); }).empty();
}

template <typename T, typename... Rest>
std::vector<threadpool::Future<T>> futures_of(threadpool::Future<T> first, Rest... rest) {
    std::vector<threadpool::Future<T>> all;
    all.push_back(std::move(first));
    (all.push_back(std::move(rest)), ...);
    return all;
}

inline bool is_balanced(const threadpool::Stats& stats) {
    return stats.submitted == stats.completed + stats.discarded;
}
