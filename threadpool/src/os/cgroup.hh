// The CPU quota that Linux control groups put on this process.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace threadpool::detail::cgroup {

inline constexpr std::size_t no_limit = SIZE_MAX;

inline std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
    return parts;
}

inline std::vector<std::string> read_lines(const std::string& path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return split(text.str(), '\n');
}

inline bool lists_cpu(const std::string& controllers) {
    return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// One group's own quota, rounded up to whole CPUs. "max", -1 and a missing file are no limit.
inline std::size_t quota_of(const std::string& folder, bool version2) {
    std::int64_t quota = 0;
    std::int64_t period = 0;
    if (version2) {
        std::ifstream(folder + "/cpu.max") >> quota >> period;
    } else {
        std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
        std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) return no_limit;
    return static_cast<std::size_t>((quota - 1) / period + 1);
}

struct Mount {
    std::string group;  // The group that the mount shows; in a container, often its own.
    std::string folder;
};

inline Mount find_mount(const std::string& root, bool version2) {
    for (const std::string& line : read_lines(root + "/proc/self/mountinfo")) {
        // id parent device group folder options [tags...] - type source controllers
        const std::vector<std::string> fields = split(line, ' ');
        if (fields.size() < 10) continue;
        const std::string& type = fields[fields.size() - 3];
        if (version2 ? type == "cgroup2" : type == "cgroup" && lists_cpu(fields.back())) {
            return {fields[3], fields[4]};
        }
    }
    return {"/", version2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu"};
}

// The tightest quota on the process's group or any above it. `root` goes before every path.
inline std::size_t cpu_limit(const std::string& root) {
    std::size_t limit = no_limit;
    for (const std::string& line : read_lines(root + "/proc/self/cgroup")) {
        // id:controllers:group, with no controllers in version 2
        const std::vector<std::string> fields = split(line, ':');
        if (fields.size() < 3) continue;
        const bool version2 = fields[1].empty();
        if (!version2 && !lists_cpu(fields[1])) continue;

        const Mount mount = find_mount(root, version2);
        std::string group = line.substr(fields[0].size() + fields[1].size() + 2);
        if ((group + "/").rfind(mount.group + "/", 0) == 0) group.erase(0, mount.group.size());
        std::string folder = root + mount.folder;
        for (const std::string& name : split("/" + group, '/')) {
            folder.append("/").append(name);
            limit = std::min(limit, quota_of(folder, version2));
        }
    }
    return limit;
}

}  // namespace threadpool::detail::cgroup
