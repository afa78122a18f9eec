// Checksums and counts the lines of every regular file under a folder, small files first.
//
//     checksum [FOLDER]
//
// Symbolic links are not followed. The checksum is the sum of the files' FNV-1a hashes, so it does
// not depend on the order that they finish in.
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <system_error>

#include "threadpool.hh"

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
    const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(path.c_str(), "rb"));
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

void enqueue_folder(ThreadPool<>& pool, const fs::path& folder, Totals& totals) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
        const fs::path& path = entry->path();
        const fs::file_status status = entry->symlink_status(error);
        if (fs::is_directory(status)) {
            enqueue_folder(pool, path, totals);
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

void wait_showing_progress(ThreadPool<>& pool) {
    if (isatty(STDERR_FILENO) == 0) return pool.wait();
    do {
        const threadpool::Stats stats = pool.stats();
        std::cerr << '\r' << stats.completed << " of " << stats.submitted << " files";
    } while (!pool.wait_for(50ms));
    std::cerr << "\r\033[K";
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

}  // namespace

int main(int argc, char** argv) {
    if (argc > 2) {
        std::cerr << "usage: checksum [FOLDER]\n";
        return 2;
    }
    const fs::path folder = argc == 2 ? argv[1] : "/usr/include";
    if (std::error_code error; !fs::is_directory(folder, error)) {
        std::cerr << "checksum: " << folder.string() << ": "
                  << (error ? error.message() : "not a folder") << '\n';
        return 2;
    }

    Totals totals;
    ThreadPool<> pool("sum{}", threadpool::available_cpus());
    pool.pause();  // So that the smallest of all the files is the first to be read.
    enqueue_folder(pool, folder, totals);
    pool.resume();
    wait_showing_progress(pool);

    row("files") << totals.files << '\n';
    row("lines") << totals.lines << '\n';
    row("bytes") << totals.bytes << '\n';
    row("checksum") << std::hex << totals.checksum << std::dec << '\n';
    row("unreadable") << totals.unreadable << "\n\n";
    pool.stats().for_each(PrintCounter{});
    return totals.unreadable == 0 ? 0 : 1;
}
