// A pool as an executor for Asio. See docs/futures.md.
//
// It serves the Asio that was included before it, Boost's or the standalone one. If neither was, it
// serves each that it finds.
#pragma once

#include <new>
#include <type_traits>
#include <utility>

#include "../threadpool.hh"

#if defined(BOOST_ASIO_DETAIL_CONFIG_HPP) || \
    (!defined(ASIO_DETAIL_CONFIG_HPP) && __has_include(<boost/asio/execution.hpp>))
#define THREADPOOL_DETAIL_BOOST_ASIO
#endif
#if defined(ASIO_DETAIL_CONFIG_HPP) || \
    (!defined(BOOST_ASIO_DETAIL_CONFIG_HPP) && __has_include(<asio/execution.hpp>))
#define THREADPOOL_DETAIL_STANDALONE_ASIO
#endif

#ifdef THREADPOOL_DETAIL_BOOST_ASIO
#include <boost/asio/execution.hpp>
#include <boost/asio/execution_context.hpp>
#endif
#ifdef THREADPOOL_DETAIL_STANDALONE_ASIO
#include <asio/execution.hpp>
#include <asio/execution_context.hpp>
#endif
#if !defined(THREADPOOL_DETAIL_BOOST_ASIO) && !defined(THREADPOOL_DETAIL_STANDALONE_ASIO)
#error threadpool/asio.hh needs Boost 1.74 or Asio 1.18, or later.
#endif

namespace threadpool {

namespace detail {

// Where Asio keeps its services, such as the one for strands. Handlers may use them until the
// process ends.
template <typename Context>
Context& asio_context() {
    static auto* const context = new Context;
    return *context;
}

}  // namespace detail

// For asio::post, make_strand, bind_executor and co_spawn. It never waits, and never runs a handler
// itself: it goes over a queue's bound, and a pool that has stopped destroys the handler.
class AsioExecutor {
public:
    explicit AsioExecutor(const Executor& where) noexcept : where_(where) {}

    friend bool operator==(const AsioExecutor& one, const AsioExecutor& other) noexcept {
        return one.where_ == other.where_;
    }
    friend bool operator!=(const AsioExecutor& one, const AsioExecutor& other) noexcept {
        return !(one == other);
    }

    // Throws std::bad_alloc.
    template <typename Function>
    void execute(Function&& function) const {
        const detail::SchedulerHandle& pool = scheduler_of(where_);
        detail::QueuedTask queued;
        const detail::Packed packed = detail::pack<std::decay_t<Function>>(
            pool, queued.task, std::forward<Function>(function));
        if (packed == detail::Packed::out_of_memory) throw std::bad_alloc();
        if (packed == detail::Packed::null) return;
        if (!pool.offer(where_.priority(), queued, detail::IfFull::overfill)) queued.task.destroy();
    }

#ifdef THREADPOOL_DETAIL_BOOST_ASIO
    boost::asio::execution_context& query(boost::asio::execution::context_t /*tag*/) const {
        return detail::asio_context<boost::asio::execution_context>();
    }
    static constexpr auto query(boost::asio::execution::blocking_t /*tag*/) noexcept {
        return boost::asio::execution::blocking_t::never_t();
    }
#endif
#ifdef THREADPOOL_DETAIL_STANDALONE_ASIO
    ::asio::execution_context& query(::asio::execution::context_t /*tag*/) const {
        return detail::asio_context<::asio::execution_context>();
    }
    static constexpr auto query(::asio::execution::blocking_t /*tag*/) noexcept {
        return ::asio::execution::blocking_t::never_t();
    }
#endif

private:
    Executor where_;
};

}  // namespace threadpool
