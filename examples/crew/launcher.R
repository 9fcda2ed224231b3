# A crew controller whose workers are batch jobs. `sbatch` holds sbatch's options for one worker.
sbatch_controller <- function(workers, sbatch = character(), seconds_idle = 30, ...) {
  launcher <- R6::R6Class(
    "sbatch_launcher",
    inherit = crew::crew_class_launcher,
    public = list(launch_worker = function(call) {
      line <- paste(shQuote(file.path(R.home("bin"), "Rscript")), "-e", shQuote(call))
      system2("sbatch", c("--parsable", sbatch, "--wrap", shQuote(line)), stdout = TRUE)
    })
  )
  controller <- crew::crew_controller(
    client = crew::crew_client(...),
    launcher = launcher$new(
      name = "sbatch", workers = workers, seconds_interval = 0.25, seconds_timeout = 60,
      seconds_launch = 3600, seconds_idle = seconds_idle, seconds_wall = Inf, seconds_exit = 1,
      tasks_max = Inf, tasks_timers = 0L, tls = crew::crew_tls(), r_arguments = character(),
      options_metrics = crew::crew_options_metrics()
    ),
    crashes_max = 1L
  )
  controller
}
