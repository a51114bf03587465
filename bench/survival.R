# Draws grf's four survival designs, fits causal_survival_forest to each, and writes the data beside its answers.
# Rscript bench/survival.R FOLDER FIRST_SEED SEEDS
library(grf)
arguments <- commandArgs(trailingOnly = TRUE)
seeds <- as.integer(arguments[2]) + seq_len(as.integer(arguments[3])) - 1
train <- 1:2000

for (seed in seeds) for (type in 1:4) {
  set.seed(1000 * seed + type)
  data <- generate_causal_survival_data(3000, 15, dgp = paste0("type", type))
  seconds <- system.time({
    forest <- causal_survival_forest(data$X[train, ], data$Y[train], data$W[train], data$D[train], horizon = data$Y.max)
    answer <- predict(forest, data$X[-train, ], estimate.variance = TRUE)
  })[["elapsed"]]
  unused <- rep(NA, length(train))
  table <- data.frame(
    x = data$X, time = data$Y, event = data$D, horizon = data$Y.max, arm = data$W, effect = data$cate,
    seconds = seconds, grf = c(unused, answer$predictions), grf_variance = c(unused, answer$variance.estimates)
  )
  write.csv(table, file.path(arguments[1], paste0("type", type, "_", seed, ".csv")), row.names = FALSE)
}
