// Limits, strands and workloads.

#include "../workloads/fair_source.ipp"
#include "../workloads/limit.ipp"
#include "../workloads/lock_free_line.ipp"
#include "../workloads/outermost_limit.ipp"
#include "../workloads/workload.ipp"
