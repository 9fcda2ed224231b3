library(batchtools)

registry <- makeRegistry(NA, work.dir = ".")
registry$cluster.functions <- makeClusterFunctionsSlurm("slurm-simple", scheduler.latency = 0.1, fs.latency = 0)
work <- function(x) switch(x, good = 2^5, bad = quit(status = 3), hang = system("touch started; sleep 1000"))
batchMap(work, if ("hang" %in% commandArgs()) "hang" else c("good", "bad"))
submitJobs(resources = list(walltime = 300, memory = 500, ncpus = 1))
waitForJobs(sleep = 0.5, expire.after = 1)

cat("good: ", loadResult(1), "\n", sep = "")
if (identical(findExpired()$job.id, 2L)) cat("bad: failed\n")
