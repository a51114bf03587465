"""How kernels run: compiled stages, lanes, memory, devices and hosts. Nothing here knows any statistics."""
