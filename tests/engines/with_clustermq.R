options(clustermq.scheduler = "slurm", clustermq.host = "lo")
run <- function(work, ...) clustermq::Q(work, x = 1:5, n_jobs = 2, memory = 500, ...)

if ("hang" %in% commandArgs()) run(function(x) system("touch started; sleep 1000"))
cat("good: ", run(function(x) 2^x)[[5]], "\n", sep = "")
# clustermq asks Slurm nothing, and learns of a dead worker by its silence.
if (inherits(try(run(function(x) quit(status = 3), timeout = 20), silent = TRUE), "try-error")) cat("bad: failed\n")
