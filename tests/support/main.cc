// doctest's main(), with a watchdog on every test case and subcase.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "watchdog.hh"

namespace {

struct WatchdogListener : doctest::IReporter {
    explicit WatchdogListener(const doctest::ContextOptions& /*options*/) {}

    void test_case_start(const doctest::TestCaseData& test) override {
        name = test.m_name;
        watchdog.pet();
    }
    void report_query(const doctest::QueryData& /*query*/) override {}
    void test_run_start() override {}
    void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
    void test_case_reenter(const doctest::TestCaseData& /*test*/) override { watchdog.pet(); }
    void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {}
    void test_case_exception(const doctest::TestCaseException& /*error*/) override {}
    void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
    void subcase_end() override {}
    void log_assert(const doctest::AssertData& /*assertion*/) override {}
    void log_message(const doctest::MessageData& /*message*/) override {}
    void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}

    std::atomic<const char*> name{""};
    // The model's longest search takes minutes, and each of its runs has a limit of its own.
    Watchdog watchdog{std::chrono::seconds(std::getenv("MODEL_RUNS") ? 900 : 120),
                      [this] { std::fprintf(stderr, "HANG in \"%s\"\n", name.load()); }};
};

}  // namespace

int main(int argc, char** argv) {
    doctest::registerReporter<WatchdogListener>("watchdog", 1, false);
    return doctest::Context(argc, argv).run();
}
