// Boost.Asio's thread_pool: post, which takes a std::packaged_task and returns its future.
#include <utility>  // Boost 1.74 needs it first.

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/packaged_task.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>

#include "../later.hh"

namespace {

struct Pool : boost::asio::thread_pool {
    using thread_pool::thread_pool;

    template <typename Task>
    void post(Task task) {
        boost::asio::post(get_executor(), std::move(task));
    }
    template <typename Task>
    boost::asio::steady_timer at(bench::Clock::time_point time, Task task) {
        boost::asio::steady_timer timer(get_executor(), time);
        timer.async_wait([task](const boost::system::error_code& error) {
            if (!error) task();
        });
        return timer;
    }
    auto strand() {
        return [serial = boost::asio::make_strand(*this)](auto task) {
            boost::asio::post(serial, task);
        };
    }
    template <typename Task>
    auto async(Task task) {
        return boost::asio::post(get_executor(), std::packaged_task<decltype(task())()>(task));
    }
    void drain() {
        async([] {}).get();
    }

#ifdef BOOST_ASIO_HAS_CO_AWAIT
    // Naming the executor's type spares each frame the erased one.
    template <typename T>
    using Awaitable = boost::asio::awaitable<T, executor_type>;

    static Awaitable<int> one() {
        co_return 1;
    }

    int await_children(int count) {
        const auto parent = [count]() -> Awaitable<int> {
            int sum = 0;
            while (sum < count) sum += co_await one();
            co_return sum;
        };
        return co_spawn(get_executor(), parent(), boost::asio::use_future).get();
    }
    void hop(int count) {
        const auto hops = [this, count]() -> Awaitable<void> {
            for (int i = 0; i < count; ++i) {
                co_await boost::asio::post(get_executor(),
                                           boost::asio::use_awaitable_t<executor_type>());
            }
        };
        co_spawn(get_executor(), hops(), boost::asio::use_future).get();
    }
#endif
};

}  // namespace

int main(int argc, char** argv) {
    bench::Workloads<Pool> own{{"strand", bench::strand<Pool>}};
#ifdef BOOST_ASIO_HAS_CO_AWAIT
    own.insert({{"child_awaits", bench::child_awaits<Pool>}, {"hops", bench::hops<Pool>}});
#endif
    return bench::run<Pool>(argc, argv, bench::timer_workloads<Pool>(), own);
}
