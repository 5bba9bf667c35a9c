# Dask settings for the scheduler and workers. Point DASK_CONFIG at this file.
distributed:
  scheduler:
    worker-ttl: 60s  # notice a frozen worker in one minute, not five
  worker:
    profile:
      interval: 250ms  # at their default rates, this timer and the next cost several per cent
  admin:
    tick:
      interval: 500ms
