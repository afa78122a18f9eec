// AsioExecutor, with Boost's Asio or the standalone one.
#include <utility>  // Boost 1.74 needs it first.

#ifdef TEST_boost_asio
#include <boost/asio.hpp>
namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
#else
#include <asio.hpp>
using ErrorCode = std::error_code;
#endif

#include "support/support.hh"
#include "threadpool/asio.hh"
#include "threadpool/limit.hh"

namespace {

using asio::ip::tcp;
using threadpool::AsioExecutor;

// Echoes until the client hangs up. Its handlers run in a strand on the pool.
class Session : public std::enable_shared_from_this<Session> {
public:
    Session(tcp::socket socket, ThreadPool<>& pool)
        : socket_(std::move(socket)), pool_(pool), strand_(asio::make_strand(AsioExecutor(pool))) {}

    void read() {
        const auto echo = [self = shared_from_this()](ErrorCode error, std::size_t size) {
            CHECK((self->pool_.worker_index() && self->strand_.running_in_this_thread()));
            if (!error) self->write(size);
        };
        socket_.async_read_some(asio::buffer(buffer_), asio::bind_executor(strand_, echo));
    }

private:
    void write(std::size_t size) {
        const auto go_on = [self = shared_from_this()](ErrorCode error, std::size_t /*size*/) {
            if (!error) self->read();
        };
        asio::async_write(socket_, asio::buffer(buffer_, size),
                          asio::bind_executor(strand_, go_on));
    }

    tcp::socket socket_;
    ThreadPool<>& pool_;
    asio::strand<AsioExecutor> strand_;
    std::array<char, 512> buffer_{};
};

#if defined(ASIO_HAS_CO_AWAIT) || defined(BOOST_ASIO_HAS_CO_AWAIT)
asio::awaitable<bool> is_on_pool_after_a_wait(asio::io_context& io, ThreadPool<>& pool) {
    asio::steady_timer timer(io, 1ms);
    co_await timer.async_wait(asio::use_awaitable);
    co_return pool.worker_index().has_value();
}
#endif

// An io_context, and a thread that runs it.
struct Reactor {
    ~Reactor() {
        io.stop();
        thread.join();
    }

    asio::io_context io;
    asio::executor_work_guard<asio::io_context::executor_type> work{io.get_executor()};
    std::thread thread{[this] { io.run(); }};
};

}  // namespace

TEST_CASE("post never waits on a full pool, and a stopped one destroys the handler") {
    static_assert(asio::execution::is_executor<AsioExecutor>::value);
    ThreadPool<> pool("A{}", elastic(1, 1));
    const AsioExecutor plain(pool);
    const AsioExecutor urgent(pool.executor().with(threadpool::Priority{-1}));
    CHECK((plain == AsioExecutor(pool) && plain != urgent));
    std::string order;
    Gate gate(pool);
    asio::post(plain, [&order, letter = std::make_unique<char>('b')] { order += *letter; });
    asio::dispatch(asio::any_io_executor(plain), [&order] { order += 'c'; });
    asio::post(AsioExecutor(threadpool::strand(pool)), [&order] { order += 'd'; });
    asio::defer(urgent, [&order] { order += 'a'; });
    gate.open();
    CHECK((pool.shutdown(1h) == 0 && order == "abcd"));

    const auto capture = std::make_shared<int>();
    asio::post(plain, task_holding(capture));
    CHECK((capture.use_count() == 1 && pool.stats().rejected == 1));
}

TEST_CASE("a strand goes on after clear, whatever the type of its executor") {
    ThreadPool<> pool("A{}", 1);
    const auto check = [&pool](const auto& executor) {
        const auto strand = asio::make_strand(executor);
        int runs = 0;
        pool.pause();
        asio::post(strand, [&runs] { ++runs; });
        asio::post(AsioExecutor(pool), [&runs] { runs += 1000; });
        pool.clear();
        for (int i = 0; i < 100; ++i) asio::post(strand, [&runs] { ++runs; });
        pool.resume();
        pool.wait();
        CHECK(runs == 101);
    };
    check(AsioExecutor(pool));
    check(AsioExecutor(threadpool::limit(pool, 1)));
    check(asio::any_io_executor(AsioExecutor(pool)));
}

TEST_CASE("handlers that own their strand are freed with the pool, and so are later ones") {
    auto pool = std::make_unique<ThreadPool<>>("A{}", 0);
    const AsioExecutor executor(*pool);
    const auto capture = std::make_shared<int>();
    const auto post_two = [&capture](const auto& strand) {
        for (int i = 0; i < 2; ++i) asio::post(strand, [strand, capture] {});
    };
    const auto idle = asio::make_strand(executor);
    post_two(asio::make_strand(executor));
    SUBCASE("join") {
        pool->finish();
        post_two(asio::make_strand(executor));
        pool->join();
    }
    SUBCASE("the destructor") {
        pool.reset();
    }
    CHECK(capture.use_count() == 1);
    post_two(idle);
    post_two(asio::make_strand(executor));
    CHECK(capture.use_count() == 1);
}

TEST_CASE("a strand may outlast its pool, and be assigned another pool's") {
    auto strand = asio::make_strand(AsioExecutor(ThreadPool<>("A{}", 1)));
    for (int i = 0; i < 3; ++i) strand = asio::make_strand(AsioExecutor(ThreadPool<>("A{}", 1)));
    auto pool = std::make_unique<ThreadPool<>>("A{}", 1);
    strand = asio::make_strand(AsioExecutor(*pool));
    Latch freed;
    pool->pause();
    asio::post(strand, [&] {
        asio::post(strand, [strand, last = on_destruction([&freed] { freed.count_down(); })] {});
        pool.reset();
    });
    pool->resume();
    freed.wait();
}

TEST_CASE("tracked work holds wait and end back, so two pools lose nothing between them") {
    for (int round = 0; round < 50; ++round) {
        ThreadPool<> front("F{}", 1);
        ThreadPool<> back("B{}", 1);
        const AsioExecutor to_front(front);
        const AsioExecutor to_back(back);
        bool is_answered = false;
        Latch is_ending;
        asio::post(to_front, [&] {
            asio::post(to_back, [&, guard = asio::make_work_guard(to_front)] {
                is_ending.wait();
                asio::post(to_front, [&is_answered] { is_answered = true; });
            });
        });
        if (round % 2 == 0) front.end();
        CHECK(!front.wait_for(100us));
        is_ending.count_down();
        round % 2 == 0 ? void(front.join()) : front.wait();
        REQUIRE(is_answered);
    }
}

TEST_CASE("end and join wait for an Asio timer that was made on the executor") {
    ThreadPool<> pool("A{}", 1);
    asio::steady_timer timer(AsioExecutor(pool), 1h);
    std::optional<ErrorCode> result;
    timer.async_wait([&result](ErrorCode error) { result = error; });
    pool.end();
    CHECK(!pool.join(1ms));
    timer.cancel();
    CHECK(pool.join());
    CHECK((result == ErrorCode(asio::error::operation_aborted)));
}

TEST_CASE("a type-erased executor can be asked to track work") {
    using asio::execution::outstanding_work;
    ThreadPool<> pool("A{}", 1);
    const asio::any_io_executor erased = AsioExecutor(pool);
    std::optional<asio::any_io_executor> tracked = asio::prefer(erased, outstanding_work.tracked);
    CHECK(!pool.wait_for(0s));
    tracked = asio::prefer(*tracked, outstanding_work.untracked);
    CHECK(pool.wait_for(0s));
}

TEST_CASE("a pool that leaves scope runs its handlers, and does not wait for tracked work") {
    int runs = 0;
    std::optional<ThreadPool<>> pool(std::in_place, "A{}", elastic(1));
    const auto guard = asio::make_work_guard(AsioExecutor(*pool));
    pool->pause();
    for (int i = 0; i < 10; ++i) asio::post(AsioExecutor(*pool), [&runs] { ++runs; });
    pool.reset();
    CHECK(runs == 10);
}

TEST_CASE("dispatch runs at once on a worker that has any limit's turn") {
    ThreadPool<> pool("A{}", 1);
    const AsioExecutor eager(pool);
    const AsioExecutor limited(threadpool::strand(pool));
    CHECK((!eager.running_in_this_thread() && asio::query(eager, asio::execution::occupancy) == 1));
    std::string order;
    asio::dispatch(eager, [&] {
        CHECK((eager.running_in_this_thread() && !limited.running_in_this_thread()));
        asio::post(eager, [&order] { order += 'd'; });
        asio::defer(eager, [&order] { order += 'e'; });
        asio::dispatch(limited, [&] {
            asio::dispatch(limited, [&order] { order += 'f'; });
            order += 'g';
        });
        asio::dispatch(eager, [&order] { order += 'a'; });
        asio::dispatch(asio::any_io_executor(eager), [&order] { order += 'b'; });
        order += 'c';
    });
    pool.wait();
    CHECK(order == "abcdefg");
}

TEST_CASE("an echo server's handlers run on the pool") {
    constexpr std::size_t clients = 4;
    Reactor reactor;
    ThreadPool<> pool("A{}", 3);
    tcp::acceptor acceptor(reactor.io, tcp::endpoint(asio::ip::address_v4::loopback(), 0));
    const tcp::endpoint server = acceptor.local_endpoint();
    Latch closed(clients);
    for (std::size_t i = 0; i < clients; ++i) {
        const auto serve = [&](ErrorCode error, tcp::socket socket) {
            CHECK((!error && pool.worker_index()));
            const auto close = [&closed](Session* session) { delete session, closed.count_down(); };
            std::shared_ptr<Session>(new Session(std::move(socket), pool), close)->read();
        };
        acceptor.async_accept(asio::bind_executor(AsioExecutor(pool), serve));
    }
    on_threads(clients, [&](std::size_t client) {
        tcp::socket socket(reactor.io);
        socket.connect(server);
        for (std::size_t round = 0; round < 50; ++round) {
            const std::string sent(1 + 10 * round, static_cast<char>('a' + client));
            std::string echoed(sent.size(), ' ');
            asio::write(socket, asio::buffer(sent));
            asio::read(socket, asio::buffer(echoed));
            CHECK(echoed == sent);
        }
    });
    closed.wait();
}

#if defined(ASIO_HAS_CO_AWAIT) || defined(BOOST_ASIO_HAS_CO_AWAIT)
static asio::awaitable<void> sleep_and_note(bool& has_woken) {
    asio::steady_timer timer(co_await asio::this_coro::executor, 5ms);
    co_await timer.async_wait(asio::use_awaitable);
    has_woken = true;
}

TEST_CASE("co_spawn runs a coroutine on the pool") {
    Reactor reactor;
    ThreadPool<> pool("A{}", 2);
    CHECK(asio::co_spawn(AsioExecutor(pool), is_on_pool_after_a_wait(reactor.io, pool),
                         asio::use_future)
              .get());
}

TEST_CASE("end and join wait for a coroutine that sleeps on the executor") {
    ThreadPool<> pool("A{}", 2);
    bool has_woken = false;
    asio::co_spawn(AsioExecutor(pool), sleep_and_note(has_woken), asio::detached);
    pool.end();
    CHECK(pool.join());
    CHECK(has_woken);
}
#endif

TEST_CASE("an executor tells Asio whether it may block, and whether it is tracked") {
    using asio::execution::blocking;
    using asio::execution::outstanding_work;
    ThreadPool<> pool("W", 1);
    const AsioExecutor full(pool);
    const AsioExecutor plain = asio::require(full, blocking.never);
    CHECK((asio::query(plain, blocking) == blocking.never));
    CHECK((asio::query(full, blocking) == blocking.possibly));
    CHECK((asio::query(full, outstanding_work) == outstanding_work.untracked));
    const auto tracked = asio::require(full, outstanding_work.tracked);
    CHECK((asio::query(tracked, outstanding_work) == outstanding_work.tracked));
}
