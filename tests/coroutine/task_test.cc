#include "threadpool/task.hh"
#include "threadpool/blocking.hh"
#include "threadpool/testing.hh"

#include "support/futures.hh"
#include "threadpool/inspector.hh"
#include "threadpool/label.hh"
#include "threadpool/limit.hh"
#include "threadpool/timers.hh"

namespace {

using threadpool::Cancelled;
using threadpool::Executor;
using threadpool::Future;
using threadpool::Promise;
using threadpool::spawn;
using threadpool::Task;

// A frame that has one shows in its use count.
using Capture = std::shared_ptr<int>;

Task<int> count_down_from(int depth) {
    if (depth == 0) co_return 0;
    co_return 1 + co_await count_down_from(depth - 1);
}

Task<> set(Capture capture) {
    ++*capture;
    co_return;
}

Task<> fail_with(std::exception_ptr error) {
    std::rethrow_exception(error);
    co_return;
}

// It counts each Cancelled, and then lets it pass.
Task<> await_and_count(Future<void> awaited, Capture cancels) {
    try {
        co_await awaited;
    } catch (const Cancelled&) {
        ++*cancels;
        throw;
    }
}

// Another library's awaitable. It leaves its handle in `out`.
struct Handed {
    bool await_ready() const noexcept { return false; }
    void await_suspend(std::coroutine_handle<> handle) const { out->set_value(handle); }
    int await_resume() const noexcept { return 7; }

    std::promise<std::coroutine_handle<>>* out;
};

}  // namespace

// g++ 11 and 12 would destroy the lambda twice if it were made inside the co_await.
TEST_CASE("a Task awaits a named future whose function has captures, and each is destroyed once") {
    ThreadPool<> pool("T{}", 1);
    const auto capture = std::make_shared<int>(7);
    const auto add = [&]() -> Task<std::size_t> {
        const std::string name(100, 'x');
        Future<std::size_t> length = spawn(pool, [name, capture] { return name.size(); });
        co_return co_await length;
    };
    CHECK(spawn(pool, add).get() == 100);
    pool.wait();
    CHECK(capture.use_count() == 1);
}

TEST_CASE("a Task starts only when it is spawned or awaited, and once") {
    ThreadPool<> pool("T{}", 1);
    const auto capture = std::make_shared<int>();
    static_cast<void>(set(capture));
    Task<> task = set(capture);
    CHECK((*capture == 0 && capture.use_count() == 2));
    spawn(pool, std::move(task)).get();
    CHECK((*capture == 1 && capture.use_count() == 1));
    CHECK(future_error_of([&pool] { spawn(pool, Task<>()); }) == std::future_errc::no_state);
    const auto twice = [&]() -> Task<> {
        Task<> child = set(capture);
        co_await child;
        co_await child;
    };
    CHECK(future_error_of([&] { spawn(pool, twice).get(); }) == std::future_errc::no_state);
    CHECK(*capture == 2);
}

TEST_CASE(
    "a Task gives a move-only value, a reference or an exception, and keeps a lambda's captures") {
    ThreadPool<> pool("T{}", 1);
    int target = 0;
    const auto refer = [](int& to) -> Task<int&> { co_return to; };
    pool.pause();
    auto result = spawn(
        pool,
        [&, own = std::make_unique<int>(6)](int factor) -> Task<std::unique_ptr<int>> {
            co_await threadpool::schedule(pool);
            co_await refer(target) = 1;
            co_return std::make_unique<int>(*own * factor);
        },
        7);
    pool.resume();
    CHECK((*result.get() == 42 && target == 1 && &spawn(pool, refer(target)).get() == &target));
    CHECK_THROWS_AS(spawn(pool, fail_with(std::make_exception_ptr(Boom()))).get(), Boom);
    CHECK(pool.stats().failed == 0);
}

TEST_CASE("children take no trip through the queue, and no stack") {
    on_small_stack([](ThreadPool<>& pool) {
        const auto loop = []() -> Task<int> {
            int sum = co_await count_down_from(long_chain);
            for (int i = 0; i < long_chain; ++i) sum += co_await count_down_from(1);
            co_return sum;
        };
        CHECK(spawn(pool, loop()).get() == 2 * long_chain);
        CHECK(pool.stats().submitted == 2);
    });
}

// It is shorter than `long_chain`, which takes many gigabytes under GCC's ThreadSanitizer.
TEST_CASE("a chain of Tasks that await each other needs no stack to end") {
    static constexpr int links = 2000;
    on_small_stack([](ThreadPool<>& /*outer*/) {
        for (const bool cancels : {true, false}) {
            ThreadPool<> pool("T{}", 1);
            const auto count = std::make_shared<int>();
            Promise<void> never;
            Future<void> last = never.future();
            for (int i = 0; i < links; ++i)
                last = spawn(pool, await_and_count(std::move(last), count));
            pool.wait();
            cancels ? last.cancel() : void(pool.shutdown(0s));
            CHECK_THROWS_AS(last.get(), Cancelled);
            CHECK(*count == links);
        }
    });
}

TEST_CASE("Tasks on a strand never overlap, whatever they await") {
    ThreadPool<> pool("T{}", 4);
    ThreadPool<> other("O{}", 2);
    threadpool::Timers timers;
    const Executor serial = threadpool::strand(pool).with(threadpool::Priority{-1});
    struct ToOther : std::suspend_always {
        void await_suspend(std::coroutine_handle<> handle) const {
            to->enqueue([handle] { handle.resume(); });
        }
        ThreadPool<>* to;
    };
    std::atomic<int> inside{0};
    int sections = 0;
    const auto section = [&] {
        CHECK((++inside == 1 && pool.worker_index()));
        ++sections;
        std::this_thread::yield();
        --inside;
    };
    const auto child = [&]() -> Task<> { co_await spawn(other, nothing), section(); };
    const auto body = [&]() -> Task<> {
        for (int i = 0; i < 20; ++i) {
            co_await timers.sleep(other, 10us), section();
            co_await child(), section();
            co_await spawn(other, nothing).share(), section();
            co_await ToOther{{}, &other}, section();
        }
        const Executor own = co_await threadpool::current_executor();
        CHECK(own == serial);
    };
    std::vector<Future<void>> all(16);
    for (Future<void>& one : all) one = spawn(serial, body());
    when_all(std::move(all)).get();
    CHECK(sections == 1600);
}

TEST_CASE("another library's awaiter may decline, transfer, throw, or be made by an operator") {
    ThreadPool<> pool("T{}", 1);
    struct Declines : std::suspend_always {
        bool await_suspend(std::coroutine_handle<> /*handle*/) const { return false; }
    };
    struct Transfers : std::suspend_always {
        std::coroutine_handle<> await_suspend(std::coroutine_handle<> handle) const {
            return handle;
        }
    };
    struct Throws : std::suspend_always {
        void await_suspend(std::coroutine_handle<> /*handle*/) const { throw Boom(); }
    };
    struct Makes {
        Declines operator co_await() const { return {}; }
    };
    int steps = 0;
    const auto body = [&steps]() -> Task<> {
        co_await Declines(), ++steps;
        co_await Transfers(), ++steps;
        co_await Makes(), ++steps;
        co_await std::suspend_never(), ++steps;
        co_await Throws(), ++steps;
    };
    CHECK_THROWS_AS(spawn(pool, body).get(), Boom);
    CHECK(steps == 4);
}

TEST_CASE("schedule moves the whole Task for good, or throws where it is") {
    ThreadPool<> first("A{}", 1);
    ThreadPool<> second("B{}", 1);
    const auto move = [](const Executor& to) -> Task<> { co_await threadpool::schedule(to); };
    Promise<void> event;
    auto done = spawn(first, [&]() -> Task<> {
        const Executor nowhere;
        bool is_refused = false;
        try {
            co_await move(nowhere);
        } catch (const std::runtime_error&) {
            is_refused = true;
        }
        CHECK((is_refused && first.worker_index()));
        co_await move(second);
        co_await event.future();
        CHECK(second.worker_index());
    });
    CHECK((first.shutdown(1h) == 0 && !first.finished()));
    second.end();
    event.set_value();
    CHECK(second.join());
    done.get();
}

TEST_CASE("a Task keeps its pool alive, with the sleeps that it sets") {
    ThreadPool<> pool("T{}", 2);
    threadpool::Timers timers;
    std::atomic<int> done{0};
    for (int i = 0; i < 50; ++i) {
        spawn(pool, [&]() -> Task<> {
            co_await timers.sleep(pool, 5ms);
            co_await timers.sleep(pool, 1ms).then(pool, [&done] { ++done; });
        });
    }
    CHECK((pool.shutdown(1h) == 0 && done == 50 && !pool.finished()));
    const auto capture = std::make_shared<int>();
    Future<void> refused = spawn(pool, set(capture));
    CHECK((has_failed_with<std::runtime_error>(refused) && capture.use_count() == 1));
    CHECK((*capture == 0 && pool.stats().rejected == 1));
}

TEST_CASE("shutdown's deadline cancels suspended Tasks, and counts each once") {
    ThreadPool<> pool("T{}", 1);
    threadpool::Timers timers;
    const auto cancels = std::make_shared<int>();
    std::vector<Future<void>> all(50);
    for (Future<void>& one : all) {
        one = spawn(pool,
                    [&]() -> Task<> { co_await await_and_count(timers.sleep(pool, 1h), cancels); });
    }
    pool.wait();
    CHECK((pool.shutdown(1ms) == 50 && *cancels == 50 && cancels.use_count() == 1));
    for (Future<void>& one : all) CHECK(has_failed_with<Cancelled>(one));
    CHECK((is_balanced(pool.stats()) && pool.stats().failed == 0));
}

TEST_CASE("whatever cancels a Task cancels what it awaits, and its frame is destroyed") {
    auto pool = std::make_unique<ThreadPool<>>("T{}", 1);
    threadpool::Timers timers;
    const threadpool::StopSource source;
    const auto cancels = std::make_shared<int>();
    Promise<void> never;
    Future<void> future = spawn(threadpool::strand(*pool).until(source.token()),
                                await_and_count(never.future(), cancels));
    pool->wait();
    SUBCASE("its future") {
        future.cancel();
    }
    SUBCASE("its token") {
        source.request_stop();
    }
    SUBCASE("finish, with nobody to join") {
        pool->finish();
    }
    SUBCASE("the destructor") {
        pool.reset();
        CHECK(future.ready());
    }
    SUBCASE("a timeout") {
        future = timers.timeout(std::move(future), 0s);
        until([&cancels] { return cancels.use_count() == 1; });
        pool->wait();
    }
    CHECK_THROWS_AS(future.get(), Cancelled);
    CHECK((*cancels == 1 && cancels.use_count() == 1 && never.stop_token().stop_requested()));
}

TEST_CASE("a cancelled Task unwinds on its executor, and every later co_await throws") {
    ThreadPool<> pool("T{}", 1);
    for (const bool clears : {false, true}) {
        std::array<Promise<void>, 2> events;
        const auto capture = std::make_shared<int>();
        int throws = 0;
        Future<void> future = spawn(pool, [&]() -> Task<> {
            for (int way = 0; way < 5; ++way) {
                try {
                    if (way < 2) co_await events[static_cast<std::size_t>(way)].future();
                    if (way == 2) co_await set(capture);
                    if (way == 3) co_await threadpool::schedule(pool);
                    if (way == 4) co_await std::suspend_always();
                } catch (const Cancelled&) {
                    throws += pool.worker_index() ? 1 : 0;
                }
            }
        });
        pool.wait();
        pool.pause();
        clears ? (events[0].set_value(), pool.clear()) : future.cancel();
        CHECK(!future.ready());
        pool.resume();
        CHECK(message_of<Cancelled>([&future] { future.get(); }).empty() == clears);
        CHECK(throws == (clears ? 4 : 5));  // There the first value had come.
        CHECK((*capture == 0 && events[1].stop_token().stop_requested()));
    }
}

TEST_CASE("a Task that is cancelled or dropped before it starts never does") {
    ThreadPool<> pool("T{}", 0);
    const auto capture = std::make_shared<int>();
    const threadpool::StopSource source;
    std::array futures{spawn(pool, set(capture)), spawn(pool.until(source.token()), set(capture)),
                       Future<void>()};
    futures[0].cancel();
    source.request_stop();
    futures[2] = spawn(pool.until(source.token()), set(capture));
    for (Future<void>& future : futures) CHECK(has_failed_with<Cancelled>(future));
    futures[0] = spawn(pool, set(capture));
    pool.clear();
    CHECK(has_failed_with<std::future_error>(futures[0]));
    CHECK((*capture == 0 && capture.use_count() == 1 && pool.stats().discarded == 4));
}

TEST_CASE("a wait of another library's outlasts a cancel and the pool, and may be destroyed") {
    for (const int way : {0, 1, 2}) {
        auto pool = std::make_unique<ThreadPool<>>("T{}", 1);
        std::promise<std::coroutine_handle<>> handed;
        auto handle = handed.get_future();
        Future<int> future =
            spawn(*pool, [&]() -> Task<int> { co_return co_await Handed{&handed}; });
        pool->wait();
        if (way == 0) future.cancel();
        if (way == 1) pool.reset();
        CHECK(!future.ready());
        if (way == 2) {
            handle.get().destroy();
            CHECK_THROWS_AS(future.get(), std::future_error);
        } else {
            handle.get().resume();
            CHECK_THROWS_AS(future.get(), Cancelled);
        }
    }
}

TEST_CASE("an exception that nobody reads is reported, and its owner's cancel is not") {
    threadpool::Options options = elastic(1);
    std::atomic<int> reports{0};
    options.on_exception = [&reports](const std::exception_ptr& /*error*/) { ++reports; };
    ThreadPool<> pool("T{}", options);
    pool.pause();
    spawn(pool, fail_with(std::make_exception_ptr(Boom())));
    spawn(pool, fail_with(std::make_exception_ptr(threadpool::TimedOut())));
    const threadpool::StopSource source;
    spawn(pool.until(source.token()), [&source]() -> Task<> {
        source.request_stop();
        co_await std::suspend_always();
    });
    Future<void> kept = spawn(pool, fail_with(std::make_exception_ptr(Boom())));
    pool.resume();
    pool.wait();
    CHECK((reports == 2 && pool.stats().failed == 2));
    kept = {};
    CHECK((reports == 3 && pool.stats().failed == 3));

    threadpool::Timers timers;
    const auto passed_on = [&] {
        auto failed = spawn(pool, fail_with(std::make_exception_ptr(Boom()))).then(pool, nothing);
        return when_any(futures_of(when_all(futures_of(timers.timeout(std::move(failed), 1h)))));
    };
    CHECK_THROWS_AS(passed_on().get(), Boom);
    passed_on().wait();
    pool.wait();
    CHECK(reports == 4);

    spawn(pool, fail_with(std::make_exception_ptr(Cancelled())));
    pool.wait();
    CHECK(reports == 5);
}

TEST_CASE("the only worker may wait for a Task, even on its own strand") {
    ThreadPool<> pool("T{}", 1);
    threadpool::Timers timers;
    for (const Executor& where : {pool.executor(), threadpool::strand(pool)}) {
        const auto body = [&]() -> Task<int> {
            co_await threadpool::schedule(where);
            co_await timers.sleep(where, 1ms);
            co_return co_await spawn(where, count_down_from(6)) *
                co_await spawn(where, [] { return 7; });
        };
        CHECK(where.async([&] { return spawn(where, body).get(); }).get() == 42);
    }
}

TEST_CASE("a Task keeps its label and its priority after a wait") {
    ThreadPool<> pool("T{}", 1);
    const threadpool::Inspector inspector(pool);
    Promise<void> event;
    std::string order;
    {
        const threadpool::Label label("request");
        spawn(pool.executor().with(threadpool::Priority{-1}), [&]() -> Task<> {
            co_await event.future();
            order += 'a';
        });
    }
    pool.wait();
    pool.pause();
    pool.enqueue([&order] { order += 'b'; });
    event.set_value();
    const std::vector<threadpool::TaskInfo> tasks = inspector.tasks();
    CHECK(std::count_if(tasks.begin(), tasks.end(),
                        [](const auto& task) { return task.label == "request"; }) == 1);
    pool.resume();
    pool.wait();
    CHECK(order == "ab");
}

namespace {

// Its result is in the frame of whoever resumes it, and is gone when that call returns.
struct Handover : std::suspend_always {
    struct Slot {
        void resume_with(std::string text) {
            auto result = std::make_unique<std::string>(std::move(text));
            current = result.get();
            waiter.resume();
            current = nullptr;
        }

        std::coroutine_handle<> waiter;
        std::string* current = nullptr;
    };

    void await_suspend(std::coroutine_handle<> waiter) const { slot->waiter = waiter; }
    std::string&& await_resume() const {
        if (!slot->current || slot->current->empty()) throw Boom{};
        return std::move(*slot->current);
    }

    Slot* slot;
};

threadpool::Task<std::string> take_handover(Handover::Slot& slot) {
    co_return co_await Handover{{}, &slot};
}

template <typename Awaited>
threadpool::Task<> note_each_await(Awaited awaited, std::string& log) {
    log += std::to_string(co_await std::move(awaited));
    threadpool::Promise<int> ready;
    ready.set_value(0);
    log += std::to_string(co_await ready.future());
}

}  // namespace

TEST_CASE("another library's await_resume is called inside its resume()") {
    threadpool::ManualPool pool;
    Handover::Slot slot;
    auto result = threadpool::spawn(pool, take_handover(slot));
    pool.run_until_idle();
    slot.resume_with("a text that is too long for a short string");
    CHECK(result.get() == "a text that is too long for a short string");

    result = threadpool::spawn(pool, take_handover(slot));
    pool.run_until_idle();
    slot.resume_with("");
    CHECK_THROWS_AS(result.get(), Boom);
}

TEST_CASE("a value that came before a Task was cancelled is delivered, and the next await throws") {
    ThreadPool<> pool("W", 1);
    threadpool::Timers timers;
    const threadpool::StopSource source;
    const threadpool::Executor where = pool.until(source.token());
    threadpool::Promise<int> promise;
    std::string log;
    threadpool::Future<void> result =
        threadpool::spawn(where, note_each_await(promise.future(), log));
    pool.wait();
    Gate gate(pool);
    promise.set_value(7);
    SUBCASE("by a timeout") {
        result = timers.timeout(std::move(result), 1us);
        result.wait();
    }
    SUBCASE("by a call") {
        result.cancel();
    }
    SUBCASE("by a token") {
        source.request_stop();
    }
    gate.open();
    CHECK_THROWS_AS(result.get(), threadpool::Cancelled);
    pool.wait();
    CHECK(log == "7");
    CHECK(pool.stats().failed == 0);
}

TEST_CASE("a co_await that suspends ends a Blocking scope") {
    ThreadPool<> first("A{}", elastic(1));
    ThreadPool<> second("B{}", elastic(1));
    const auto hop = [](threadpool::Executor to) -> threadpool::Task<> {
        const threadpool::Blocking blocking;
        co_await threadpool::schedule(to);
    };
    threadpool::spawn(first, hop(second)).get();

    // Each pool still gives a blocked worker a spare, and gives none otherwise.
    for (ThreadPool<>* pool : {&first, &second}) {
        const auto wait_for_another = [pool] {
            std::future<void> other = pool->async(nothing);
            const threadpool::Blocking blocking;
            other.get();
        };
        pool->async(wait_for_another).get();
        pool->wait();
        const Gate gate(*pool);
        CHECK(pool->async(nothing).wait_for(1ms) == std::future_status::timeout);
    }
}
