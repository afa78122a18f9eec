// The inspector's pictures and words, for timelines and tasks whose times are known.
#include <sstream>

#include "support/support.hh"
#include "threadpool/inspector.hh"

namespace {

using threadpool::detail::first_outside_track;
using threadpool::detail::TaskStage;
using threadpool::detail::Timeline;

// A microsecond is a pixel, and the first is at x = 90.
Timeline sample_timeline() {
    Timeline timeline;
    timeline.labels = {"", "a<b", "a label that is too long"};
    timeline.workers = 2;
    timeline.end = 800us;
    constexpr auto outside = first_outside_track;
    timeline.slices = {{1, 0, 1, 0, 0us, 0us, 400us, outside, 0, TaskStage::completed},
                       {2, 1, 2, 0, 50us, 100us, 160us, 0, 1, TaskStage::failed},
                       {3, 0, 0, 0, 100us, 200us, 220us, outside, outside, TaskStage::running},
                       {4, 0, 0, 0, 100us, 500'500ns, 501'500ns, outside, 1, TaskStage::completed}};
    timeline.queue_depth = {{0us, 0}, {100us, 4}, {200us, 2}, {300us, 0}, {700us, 1}};
    return timeline;
}

std::string picture_of(const Timeline& timeline) {
    std::ostringstream out;
    threadpool::detail::write_svg(out, timeline);
    return out.str();
}

std::size_t occurrences(const std::string& text, const std::string& part) {
    std::size_t count = 0;
    for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
    return count;
}

void check_has_once(const std::string& text, std::initializer_list<std::string> parts) {
    for (const std::string& part : parts) {
        CAPTURE(part);
        CHECK(occurrences(text, part) == 1);
    }
}

std::string rectangle(int x, int y, int width, int height, const std::string& fill) {
    const auto field = [](const std::string& name, int value) {
        return name + "=\"" + std::to_string(value) + ".0\" ";
    };
    return "<rect " + field("x", x) + field("y", y) + field("width", width) +
           field("height", height) + "fill=\"" + fill + '"';
}

}  // namespace

TEST_CASE("a picture has each task at its time, in its worker's lane and its label's colour") {
    const std::string picture = picture_of(sample_timeline());
    check_has_once(
        picture,
        {">worker 0<", ">worker 1<", ">waiters<",
         rectangle(90, 52, 400, 26, "#56b4e9") + R"( stroke="#fff"><title>a&#60;b, 400 us<)",
         rectangle(90, 52, 400, 26, "none"), R"("none")", R"(y="69.0">a&#60;b, 400 us<)",
         rectangle(190, 82, 60, 26, "#e69f00") + R"( stroke="#d00")", "60.0 us, failed<",
         ">a labe\xE2\x80\xA6<", rectangle(290, 112, 20, 26, "#2fb58b"), "20.0 us, still running<",
         rectangle(590, 95, 1, 13, "#2fb58b"), rectangle(591, 95, 1, 13, "#2fb58b")});
    CHECK(!contains(picture, R"(x="293.0")"));  // That task is too narrow for a name.
    CHECK(!contains(picture, R"(height="0.0")"));
}

TEST_CASE("a picture has a heading, round times, the queue's depth and a legend") {
    const std::string picture = picture_of(sample_timeline());
    check_has_once(
        picture,
        {">4 tasks in 800 us<", "a black one: a&#60;b, 400 us<", ">0<", ">100 us<", ">800 us<",
         ">max 4<", rectangle(190, 146, 101, 50, "#778"), rectangle(291, 171, 100, 25, "#778"),
         R"(width="100.0" height="12.5")", R"(x="108.0" y="240.0">a&#60;b: 1 task, 400 us<)",
         R"(x="508.0" y="240.0">a label that is too long: 1 task, 60.0 us<)",
         R"(x="108.0" y="258.0">(no label): 2 tasks, 21.0 us<)"});
    CHECK(occurrences(picture, "#778") == 3);
    CHECK(contains(picture_of({}), ">0 tasks in 1 ns<"));
}

TEST_CASE("labels beyond the palette share its last colour") {
    Timeline timeline;
    timeline.workers = 1;
    for (std::size_t i = 0; i < 10; ++i) {
        timeline.labels.push_back(std::to_string(i));
        const Timeline::Time start = std::exchange(timeline.end, timeline.end + 10us);
        timeline.slices.push_back({i + 1, 0, i, 0, start, start, timeline.end, 0, 0, {}});
    }
    check_has_once(picture_of(timeline),
                   {">6: 1 task, 10.0 us<", ">(the rest): 3 tasks, 30.0 us<"});
}

TEST_CASE("a trace names its tracks and outcomes, and marks submissions from outside any task") {
    std::ostringstream out;
    threadpool::detail::write_json(out, sample_timeline());
    check_has_once(out.str(), {R"("worker 1")", R"("thread 0")", R"("outcome":"running")",
                               R"("queued_us":50.000,"outcome":"failed")",
                               R"({"ph":"s","pid":1,"tid":1,"ts":50.000,)"});
    CHECK(occurrences(out.str(), R"("ph":"i")") == 3);
}

TEST_CASE("whole characters stay in XML, and each byte of a broken one is replaced") {
    using threadpool::detail::text::xml_text;
    for (const char* whole : {"\xC3\xA9", "\xE0\xA0\x80", "\xED\x9F\xBF", "\xF0\x90\x80\x80",
                              "\xF1\x80\x80\x80", "\xF4\x8F\xBF\xBF"}) {
        CHECK(xml_text(whole) == whole);
    }
    for (const std::string broken : {"\xC0\x80", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xE2\x80",
                                     "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80", "\x01"}) {
        CHECK(occurrences(xml_text(broken), "\xEF\xBF\xBD") == broken.size());
    }
}

TEST_CASE("a task's line says where it came from, and what it has been doing") {
    threadpool::TaskInfo task;
    task.id = 2;
    task.queued_for = 1250us;
    CHECK(to_string(task) == "task 2 (no label), priority 0, queued for 1.25 ms\n");
    task.parent = 1;
    task.running = true;
    task.running_for = 12s;
    task.worker = 3;
    task.submitted_from.resize(2);
    CHECK(to_string(task) ==
          "task 2 (no label), priority 0, from task 1, queued for 1.25 ms, running for 12.0 s on "
          "worker 3\nsubmitted from:\nin a task submitted from:\n");
    task.suspended = true;
    task.suspended_for = 7ns;
    CHECK(contains(to_string(task), ", suspended for 7 ns"));
}

TEST_CASE("a report shows twenty lines that hold tasks back, and counts the rest") {
    threadpool::detail::PoolState pool;
    pool.limits.assign(23, {0, 1, 1, 1, 0});
    CHECK(contains(threadpool::detail::report(pool), "  and 3 more\n"));
}
