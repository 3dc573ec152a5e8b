# Warp-III bridge sampling of a posterior that peers.py evaluates.
# The sampler runs twice from one seed: first to learn its points, then with their values.
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
table <- as.matrix(read.table(file.path(folder, "draws")))
draws <- table[-(1:2), , drop = FALSE]

estimate <- function(log_posterior, iterations) {
  set.seed(as.integer(arguments[2]))
  suppressWarnings(bridgesampling::bridge_sampler(
    draws, log_posterior = log_posterior, data = NULL, lb = table[1, ], ub = table[2, ],
    method = "warp3", repetitions = as.integer(arguments[3]), maxiter = iterations, silent = TRUE
  ))
}

points <- file(file.path(folder, "points"), "wb")
count <- 0
invisible(estimate(function(x, data) {
  writeBin(as.double(x), points)
  count <<- count + 1
  0
}, 1))
close(points)
cat("evaluate\n")
flush(stdout())
invisible(readLines("stdin", n = 1))

values <- readBin(file.path(folder, "values"), "double", count)
count <- 0
result <- estimate(function(x, data) values[count <<- count + 1], 1000)
cat(sprintf("%.12f\n", mean(result$logml)))
