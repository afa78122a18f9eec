// Call stacks, by the unwinder that exceptions use, and their names, by the dynamic linker.

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>

#include "../../detail/inspector_handle.hh"
#include "call_stack.hh"

// Before 2.34 it is in libdl, which those who only use the pool do not link.
#if defined(__GLIBC__) && __GLIBC__ == 2 && __GLIBC_MINOR__ < 34
#pragma weak dladdr
#endif

namespace threadpool::detail {
namespace {

// The module that holds `address`, and what has been added to the addresses in its file.
struct Module {
    std::uintptr_t address;
    const char* path = nullptr;
    std::uintptr_t bias = 0;
};

Module module_of(const void* address) noexcept {
    Module found{reinterpret_cast<std::uintptr_t>(address)};
    const auto look_in = [](dl_phdr_info* module, std::size_t /*size*/, void* result) {
        Module& wanted = *static_cast<Module*>(result);
        for (std::size_t i = 0; i < module->dlpi_phnum; ++i) {
            const auto& segment = module->dlpi_phdr[i];
            const std::uintptr_t offset = wanted.address - module->dlpi_addr - segment.p_vaddr;
            if (segment.p_type != PT_LOAD || offset >= segment.p_memsz) continue;
            wanted.path = module->dlpi_name;
            wanted.bias = module->dlpi_addr;
            return 1;
        }
        return 0;
    };
    dl_iterate_phdr(look_in, &found);
    return found;
}

std::string own_program() {
    std::array<char, 4096> path{};
    return readlink("/proc/self/exe", path.data(), path.size() - 1) > 0 ? path.data() : "?";
}

// Empty if the dynamic linker has none.
std::string symbol_of(const void* address) {
    auto* const volatile find = &dladdr;
    Dl_info info{};
    if (!find || find(address, &info) == 0 || !info.dli_sname) return {};
    const std::unique_ptr<char, void (*)(void*)> demangled(
        abi::__cxa_demangle(info.dli_sname, nullptr, nullptr, nullptr), std::free);
    return demangled && info.dli_sname[0] == '_' ? demangled.get() : info.dli_sname;
}

}  // namespace

[[gnu::always_inline]] inline std::size_t os::capture_call_stack(const void** addresses,
                                                                 std::size_t most) noexcept {
    struct Walk {
        const void** addresses;
        std::size_t most;
        std::size_t count = 0;
        bool is_own_frame = true;
    } walk{addresses, most};
    const auto step = [](_Unwind_Context* frame, void* state) {
        Walk& so_far = *static_cast<Walk*>(state);
        const auto address = _Unwind_GetIP(frame);
        if (address == 0) return _URC_END_OF_STACK;
        if (std::exchange(so_far.is_own_frame, false)) return _URC_NO_REASON;
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        so_far.addresses[so_far.count++] = reinterpret_cast<const void*>(address);
        return so_far.count == so_far.most ? _URC_END_OF_STACK : _URC_NO_REASON;
    };
    _Unwind_Backtrace(step, &walk);
    return walk.count;
}

// The byte before a return address is in the call, and so on its line.
std::string describe_return_address(const void* address) {
    const void* const call = static_cast<const char*>(address) - 1;
    const Module module = module_of(call);
    std::array<char, 17> offset{};
    std::to_chars(offset.data(), &offset.back(), module.address - module.bias, 16);
    std::string place = std::string("0x") + offset.data();
    if (module.path) place = (*module.path != '\0' ? module.path : own_program()) + '+' + place;
    const std::string name = symbol_of(call);
    return name.empty() ? place : name + " (" + place + ')';
}

}  // namespace threadpool::detail
