// The program's modules, on Linux and the BSDs.

#include <link.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>

#include "posix.hh"

namespace threadpool::detail::os {
namespace {

// Calls `visit(module, segment)` for each.
template <typename Visit>
void for_each_segment(Visit visit) noexcept {
    const auto in_module = [](dl_phdr_info* module, std::size_t /*size*/, void* visitor) {
        for (std::size_t i = 0; i < module->dlpi_phnum; ++i) {
            (*static_cast<Visit*>(visitor))(*module, module->dlpi_phdr[i]);
        }
        return 0;
    };
    dl_iterate_phdr(in_module, &visit);
}

// exit() calls the atexit functions, and then the modules' destructors. dlclose() calls a module's
// plain destructors, then its atexit functions and static destructors, and then the numbered ones.
// So whichever of the first two comes first says why the module is ending.
enum class Ending : std::uint8_t { not_yet, exit, unload };

std::atomic<Ending> ending{Ending::not_yet};
std::array<std::atomic<void (*)() noexcept>, 4> releases{};
std::atomic<std::size_t> release_count{0};

void note_ending(Ending why) noexcept {
    Ending first = Ending::not_yet;
    ending.compare_exchange_strong(first, why);
}

[[gnu::destructor]] void note_unload() {
    note_ending(Ending::unload);
}

[[gnu::destructor(101)]] void release_if_unloading() {
    if (ending != Ending::unload || has_threads()) return;
    for (const auto& entry : releases) {
        if (const auto release = entry.load()) release();
    }
}

}  // namespace

void at_unload(void (*release)() noexcept) noexcept {
    const std::size_t index = release_count++;
    if (std::atexit([] { note_ending(Ending::exit); }) == 0) releases.at(index) = release;
}

// glibc keeps them on the stack, however large they are.
std::size_t thread_local_bytes() noexcept {
    std::size_t bytes = 0;
    for_each_segment([&bytes](const dl_phdr_info& /*module*/, const auto& segment) {
        if (segment.p_type == PT_TLS) bytes += segment.p_memsz + 4 * segment.p_align;
    });
    return bytes;
}

// On Linux the program itself has no name in the list, or that of a link to it.
CodePlace locate_in_module(const void* address) {
    const auto wanted = reinterpret_cast<std::uintptr_t>(address);
    const char* path = nullptr;
    std::uintptr_t bias = 0;
    for_each_segment([&](const dl_phdr_info& module, const auto& segment) {
        const std::uintptr_t offset = wanted - module.dlpi_addr - segment.p_vaddr;
        if (segment.p_type != PT_LOAD || offset >= segment.p_memsz) return;
        path = module.dlpi_name;
        bias = module.dlpi_addr;
    });
    if (!path) return {"", wanted, ""};
    std::array<char, 4096> target{};
    const bool is_link =
        readlink(*path == '\0' ? "/proc/self/exe" : path, target.data(), target.size() - 1) > 0;
    return {is_link && target[0] == '/' ? target.data() : path, wanted - bias, ""};
}

}  // namespace threadpool::detail::os
