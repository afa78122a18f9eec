// Checksums and counts the lines of every regular file under a folder, small files first.
//
//     checksum [--timeline FILE] [FOLDER]
//
// The timeline is a picture if FILE ends in .svg, and else JSON for Perfetto. Its labels are the
// names in FOLDER.
//
// Symbolic links are not followed. The checksum is the sum of the files' FNV-1a hashes, so it does
// not depend on the order that they finish in.
#ifdef _WIN32
#include <io.h>
#else
#include <unistd.h>
#endif

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <system_error>

#include "threadpool/inspector.hh"

namespace {

namespace fs = std::filesystem;

struct Totals {
    void complain(const fs::path& path, std::error_code error) {
        std::cerr << "checksum: cannot read " + path.string() + ": " + error.message() + "\n";
        ++unreadable;
    }

    std::atomic<std::uint64_t> files{0};
    std::atomic<std::uint64_t> lines{0};
    std::atomic<std::uint64_t> bytes{0};
    std::atomic<std::uint64_t> checksum{0};
    std::atomic<std::uint64_t> unreadable{0};
};

struct CloseFile {
    void operator()(std::FILE* file) const { std::fclose(file); }
};

void read_file(const fs::path& path, Totals& totals) {
    const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(path.string().c_str(), "rb"));
    if (!file) return totals.complain(path, {errno, std::generic_category()});

    std::uint64_t hash = 14695981039346656037U;
    std::uint64_t lines = 0;
    std::uint64_t bytes = 0;
    std::array<unsigned char, 16384> buffer{};
    while (const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), file.get())) {
        bytes += count;
        for (std::size_t i = 0; i < count; ++i) {
            hash = (hash ^ buffer[i]) * 1099511628211U;
            if (buffer[i] == '\n') ++lines;
        }
    }
    if (std::ferror(file.get()) != 0)
        return totals.complain(path, {errno, std::generic_category()});
    ++totals.files;
    totals.lines += lines;
    totals.bytes += bytes;
    totals.checksum += hash;
}

// One line on a terminal, redrawn at most 20 times a second.
class Progress {
public:
    void show(const ThreadPool<>& pool) {
        if (std::chrono::steady_clock::now() >= next_) redraw(pool);
    }

    void wait_for(ThreadPool<>& pool) {
        do redraw(pool);
        while (!pool.wait_for(interval));
        if (on_terminal_) std::cerr << "\r\033[K";
    }

private:
    static constexpr std::chrono::milliseconds interval{50};

    void redraw(const ThreadPool<>& pool) {
        next_ = std::chrono::steady_clock::now() + interval;
        const threadpool::Stats stats = pool.stats();
        if (on_terminal_)
            std::cerr << '\r' << stats.completed << " of " << stats.submitted << " files";
    }

    const bool on_terminal_ = isatty(fileno(stderr)) != 0;
    std::chrono::steady_clock::time_point next_;
};

void enqueue_folder(ThreadPool<>& pool, const fs::path& folder, bool is_top, Totals& totals,
                    Progress& progress) {
    progress.show(pool);
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
        const fs::path& path = entry->path();
        const fs::file_status status = entry->symlink_status(error);
        std::optional<threadpool::Label> label;
        if (is_top) label.emplace(path.filename().string());
        if (fs::is_directory(status)) {
            enqueue_folder(pool, path, false, totals, progress);
        } else if (fs::is_regular_file(status)) {
            const threadpool::Priority by_size{static_cast<std::int64_t>(entry->file_size(error))};
            if (!pool.enqueue(by_size, [path, &totals] { read_file(path, totals); })) {
                totals.complain(path, std::make_error_code(std::errc::not_enough_memory));
            }
        } else if (error) {
            totals.complain(path, error);
        }
    }
    if (error) totals.complain(folder, error);
}

std::ostream& row(const char* name) {
    return std::cout << std::left << std::setw(16) << name;
}

struct PrintCounter {
    void operator()(const char* name, std::uint64_t count) const { row(name) << count << '\n'; }
    void operator()(const char* name, std::chrono::nanoseconds time) const {
        row(name) << time / 1us << " us\n";
    }
    void operator()(const char* name, const threadpool::Histogram& times) const {
        row(name) << times.quantile(0.5) / 1us << " us median, " << times.quantile(0.99) / 1us
                  << " us p99\n";
    }
};

struct Arguments {
    std::optional<fs::path> folder;
    std::optional<fs::path> timeline;
};

std::optional<Arguments> parse(const std::vector<std::string>& words) {
    Arguments arguments;
    for (auto word = words.begin(); word != words.end(); ++word) {
        if (*word == "--timeline" && word + 1 != words.end()) {
            arguments.timeline = *++word;
        } else if (word->rfind("--", 0) != 0 && !arguments.folder) {
            arguments.folder = *word;
        } else {
            return std::nullopt;
        }
    }
    return arguments;
}

int cannot_write(const fs::path& path) {
    std::cerr << "checksum: cannot write " << path.string() << '\n';
    return 2;
}

}  // namespace

int main(int argc, char** argv) {
    const std::optional<Arguments> arguments = parse({argv + 1, argv + argc});
    if (!arguments) {
        std::cerr << "usage: checksum [--timeline FILE] [FOLDER]\n";
        return 2;
    }
    const fs::path folder = arguments->folder.value_or("/usr/include");
    if (std::error_code error; !fs::is_directory(folder, error)) {
        std::cerr << "checksum: " << folder.string() << ": "
                  << (error ? error.message() : "not a folder") << '\n';
        return 2;
    }

    Totals totals;
    ThreadPool<> pool("sum{}", threadpool::available_cpus());
    std::optional<threadpool::Inspector> inspector;
    std::ofstream timeline;
    if (arguments->timeline) {
        timeline.open(*arguments->timeline);
        if (!timeline) return cannot_write(*arguments->timeline);
        inspector.emplace(pool, threadpool::InspectorOptions{false, 1'000'000});
    }
    Progress progress;
    pool.pause();  // So that the smallest of all the files is the first to be read.
    enqueue_folder(pool, folder, true, totals, progress);
    pool.resume();
    progress.wait_for(pool);
    if (inspector) {
        const bool as_picture = arguments->timeline->extension() == ".svg";
        as_picture ? inspector->write_timeline_svg(timeline) : inspector->write_timeline(timeline);
        if (!timeline.flush()) return cannot_write(*arguments->timeline);
    }

    row("files") << totals.files << '\n';
    row("lines") << totals.lines << '\n';
    row("bytes") << totals.bytes << '\n';
    row("checksum") << std::hex << totals.checksum << std::dec << '\n';
    row("unreadable") << totals.unreadable << "\n\n";
    pool.stats().for_each(PrintCounter{});
    return totals.unreadable == 0 ? 0 : 1;
}
