"""The commands as functions. They join storage, cluster, methods and imaging."""
