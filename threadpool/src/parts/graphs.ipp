// Graphs and pipelines.

#include "../fork_join/graph.ipp"
#include "../fork_join/graph_run.ipp"
#include "../fork_join/pipeline.ipp"
#include "../fork_join/shared_jobs.ipp"
