// ManualPool.

#include "../testing/manual_driver.ipp"
#include "../testing/manual_handle.ipp"
#include "../testing/manual_threads.ipp"
