// A pool of plain tasks.

#include "../../../thread.hh"

#if defined(_WIN32)
#include "../os/windows.ipp"
#elif defined(__APPLE__)
#include "../os/macos.ipp"
#include "../os/posix.ipp"
#include "../os/system_name.ipp"
#elif defined(__linux__)
#include "../os/elf.ipp"
#include "../os/linux.ipp"
#include "../os/posix.ipp"
#include "../os/system_name.ipp"
#else
#include "../os/bsd.ipp"
#include "../os/elf.ipp"
#include "../os/posix.ipp"
#include "../os/system_name.ipp"
#endif
#include "../os/error_log.ipp"
#include "../os/names.ipp"
#include "../os/os.ipp"

#include "../sync/blocking.ipp"
#include "../sync/deadline.ipp"
#include "../sync/sleep.ipp"

#include "../queue/arena.ipp"
#include "../queue/task_block.ipp"

#include "../metrics/stats_registry.ipp"

#include "../sched/scheduler.ipp"
#include "../sched/shutdown.ipp"
#include "../sched/waker.ipp"

#include "../sched/scheduler_handle.ipp"

#include "../sched/features.ipp"
