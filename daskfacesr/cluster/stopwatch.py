from daskfacesr.cluster.watchdog import Stopwatch as Stopwatch
from daskfacesr.cluster.watchdog import enter_phase as enter_phase
