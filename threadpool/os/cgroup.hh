// The CPU quota that Linux control groups put on this process.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <vector>

namespace threadpool::detail::cgroup {

inline constexpr std::size_t no_limit = SIZE_MAX;

inline std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    for (std::size_t begin = 0; begin < text.size(); begin += parts.back().size() + 1) {
        parts.push_back(text.substr(begin, text.find(separator, begin) - begin));
    }
    return parts;
}

inline std::vector<std::string> read_lines(const std::string& path) {
    std::string text;
    std::getline(std::ifstream(path), text, '\0');
    return split(text, '\n');
}

inline bool lists_cpu(const std::string& controllers) {
    return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// A word of a file's first line, or 0 if it is not a number. No locale comes into it.
inline std::int64_t number_in(const std::string& path, std::size_t index) {
    const std::vector<std::string> lines = read_lines(path);
    const std::vector<std::string> words = split(lines.empty() ? "" : lines[0], ' ');
    std::int64_t number = 0;
    if (index < words.size()) {
        std::from_chars(words[index].data(), words[index].data() + words[index].size(), number);
    }
    return number;
}

// One group's own quota, rounded up to whole CPUs. "max", -1 and a missing file are no limit.
inline std::size_t quota_of(const std::string& folder, bool version2) {
    const std::int64_t quota = number_in(folder + (version2 ? "/cpu.max" : "/cpu.cfs_quota_us"), 0);
    if (quota <= 0) return no_limit;
    const std::int64_t period =
        version2 ? number_in(folder + "/cpu.max", 1) : number_in(folder + "/cpu.cfs_period_us", 0);
    return period <= 0 ? no_limit : static_cast<std::size_t>((quota - 1) / period + 1);
}

// In mountinfo, a space, tab, newline or backslash in a path is written as \040 is.
inline std::string unescaped(std::string path) {
    for (std::size_t i = 0; i + 4 <= path.size(); ++i) {
        unsigned char byte = 0;
        const char* const end = path.data() + i + 4;
        if (path[i] == '\\' && std::from_chars(end - 3, end, byte, 8).ptr == end) {
            path.replace(i, 4, 1, static_cast<char>(byte));
        }
    }
    return path;
}

// From each folder to the group that it shows, which in a container is often its own. A later
// mount hides an earlier one on the same folder.
inline std::map<std::string, std::string> find_mounts(const std::string& root, bool version2) {
    std::map<std::string, std::string> mounts;
    for (const std::string& line : read_lines(root + "/proc/self/mountinfo")) {
        // id parent device group folder options [tags...] - type source controllers
        const std::vector<std::string> fields = split(line, ' ');
        if (fields.size() < 10) continue;
        const std::string& type = fields[fields.size() - 3];
        if (version2 ? type == "cgroup2" : type == "cgroup" && lists_cpu(fields.back())) {
            mounts[unescaped(fields[4])] = unescaped(fields[3]);
        }
    }
    if (mounts.empty()) mounts[version2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu"] = "/";
    return mounts;
}

// The tightest quota from `shown` down to `group`. There is none if the one is not above the other.
// A group that is outside the process's cgroup namespace starts with "/..".
inline std::size_t limit_in_mount(std::string folder, std::string shown, const std::string& group,
                                  bool version2) {
    if (shown == "/") shown.clear();
    if ((group + "/").rfind(shown + "/", 0) != 0) return no_limit;
    std::size_t limit = no_limit;
    for (const std::string& name : split("/" + group.substr(shown.size()), '/')) {
        if (name == "..") return no_limit;
        folder.append("/").append(name);
        limit = std::min(limit, quota_of(folder, version2));
    }
    return limit;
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

        const std::string group = line.substr(fields[0].size() + fields[1].size() + 2);
        for (const auto& [folder, shown] : find_mounts(root, version2)) {
            limit = std::min(limit, limit_in_mount(root + folder, shown, group, version2));
        }
    }
    return limit;
}

}  // namespace threadpool::detail::cgroup
