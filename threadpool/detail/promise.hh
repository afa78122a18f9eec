#pragma once

#include <exception>
#include <future>
#include <memory>
#include <type_traits>
#include <utility>

#include "arena.hh"
#include "immortal.hh"
#include "scope_exit.hh"

namespace threadpool::detail {

// Made once, on first use. Breaking a std::promise makes a new one inside a destructor, and so ends
// the process if memory has run out.
inline const std::exception_ptr& broken_promise() {
    static const Immortal<std::exception_ptr> error(
        std::make_exception_ptr(std::future_error(std::future_errc::broken_promise)));
    return error.value;
}

// A std::promise that needs no memory to be broken.
template <typename Result>
class Promise {
public:
    Promise() = default;
    Promise(Promise&& other) noexcept
        : if_dropped_(std::exchange(other.if_dropped_, nullptr)),
          promise_(std::move(other.promise_)) {}
    Promise& operator=(Promise&&) = delete;
    ~Promise() {
        if (if_dropped_) promise_.set_exception(*if_dropped_);
    }

    std::future<Result> get_future() { return promise_.get_future(); }

    template <typename Call>
    void keep_by_calling(Call& call) {
        std::exception_ptr error;
        try {
            if constexpr (std::is_void_v<Result>) {
                call();
                promise_.set_value();
            } else {
                promise_.set_value(call());
            }
        } catch (...) {
            error = caught_exception();
        }
        if_dropped_ = nullptr;
        if (error) promise_.set_exception(std::move(error));
    }

private:
    const std::exception_ptr* if_dropped_ = &broken_promise();  // Null once kept or moved from.
    std::promise<Result> promise_{std::allocator_arg, ArenaAllocator<char>()};
};

}  // namespace threadpool::detail
