from daskfacesr.cluster.run import Cluster as Cluster
