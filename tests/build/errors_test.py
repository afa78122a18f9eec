"""What a user is told after a mistake."""
import os
import re
import signal
from typing import Iterable

from scratch import CXX, ROOT, ScratchTest

NO_ARGUMENTS = "a task must be callable with no arguments"
WRONG_ARGUMENTS = "the function cannot be called with these arguments"
ONE_ELEMENT = "must take one index or element"
TOTAL = "combine must take a total and a value"
TRUNCATES = "would truncate the values"
NARROW_COMBINE = "combine would truncate a total or a value"
HIDDEN_COPY = "pass std::ref"
UNCOVERED = "which the wait would not cover"
USES_UP = "uses its futures up"
NOT_FUTURES = "when_all takes Futures"
THEN = "then's function must take the future's value"
NEVER_STARTS = "which would never start; pass the function to spawn"
MISTAKES = {
    "pool.enqueue(42)": NO_ARGUMENTS,
    "pool.enqueue([](int) {})": NO_ARGUMENTS,
    "pool.try_enqueue(4.2)": NO_ARGUMENTS,
    "pool.enqueue_bulk(\"ab\", 2)": NO_ARGUMENTS,
    "pool.executor().enqueue([](long) {})": NO_ARGUMENTS,
    "threadpool::TaskGroup(pool).run(42L)": NO_ARGUMENTS,
    "threadpool::Timers().after(pool, 1s, 42U)": NO_ARGUMENTS,
    "threadpool::parallel_invoke(pool, [] {}, [](int) {})": NO_ARGUMENTS,
    "pool.async([](int) {}, \"text\")": WRONG_ARGUMENTS,
    "pool.async([](int) {})": WRONG_ARGUMENTS,
    "pool.package([] {}, 1)": WRONG_ARGUMENTS,
    "pool.enqueue(move_only)": "cannot be copied",
    "pool.async([](auto&&) {}, move_only, 1)": WRONG_ARGUMENTS,
    "pool.async([](int, auto&&) {}, 1, move_only)": "cannot be copied",
    "pointers.enqueue([] {})": "does not convert to this pool's TaskType",
    "threadpool::Graph().add([](char) {})": NO_ARGUMENTS,
    "threadpool::parallel_for(pool, 0, 9, [] {})": ONE_ELEMENT,
    "threadpool::parallel_for(pool, terms, [](const char*) {})": ONE_ELEMENT,
    "threadpool::parallel_reduce(pool, 0, 9, 0, [] { return 1; }, std::plus<>())": ONE_ELEMENT,
    "threadpool::parallel_for(pool, std::list<int>(), [](int) {})": "random-access iterators",
    "threadpool::parallel_for(pool, 0.0, 1.0, [](double) {})": "random-access iterators",
    "threadpool::parallel_scan(pool, terms, std::back_inserter(terms), 0.0, std::plus<>())":
        "random-access iterators",
    "threadpool::parallel_for_chunks(pool, 0, 9, [](int) {})": "must take (begin, end)",
    "threadpool::parallel_reduce(pool, terms, 0.0, half, [](double) {})": TOTAL,
    "threadpool::parallel_reduce(pool, terms, 0.0, half, [](double, double) {})": TOTAL,
    "threadpool::parallel_reduce(pool, terms, 0.0, [](double) {}, std::plus<>())": TOTAL,
    "threadpool::parallel_reduce(pool, terms, 0, half, std::plus<>())": TRUNCATES,
    "threadpool::parallel_reduce_chunks(pool, 0, 9, 0, [](int, int) { return 1LL; }, std::plus<>())":
        TRUNCATES,
    "threadpool::parallel_scan(pool, terms, terms.begin(), 0, std::plus<>())": TRUNCATES,
    "threadpool::parallel_find_if(pool, terms, [](double) {})": "must return a bool",
    "threadpool::parallel_stable_sort(pool, terms, half)": "must take two elements",
    "threadpool::parallel_pipeline(pool, 1, [] { return 1; }, half)": "return a std::optional",
    "threadpool::parallel_pipeline(pool, 1, source, half, [](char*) {})": "of the one before",
    "threadpool::parallel_pipeline(pool, 1, source, [](int) {}, half)": "only a pipeline's last",
    "threadpool::parallel_reduce(pool, wide, 0, itself, std::plus<>())": TRUNCATES,
    "threadpool::parallel_reduce(pool, terms, 0.0F, half, std::plus<>())": TRUNCATES,
    "threadpool::parallel_reduce(pool, 0U, 9U, 0, itself, std::plus<>())": TRUNCATES,
    "threadpool::parallel_reduce(pool, 0, 9, 0LL, itself, [](long long a, int b) { return a + b; })":
        NARROW_COMBINE,
    "threadpool::parallel_reduce(pool, 0, 9, 0LL, itself, [](auto a, const int& b) { return a + b; })":
        NARROW_COMBINE,
    "threadpool::parallel_reduce(pool, 0, 9, 0LL, itself, [](int a, long long b) { return a + b; })":
        NARROW_COMBINE,
    "threadpool::parallel_reduce(pool, 0, 9, 0LL, itself, [](auto a, auto b) { return int(a + b); })":
        NARROW_COMBINE,
    "threadpool::parallel_reduce(pool, wide, 0, itself, std::plus<int>())": NARROW_COMBINE,
    "threadpool::parallel_reduce(pool, terms, 0.0, half, std::ref(add_float))": NARROW_COMBINE,
    "threadpool::parallel_reduce_chunks(pool, 0, 9, 0.0, std::minus<double>(), add_float)":
        NARROW_COMBINE,
    "threadpool::parallel_scan(pool, wide, wide.begin(), 0LL, std::multiplies<int>())":
        NARROW_COMBINE,
    "threadpool::parallel_scan(pool, wide, (int*)nullptr, 0LL, std::plus<>())":
        "a scan's output would truncate",
    "pool.async([](int&) {}, number)": HIDDEN_COPY,
    "pool.package([](auto&) {}, number)": HIDDEN_COPY,
    "threadpool::spawn(pool, [](int&) {}, number)": HIDDEN_COPY,
    "threadpool::spawn(pool, [](int) {})": WRONG_ARGUMENTS,
    "threadpool::Graph().add([] { return threadpool::Future<char>(); })": UNCOVERED,
    "threadpool::TaskGroup(pool).run([] { return std::future<char>(); })": UNCOVERED,
    "threadpool::parallel_invoke(pool, [] { return std::shared_future<char>(); })": UNCOVERED,
    "threadpool::parallel_for(pool, 0, 9, [](int) { return threadpool::Future<short>(); })": UNCOVERED,
    "threadpool::parallel_for_chunks(pool, 0, 9, [](int, int) { return std::future<int>(); })":
        UNCOVERED,
    "threadpool::parallel_pipeline(pool, 1, source, [](int) { return shared; })": UNCOVERED,
    "future.then(pool, [](const char*) {})": THEN,
    "future.then(pool, [](int&) {})": THEN,
    "shared.then(pool, [] {})": THEN,
    "threadpool::Future<void>().then(pool, half)": "then's function takes nothing",
    "future.recover(pool, half)": "must take a std::exception_ptr",
    "future.recover(pool, [](std::exception_ptr) {})": "must return the future's type",
    "when_all(future, std::move(future))": USES_UP,
    "when_all(futures)": USES_UP,
    "when_any(std::as_const(futures))": USES_UP,
    "threadpool::Timers().timeout(future, 1s)": USES_UP,
    "when_all(shared)": NOT_FUTURES,
    "when_any(std::move(future), std::move(future))": NOT_FUTURES,
}

# Each has a Task of its own type, since the compiler complains once for each.
TASK_MISTAKES = {
    "pool.enqueue(lazy<1>)": NEVER_STARTS,
    "pool.executor().try_enqueue(lazy<2>)": NEVER_STARTS,
    "pool.async(lazy<3>)": NEVER_STARTS,
    "threadpool::TaskGroup(pool).run(lazy<4>)": NEVER_STARTS,
    "threadpool::Timers().every(pool, 1s, lazy<5>)": NEVER_STARTS,
    "threadpool::Graph().add(lazy<6>)": NEVER_STARTS,
    "threadpool::parallel_for(pool, 0, 9, [](int) { return lazy<7>(); })": NEVER_STARTS,
    "threadpool::Future<void>().then(pool, lazy<8>)": NEVER_STARTS,
    "pool.enqueue(threadpool::or_else([] {}, lazy<9>))": NEVER_STARTS,
    "threadpool::StopCallback({}, lazy<10>)": NEVER_STARTS,
    "pool.enqueue(lazy<11>())": "a Task is started with spawn",
}

IGNORED = ["pool.try_enqueue([] {})", "pool.wait_for(1s)", "pool.until({})", "limit(pool.executor(), 1)",
           "pool.executor().async([] {})", "future.wait_for(1s)", "when_all(std::move(future))",
           "threadpool::Timers().stop_after(1s)", "threadpool::Blocking()",
           "threadpool::parallel_reduce(pool, terms, 0.0, half, std::plus<>())"]
XAPIANDS = ["pool.enqueue([&] { return pool.async([] {}); })", "pool.async([] {})", "pool.join()"]

PRELUDE = """
    #include <list>
    #include "threadpool/blocking.hh"
    #include "threadpool/graph.hh"
    #include "threadpool/limit.hh"
    #include "threadpool/parallel.hh"
    #include "threadpool/pipeline.hh"
    #include "threadpool/task_group.hh"
    #include "threadpool/timers.hh"
    #ifdef __cpp_impl_coroutine
    #include "threadpool/task.hh"
    template <int n> threadpool::Task<std::array<int, n>> lazy();
    #endif
    std::vector<double> terms;
    std::vector<long long> wide;
    int number;
    threadpool::Future<int> future;
    threadpool::SharedFuture<int> shared;
    std::vector<threadpool::Future<int>> futures;
    double half(double);
    double add_float(double, float);
    const auto itself = [](auto value) { return value; };
    std::optional<int> source();
    void f(ThreadPool<>& pool, std::packaged_task<void()>& move_only,
           ThreadPool<std::shared_ptr<std::function<void()>>>& pointers) {
"""


class ErrorsTest(ScratchTest):
    def compile(self, statements: Iterable[str], standard: int = 17, status: int = 0) -> str:
        self.write("user.cc", PRELUDE + ";\n".join(statements) + ";}")
        return self.call(CXX, f"-std=c++{standard}", f"-I{ROOT}", "-fsyntax-only", "user.cc",
                         status=status)

    def check_mistakes(self, mistakes: dict[str, str], standard: int) -> None:
        output = self.compile(mistakes, standard, status=1)
        errors = re.findall("error: .*", output)
        self.assertEqual(len(errors), len(mistakes), output)
        for complaint in set(mistakes.values()):
            self.assertEqual(sum(complaint in error for error in errors),
                             list(mistakes.values()).count(complaint), complaint)

    def test_each_wrong_call_is_one_static_assert(self) -> None:
        self.check_mistakes(MISTAKES, 17)

    def test_so_is_each_task_that_would_never_start(self) -> None:
        self.check_mistakes(TASK_MISTAKES, 20)

    def test_ignoring_a_result_that_matters_is_a_warning_but_not_in_xapiands_calls(self) -> None:
        output = self.compile(IGNORED + XAPIANDS, 20)
        self.assertEqual(len(re.findall("warning: ignoring", output)), len(IGNORED), output)

    def test_without_exceptions_an_error_is_printed_and_aborts(self) -> None:
        output = self.call(os.environ["NO_EXCEPTIONS"], "fail", status=-signal.SIGABRT)
        self.assertEqual(output, "threadpool: max_threads must be at least 1\n")
