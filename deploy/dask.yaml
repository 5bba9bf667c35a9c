# Dask settings for the scheduler and workers. Point DASK_CONFIG at this file.
distributed:
  scheduler:
    worker-ttl: 60s  # notice a frozen worker in one minute, not five
  worker:
    # Tasks leave nothing to spill, so a paused worker would never resume. Past 95% of its
    # --memory-limit the nanny still restarts it, and its chunk is tried again.
    memory: {target: false, spill: false, pause: false}
    profile:
      interval: 250ms  # at their default rates, this timer and the next two cost several per cent
  nanny:
    # With Dask's own trim threshold, glibc maps every array afresh, and the page faults cost more
    # than the arithmetic. One arena stops it from keeping a heap for each of a worker's threads.
    pre-spawn-environ:
      MALLOC_TRIM_THRESHOLD_: 134217728
      MALLOC_MMAP_THRESHOLD_: 33554432
      MALLOC_ARENA_MAX: 1
  admin:
    tick:
      interval: 500ms
    system-monitor:
      interval: 2s
