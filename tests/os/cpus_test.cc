// available_cpus(), and the quota that it reads from sample cgroup trees.
#include <filesystem>
#include <fstream>
#include <locale>
#include <map>
#include <random>

#include "support/support.hh"
#include "threadpool/os/cgroup.hh"

using threadpool::detail::cgroup::no_limit;

namespace {

using Tree = std::map<std::string, std::string>;

std::size_t limit_in(Tree tree, const Tree& more) {
    namespace fs = std::filesystem;
    const fs::path root =
        fs::temp_directory_path() / ("cgroup-test-" + std::to_string(std::random_device()()));
    tree.insert(more.begin(), more.end());
    for (const auto& [path, text] : tree) {
        fs::create_directories((root / path).parent_path());
        std::ofstream(root / path) << text << '\n';
    }
    const std::size_t limit = threadpool::detail::cgroup::cpu_limit(root.string());
    fs::remove_all(root);
    return limit;
}

}  // namespace

TEST_CASE("cgroup v2 quotas") {
    const Tree v2{{"proc/self/cgroup", "0::/a/b"},
                  {"proc/self/mountinfo", "30 23 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw"}};
    CHECK(limit_in(v2, {{"cg/a/b/cpu.max", "max 100000"}}) == no_limit);
    CHECK(limit_in(v2, {{"cg/a/b/cpu.max", "400000 100000"}}) == 4);
    CHECK(limit_in(v2, {{"cg/a/b/cpu.max", "150000 100000"}}) == 2);
    CHECK(limit_in(v2, {{"cg/a/b/cpu.max", "5000 100000"}}) == 1);
    CHECK(limit_in(v2, {{"cg/a/b/cpu.max", "800 100"}, {"cg/a/cpu.max", "300 100"}}) == 3);
    CHECK(limit_in(v2, {{"cg/a/b/cpu.max", "200 100"}, {"cg/cpu.max", "300 100"}}) == 2);
    CHECK(limit_in(v2, {{"cg/a/other/cpu.max", "100 100"}}) == no_limit);
    CHECK(limit_in(v2, {{"cg/a/b/cpu.max", "100 0"}, {"cg/a/cpu.max", "junk"}}) == no_limit);
    CHECK(limit_in(v2, {}) == no_limit);
    CHECK(limit_in({}, {}) == no_limit);
}

TEST_CASE("cgroup v1 quotas") {
    const auto v1 = [](const std::string& mounted_group) {
        return Tree{
            {"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/box/a"},
            {"proc/self/mountinfo", "34 25 0:29 / /set rw - cgroup cgroup rw,cpuset\n35 25 0:30 " +
                                        mounted_group + " /cpu rw - cgroup cgroup rw,cpu,cpuacct"},
            {"cpu/cpu.cfs_period_us", "100000"},
            {"cpu/box/cpu.cfs_period_us", "100000"},
            {"cpu/box/a/cpu.cfs_period_us", "100000"}};
    };
    CHECK(limit_in(v1("/"), {{"cpu/box/a/cpu.cfs_quota_us", "-1"}}) == no_limit);
    CHECK(limit_in(v1("/"), {{"cpu/box/a/cpu.cfs_quota_us", "250000"}}) == 3);
    CHECK(limit_in(v1("/"), {{"cpu/box/a/cpu.cfs_quota_us", "-1"},
                             {"cpu/box/cpu.cfs_quota_us", "200000"}}) == 2);
    CHECK(limit_in(v1("/box/a"), {{"cpu/cpu.cfs_quota_us", "50000"}}) == 1);
    CHECK(limit_in(v1("/"), {}) == no_limit);
}

TEST_CASE("cgroup quotas are read the same in any locale") {
    struct Spaced : std::numpunct<char> {
        char do_thousands_sep() const override { return ' '; }
        std::string do_grouping() const override { return "\3"; }
    };
    const std::locale before = std::locale::global({std::locale(), new Spaced});
    CHECK(limit_in({{"proc/self/cgroup", "0::/"}}, {{"sys/fs/cgroup/cpu.max", "200000 100000"}}) ==
          2);
    std::locale::global(before);
}

TEST_CASE("a cgroup mount counts only if it shows our group, and its paths have escapes") {
    const auto limit = [](const std::string& group, const std::vector<std::string>& mounts) {
        std::string lines;
        for (const std::string& mount : mounts)
            lines += "30 23 0:26 " + mount + " rw - cgroup2 none rw\n";
        return limit_in({{"proc/self/cgroup", "0::" + group}, {"proc/self/mountinfo", lines}},
                        {{"one/cpu.max", "100 100"},
                         {"c g/cpu.max", "800 100"},
                         {"c g/in/cpu.max", "300 100"}});
    };
    CHECK(limit("/our box", {"/our\\040box /c\\040g"}) == 8);
    CHECK(limit("/box/in", {"/other /one", "/box /c\\040g"}) == 3);
    CHECK(limit("/boxes", {"/box /one"}) == no_limit);
    CHECK(limit("/../outside", {"/ /one"}) == no_limit);
    CHECK(limit("/", {"/ /one", "/other /one"}) == no_limit);
}

#ifdef __linux__
TEST_CASE("available_cpus respects the affinity mask") {
    std::thread([] {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
        REQUIRE(sched_setaffinity(0, sizeof(one), &one) == 0);
        CHECK(threadpool::available_cpus() == 1);
        CHECK(threadpool::Options().max_threads == 1);
    }).join();
}
#endif
