// A pool as an executor for Asio: Boost 1.74 or standalone 1.18, or later. See docs/futures.md.
//
// The two cannot always be included together, so this includes neither. It knows their types by
// their members.
#pragma once

#include <any>
#include <new>
#include <type_traits>
#include <utility>

#include "../threadpool.hh"
#include "detail/errors.hh"

namespace threadpool {

namespace detail {

template <typename Context, typename = void>
inline constexpr bool is_io_context = false;
template <typename Context>
inline constexpr bool is_io_context<Context, std::void_t<typename Context::executor_type>> = true;

// Converts to an execution_context, where Asio keeps services such as the one for strands. Handlers
// may use them until the process ends.
struct AsioContext {
    template <typename Context, typename = typename Context::service,
              typename = std::enable_if_t<!is_io_context<Context> && !std::is_const_v<Context>>>
    operator Context&() const {
        static auto* const context = new Context;
        return *context;
    }
};

template <typename Property>
using QueryResult = typename Property::polymorphic_query_result_type;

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
    template <typename Function, typename = detail::CarriedContext>
    void execute(Function&& function) const {
        const detail::SchedulerHandle& pool = scheduler_of(where_);
        detail::QueuedTask queued;
        const detail::Packed packed = detail::pack<std::decay_t<Function>>(
            pool, queued.task, std::forward<Function>(function));
        if (packed == detail::Packed::out_of_memory) detail::throw_error(std::bad_alloc());
        if (packed == detail::Packed::null) return;
        if (!pool.offer(where_.priority(), queued, detail::IfFull::overfill)) queued.task.destroy();
    }

    // For execution::context.
    template <typename Property,
              typename = std::enable_if_t<std::is_same_v<detail::QueryResult<Property>, std::any>>>
    detail::AsioContext query(Property /*context*/) const noexcept {
        return {};
    }

    // For execution::blocking.
    template <typename Property>
    static constexpr typename detail::QueryResult<Property>::never_t query(
        Property /*blocking*/) noexcept {
        return {};
    }

private:
    Executor where_;
};

}  // namespace threadpool
