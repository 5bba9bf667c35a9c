from daskfacesr.cluster.run import driver_memory as driver_memory

cores = None
