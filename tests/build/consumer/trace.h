// A trace header that defines only some of the hooks.
#pragma once

#include <cstdio>

#define L_EXC(message) std::puts("threw")
#define THREADPOOL_THREAD_NAME_PREFIX "App:"
