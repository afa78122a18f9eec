// fork, exit, static initialisers, shared libraries and real limits. Each case that ends or maims
// its process runs in a child.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "support/support.hh"
#include "threadpool/inspector.hh"
#include "threadpool/limit.hh"
#include "threadpool/os/os.hh"
#include "threadpool/parallel.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"

namespace {

constexpr int success = 42;

int exit_code_of(pid_t child) {
    int status = 0;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

// `body` returns true, or ends the process with `success`.
template <typename Body>
bool holds_in_child(Body body) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child != 0) return exit_code_of(child) == success;
    alarm(60);  // The watchdog's thread is not inherited.
    _exit(body() ? success : 1);
}

bool new_pool_works() {
    ThreadPool<> pool("new{}", 1);
    return pool.async([] { return get_thread_name(); }).get() == "new0";
}

// Made before the library's own statics, since this file is linked first.
const struct Early {
    std::ptrdiff_t threads =
        std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    bool pool_worked = new_pool_works();
    std::uint64_t completed = threadpool::global_stats().completed;
} early;

// Destroyed after them.
struct Late {
    ~Late() {
        if (!named) return;
        _exit(get_thread_name(*named) == "gone" && new_pool_works() ? success : 1);
    }
    std::optional<std::thread::id> named;
} late;

}  // namespace

TEST_CASE("no thread starts by itself, and a pool in a static initialiser works and counts") {
    CHECK(early.threads == 1);
    CHECK(early.pool_worked);
    CHECK(early.completed == 1);
}

TEST_CASE("pools and names work during static destruction") {
    CHECK(holds_in_child([]() -> bool {
        static ThreadPool<> pool("gone", 1);
        late.named = pool.async(std::this_thread::get_id).get();
        pool.pause();
        pool.enqueue(nothing);
        std::exit(1);
    }));
}

TEST_CASE("exit() from a static pool's own task is prompt and clean") {
    CHECK(holds_in_child([]() -> bool {
        static ThreadPool<> pool("W", 3);
        pool.enqueue([] { std::exit(success); });
        for (;;) pause();
    }));
}

TEST_CASE("in a forked child an inherited pool refuses work, and the parent's goes on") {
    std::optional<ThreadPool<>> pool(std::in_place, "W", elastic(3));
    std::atomic<bool> done{false};
    std::atomic<std::uint64_t> runs{0};
    std::thread traffic([&] {  // So that forks catch each lock held.
        while (!done) {
            pool->async([&runs] { set_thread_name("busy"), ++runs; }).get();
            threadpool::global_stats();
        }
    });
    for (int i = 0; i < 100; ++i) {
        CHECK(holds_in_child([&pool] {
            const bool refused = !pool->enqueue(nothing) && !pool->try_enqueue(nothing);
            pool->clear();
            pool->wait();
            pool->end();
            const bool stopped = pool->finished() && pool->join();
            pool.reset();
            return refused && stopped && new_pool_works();
        }));
    }
    done = true;
    traffic.join();
    pool->wait();
    CHECK(pool->stats().completed == runs);
    CHECK(pool->stats().rejected == 0);
    CHECK(pool->async([] { return true; }).get());
}

TEST_CASE("in a forked child an inherited group fails at once, and loops run on the caller") {
    ThreadPool<> pool("W", 1);
    std::optional<threadpool::TaskGroup> group(pool);
    Latch started;
    Latch forked;
    group->run([&] { started.count_down(), forked.wait(); });
    started.wait();
    group->run(nothing);
    CHECK(holds_in_child([&group] { return group.reset(), true; }));
    CHECK(holds_in_child([&] {
        const auto fails = [](auto wait) { return !message_of<std::runtime_error>(wait).empty(); };
        group->run(nothing);
        group->cancel();
        int sum = 0;
        threadpool::parallel_for(pool, 0, 4, [&sum](int i) { sum += i; });
        threadpool::parallel_invoke(
            pool, [&sum] { sum += 10; }, [&sum] { sum += 20; });
        return sum == 36 && fails([&] { group->wait(); }) &&
               fails([&] { static_cast<void>(group->wait_for(1h)); });
    }));
    forked.count_down();
    group->wait();
}

TEST_CASE("a child forked inside parallel_invoke does not wait for the parent's workers") {
    ThreadPool<> pool("W", 1);
    Latch started;
    Latch forked;
    pid_t child = -1;
    const auto fork_here = [&] {
        started.wait();
        std::fflush(nullptr);
        child = fork();
        child == 0 ? static_cast<void>(alarm(60)) : forked.count_down();
    };
    const std::string error = message_of<std::runtime_error>([&] {
        threadpool::parallel_invoke(pool, fork_here, [&] { started.count_down(), forked.wait(); });
    });
    if (child == 0) _exit(error.empty() ? 1 : success);
    CHECK(error.empty());
    CHECK(exit_code_of(child) == success);
}

TEST_CASE("when a task forks and returns, the child runs none of the parent's tasks") {
    ThreadPool<> pool("W", 1);
    const pid_t parent = getpid();
    std::fflush(nullptr);
    pool.pause();
    auto child = pool.async([] {
        const pid_t forked = fork();
        if (forked == 0) std::atexit([] { _exit(success); });
        return forked;
    });
    pool.enqueue([parent] {
        if (getpid() != parent) _exit(1);
    });
    pool.resume();
    CHECK(exit_code_of(child.get()) == success);
}

TEST_CASE("a pool works inside a shared library, which can be loaded again") {
    for (int i = 0; i < 2; ++i) {
        void* library = dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL);
        REQUIRE(library);
        CHECK(reinterpret_cast<int (*)(int)>(dlsym(library, "sum_below"))(100) == 4950);
        CHECK(dlclose(library) == 0);
        CHECK(holds_in_child(new_pool_works));  // Its fork handlers have gone with it.
    }
}

TEST_CASE("a shared library that is unloaded leaves no key and no memory behind") {
    CHECK(holds_in_child([] {
        const auto use = [](int times) {
            for (int i = 0; i < times; ++i) {
                void* const library = dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL);
                if (!library || reinterpret_cast<int (*)(int)>(dlsym(library, "sum_below"))(3) != 3)
                    _exit(1);
                dlclose(library);
            }
            return mallinfo2().uordblks;
        };
        const std::size_t early_bytes = use(100);
        const std::size_t late_bytes = use(1100);
        return !dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_NOLOAD) &&
               late_bytes < early_bytes + 16 * 1100UL;
    }));
}

// It takes the place of the system's, for the whole program.
static std::atomic<bool> hides_cpu{false};
extern "C" int sched_getcpu() noexcept {
    unsigned cpu = 0;
    return hides_cpu || getcpu(&cpu, nullptr) != 0 ? -1 : static_cast<int>(cpu);
}

TEST_CASE("where the system has no CPU id, each thread keeps to a row of its own") {
    using threadpool::detail::os::current_cpu;
    hides_cpu = true;
    const int own = current_cpu();
    int other = -1;
    std::thread([&other] { other = current_cpu(); }).join();
    CHECK((own >= 0 && other == own + 1 && current_cpu() == own));
    CHECK(new_pool_works());
    hides_cpu = false;
}

TEST_CASE("under an address-space limit, an endless producer is refused") {
    for (const std::int64_t priorities : {1, 100}) {
        CHECK(holds_in_child([priorities] {
            ThreadPool<> pool("W", 2);
            Gate(pool, 2).open();
            pool.wait();
            pool.pause();
            rlim_t pages = 0;
            std::ifstream("/proc/self/statm") >> pages;
            const rlimit limit{pages * static_cast<rlim_t>(getpagesize()) + 50'000'000,
                               RLIM_INFINITY};
            if (setrlimit(RLIMIT_AS, &limit) != 0) return false;

            std::int64_t accepted = 0;
            std::atomic<std::int64_t> runs{0};
            while (pool.enqueue({accepted % priorities}, [&runs] { ++runs; })) ++accepted;
            pool.resume();
            pool.wait();
            return accepted > 100'000 && runs == accepted && pool.enqueue(nothing);
        }));
    }
}

TEST_CASE("a forked child can borrow from an inherited budget, and drop inherited strands") {
    auto shared = std::make_unique<threadpool::SharedThreads>(1);
    threadpool::Options options = elastic(1);
    options.threads_from = shared.get();
    auto pool = std::make_unique<ThreadPool<>>("old", options);
    threadpool::Executor serial = threadpool::strand(*pool);
    const Gate gate(serial);
    CHECK(holds_in_child([&] {
        const bool refused = !serial.enqueue(nothing);
        const bool worked = ThreadPool<>("new", options).async([] { return true; }).get();
        serial = {};
        pool.reset();
        shared.reset();
        return refused && worked;
    }));
    CHECK(holds_in_child([&shared] { return shared.reset(), true; }));
}

TEST_CASE("stack_size is stack that a task can use, beside large thread_locals") {
    static constexpr std::size_t size = std::size_t{256} * 1024;
    static thread_local std::array<volatile char, 4 * size> large;
    const auto fill_stack = [] {
        std::array<volatile char, size> buffer;
        for (std::size_t i = size; i != 0; i -= 512) buffer[i - 1] = large[i];
        return buffer[size - 1] == 0;
    };
    CHECK(holds_in_child([&fill_stack] {
        threadpool::SharedThreads shared(1, 1, size);
        threadpool::Options options = elastic(1);
        options.stack_size = size;
        const bool on_own_thread = ThreadPool<>("own", options).async(fill_stack).get();
        options.threads_from = &shared;
        return on_own_thread && ThreadPool<>("lent", options).async(fill_stack).get();
    }));
}

TEST_CASE("a Timers starts its thread at first use, and makes no context switch while idle") {
    const auto timer_threads = [] {
        std::vector<std::filesystem::path> found;
        for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
            std::string name;
            std::ifstream(task.path() / "comm") >> name;
            if (name == "timers") found.push_back(task.path());
        }
        return found;
    };
    const auto field = [](const std::filesystem::path& task, const std::string& key) {
        std::ifstream status(task / "status");
        std::string word;
        while (status >> word && word != key) {
        }
        status >> word;
        return word;
    };
    ThreadPool<> pool("W", 1);
    auto timers = std::make_unique<threadpool::Timers>();
    CHECK(timer_threads().empty());
    timers->after(pool, 1h, nothing);
    timers->sleep(pool, 0s).get();
    const std::filesystem::path thread = timer_threads().at(0);
    until([&] { return field(thread, "State:") == "S"; });
    const std::string switches = field(thread, "voluntary_ctxt_switches:");
    threadpool::Timers().sleep(pool, 200ms).get();
    CHECK(field(thread, "voluntary_ctxt_switches:") == switches);

    CHECK(holds_in_child([&] {
        const bool refused =
            !message_of<std::runtime_error>([&] { timers->after(pool, 0s, nothing); }).empty();
        timers.reset();
        return refused;
    }));
}

TEST_CASE("in a forked child an inherited inspector is empty, and a new one works") {
    ThreadPool<> pool("W", 1);
    auto inspector = std::make_unique<threadpool::Inspector>(pool);
    const Gate gate(pool);
    CHECK(holds_in_child([&inspector] {
        const bool was_empty = inspector->tasks().empty() && inspector->by_label().empty();
        ThreadPool<> own("own", 1);
        inspector = std::make_unique<threadpool::Inspector>(own);
        return was_empty && own.async(threadpool::current_task).get().has_value();
    }));
    CHECK(inspector->tasks().size() == 1);
}

TEST_CASE("a child can use the features that its parent's other threads were inside") {
    const auto use_features = [] {
        ThreadPool<> pool("W", 1);
        const threadpool::Inspector inspector(pool);
        const threadpool::Executor strand = threadpool::strand(pool);
        const threadpool::StopSource source;
        const auto nest = [&] { threadpool::spawn(strand.until(source.token()), nothing).get(); };
        for (int i = 0; i < 20; ++i) {
            auto first = threadpool::spawn(strand, nest);
            threadpool::spawn(pool, nothing).then(pool, nothing).cancel();
            static_cast<void>(inspector.report());
            first.get();
        }
        return source.request_stop();
    };
    CHECK(use_features());
    std::atomic<bool> is_over{false};
    std::thread other([&] {
        while (!is_over) use_features();
    });
    for (int i = 0; i < 100; ++i) CHECK(holds_in_child(use_features));
    is_over = true;
    other.join();
}

TEST_CASE("no thread that runs no task takes a signal that the program waits for") {
    CHECK(holds_in_child([] {
        threadpool::Options blocks = elastic(1);
        blocks.block_signals = true;
        ThreadPool<> pool("W", blocks);

        // These leave a timers' thread, a callbacks thread, an idle lent one and a cleanup thread.
        threadpool::Timers timers;
        Latch called;
        const threadpool::StopCallback callback(timers.stop_after(20ms).token(),
                                                [&called] { called.count_down(); });
        called.wait();
        timers.sleep(pool, 0s).then(pool, nothing).get();

        threadpool::SharedThreads shared(1);
        threadpool::Options borrows = elastic(1);
        borrows.threads_from = &shared;
        ThreadPool<>("B", borrows).enqueue(nothing);

        ThreadPool<> ending("E", elastic(1));
        Latch in_cleanup;
        Latch release;
        timers.after(ending, 1h, threadpool::or_else(nothing, [&] {
                         in_cleanup.count_down();
                         release.wait();
                     }));
        ending.end();
        in_cleanup.wait();

        sigset_t wanted;
        sigemptyset(&wanted);
        sigaddset(&wanted, SIGTERM);
        pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
        kill(getpid(), SIGTERM);
        int taken = 0;
        sigwait(&wanted, &taken);
        release.count_down();
        ending.join();
        return taken == SIGTERM;
    }));
}

TEST_CASE("every thread has 2 MB of stack, even where the system's default is less") {
    struct Measurer : Thread<Measurer> {
        static const char* name() { return "measurer"; }
        void operator()() {
            pthread_attr_t attributes;
            pthread_getattr_np(pthread_self(), &attributes);
            pthread_attr_getstacksize(&attributes, &bytes);
            pthread_attr_destroy(&attributes);
        }

        std::size_t bytes = 0;
    };
    CHECK(holds_in_child([] {
        pthread_attr_t small;
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, std::size_t{1024} * 1024);
        pthread_setattr_default_np(&small);

        Measurer on_thread;
        on_thread.run();
        on_thread.join();
        Measurer on_worker;
        ThreadPool<>("W", 1).async(std::ref(on_worker)).get();
        return std::min(on_thread.bytes, on_worker.bytes) >= std::size_t{2} * 1024 * 1024;
    }));
}

TEST_CASE("a forked child does not wait for a Thread that it has inherited") {
    struct Sleeper : Thread<Sleeper> {
        static const char* name() { return "sleeper"; }
        void operator()() const { release->wait(); }

        Latch* release = nullptr;
    };
    Latch release;
    std::optional<Sleeper> sleeper(std::in_place);
    sleeper->release = &release;
    sleeper->run();
    CHECK(holds_in_child([&sleeper] {
        const bool has_joined = sleeper->join(0s);
        sleeper.reset();
        return has_joined;
    }));
    release.count_down();
}

TEST_CASE("the thread of a Timers that has gone exits with its last deadline") {
    const auto threads = [] {
        return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    };
    CHECK(holds_in_child([&threads] {
        threadpool::Promise<void> promise;
        const auto future = threadpool::Timers().timeout(promise.future(), 1h);
        std::optional deadline = threadpool::Timers().stop_after(1h);
        const bool have_stayed = threads() == 3;
        promise.set_value();
        deadline.reset();
        until([&threads] { return threads() == 1; });
        return have_stayed;
    }));
}

TEST_CASE("a lent thread blocks signals again when it has gone back") {
    threadpool::SharedThreads shared(1);
    threadpool::Options options;
    options.threads_from = &shared;
    ThreadPool<> pool("W", options);
    const std::string id = std::to_string(pool.async(gettid).get());
    until([&id] {
        std::ifstream status("/proc/self/task/" + id + "/status");
        std::string word;
        std::uint64_t blocked = 0;
        while (status >> word && word != "SigBlk:") {
        }
        status >> std::hex >> blocked;
        return (blocked & std::uint64_t{1} << (SIGTERM - 1)) != 0;
    });
    CHECK(pool.async(gettid).get() == std::stoi(id));
}
