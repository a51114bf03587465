# Draws grf's own designs, fits causal_forest to each, and writes the data beside its answers.
# Rscript bench/grf_suite.R FOLDER FIRST_SEED SEEDS
library(grf)
arguments <- commandArgs(trailingOnly = TRUE)
seeds <- as.integer(arguments[2]) + seq_len(as.integer(arguments[3])) - 1
designs <- c("simple", "aw1", "aw2", "aw3", "aw3reverse", "ai1", "ai2", "nw1", "nw2", "nw3", "nw4")
train <- 1:1600

for (seed in seeds) for (design in designs) for (strength in c(0.2, 1)) {
  set.seed(1000 * seed + 10 * match(design, designs) + (strength == 1))
  data <- generate_causal_data(2600, 10, sigma.tau = strength, dgp = design)
  seconds <- system.time({
    forest <- causal_forest(data$X[train, ], data$Y[train], data$W[train])
    answer <- predict(forest, data$X[-train, ], estimate.variance = TRUE)
  })[["elapsed"]]
  unused <- rep(NA, length(train))
  table <- data.frame(
    x = data$X, y = data$Y, arm = data$W, effect = data$tau, seconds = seconds,
    grf = c(unused, answer$predictions), grf_variance = c(unused, answer$variance.estimates)
  )
  write.csv(table, file.path(arguments[1], paste0(design, "_", strength, "_", seed, ".csv")), row.names = FALSE)
}
