// Boost.Asio's thread_pool: post, which takes a std::packaged_task and returns its future.
#include <boost/asio/packaged_task.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>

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
};

}  // namespace

int main(int argc, char** argv) {
    return bench::run<Pool>(argc, argv, bench::timer_workloads<Pool>(),
                            bench::Workloads<Pool>{{"strand", bench::strand<Pool>}});
}
