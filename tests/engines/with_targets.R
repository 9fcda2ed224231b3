# The example's pipeline, and one more target.
pipeline <- readLines("_targets.R")
pipeline <- sub('"--mem=500M"', '"--mem=500M", host = "127.0.0.1"', pipeline, fixed = TRUE)
last <- if ("hang" %in% commandArgs()) 'system("touch started; sleep 1000")' else "quit(status = 3)"
writeLines(sub("max(power))", sprintf("max(power)), tar_target(last, { largest; %s })", last), pipeline, fixed = TRUE), "pipeline.R")

outcome <- try(targets::tar_make(script = "pipeline.R", callr_function = NULL), silent = TRUE)
cat("good: ", targets::tar_read(largest), "\n", sep = "")
if (grepl("crashed", outcome)) cat("bad: failed\n")
