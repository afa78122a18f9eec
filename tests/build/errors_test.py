"""What a user is told after a mistake."""
import os
import re
import signal

from scratch import CXX, ROOT, ScratchTest

NO_ARGUMENTS = "a task must be callable with no arguments"
WRONG_ARGUMENTS = "the function cannot be called with these arguments"
ONE_ELEMENT = "must take one index or element"
TOTAL = "combine must take a total and a value"
TRUNCATES = "would truncate the values"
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
}


class ErrorsTest(ScratchTest):
    def test_each_wrong_task_is_one_static_assert(self) -> None:
        self.write("user.cc", """
            #include <list>
            #include "threadpool/graph.hh"
            #include "threadpool/parallel.hh"
            #include "threadpool/pipeline.hh"
            #include "threadpool/task_group.hh"
            #include "threadpool/timers.hh"
            std::vector<double> terms;
            double half(double);
            std::optional<int> source();
            void f(ThreadPool<>& pool, std::packaged_task<void()>& move_only,
                   ThreadPool<std::shared_ptr<std::function<void()>>>& pointers) {
            """ + ";\n".join(MISTAKES) + ";}")
        output = self.call(CXX, "-std=c++17", f"-I{ROOT}", "-fsyntax-only", "user.cc", status=1)
        errors = re.findall("error: .*", output)
        self.assertEqual(len(errors), len(MISTAKES), output)
        for complaint in set(MISTAKES.values()):
            self.assertEqual(sum(complaint in error for error in errors),
                             list(MISTAKES.values()).count(complaint), complaint)

    def test_without_exceptions_an_error_is_printed_and_aborts(self) -> None:
        output = self.call(os.environ["NO_EXCEPTIONS"], "fail", status=-signal.SIGABRT)
        self.assertEqual(output, "threadpool: max_threads must be at least 1\n")
