# hqt pack -- Rscript -e 'targets::tar_make()'
library(targets)
source("launcher.R")
tar_option_set(controller = sbatch_controller(workers = 4, sbatch = "--mem=500M"))

list(
  tar_target(x, 1:5),
  tar_target(power, 2^x, pattern = map(x)),
  tar_target(largest, max(power))
)
