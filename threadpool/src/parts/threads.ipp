// Thread.

#include "../os/thread_handle.ipp"
