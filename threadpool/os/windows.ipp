// Windows 10 version 1607, or later.
//
// CPUs come in groups of at most 64, and a thread's affinity lies within one. A CPU's id counts
// through the groups in order.

#include <process.h>
#include <windows.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "../../thread.hh"
#include "../base/compiler.hh"
#include "../base/require.hh"
#include "os.hh"
#include "shared_key.hh"
#include "unwinding.hh"

namespace threadpool::detail::os {
namespace {

constexpr std::size_t stack_overhead = std::size_t{128} * 1024;

std::error_code last_error() noexcept {
    return {static_cast<int>(GetLastError()), std::system_category()};
}

// Returns null if it failed, and then `errno` says why.
HANDLE create_thread(unsigned(__stdcall* routine)(void*), void* argument,
                     std::size_t stack_size) noexcept {
    errno = EINVAL;
    if (stack_size > UINT_MAX - stack_overhead) return nullptr;
    if (stack_size == 0) stack_size = default_stack_size();
    const auto reserve = static_cast<unsigned>(stack_size + stack_overhead);
    return reinterpret_cast<HANDLE>(_beginthreadex(nullptr, reserve, routine, argument,
                                                   STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr));
}

// For a function that no import library of the oldest system has. It may be null.
template <typename Function>
Function* look_up(const wchar_t* library, const char* name) noexcept {
    const HMODULE module = GetModuleHandleW(library);
    return module ? reinterpret_cast<Function*>(
                        reinterpret_cast<void (*)()>(GetProcAddress(module, name)))
                  : nullptr;
}

// It is looked up with the key. A lookup takes the loader's lock, which a thread that starts may
// hold while it waits for the lock that an FLS callback runs under.
std::atomic<BOOLEAN(NTAPI*)()> shutdown_query{nullptr};

// This runs as a thread exits, before the thread_locals are destroyed. It also runs at the end of
// exit(), when the statics and the other threads have gone, and must then leave the pool alone.
void WINAPI destroy_locals(void* /*value*/) {
    auto* const is_process_ending = shutdown_query.load();
    if (!is_process_ending || !is_process_ending()) DestroyOnExit::destroy_all();
}

SharedKey exit_key(
    [](SharedKey::Key& made) noexcept {
        shutdown_query = look_up<BOOLEAN NTAPI()>(L"ntdll.dll", "RtlDllShutdownInProgress");
        made = FlsAlloc(destroy_locals);
        return made == FLS_OUT_OF_INDEXES ? last_error() : std::error_code();
    },
    [](SharedKey::Key key) noexcept { FlsFree(key); });

unsigned __stdcall thread_main(void* body) {
    FlsSetValue(exit_key.get(), body);
    static_cast<ThreadBody*>(body)->run();
    FlsSetValue(exit_key.get(), nullptr);
    return 0;
}

struct Started {
    std::unique_ptr<ThreadBody> body;
    HANDLE thread = nullptr;
};

// Nothing of ours runs on a thread after its thread_local destructors. So the system's own pool
// waits for the thread, and calls this.
void CALLBACK report_exit(PTP_CALLBACK_INSTANCE /*call*/, void* context, PTP_WAIT wait,
                          TP_WAIT_RESULT /*result*/) {
    const std::unique_ptr<Started> started(static_cast<Started*>(context));
    CloseHandle(started->thread);
    exit_key.release();
    ExitedThread self(GetCurrentThreadId(), wait);
    started->body->exited(self);
}

// Empty for a CPU that does not exist.
GROUP_AFFINITY affinity_of(int cpu) noexcept {
    auto number = static_cast<DWORD>(cpu);
    for (WORD group = 0; group < GetActiveProcessorGroupCount(); ++group) {
        const DWORD count = GetActiveProcessorCount(group);
        if (number < count) return {KAFFINITY{1} << number, group, {}};
        number -= count;
    }
    return {};
}

// With several groups a process may use every CPU.
KAFFINITY allowed_in_any_group() noexcept {
    DWORD_PTR process = 0;
    DWORD_PTR system = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &process, &system);
    return GetActiveProcessorGroupCount() == 1 ? process : ~KAFFINITY{0};
}

// The worker with an index gets the entry at that place, and round again. Without pinning, that is
// all the listed CPUs in one group, so workers spread over the groups as the CPUs do.
std::vector<GROUP_AFFINITY> choose_affinities(const Options& options) {
    const KAFFINITY allowed = allowed_in_any_group();
    std::vector<GROUP_AFFINITY> cpus;
    for (const int cpu : options.cpus) {
        if ((cpus.emplace_back(affinity_of(cpu)).Mask & allowed) == 0) refuse_cpu(cpu);
    }
    const bool needs_all =
        options.cpus.empty() && (options.pin_workers || GetActiveProcessorGroupCount() > 1);
    for (int cpu = 0; needs_all && affinity_of(cpu).Mask != 0; ++cpu) {
        if ((affinity_of(cpu).Mask & allowed) != 0) cpus.push_back(affinity_of(cpu));
    }
    if (cpus.empty()) return {{allowed, 0, {}}};
    std::vector<GROUP_AFFINITY> affinities = cpus;
    for (GROUP_AFFINITY& affinity : affinities) {
        for (const GROUP_AFFINITY& cpu : cpus) {
            if (!options.pin_workers && cpu.Group == affinity.Group) affinity.Mask |= cpu.Mask;
        }
    }
    return affinities;
}

int priority_for(int nice) {
    check_nice(nice);
    if (nice > 0) return nice < 10 ? THREAD_PRIORITY_BELOW_NORMAL : THREAD_PRIORITY_LOWEST;
    if (nice < 0) return nice > -10 ? THREAD_PRIORITY_ABOVE_NORMAL : THREAD_PRIORITY_HIGHEST;
    return THREAD_PRIORITY_NORMAL;
}

template <typename T>
const T& at_offset(const void* start, LONG offset) noexcept {
    return *reinterpret_cast<const T*>(static_cast<const char*>(start) + offset);
}

}  // namespace

void at_unload(void (* /*release*/)() noexcept) noexcept {}

ExitedThread::~ExitedThread() {
    auto* const wait = static_cast<PTP_WAIT>(handle_);
    if (!wait) return;
    if (reporter_ != GetCurrentThreadId()) WaitForThreadpoolWaitCallbacks(wait, FALSE);
    CloseThreadpoolWait(wait);
}

std::error_code start_worker_thread(std::unique_ptr<ThreadBody> body,
                                    std::size_t stack_size) noexcept {
    std::unique_ptr<Started> started(new (std::nothrow) Started{std::move(body)});
    if (!started) return std::make_error_code(std::errc::not_enough_memory);
    PTP_WAIT const wait = CreateThreadpoolWait(report_exit, started.get(), nullptr);
    if (!wait) return last_error();
    ScopeExit if_failed([wait] { CloseThreadpoolWait(wait); });
    if (const std::error_code error = exit_key.acquire()) return error;
    started->thread = create_thread(thread_main, started->body.get(), stack_size);
    if (!started->thread) {
        const std::error_code error(errno, std::generic_category());
        exit_key.release();
        return error;
    }
    if_failed.cancel();
    SetThreadpoolWait(wait, started.release()->thread, nullptr);
    return {};
}

std::error_code start_thread(std::unique_ptr<ThreadBody> body) noexcept {
    return start_worker_thread(std::move(body), 0);
}

std::error_code start_detached_thread(void* (*routine)(void*), void* argument) {
    struct Detached final : ThreadBody {
        void run() override { routine(argument); }
        void exited(ExitedThread& /*self*/) noexcept override {}

        void* (*routine)(void*) = nullptr;
        void* argument = nullptr;
    };
    auto body = std::make_unique<Detached>();
    body->routine = routine;
    body->argument = argument;
    return start_thread(std::move(body));
}

// The program's header has it.
std::size_t default_stack_size() noexcept {
    const void* const program = GetModuleHandleW(nullptr);
    const auto& headers =
        at_offset<IMAGE_NT_HEADERS>(program, at_offset<IMAGE_DOS_HEADER>(program, 0).e_lfanew);
    const std::size_t bytes = headers.OptionalHeader.SizeOfStackReserve;
    return std::max(bytes - std::min(bytes, stack_overhead), least_default_stack);
}

std::size_t least_stack_size() noexcept {
    return std::size_t{16} * 1024;
}

NativeThread current_thread() noexcept {
    return GetCurrentThreadId();
}

void set_system_name(const std::string& name) noexcept {
    std::array<wchar_t, 64> wide{};
    MultiByteToWideChar(CP_UTF8, 0, name.c_str(), -1, wide.data(),
                        static_cast<int>(wide.size() - 1));
    auto* const describe =
        look_up<HRESULT WINAPI(HANDLE, PCWSTR)>(L"KernelBase.dll", "SetThreadDescription");
    if (describe) describe(GetCurrentThread(), wide.data());
}

CancellationDeferred::CancellationDeferred() noexcept = default;
CancellationDeferred::~CancellationDeferred() = default;

// A new thread inherits neither affinity nor priority from its creator, so the maker's do not
// count.
struct ThreadSettings::System {
    std::vector<GROUP_AFFINITY> affinities;
    std::optional<int> priority;
};

ThreadSettings::ThreadSettings(const Options& options) {
    System system{choose_affinities(options), std::nullopt};
    if (options.nice) system.priority = priority_for(*options.nice);
    system_ = std::make_shared<System>(std::move(system));
    std::fegetenv(&floating_point_);
}

void ThreadSettings::apply(std::size_t index) const noexcept {
    const std::vector<GROUP_AFFINITY>& affinities = system_->affinities;
    SetThreadGroupAffinity(GetCurrentThread(), &affinities[index % affinities.size()], nullptr);
    if (system_->priority) SetThreadPriority(GetCurrentThread(), *system_->priority);
    std::fesetenv(&floating_point_);
}

// Windows sends no signal to a thread of ours.
void ThreadSettings::apply_without_signals() const noexcept {
    apply(0);
}

void block_signals() noexcept {}

void enter_background_class() noexcept {
    SetThreadPriority(GetCurrentThread(), THREAD_MODE_BACKGROUND_BEGIN);
}

// The timer's resolution is for the whole process, and so is the program's to choose.
void ThreadSettings::sharpen_timeouts() noexcept {}

// The system adds to it at each tick of its scheduler, in units of 100 ns.
std::chrono::nanoseconds thread_cpu_time() noexcept {
    FILETIME created{}, ended{}, kernel{}, user{};
    GetThreadTimes(GetCurrentThread(), &created, &ended, &kernel, &user);
    const auto units = [](FILETIME time) {
        return static_cast<std::int64_t>(std::uint64_t{time.dwHighDateTime} << 32U |
                                         time.dwLowDateTime);
    };
    return std::chrono::duration<std::int64_t, std::ratio<1, 10'000'000>>(units(kernel) +
                                                                          units(user));
}

std::size_t configured_cpus() noexcept {
    return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

std::size_t usable_cpus() noexcept {
    if (GetActiveProcessorGroupCount() > 1) return configured_cpus();
    return std::bitset<64>(allowed_in_any_group()).count();
}

THREADPOOL_DETAIL_NOINLINE std::size_t capture_call_stack(const void** addresses,
                                                          std::size_t most) noexcept {
    return RtlCaptureStackBackTrace(2, static_cast<DWORD>(most), const_cast<void**>(addresses),
                                    nullptr);
}

// An offset from the module's start. Names would need DbgHelp, which is not thread-safe.
CodePlace locate_code(const void* address) {
    const auto wanted = reinterpret_cast<std::uintptr_t>(address);
    constexpr DWORD flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    HMODULE module = nullptr;
    if (!GetModuleHandleExA(flags, static_cast<const char*>(address), &module))
        return {"", wanted, ""};
    std::array<char, 4096> path{};
    GetModuleFileNameA(module, path.data(), static_cast<DWORD>(path.size()));
    return {path.data(), wanted - reinterpret_cast<std::uintptr_t>(module), ""};
}

}  // namespace threadpool::detail::os

int sched_getcpu() {
    PROCESSOR_NUMBER cpu{};
    GetCurrentProcessorNumberEx(&cpu);
    DWORD id = cpu.Number;
    for (WORD group = 0; group < cpu.Group; ++group) id += GetActiveProcessorCount(group);
    return static_cast<int>(id);
}
