// Who may give their CPU up. A yield can cost a whole time slice.
#include "faults/injector.hh"
#include "support/support.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/shared_threads.hh"

namespace {

template <typename Action>
std::int64_t yields_in(Action action) {
    const std::int64_t before = yields_so_far();
    action();
    return yields_so_far() - before;
}

void flood(const threadpool::Executor& where) {
    on_threads(4, [&where](std::size_t /*index*/) {
        for (int i = 0; i < 50'000; ++i) where.enqueue(nothing);
    });
}

}  // namespace

TEST_CASE("enqueue never yields, even where producers flood the queue together") {
    CHECK(yields_in(std::this_thread::yield) == 1);
    ThreadPool<> pool("W", 0);
    CHECK(yields_in([&pool] { flood(pool); }) == 0);
}

TEST_CASE("with Waiting::sleep no worker yields, on its own thread or a lent one") {
    threadpool::SharedThreads shared(4);
    for (threadpool::SharedThreads* const source : {&shared, decltype(&shared)()}) {
        threadpool::Options options = elastic(4);
        options.waiting = threadpool::Waiting::sleep;
        options.threads_from = source;
        ThreadPool<> pool("W{}", options);
        CHECK(yields_in([&] {
                  flood(pool);
                  flood(threadpool::limit(pool, 2));
                  threadpool::parallel_for(pool, 0, 100, [&options](int /*index*/) {
                      ThreadPool<> inner("I{}", options);
                      inner.enqueue(nothing);
                      inner.wait();
                  });
                  pool.wait();
              }) == 0);
    }
}
