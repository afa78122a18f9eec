// What tests ask of the system.
#pragma once

#include <array>
#include <string>

#ifdef _WIN32
#include <windows.h>
#if defined(__MINGW64_VERSION_MAJOR) && __MINGW64_VERSION_MAJOR < 11
extern "C" WINBASEAPI HRESULT WINAPI GetThreadDescription(HANDLE thread, PWSTR* description);
#endif
#undef min
#undef max
#else
#include <pthread.h>
#if __has_include(<pthread_np.h>)
#include <pthread_np.h>
#endif
#endif

inline void exit_thread() {
#ifdef _WIN32
    ExitThread(0);
#else
    pthread_exit(nullptr);
#endif
}

// The calling thread's, as the system has it.
inline std::string system_name() {
    std::array<char, 64> name{};
#ifdef _WIN32
    wchar_t* wide = nullptr;
    GetThreadDescription(GetCurrentThread(), &wide);
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, name.data(), static_cast<int>(name.size()), nullptr,
                        nullptr);
    LocalFree(wide);
#else
    pthread_getname_np(pthread_self(), name.data(), name.size());
#endif
    return name.data();
}

inline auto native_thread() {
#ifdef _WIN32
    return GetCurrentThreadId();
#else
    return pthread_self();
#endif
}
