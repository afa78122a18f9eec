// What is behind AsioExecutor.
#pragma once

#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "../base/errors.hh"
#include "../executor.hh"
#include "../pool/submit.hh"
#include "../stop/pending_work.hh"

namespace threadpool::detail {

// What AsioExecutor needs of the pool.

// It goes over a queue's bound, and is accepted while the pool is ending. If it is false, the
// handler is still the caller's.
bool offer_handler(const Executor& where, QueuedTask& handler) noexcept;

// Whether the calling thread is one of the pool's workers, and has the permits of any limit.
bool is_running_on(const Executor& where) noexcept;

// It holds wait() and end() back. Throws std::bad_alloc.
KeepAlive track_work(const Executor& where);

// Asio's types, as far as they can be known by their members.

template <typename Context, typename = void>
inline constexpr bool is_io_context = false;
template <typename Context>
inline constexpr bool is_io_context<Context, std::void_t<typename Context::executor_type>> = true;

// A pool's execution_context, where Asio keeps services such as the one for strands. Shutting it
// down destroys the handlers that those hold.
template <typename Context>
class ContextService final : public Service, public Context {
public:
    // An executor of no pool gets a context that lasts until the process ends.
    static Context& of(const Executor& where) {
        static char key;
        const auto make = []() -> std::unique_ptr<Service> {
            return std::make_unique<ContextService>();
        };
        if (Service* const own = service_of(scheduler_of(where), &key, make))
            return *static_cast<ContextService*>(own);
        static auto* const of_no_pool = new Context;
        return *of_no_pool;
    }

private:
    void shut_down() noexcept override { this->shutdown(); }
};

// It converts to an execution_context.
struct AsioContext {
    template <typename Context, typename = typename Context::service,
              typename = std::enable_if_t<!is_io_context<Context> && !std::is_const_v<Context>>>
    operator Context&() const {
        return ContextService<Context>::of(where);
    }

    Executor where;
};

template <typename Property>
using QueryResult = typename Property::polymorphic_query_result_type;

// Each of these is well-formed only for that property, and those that stand for its values.
template <typename Property>
using IfBlocking =
    std::conditional_t<true, QueryResult<Property>, typename QueryResult<Property>::never_t>;
template <typename Property>
using IfWork =
    std::conditional_t<true, QueryResult<Property>, typename QueryResult<Property>::tracked_t>;

// Whether the function is a strand's, which runs that strand's handlers. One whose type has been
// erased may be.
template <typename Function, typename = void>
inline constexpr bool may_run_strand =
    std::is_constructible_v<Function, void (*)(), std::allocator<void>>;
template <typename Function>
inline constexpr bool may_run_strand<Function, std::void_t<typename Function::on_invoker_exit>> =
    true;

template <typename Function, typename = CarriedContext>
void post_handler(const Executor& where, Function&& function);

// A strand whose function is destroyed never runs a handler again. So if clear() drops this, it is
// submitted once more.
template <typename Function, typename = CarriedContext>
struct StrandTask {
    template <typename Source>
    StrandTask(const Executor& executor, Source&& source)
        : where(executor), function(std::forward<Source>(source)) {}
    StrandTask(const StrandTask&) = delete;
    StrandTask& operator=(const StrandTask&) = delete;
    ~StrandTask() {
        if (!is_queued || where.finished() || scheduler_of(where).is_stopped()) return;
        THREADPOOL_DETAIL_TRY {
            detail::post_handler(where, std::move(function));
        }
        THREADPOOL_DETAIL_CATCH(...) {
            report_caught_exception(THREADPOOL_DETAIL_LOG_HOOK);
        }
    }

    void operator()() {
        is_queued = false;
        function();
    }

    Executor where;
    Function function;
    bool is_queued = true;
};

template <typename Function, typename>
void post_handler(const Executor& where, Function&& function) {
    using Handler = std::decay_t<Function>;
    QueuedTask queued;
    if constexpr (may_run_strand<Handler>) {
        // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the function may own `where`
        const Executor kept = where;
        auto* const task = queued.task.emplace<WithContext<StrandTask<Handler>>>(
            scheduler_of(kept), kept, std::forward<Function>(function));
        if (!task) detail::throw_error(std::bad_alloc());
        if (offer_handler(kept, queued)) return;
        detail::without_context(*task).is_queued = false;
        queued.task.destroy();
        shut_services_down_again(scheduler_of(kept));
    } else {
        const Packed packed = detail::pack<Handler>(scheduler_of(where), queued.task,
                                                    std::forward<Function>(function));
        if (packed == Packed::out_of_memory) detail::throw_error(std::bad_alloc());
        if (packed == Packed::task && !offer_handler(where, queued)) queued.task.destroy();
    }
}

}  // namespace threadpool::detail
