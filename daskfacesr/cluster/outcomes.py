from daskfacesr.cluster.run import Crashed, explain_crash

Fatal, killed_workers = Crashed, explain_crash
