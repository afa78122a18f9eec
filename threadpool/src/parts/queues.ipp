// ConcurrentQueue.

#include "../queue/item_queue.ipp"
