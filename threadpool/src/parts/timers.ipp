// Timers.

#include "../async/offload_threads.ipp"
#include "../async/pool_alarm.ipp"
#include "../async/sleep.ipp"
#include "../async/timed_stop.ipp"
#include "../async/timeout.ipp"
#include "../async/timer.ipp"
#include "../async/timer_queue.ipp"
