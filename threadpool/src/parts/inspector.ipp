// Inspector.

#include "../inspect/inspector_handle.ipp"
#include "../inspect/wait_map.ipp"
